//! "Time this": a closure, step after step.

use super::context::Run;
use burn::tensor::{Int, Tensor};
use burnmark_core::{
    Error, Result,
    events::Event,
    record::Measurement,
    timing::{StepSample, Steps, Work},
};
use burnmark_ops::{parameters::device_failure, profile};

/// What a timed step gives. It stays alive until the device has finished, so that a lazy backend
/// cannot skip the work.
pub trait Output {
    /// Reads a value back. `sync` alone can return `Ok` after a failed launch.
    fn wait(&self) -> Result<()>;
}

impl<T> Output for Vec<T> {
    fn wait(&self) -> Result<()> {
        Ok(())
    }
}

macro_rules! tensor_output {
    ($tensor:ty) => {
        impl<const D: usize> Output for $tensor {
            fn wait(&self) -> Result<()> {
                let first = self.clone().slice([0; D].map(|start| start..start + 1));
                profile::note_wait();
                // `try_into_data` would not do: it puts the read off until its bytes are used.
                let values = first.try_into_vec_as::<f32>();
                values.map(drop).map_err(device_failure)
            }
        }
    };
}
tensor_output!(Tensor<D>);
tensor_output!(Tensor<D, Int>);

impl Run<'_> {
    /// Times `step` within `--steps` and `--seconds`, and returns its last output for the check.
    /// `step` is given its number, from 0, and does `work`, counted in `unit`.
    pub fn measure<O: Output>(
        &mut self,
        name: &str,
        unit: &str,
        work: Work,
        step: impl FnMut(u64) -> Result<O>,
    ) -> Result<O> {
        let mut steps = Repeated {
            work,
            step,
            launched: 0,
            outputs: Vec::new(),
            last: None,
        };
        let (measurement, _) = self.measure_steps(name, unit, &mut steps)?;
        self.recorder.record.measurements.push(measurement);
        steps.last.ok_or_else(|| Error::internal("no step ran"))
    }

    /// Also gives the number of timed steps. On a GPU or in a profile, a few more follow them.
    pub(super) fn measure_steps(
        &mut self,
        name: &str,
        unit: &str,
        steps: &mut impl Steps,
    ) -> Result<(Measurement, u64)> {
        let (recorder, timer) = (&mut *self.recorder, &self.timer);
        timer.ranks.require_alone(&recorder.record.workload)?;
        recorder.announce(|record| Event::Prepared(record))?;
        let mut meter = timer.meter(name, unit);
        timer.time_within_bounds(recorder, &mut meter, steps)?;
        let measurement = Measurement {
            counts: timer.counts(steps)?,
            ..meter.measurement()
        };
        (recorder.record.operator_profile).extend(timer.profile(name, steps)?);
        Ok((measurement, meter.steps()))
    }

    /// Replaces a step's operations and counts, for work that only its answer reveals.
    pub fn restate(&mut self, name: &str, work: &Work) {
        for measurement in self.measurements_named(name) {
            let per_second =
                |amount: f64| Some(amount * measurement.throughput? / work.units as f64);
            let rate =
                |&(name, count): &(&str, u64)| Some((name.into(), per_second(count as f64)?));
            measurement.rates = work.counts.iter().filter_map(rate).collect();
            measurement.flops_per_s = per_second(work.flops);
        }
    }

    /// Puts a kernel's error against f64 beside its speed.
    pub fn set_error(&mut self, name: &str, error: f64) {
        self.measurements_named(name)
            .for_each(|measurement| measurement.error = Some(error));
    }

    pub(super) fn measurements_named(
        &mut self,
        name: &str,
    ) -> impl Iterator<Item = &mut Measurement> {
        self.recorder
            .record
            .measurements
            .iter_mut()
            .filter(move |it| it.name == name)
    }
}

struct Repeated<O, F> {
    work: Work,
    step: F,
    launched: u64,
    outputs: Vec<O>,
    last: Option<O>,
}

impl<O: Output, F: FnMut(u64) -> Result<O>> Steps for Repeated<O, F> {
    type Input = ();

    fn next_input(&mut self) -> Result<Option<((), Work)>> {
        self.last = None;
        Ok(Some(((), self.work.clone())))
    }

    fn launch(&mut self, (): ()) -> Result<()> {
        self.outputs.push((self.step)(self.launched)?);
        self.launched += 1;
        Ok(())
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        self.outputs.last().map_or(Ok(()), O::wait).map(|()| None)
    }

    fn report(&mut self, _: &StepSample) -> Result<()> {
        self.last = self.outputs.pop();
        self.outputs.clear();
        Ok(())
    }
}
