//! Where a step's time goes.

use crate::{
    run::Run,
    timer::{COLD_STEPS, extra_steps},
};
use burn::tensor::Device;
use burnmark_core::{
    Result,
    logs::timeline,
    timing::{Clock, Meter, StepSample, Steps, WallClock},
};
use burnmark_ops::{Ops, parameters::device_failure, profile};
use std::{collections::BTreeMap, time::Duration};

/// The warm steps of a GPU's separate pass.
const PHASE_STEPS: u64 = 3;

/// On a GPU, times the phases of a few more steps.
pub(super) fn time_apart<S: Steps>(
    steps: &mut S,
    phases: fn(&mut S) -> &mut Phases,
    meter: &mut Meter,
    run: &Run,
) -> Result<()> {
    if !run.ops().on_cpu() {
        *phases(steps) = Phases::new(run.recorder.clock, Some(run.device().clone()));
        extra_steps(steps, COLD_STEPS, true, |step| step())?;
        extra_steps(steps, PHASE_STEPS, false, |step| step())?;
        std::mem::replace(phases(steps), Phases::off()).enter_in(meter);
    }
    Ok(())
}

type Times = BTreeMap<&'static str, Duration>;

/// Times phases back to back. It waits for the device after each, which is free only on `cpu`.
pub(super) struct Phases {
    clock: WallClock,
    /// `None` when off.
    device: Option<Device>,
    phase_began: Duration,
    /// Of the steps that are not yet known to be warm.
    pending: Times,
    totals: Times,
    steps: u64,
}

impl Phases {
    /// For timed steps, which on a GPU must not be slowed: there they come from a separate pass,
    /// unless a trace asks for them.
    pub fn where_free(clock: WallClock, ops: &Ops) -> Self {
        let wanted = ops.on_cpu() || timeline::is_on();
        Self::new(clock, wanted.then(|| ops.device().clone()))
    }

    fn new(clock: WallClock, device: Option<Device>) -> Self {
        Self {
            clock,
            device,
            phase_began: Duration::ZERO,
            pending: Times::new(),
            totals: Times::new(),
            steps: 0,
        }
    }

    pub fn off() -> Self {
        Self::new(WallClock::start(), None)
    }

    #[cfg(feature = "gpu")]
    pub fn is_on(&self) -> bool {
        self.device.is_some()
    }

    pub fn begin_step(&mut self) {
        self.phase_began = self.clock.now();
    }

    pub fn end(&mut self, phase: &'static str) -> Result<()> {
        profile::end_phase(phase);
        if let Some(device) = &self.device {
            device.sync().map_err(device_failure)?;
            let now = self.clock.now();
            *self.pending.entry(phase).or_default() += now - self.phase_began;
            timeline::phase(phase, self.phase_began, now);
            timeline::memory(|| Some(device.memory_pool_usage()?.bytes_in_use));
            self.phase_began = now;
        }
        Ok(())
    }

    /// Keeps the phases of this sample's steps, unless they were cold.
    pub fn settle(&mut self, sample: &StepSample) {
        let pending = std::mem::take(&mut self.pending);
        if !sample.cold && !pending.is_empty() {
            self.steps += sample.steps;
            for (phase, time) in pending {
                *self.totals.entry(phase).or_default() += time;
            }
        }
    }

    pub fn enter_in(self, meter: &mut Meter) {
        let totals = self.totals.into_iter();
        meter.enter_phases(
            self.steps,
            totals.map(|(phase, time)| (phase.to_string(), time)),
        );
    }
}
