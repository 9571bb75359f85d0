//! Listens to CubeCL's launches and to Burn's fusion queue, which both call on the GPU's thread.

use super::with_state;
use crate::{parameters::device_failure, runtime};
use burn::{
    backend::{
        fusion::observer::{BlockOperations, FusionObservation, FusionObserver},
        ir::OperationIr,
    },
    tensor::Device,
};
use burnmark_core::{Result, record::Counts};
use cubecl::{
    MemoryScope,
    client::Client,
    config::{TypeNameFormatLevel, type_name_format},
    logging::{LaunchObservation, LaunchObserver, TimingMethod, TimingRequest},
};
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

/// Enters each kernel under the operator that is running.
pub(super) fn time_kernels() -> LaunchObservation {
    TIMES_KERNELS.store(true, Relaxed);
    LaunchObservation::new(Arc::new(KernelTimer))
}

static TIMES_KERNELS: AtomicBool = AtomicBool::new(false);

/// CubeCL does not see a library's kernels, so where kernels are timed, the call counts as one.
pub(crate) fn library_call(
    client: &Client,
    name: &'static str,
    call: impl FnOnce() -> Result<(), String> + Send,
) -> Result<(), String> {
    if !TIMES_KERNELS.load(Relaxed) {
        return call();
    }
    let (outcome, window) = client
        .profile(call, name)
        .map_err(|cause| cause.to_string())?;
    let method = window.timing_method();
    let time = cubecl::future::block_on(window.resolve()).map(|ticks| ticks.duration());
    KernelTimer::enter(name, |(calls, total)| {
        *calls += 1;
        if let (Some(time), TimingMethod::Device) = (time, method) {
            *total.get_or_insert_default() += time;
        }
    });
    outcome
}

struct KernelTimer;

impl Drop for KernelTimer {
    fn drop(&mut self) {
        TIMES_KERNELS.store(false, Relaxed);
    }
}

impl KernelTimer {
    fn enter(kernel: &str, change: impl FnOnce(&mut (u64, Option<Duration>))) {
        let name = type_name_format(kernel, TypeNameFormatLevel::Short);
        with_state(|state| change(state.tally().kernels.entry(name).or_default()));
    }
}

impl LaunchObserver for KernelTimer {
    fn launched(&self, kernel: &'static str) {
        Self::enter(kernel, |(calls, _)| *calls += 1);
    }

    fn timing(&self) -> TimingRequest {
        TimingRequest::Resolved
    }

    fn timed(&self, kernel: &'static str, time: Duration, method: TimingMethod) {
        // The host's clock would time the submission too.
        if matches!(method, TimingMethod::Device) {
            Self::enter(kernel, |(_, total)| *total.get_or_insert_default() += time);
        }
    }
}

/// Also gives the kernels that `work` launched. It must end by sending Burn's queue on.
pub(crate) fn launches_of<T>(work: impl FnOnce() -> T) -> (T, u64) {
    struct Launches(AtomicU64);
    impl LaunchObserver for Launches {
        fn launched(&self, _: &'static str) {
            self.0.fetch_add(1, Relaxed);
        }
    }
    let launches = Arc::new(Launches(0.into()));
    let _observation = LaunchObservation::new(launches.clone());
    (work(), launches.0.load(Relaxed))
}

pub(super) struct Counter {
    device: Device,
    totals: Arc<Totals>,
    _observations: (LaunchObservation, FusionObservation),
}

struct Totals {
    client: Client,
    launches: AtomicU64,
    uploaded: AtomicU64,
    allocated: AtomicU64,
    in_use: AtomicU64,
}

impl Counter {
    /// `None` on `cpu`.
    pub fn start(device: &Device) -> Result<Option<Self>> {
        let Some(client) = runtime::client(device) else {
            return Ok(None);
        };
        device.sync().map_err(device_failure)?;
        let totals = Arc::new(Totals {
            in_use: bytes_in_use(&client).into(),
            client,
            launches: 0.into(),
            uploaded: 0.into(),
            allocated: 0.into(),
        });
        let launches = LaunchObservation::new(totals.clone());
        Ok(Some(Self {
            device: device.clone(),
            _observations: (launches, FusionObservation::new(totals.clone())),
            totals,
        }))
    }

    pub fn finish(self, counts: Counts) -> Result<Counts> {
        self.device.sync().map_err(device_failure)?;
        self.totals.look_at_memory();
        let plus =
            |seen: &AtomicU64, noted: Option<u64>| Some(seen.load(Relaxed) + noted.unwrap_or(0));
        Ok(Counts {
            launches: plus(&self.totals.launches, counts.launches),
            uploaded_bytes: plus(&self.totals.uploaded, counts.uploaded_bytes),
            allocated_bytes: Some(self.totals.allocated.load(Relaxed)),
            ..counts
        })
    }
}

fn bytes_in_use(client: &Client) -> u64 {
    let report = client.memory_report(MemoryScope::Device);
    report.usage().bytes_in_use
}

impl Totals {
    /// The pools keep no running total, so this adds up each rise of the memory in use.
    fn look_at_memory(&self) {
        let now = bytes_in_use(&self.client);
        let rise = now.saturating_sub(self.in_use.swap(now, Relaxed));
        self.allocated.fetch_add(rise, Relaxed);
    }
}

impl LaunchObserver for Totals {
    fn launched(&self, _: &'static str) {
        self.launches.fetch_add(1, Relaxed);
        self.look_at_memory();
    }
}

impl FusionObserver for Totals {
    fn registered(&self, operation: &OperationIr) {
        if let OperationIr::Init(upload) = operation {
            let bytes = upload.out.shape.num_elements() * upload.out.dtype.size();
            self.uploaded.fetch_add(bytes as u64, Relaxed);
            self.look_at_memory();
        }
    }

    fn block_starts(&self, _: BlockOperations<'_>) {
        self.look_at_memory();
    }

    fn block_ran(&self) {}
}
