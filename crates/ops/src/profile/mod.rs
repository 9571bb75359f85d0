//! Where a step's time goes, operator by operator, and what it asks of a GPU.
//!
//! While a [`Profile`] lives, the device is waited for at each operator's edges, in both passes.

mod counts;
#[cfg(feature = "gpu")]
mod observers;
mod operator;

pub use counts::{count, note_wait};
pub(crate) use operator::Operator;
#[cfg(feature = "gpu")]
pub(crate) use {
    counts::{note_launches, note_upload},
    observers::{launches_of, library_call},
};

use burn::tensor::{Device, Tensor};
use burnmark_core::record::{KernelTime, OperatorTime};
use std::{
    collections::BTreeMap,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

/// The name and phase of the time outside every operator.
const OTHER: Key = ("other", "step");
/// In any other phase, such as the upload, the phase itself is the operator.
const PHASES_WITH_OPERATORS: [&str; 4] = ["forward", "loss", "backward", "update"];

/// An operator's name, and a phase.
type Key = (&'static str, &'static str);

// Global, since the backward pass and the GPU's thread report here and have no `Ops`.
static IS_ON: AtomicBool = AtomicBool::new(false);
static STATE: Mutex<Option<State>> = Mutex::new(None);

#[derive(Default)]
struct Tally {
    calls: u64,
    time: Duration,
    /// Each one's launches, and their time if the device gave it.
    kernels: BTreeMap<String, (u64, Option<Duration>)>,
}

struct State {
    device: Device,
    /// The operator that is running, and when the time was last entered.
    current: Option<&'static str>,
    since: Instant,
    /// Of the phase that has not ended yet.
    pending: BTreeMap<Option<&'static str>, Tally>,
    /// In the order in which they first ran.
    rows: Vec<(Key, Tally)>,
    /// Deeper in the autodiff graph than all that this step has computed.
    floor: Option<Tensor<1>>,
}

impl State {
    fn tally(&mut self) -> &mut Tally {
        self.pending.entry(self.current).or_default()
    }
}

fn with_state<T>(change: impl FnOnce(&mut State) -> T) -> Option<T> {
    if !IS_ON.load(Relaxed) {
        return None;
    }
    let mut state = STATE.lock().unwrap_or_else(PoisonError::into_inner);
    state.as_mut().map(change)
}

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Keeps `work` out of a profile.
#[cfg(feature = "gpu")]
pub(crate) fn paused<T>(work: impl FnOnce() -> T) -> T {
    let was_on = IS_ON.swap(false, Relaxed);
    let result = work();
    IS_ON.store(was_on, Relaxed);
    result
}

/// Gives the time so far to the operator that ran, and what follows to `next`.
fn switch_to(next: Option<&'static str>) {
    let Some(device) = with_state(|state| state.device.clone()) else {
        return;
    };
    // Without the lock, which the GPU's thread needs. A failure shows when the result is read.
    device.sync().ok();
    with_state(|state| {
        let now = Instant::now();
        let spent = now - std::mem::replace(&mut state.since, now);
        state.tally().time += spent;
        state.current = next;
        state.tally().calls += u64::from(next.is_some());
    });
}

/// Enters all that has run since the last such call under `phase`.
pub fn end_phase(phase: &'static str) {
    switch_to(None);
    with_state(|state| {
        for (operator, mut tally) in std::mem::take(&mut state.pending) {
            let key = match operator {
                Some(name) => (name, phase),
                None if PHASES_WITH_OPERATORS.contains(&phase) => OTHER,
                None => {
                    tally.calls = 1;
                    (phase, phase)
                }
            };
            let place = state.rows.iter().position(|row| row.0 == key);
            let place = place.unwrap_or_else(|| {
                state.rows.push((key, Tally::default()));
                state.rows.len() - 1
            });
            let row = &mut state.rows[place].1;
            row.calls += tally.calls;
            row.time += tally.time;
            for (name, (calls, time)) in tally.kernels {
                let total = row.kernels.entry(name).or_default();
                *total = (
                    total.0 + calls,
                    total.1.into_iter().chain(time).reduce(|a, b| a + b),
                );
            }
        }
    });
}

/// Profiles the steps that are given to it. There is one at a time.
pub struct Profile {
    device: Device,
}

impl Profile {
    pub fn start(device: &Device) -> Self {
        *STATE.lock().unwrap_or_else(PoisonError::into_inner) = Some(State {
            device: device.clone(),
            current: None,
            since: Instant::now(),
            pending: BTreeMap::new(),
            rows: Vec::new(),
            floor: None,
        });
        IS_ON.store(true, Relaxed);
        Self {
            device: device.clone(),
        }
    }

    pub fn step<T>(&self, step: impl FnOnce() -> T) -> T {
        self.device.sync().ok();
        with_state(|state| {
            state.pending.clear();
            (state.floor, state.since) = (None, Instant::now());
        });
        let result = step();
        // A kernel's step has no phases of its own.
        end_phase("forward");
        result
    }

    /// Like [`Self::step`], with each GPU kernel run alone and timed. That slows the operators.
    pub fn step_by_kernel<T>(&self, step: impl FnOnce() -> T) -> T {
        #[cfg(feature = "gpu")]
        let _observation = observers::time_kernels();
        self.step(step)
    }

    /// The mean of the `steps` since the last call, with the time outside the operators last.
    pub fn take(&self, measurement: &str, steps: u64) -> Vec<OperatorTime> {
        let mut rows = with_state(|state| std::mem::take(&mut state.rows)).unwrap_or_default();
        rows.sort_by_key(|row| row.0 == OTHER);
        let mean_ms = |time: Duration| time.as_secs_f64() * 1e3 / steps as f64;
        let kernel = |(name, (calls, time)): (String, (u64, Option<Duration>))| KernelTime {
            name,
            calls: calls / steps,
            ms: time.map(mean_ms),
        };
        let row = |((name, phase), tally): (Key, Tally)| OperatorTime {
            measurement: measurement.into(),
            name: name.into(),
            phase: phase.into(),
            calls: (tally.calls / steps).max(1),
            ms: mean_ms(tally.time),
            kernels: tally.kernels.into_iter().map(kernel).collect(),
        };
        rows.into_iter().map(row).collect()
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        IS_ON.store(false, Relaxed);
        *STATE.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
