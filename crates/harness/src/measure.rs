//! "Time this": the core's loop, wired to a run's flags, events and interruptions.

use crate::{
    Run,
    ranks::{Lockstep, ranks},
    run::Ledger,
};
use burn::tensor::{Int, Tensor};
use burnmark_core::{
    Error, Result,
    events::Event,
    record::Measurement,
    timing::{Bounds, LossTerms, Meter, StepSample, Steps, Work},
};
use burnmark_ops::parameters::device_failure;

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
        self.ledger.announce(|record| Event::Prepared(record))?;
        let mut meter = self.meter(name, unit);
        let mut steps = Repeated {
            work,
            step,
            launched: 0,
            outputs: Vec::new(),
            last: None,
        };
        self.time_within_bounds(&mut meter, &mut steps)?;
        self.ledger.record.measurements.push(meter.measurement());
        steps.last.ok_or_else(|| Error::internal("no step ran"))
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

    fn measurements_named(&mut self, name: &str) -> impl Iterator<Item = &mut Measurement> {
        self.ledger
            .record
            .measurements
            .iter_mut()
            .filter(move |it| it.name == name)
    }

    /// Holds this run against the peak without tensor cores, for work that has no matrix products.
    pub fn forgo_matrix_units(&mut self) {
        self.uses_matrix_units = false;
    }

    /// Probes the device, and gives each measurement that knows its operations its share of the peak.
    pub(crate) fn note_shares_of_peak(&mut self) {
        let measurements = &mut self.ledger.record.measurements;
        let Some(reached) = measurements
            .iter()
            .filter_map(|it| it.flops_per_s)
            .reduce(f64::max)
        else {
            return;
        };
        let peak = self.opened.peak_flops_per_s(
            self.flags.precision,
            self.uses_matrix_units,
            reached / ranks().count as f64,
        );
        for measurement in measurements {
            measurement.share_of_peak = measurement
                .flops_per_s
                .zip(peak)
                .map(|(rate, peak)| rate / (peak * ranks().count as f64));
        }
    }

    pub(crate) fn meter(&self, name: &str, unit: &str) -> Meter {
        let meter = Meter::new(name, unit).with_warmup(self.warmup_steps().into());
        meter.with_pipelining(self.flags.pipelined)
    }

    pub(crate) fn time_within_bounds(
        &mut self,
        meter: &mut Meter,
        steps: &mut impl Steps,
    ) -> Result<()> {
        let bounds = self.flags.bounds();
        let cold = u64::from(self.warmup_steps().max(2));
        let expected = bounds
            .steps
            .filter(|_| bounds.time.is_none())
            .map(|steps| steps + cold);
        self.time(meter, bounds, None, expected, steps)
    }

    /// Runs the timing loop, sending its events and stopping between steps if interrupted.
    pub(crate) fn time(
        &mut self,
        meter: &mut Meter,
        bounds: Bounds,
        epoch: Option<u64>,
        expected: Option<u64>,
        steps: &mut impl Steps,
    ) -> Result<()> {
        let measurement = &meter.name().to_string();
        self.ledger.emit(Event::StepsStarted {
            measurement,
            unit: meter.unit(),
            expected,
        })?;
        let (clock, was_polling) = (self.ledger.clock, self.ledger.set_polling(true));
        let mut reported = Reported {
            steps,
            ledger: self.ledger,
            measurement,
            epoch,
        };
        let result = Lockstep::time(&clock, bounds, meter, &mut reported);
        self.ledger.set_polling(was_polling);
        result.and(self.ledger.emit(Event::StepsEnded { measurement }))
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

struct Reported<'a, S> {
    steps: &'a mut S,
    ledger: &'a mut Ledger,
    measurement: &'a str,
    epoch: Option<u64>,
}

impl<S: Steps> Steps for Reported<'_, S> {
    type Input = S::Input;

    fn next_input(&mut self) -> Result<Option<(S::Input, Work)>> {
        self.steps.next_input()
    }

    fn announce(&mut self, number: u64) -> Result<()> {
        let measurement = self.measurement;
        self.ledger.emit(Event::StepStarting {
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
        self.steps.report(sample)?;
        self.ledger.emit(Event::Step {
            measurement: self.measurement,
            epoch: self.epoch,
            sample,
        })?;
        // A step that diverged must end as that, and not leave a checkpoint as an interruption.
        match sample.loss {
            Some(loss) if !loss.is_finite() => Ok(()),
            _ => self.ledger.poll(),
        }
    }
}
