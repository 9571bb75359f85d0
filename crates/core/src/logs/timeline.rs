//! Where any thread notes what it did, for the trace. Without one, a note costs an atomic load.

use crate::{host, timing::WallClock};
use std::{
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

static IS_ON: AtomicBool = AtomicBool::new(false);
static BY_LAYER: AtomicBool = AtomicBool::new(false);
static RECORDING: Mutex<Option<(WallClock, Notes)>> = Mutex::new(None);

/// Times are readings of the run's clock.
pub(super) struct Span {
    pub name: String,
    pub start: Duration,
    pub end: Duration,
}

/// A layer's boundary, as one pass or the other meets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// The layer's output is computed.
    ForwardEnded,
    /// The gradient of the layer's output is computed.
    BackwardBegan,
}

pub(super) struct Memory {
    pub at: Duration,
    pub host_bytes: Option<u64>,
    pub device_bytes: Option<u64>,
}

#[derive(Default)]
pub(super) struct Notes {
    pub phases: Vec<Span>,
    pub boundaries: Vec<(Duration, Boundary, String)>,
    /// With each one's thread.
    pub background: Vec<(String, Span)>,
    pub memory: Vec<Memory>,
}

pub fn is_on() -> bool {
    IS_ON.load(Ordering::Relaxed)
}

pub fn is_by_layer() -> bool {
    BY_LAYER.load(Ordering::Relaxed)
}

/// Notes a phase of the current step, between two readings of the run's clock.
pub fn phase(name: &str, start: Duration, end: Duration) {
    note(|_, notes| {
        let name = name.into();
        notes.phases.push(Span { name, start, end });
    });
}

/// Notes that the device has just reached a boundary of `layer`.
pub fn boundary(boundary: Boundary, layer: &str) {
    note(|clock, notes| {
        let at = clock.reading(Instant::now());
        notes.boundaries.push((at, boundary, layer.into()));
    });
}

/// Notes work beside the steps, on a track named as the calling thread is.
pub fn background(name: &str, start: Instant, end: Instant) {
    note(|clock, notes| {
        let (name, start, end) = (name.into(), clock.reading(start), clock.reading(end));
        let track = thread::current().name().unwrap_or("background").into();
        notes.background.push((track, Span { name, start, end }));
    });
}

/// Notes the memory in use now.
pub fn memory(device_bytes: impl FnOnce() -> Option<u64>) {
    if !is_on() {
        return;
    }
    let (host_bytes, device_bytes) = (host::resident_bytes(), device_bytes());
    note(|clock, notes| {
        notes.memory.push(Memory {
            at: clock.reading(Instant::now()),
            host_bytes,
            device_bytes,
        });
    });
}

pub(super) fn start(clock: WallClock, by_layer: bool) {
    *recording() = Some((clock, Notes::default()));
    BY_LAYER.store(by_layer, Ordering::Relaxed);
    IS_ON.store(true, Ordering::Relaxed);
}

pub(super) fn stop() {
    IS_ON.store(false, Ordering::Relaxed);
    BY_LAYER.store(false, Ordering::Relaxed);
    *recording() = None;
}

/// The notes since the last call.
pub(super) fn take() -> Notes {
    let mut taken = Notes::default();
    note(|_, notes| std::mem::swap(notes, &mut taken));
    taken
}

fn note(add: impl FnOnce(&WallClock, &mut Notes)) {
    if is_on()
        && let Some((clock, notes)) = &mut *recording()
    {
        add(clock, notes);
    }
}

fn recording() -> MutexGuard<'static, Option<(WallClock, Notes)>> {
    RECORDING.lock().unwrap_or_else(PoisonError::into_inner)
}
