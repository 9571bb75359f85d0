//! Timings that the loop over steps cannot take: of other threads, and of a step's own phases.

use super::{context::Run, measure::Output};
use burnmark_core::{
    Result,
    logs::timeline,
    record::Measurement,
    timing::{Clock, Meter, StepSample, Steps, WallClock, Work},
};
use burnmark_ops::{parameters, profile};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

/// Adds up a measurement of the workload's own, from any thread. Clones share it.
#[derive(Clone)]
pub struct Stopwatch {
    clock: WallClock,
    tally: Arc<Mutex<Tally>>,
}

struct Tally {
    meter: Meter,
    /// The calls that are still to be left out.
    cold: u64,
    last_lap: Option<Duration>,
    /// Each figure's sum and count.
    figures: BTreeMap<&'static str, (f64, f64)>,
}

impl Stopwatch {
    /// Times `work`, which must end with its answer on the host.
    pub fn time<T>(&self, units: usize, work: impl FnOnce() -> T) -> T {
        let (started, answer) = (self.clock.now(), work());
        self.enter(started, units);
        answer
    }

    /// Enters all the time since the last lap, whatever filled it.
    pub fn lap(&self, units: usize) {
        let last = self.tally().last_lap.replace(self.clock.now());
        last.into_iter()
            .for_each(|started| self.enter(started, units));
    }

    /// Makes the next lap a start, for a pause that is not to count.
    pub fn pause(&self) {
        self.tally().last_lap = None;
    }

    /// Adds a value to a mean, which becomes one of the measurement's figures.
    pub fn note(&self, figure: &'static str, value: f64) {
        let mut tally = self.tally();
        let (sum, count) = tally.figures.entry(figure).or_default();
        (*sum, *count) = (*sum + value, *count + 1.0);
    }

    fn enter(&self, started: Duration, units: usize) {
        let (time, mut tally) = (self.clock.now() - started, self.tally());
        let (work, cold) = (Work::new(units as u64, []), tally.cold > 0);
        tally.cold = tally.cold.saturating_sub(1);
        tally.meter.enter(&mut StepSample {
            steps: 1,
            started,
            time,
            work,
            cold,
            ..StepSample::default()
        });
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Ends a phase of a step, once the device has done it.
pub type EndPhase<'a> = &'a mut dyn FnMut(&'static str) -> Result<()>;

impl Run<'_> {
    /// Its first calls, as many as a run has cold steps times `calls_per_step`, count as cold start.
    pub fn stopwatch(&self, name: &str, unit: &str, calls_per_step: usize) -> Stopwatch {
        let cold = self.timer.cold_steps() * calls_per_step as u64;
        let tally = Tally {
            meter: Meter::new(name, unit),
            cold,
            last_lap: None,
            figures: BTreeMap::new(),
        };
        Stopwatch {
            clock: self.recorder.clock,
            tally: Arc::new(Mutex::new(tally)),
        }
    }

    /// Puts a stopwatch's measurement into the record, unless it has timed nothing.
    pub fn add_measurement(&mut self, stopwatch: &Stopwatch) {
        let tally = stopwatch.tally();
        let figures = tally
            .figures
            .iter()
            .map(|(&name, (sum, count))| (name.into(), sum / count));
        let measurement = Measurement {
            figures: figures.collect(),
            ..tally.meter.measurement()
        };
        (self.recorder.record.measurements).extend((measurement.work > 0).then_some(measurement));
    }

    /// Puts a number that is no rate beside a measurement's speed.
    pub fn set_figure(&mut self, measurement: &str, figure: &str, value: f64) {
        for measurement in self
            .measurements_named(measurement)
            .filter(|_| value.is_finite())
        {
            measurement.figures.insert(figure.into(), value);
        }
    }

    /// [`Run::measure`] of a step that says where each of its phases ends.
    pub fn measure_phases<O: Output>(
        &mut self,
        name: &str,
        unit: &str,
        work: Work,
        step: impl FnMut(EndPhase) -> Result<O>,
    ) -> Result<O> {
        let mut steps = Phased {
            clock: self.recorder.clock,
            device: self.device().clone(),
            work,
            step,
            last: None,
            pending: Vec::new(),
            totals: BTreeMap::new(),
        };
        let (mut measurement, count) = self.measure_steps(name, unit, &mut steps)?;
        let mean = |(phase, time): (&str, Duration)| {
            (phase.into(), 1e3 * time.as_secs_f64() / count as f64)
        };
        measurement.phases_ms = Some(steps.totals.into_iter().map(mean).collect());
        self.recorder.record.measurements.push(measurement);
        steps
            .last
            .ok_or_else(|| burnmark_core::Error::internal("no step ran"))
    }
}

struct Phased<O, F> {
    clock: WallClock,
    device: burn::tensor::Device,
    work: Work,
    step: F,
    last: Option<O>,
    /// Of the steps that are not yet known to be warm.
    pending: Vec<(&'static str, Duration)>,
    totals: BTreeMap<&'static str, Duration>,
}

impl<O: Output, F: FnMut(EndPhase) -> Result<O>> Steps for Phased<O, F> {
    type Input = ();

    fn next_input(&mut self) -> Result<Option<((), Work)>> {
        Ok(Some(((), self.work.clone())))
    }

    fn launch(&mut self, (): ()) -> Result<()> {
        let mut began = self.clock.now();
        let output = (self.step)(&mut |phase| {
            parameters::sync(&self.device)?;
            profile::end_phase(phase);
            let now = self.clock.now();
            timeline::phase(phase, began, now);
            self.pending
                .push((phase, now - std::mem::replace(&mut began, now)));
            Ok(())
        })?;
        self.last.insert(output).wait()
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        Ok(None)
    }

    fn report(&mut self, sample: &StepSample) -> Result<()> {
        for (phase, time) in self.pending.drain(..).filter(|_| !sample.cold) {
            *self.totals.entry(phase).or_default() += time;
        }
        Ok(())
    }
}
