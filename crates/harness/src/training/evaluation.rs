//! Timed passes over examples that are being scored.

use super::{
    batch::{Batch, HostBatch, Largest},
    passes::Passes,
    traits::{AnyObjective, Objective, stream},
};
use crate::{
    run::Run,
    timer::{Timer, extra_steps},
};
use burn::module::Module;
use burnmark_core::{
    Error, ErrorKind, Result,
    record::{Counts, Measurement, Metrics},
    timing::{Meter, StepSample, Steps, Work},
};

/// The quality of a model on one split.
pub struct Scores {
    pub examples: u64,
    pub metrics: Metrics,
}

/// What all of a run's evaluations add up to.
pub(super) struct Totals {
    meter: Meter,
    counts: Option<Counts>,
    has_profile: bool,
    /// Of passes that were timed under names of their own.
    others: Vec<Measurement>,
    pub timer: Timer,
    /// `None` outside `fit`'s epochs.
    pub epoch: Option<u64>,
    batch_size: usize,
}

impl Totals {
    pub fn new(name: &str, unit: &str, batch_size: usize, timer: Timer) -> Self {
        Self {
            meter: Meter::new(name, unit).with_pipelining(timer.pipelined),
            counts: None,
            has_profile: false,
            others: Vec::new(),
            timer,
            epoch: None,
            batch_size,
        }
    }

    pub fn measurement(&self) -> Measurement {
        Measurement {
            counts: self.counts,
            ..self.meter.measurement()
        }
    }

    /// Fresh totals of another name, for passes that `--profile-ops` leaves out.
    pub fn unprofiled(&self, name: &str) -> Self {
        Self {
            has_profile: true,
            ..Self::new(name, self.meter.unit(), self.batch_size, self.timer.clone())
        }
    }

    pub fn into_others(self) -> Vec<Measurement> {
        self.others
    }

    /// Gives `passes` totals of their own, which it also returns.
    pub fn apart<T>(
        &mut self,
        name: &str,
        passes: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Measurement)> {
        let mut own = Self::new(name, self.meter.unit(), self.batch_size, self.timer.clone());
        own.epoch = self.epoch;
        let value = passes(&mut own)?;
        self.others.push(own.measurement());
        Ok((value, own.measurement()))
    }
}

/// A scorer's way to run the model, timed as `eval`.
pub struct Evaluation<'a, 'run, M: Module, B: HostBatch = Batch> {
    pub model: &'a M,
    pub run: &'a mut Run<'run>,
    pub(super) objective: AnyObjective<'a, M, B>,
    pub(super) totals: &'a mut Totals,
    pub(super) largest: &'a mut Largest<B>,
}

impl<M: Module, B: HostBatch> Evaluation<'_, '_, M, B> {
    /// The most examples in one forward pass.
    pub fn batch_size(&self) -> usize {
        self.totals.batch_size
    }

    /// Hands each batch to `consume`, with the rows of each of its outputs. Returns the mean loss of
    /// an example. Several ranks share the passes, and each sees all batches.
    pub fn predict(
        &mut self,
        batches: impl Iterator<Item = Result<B>>,
        consume: impl FnMut(&B, &[Vec<f32>]),
    ) -> Result<f64> {
        self.predict_with(self.objective, self.model, batches, consume)
    }

    /// [`Self::predict`] with another model, such as a teacher.
    pub fn predict_with<N: Module>(
        &mut self,
        objective: &dyn Objective<B, Model = N>,
        model: &N,
        batches: impl Iterator<Item = Result<B>>,
        mut consume: impl FnMut(&B, &[Vec<f32>]),
    ) -> Result<f64> {
        let (totals, run) = (&mut *self.totals, &mut *self.run);
        let (timer, ranks) = (&totals.timer, totals.timer.ranks.clone());
        let expected = batches
            .size_hint()
            .1
            .map(|it| it.div_ceil(ranks.sharers().count) as u64);
        let mut consume = |batch: &B, outputs: &[Vec<f32>]| {
            require_finite(outputs).map(|()| consume(batch, outputs))
        };
        let mut passes =
            Passes::new(objective, model, stream(batches), run).scored_by(&mut consume, &ranks);
        timer.time_all(
            run.recorder,
            &mut totals.meter,
            totals.epoch,
            expected,
            &mut passes,
        )?;
        let loss = passes.mean_loss()?;
        if let Some(largest) = passes.repeat_largest() {
            if totals.counts.is_none() && !run.ops().on_cpu() {
                // Its shape may have run only once.
                extra_steps(&mut passes, 1, true, |step| step())?;
                totals.counts = timer.counts(&mut passes)?;
            }
            // Within `fit`'s epochs a profile would count in the time to target.
            if totals.epoch.is_none() && !std::mem::replace(&mut totals.has_profile, true) {
                let rows = timer.profile(totals.meter.name(), &mut passes)?;
                run.recorder.record.operator_profile.extend(rows);
            }
            self.largest
                .consider(objective.work(&largest).flops, largest);
        }
        Ok(loss)
    }

    /// Times `pass` on each item, for work that is no single forward pass: a beam search, or an
    /// episode. It must give its answer on the host. Every rank runs every item.
    pub fn time<I, T>(
        &mut self,
        items: impl Iterator<Item = (I, Work)>,
        pass: impl FnMut(I) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (totals, expected) = (&mut *self.totals, items.size_hint().1.map(|it| it as u64));
        let answers = Vec::new();
        let mut calls = Calls {
            items,
            pass,
            answers,
        };
        (totals.timer).time_all(
            self.run.recorder,
            &mut totals.meter,
            totals.epoch,
            expected,
            &mut calls,
        )?;
        Ok(calls.answers)
    }

    /// Times `passes` as a measurement of their own, which it also returns.
    pub fn apart<T>(
        &mut self,
        name: &str,
        passes: impl FnOnce(&mut Evaluation<'_, '_, M, B>) -> Result<T>,
    ) -> Result<(T, Measurement)> {
        self.totals.apart(name, |totals| {
            passes(&mut Evaluation {
                model: self.model,
                run: self.run,
                objective: self.objective,
                totals,
                largest: &mut Largest(None),
            })
        })
    }
}

fn require_finite(outputs: &[Vec<f32>]) -> Result<()> {
    match outputs.iter().flatten().all(|value| value.is_finite()) {
        true => Ok(()),
        false => Err(Error::new(
            ErrorKind::Diverged,
            "the model's outputs are not finite, so they get no score; if it was trained here, lower \
             --learning-rate or use --precision f32, and otherwise its weights are damaged",
        )),
    }
}

struct Calls<Items, Pass, T> {
    items: Items,
    pass: Pass,
    answers: Vec<T>,
}

impl<I, T, Items, Pass> Steps for Calls<Items, Pass, T>
where
    Items: Iterator<Item = (I, Work)>,
    Pass: FnMut(I) -> Result<T>,
{
    type Input = I;

    fn next_input(&mut self) -> Result<Option<(I, Work)>> {
        Ok(self.items.next())
    }

    fn launch(&mut self, item: I) -> Result<()> {
        (self.pass)(item).map(|answer| self.answers.push(answer))
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        Ok(None)
    }

    fn report(&mut self, _: &StepSample) -> Result<()> {
        Ok(())
    }
}
