//! The allocator. Where Rust would abort for want of memory, it ends the run with a finished record.

use super::journal::mark_ended;
use burnmark_core::{
    Error, ErrorKind,
    record::{self, Record, Status},
};
use mimalloc::MiMalloc;
use std::{
    alloc::{GlobalAlloc, Layout},
    cell::Cell,
    ffi::{c_int, c_long},
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

const MESSAGE: &str = "the host's memory ran out; lower --batch-size or the size of the work, \
                       or raise the limit of the process or its container";

/// glibc hands each large freed block back to the kernel, so a step would fault all its tensors in
/// afresh. `stock` runs on this allocator too.
#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

struct Allocator;

// SAFETY: each call is passed on unchanged, and returns mimalloc's answer or not at all.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this method's contract.
        granted(unsafe { MiMalloc.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this method's contract.
        granted(unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps this method's contract.
        granted(unsafe { MiMalloc.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps this method's contract.
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

/// By default mimalloc gives all free memory back once a second, and the next step faults it in again.
///
/// # Safety
/// No other thread may exist yet.
pub(crate) unsafe fn keep_freed_memory() {
    /// `mi_option_purge_delay`, for which the Rust crates have no name.
    const PURGE_DELAY: c_int = 15;
    const MILLISECONDS: c_long = 60_000;
    unsafe extern "C" {
        fn mi_option_set_default(option: c_int, value: c_long);
    }
    // SAFETY: it writes one entry of a table, which no other thread reads.
    unsafe { mi_option_set_default(PURGE_DELAY, MILLISECONDS) }
}

#[inline(always)]
fn granted(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        end_run();
    }
    block
}

/// A record that is ready to be written, since none can be made without memory.
struct LastRecord {
    json: String,
    aside: PathBuf,
    path: PathBuf,
}

static LAST_RECORD: Mutex<Option<LastRecord>> = Mutex::new(None);

/// Makes `record`, as that of a failed run, what is left in `folder` if an allocation fails.
pub(super) fn prepare_for_failure(record: &Record, folder: &Path) {
    let last = (record.status == Status::Running).then(|| {
        let (mut record, path) = (record.clone(), folder.join(record::FILE_NAME));
        mark_ended(&mut record, &Error::new(ErrorKind::OutOfMemory, MESSAGE));
        LastRecord {
            json: record.to_json(),
            aside: path.with_extension("last"),
            path,
        }
    });
    *LAST_RECORD.lock().unwrap_or_else(PoisonError::into_inner) = last;
}

#[cold]
fn end_run() -> ! {
    thread_local!(static IS_ENDING: Cell<bool> = const { Cell::new(false) });
    // Opening a very long path allocates, and so may lead here again.
    if !IS_ENDING.replace(true) {
        let last = LAST_RECORD.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(LastRecord { json, aside, path }) = &*last {
            (fs::write(aside, json).and_then(|()| fs::rename(aside, path))).ok();
        }
        writeln!(io::stderr(), "error: {MESSAGE}").ok();
        // Other threads that run out wait for the lock, until the process ends.
        std::mem::forget(last);
    }
    // SAFETY: this only ends the process, and runs no destructor under the other threads.
    unsafe { libc::_exit(ErrorKind::OutOfMemory.exit_code().into()) }
}
