//! The stream that the libraries work on.
//!
//! CubeCL keeps its own streams private, so ours is ordered against the whole context.

use super::{Outcome, Pointer};
use std::{
    ffi::{c_int, c_uint},
    path::Path,
    ptr::null_mut,
};

// From cuda.h.
functions! { Driver:
    start = cuInit(flags: c_uint);
    device = cuDeviceGet(device: &mut c_int, ordinal: c_int);
    primary_context = cuDevicePrimaryCtxRetain(context: &mut Pointer, device: c_int);
    enter = cuCtxPushCurrent_v2(context: Pointer);
    leave = cuCtxPopCurrent_v2(context: &mut Pointer);
    record_context = cuCtxRecordEvent(context: Pointer, event: Pointer);
    hold_context = cuCtxWaitEvent(context: Pointer, event: Pointer);
    new_stream = cuStreamCreate(stream: &mut Pointer, flags: c_uint);
    hold_stream = cuStreamWaitEvent(stream: Pointer, event: Pointer, flags: c_uint);
    finish = cuStreamSynchronize(stream: Pointer);
    new_event = cuEventCreate(event: &mut Pointer, flags: c_uint);
    record = cuEventRecord(event: Pointer, stream: Pointer);
    elapsed = cuEventElapsedTime_v2(milliseconds: &mut f32, start: Pointer, end: Pointer);
    allocate = cuMemAlloc_v2(address: &mut u64, bytes: usize);
    free = cuMemFree_v2(address: u64);
}

const STREAM_NON_BLOCKING: c_uint = 1;
const EVENT_DISABLE_TIMING: c_uint = 2;

/// Its handles last as long as the process.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    driver: &'static Driver,
    context: Pointer,
    pub handle: Pointer,
    /// Before and after our work.
    fences: [Pointer; 2],
    stopwatch: [Pointer; 2],
}

impl Stream {
    /// In the card's primary context, which is CubeCL's too.
    pub fn open(ordinal: usize) -> Outcome<Self> {
        let driver = Driver::load(Path::new("libcuda.so.1"))?;
        let (mut device, mut context, mut handle) = (0, null_mut(), null_mut());
        let (mut fences, mut stopwatch) = ([null_mut(); 2], [null_mut(); 2]);
        // SAFETY: each call writes one live value, and gets handles from the calls before it.
        unsafe {
            driver.start(0)?;
            driver.device(&mut device, ordinal as c_int)?;
            driver.primary_context(&mut context, device)?;
            driver.within(context, || {
                driver.new_stream(&mut handle, STREAM_NON_BLOCKING)?;
                for (fence, mark) in fences.iter_mut().zip(&mut stopwatch) {
                    driver.new_event(fence, EVENT_DISABLE_TIMING)?;
                    driver.new_event(mark, 0)?;
                }
                Ok(())
            })?;
        }
        Ok(Self {
            driver,
            context,
            handle,
            fences,
            stopwatch,
        })
    }

    /// What `work` queues here follows the context's earlier work and precedes its later work.
    /// Only the card waits.
    pub fn in_order(&self, work: impl FnOnce() -> Outcome) -> Outcome {
        let (driver, [before, after]) = (self.driver, self.fences);
        // SAFETY: the handles are live. A wait takes the event as it stands, so it can be used again.
        unsafe {
            driver.within(self.context, || {
                driver.record_context(self.context, before)?;
                driver.hold_stream(self.handle, before, 0)?;
                // Even after a failure, part of the work may be queued.
                let outcome = work();
                driver.record(after, self.handle)?;
                outcome.and(driver.hold_context(self.context, after))
            })
        }
    }

    /// The card's time for what `work` queues. The host waits.
    pub fn milliseconds_of(&self, work: impl FnOnce() -> Outcome) -> Outcome<f32> {
        let (driver, [start, end], mut time) = (self.driver, self.stopwatch, 0.0);
        // SAFETY: the handles are live, and both events have happened when they are read.
        unsafe {
            driver.record(start, self.handle)?;
            work()?;
            driver.record(end, self.handle)?;
            self.finish()?;
            driver.elapsed(&mut time, start, end)?;
        }
        Ok(time)
    }

    /// The host waits for all that is queued here.
    fn finish(&self) -> Outcome {
        // SAFETY: the stream is live.
        unsafe { self.driver.finish(self.handle) }
    }

    /// Aligned to 256 bytes.
    pub fn allocate(&self, bytes: usize) -> Outcome<Memory> {
        let (driver, mut address) = (self.driver, 0);
        if bytes > 0 {
            // SAFETY: the context is live, and the call writes one address.
            unsafe { driver.within(self.context, || driver.allocate(&mut address, bytes)) }?;
        }
        Ok(Memory {
            stream: *self,
            address,
            bytes,
        })
    }
}

impl Driver {
    /// Makes a live `context` this thread's for a while.
    unsafe fn within(&self, mut context: Pointer, work: impl FnOnce() -> Outcome) -> Outcome {
        // SAFETY: the caller vouches for the context, and each push has its pop.
        unsafe {
            self.enter(context)?;
            work().and(self.leave(&mut context))
        }
    }
}

pub(super) struct Memory {
    stream: Stream,
    pub address: u64,
    pub bytes: usize,
}

impl Drop for Memory {
    fn drop(&mut self) {
        let (stream, driver) = (self.stream, self.stream.driver);
        if self.bytes > 0 {
            // SAFETY: only this stream used the memory, and it has finished. A failure of the card
            // shows in the next call.
            unsafe {
                let free = || stream.finish().and(driver.free(self.address));
                driver.within(stream.context, free).ok();
            }
        }
    }
}
