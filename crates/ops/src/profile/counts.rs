//! What one step asks of a GPU. The step runs as it does when it is timed.

use burn::tensor::Device;
use burnmark_core::{Result, record::Counts};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static WAITS: AtomicU64 = AtomicU64::new(0);

pub fn note_wait() {
    WAITS.fetch_add(1, Relaxed);
}

/// What CubeCL's and Burn's observers cannot see.
static REPLAYED_LAUNCHES: AtomicU64 = AtomicU64::new(0);
static WRITTEN_BYTES: AtomicU64 = AtomicU64::new(0);

#[cfg(feature = "gpu")]
pub(crate) fn note_launches(count: u64) {
    REPLAYED_LAUNCHES.fetch_add(count, Relaxed);
}

#[cfg(feature = "gpu")]
pub(crate) fn note_upload(bytes: u64) {
    WRITTEN_BYTES.fetch_add(bytes, Relaxed);
}

/// Runs `step`, which ends by waiting for `device`. Only its waits are counted on `cpu`.
#[cfg_attr(not(feature = "gpu"), expect(unused_variables))]
pub fn count(device: &Device, step: impl FnOnce() -> Result<()>) -> Result<Counts> {
    #[cfg(feature = "gpu")]
    let counter = super::observers::Counter::start(device)?;
    let totals = [&WAITS, &REPLAYED_LAUNCHES, &WRITTEN_BYTES];
    let before = totals.map(|total| total.load(Relaxed));
    step()?;
    let [waits, launches, bytes] = [0, 1, 2].map(|it| totals[it].load(Relaxed) - before[it]);
    let counts = Counts {
        waits: Some(waits),
        launches: (launches > 0).then_some(launches),
        uploaded_bytes: (bytes > 0).then_some(bytes),
        ..Counts::default()
    };
    #[cfg(feature = "gpu")]
    let counts = counter.map_or(Ok(counts), |counter| counter.finish(counts))?;
    Ok(counts)
}
