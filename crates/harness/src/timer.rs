//! The core's timing loop, wired to a run's flags, ranks, events and interruptions; and the extra
//! steps that say what a timed one is made of.

use crate::{
    command_line::CommonFlags,
    ranks::{Lockstep, Ranks},
    recorder::Recorder,
};
use burnmark_core::{
    Error, Result,
    events::Event,
    record::{Counts, OperatorTime},
    timing::{Bounds, LossTerms, Meter, StepSample, Steps, Work},
};
use burnmark_ops::{
    Ops,
    profile::{self, Profile},
};

/// Waiting inside a step changes what fusion joins, so such steps compile kernels of their own.
pub(crate) const COLD_STEPS: u64 = 2;
const PROFILED_STEPS: u64 = 5;

#[derive(Clone)]
pub(crate) struct Timer {
    pub ranks: Ranks,
    pub bounds: Bounds,
    pub warmup_steps: u32,
    pub pipelined: bool,
    profiles: bool,
    pub ops: Ops,
}

impl Timer {
    pub fn new(flags: &CommonFlags, warmup_steps: u32, ranks: Ranks, ops: &Ops) -> Self {
        Self {
            ranks,
            bounds: flags.bounds(),
            warmup_steps,
            pipelined: flags.pipelined,
            profiles: flags.profile_ops,
            ops: ops.clone(),
        }
    }

    /// For work in which the other ranks take no part.
    pub fn alone(&self) -> Self {
        Self {
            ranks: Ranks::alone(),
            ..self.clone()
        }
    }

    pub fn meter(&self, name: &str, unit: &str) -> Meter {
        let meter = Meter::new(name, unit).with_warmup(self.warmup_steps.into());
        meter.with_pipelining(self.pipelined)
    }

    /// The steps before the first that is timed.
    pub fn cold_steps(&self) -> u64 {
        COLD_STEPS.max(self.warmup_steps.into())
    }

    /// Times `steps` within `--steps` and `--seconds`.
    pub fn time_within_bounds(
        &self,
        recorder: &mut Recorder,
        meter: &mut Meter,
        steps: &mut impl Steps,
    ) -> Result<()> {
        let counted = self.bounds.steps.filter(|_| self.bounds.time.is_none());
        let expected = counted.map(|steps| steps + self.cold_steps());
        self.time(recorder, meter, self.bounds, None, expected, steps)
    }

    /// Times `steps` until their input ends.
    pub fn time_all(
        &self,
        recorder: &mut Recorder,
        meter: &mut Meter,
        epoch: Option<u64>,
        expected: Option<u64>,
        steps: &mut impl Steps,
    ) -> Result<()> {
        self.time(recorder, meter, Bounds::default(), epoch, expected, steps)
    }

    fn time(
        &self,
        recorder: &mut Recorder,
        meter: &mut Meter,
        bounds: Bounds,
        epoch: Option<u64>,
        expected: Option<u64>,
        steps: &mut impl Steps,
    ) -> Result<()> {
        let measurement = &meter.name().to_string();
        recorder.emit(Event::StepsStarted {
            measurement,
            unit: meter.unit(),
            expected,
        })?;
        let (clock, was_polling) = (recorder.clock, recorder.set_polling(true));
        let mut reported = Reported {
            steps,
            recorder,
            measurement,
            epoch,
            #[cfg(feature = "gpu")]
            ops: &self.ops,
        };
        let result = Lockstep::time(&self.ranks, &clock, bounds, meter, &mut reported);
        recorder.set_polling(was_polling);
        result.and(recorder.emit(Event::StepsEnded { measurement }))
    }

    /// On a GPU, what one more of these steps asks of it. Their shape must be warm.
    pub fn counts(&self, steps: &mut impl Steps) -> Result<Option<Counts>> {
        let mut counts = None;
        if !self.ops.on_cpu() {
            extra_steps(steps, 1, true, |step| {
                profile::count(self.ops.device(), step).map(|found| counts = Some(found))
            })?;
        }
        Ok(counts)
    }

    /// With `--profile-ops`, each operator's time in a few more of these steps.
    pub fn profile(&self, measurement: &str, steps: &mut impl Steps) -> Result<Vec<OperatorTime>> {
        if !self.profiles {
            return Ok(Vec::new());
        }
        let profile = Profile::start(self.ops.device());
        if !self.ops.on_cpu() {
            extra_steps(steps, COLD_STEPS, true, |step| profile.step(step))?;
            profile.take(measurement, COLD_STEPS);
        }
        extra_steps(steps, PROFILED_STEPS, true, |step| profile.step(step))?;
        let mut rows = profile.take(measurement, PROFILED_STEPS);
        if !self.ops.on_cpu() {
            extra_steps(steps, 1, true, |step| profile.step_by_kernel(step))?;
            for found in profile.take(measurement, 1) {
                let same =
                    |row: &&mut OperatorTime| row.name == found.name && row.phase == found.phase;
                if let Some(row) = rows.iter_mut().find(same) {
                    row.kernels = found.kernels;
                }
            }
        }
        Ok(rows)
    }
}

/// Runs steps that no measurement counts, each inside `around`. All ranks take the same number.
pub(crate) fn extra_steps<S: Steps>(
    steps: &mut S,
    count: u64,
    cold: bool,
    mut around: impl FnMut(Box<dyn FnOnce() -> Result<()> + '_>) -> Result<()>,
) -> Result<()> {
    for _ in 0..count {
        let input = steps.next_input()?;
        let (input, _) = input.ok_or_else(|| Error::internal("no input for an extra step"))?;
        around(Box::new(|| {
            steps.launch(input)?;
            steps.wait().map(drop)
        }))?;
        steps.loss_terms()?;
        steps.report(&StepSample {
            steps: 1,
            cold,
            ..StepSample::default()
        })?;
    }
    Ok(())
}

struct Reported<'a, S> {
    steps: &'a mut S,
    recorder: &'a mut Recorder,
    measurement: &'a str,
    epoch: Option<u64>,
    #[cfg(feature = "gpu")]
    ops: &'a Ops,
}

impl<S: Steps> Steps for Reported<'_, S> {
    type Input = S::Input;

    fn next_input(&mut self) -> Result<Option<(S::Input, Work)>> {
        self.steps.next_input()
    }

    fn announce(&mut self, number: u64) -> Result<()> {
        let measurement = self.measurement;
        self.recorder.emit(Event::StepStarting {
            measurement,
            number,
        })
    }

    fn launch(&mut self, input: S::Input) -> Result<()> {
        self.steps.launch(input)
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        self.steps.wait()
    }

    fn loss_terms(&mut self) -> Result<LossTerms> {
        self.steps.loss_terms()
    }

    fn report(&mut self, sample: &StepSample) -> Result<()> {
        #[cfg(feature = "gpu")]
        self.ops.end_trials();
        self.steps.report(sample)?;
        self.recorder.emit(Event::Step {
            measurement: self.measurement,
            epoch: self.epoch,
            sample,
        })?;
        // A step that diverged must end as that, and not leave a checkpoint as an interruption.
        match sample.loss {
            Some(loss) if !loss.is_finite() => Ok(()),
            _ => self.recorder.poll(),
        }
    }
}
