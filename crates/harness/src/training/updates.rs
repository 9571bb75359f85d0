//! A learner's updates, as the timing loop sees them.

#[cfg(feature = "gpu")]
use super::in_place::InPlace;
use super::{
    batch::{HostBatch, Largest},
    exchange::measurement_of_ranks,
    learner::{Learner, Loss},
    phases::{self, Phases},
    pipeline::Stage,
    plan::Plan,
    traits::{AnyObjective, Stream, stream, work_of},
};
use crate::run::Run;
use burn::{module::Module, tensor::Tensor};
use burnmark_core::{
    Result,
    record::Measurement,
    timing::{LossTerms, Meter, StepSample, Steps, Work},
};
use burnmark_ops::{Implementation, parameters};
use std::{collections::BTreeMap, iter};

pub(super) struct Updates<'a, M: Module, B: HostBatch> {
    #[cfg(feature = "gpu")]
    in_place: InPlace<B>,
    pub learner: Learner<M>,
    /// The batches of each update.
    pub stream: Stream<'a, M, Vec<B>>,
    /// The input ends when the learner has done this many.
    pub until: u64,
    objective: AnyObjective<'a, M, B>,
    plan: &'a Plan,
    pins: bool,
    /// Of the steps since the last wait.
    losses: Vec<Tensor<1>>,
    terms: Vec<(&'static str, Tensor<1>)>,
    /// Their batches, which are freed off the clock.
    spent: Vec<Vec<B>>,
    /// A batch, and how many its update had.
    largest: Largest<(B, usize)>,
}

impl<'a, M: Module, B: HostBatch + 'a> Updates<'a, M, B> {
    pub fn new(
        mut learner: Learner<M>,
        objective: AnyObjective<'a, M, B>,
        plan: &'a Plan,
        stream: Stream<'a, M, Vec<B>>,
        run: &Run,
    ) -> Self {
        if let Some(stage) = Stage::of(objective, &run.timer.ranks) {
            learner.model = learner
                .model
                .take()
                .map(|it| stage.keep_own(it, run.device()));
        }
        Self {
            #[cfg(feature = "gpu")]
            in_place: InPlace::new(run),
            learner,
            stream,
            until: u64::MAX,
            objective,
            plan,
            pins: run.pins_batches(),
            losses: Vec::new(),
            terms: Vec::new(),
            spent: Vec::new(),
            largest: Largest(None),
        }
    }

    /// Completes the measurement, and gives a batch of the timed shape. On a GPU or in a profile it
    /// takes more updates, so the model is of no use afterwards.
    pub fn conclude(mut self, mut meter: Meter, run: &mut Run) -> Result<(Measurement, Option<B>)> {
        let (timer, traffic) = (run.timer.clone(), self.learner.exchange.traffic);
        std::mem::replace(&mut self.learner.phases, Phases::off()).enter_in(&mut meter);
        let largest = self.largest.0.take().map(|(_, largest)| largest);
        let mut counts = None;
        if meter.steps() > 0 {
            let batches = largest.clone().map(|(batch, count)| vec![batch; count]);
            self.stream = stream(iter::repeat(Ok(batches.unwrap_or_default())));
            self.until = u64::MAX;
            counts = timer.counts(&mut self)?;
            let rows = timer.profile(meter.name(), &mut self)?;
            run.recorder.record.operator_profile.extend(rows);
            phases::time_apart(&mut self, |it| &mut it.learner.phases, &mut meter, run)?;
        }
        #[cfg(feature = "gpu")]
        (self.in_place).check(&mut self.learner, self.objective, run)?;
        let mut measurement = measurement_of_ranks(&meter, counts, traffic, &run.timer.ranks)?;
        let stage = Stage::of(self.objective, &timer.ranks).filter(|_| meter.steps() > 0);
        if let Some(((_, batches), stage)) = largest.as_ref().zip(stage) {
            let own = [
                measurement.timed_s,
                stage.parameters(self.learner.model()) as f64,
            ];
            let stages = timer
                .ranks
                .gather(&own)?
                .into_iter()
                .zip(&measurement.by_rank);
            for (stage, ([time, parameters], rank)) in stages.enumerate() {
                let figures = [
                    ("idle_share", rank.wait_s / time),
                    ("parameters", parameters),
                ];
                (measurement.figures).extend(
                    figures.map(|(name, value)| (format!("{name}_of_stage_{stage}"), value)),
                );
            }
            let ideal = (timer.ranks.count - 1) as f64 / (batches + timer.ranks.count - 1) as f64;
            measurement.figures.insert("ideal_idle_share".into(), ideal);
        }
        Ok((measurement, largest.map(|(batch, _)| batch)))
    }
}

impl<M: Module, B: HostBatch> Updates<'_, M, B> {
    fn update(&mut self, batches: &[B], rate: f64) -> Result<Loss> {
        #[cfg(feature = "gpu")]
        if let Some(loss) =
            (self.in_place).update(&mut self.learner, self.objective, batches, rate)?
        {
            return Ok(loss);
        }
        self.learner.update(self.objective, batches, rate)
    }
}

impl<M: Module, B: HostBatch> Steps for Updates<'_, M, B> {
    type Input = Vec<B>;

    fn next_input(&mut self) -> Result<Option<(Vec<B>, Work)>> {
        if self.learner.updates >= self.until {
            return Ok(None);
        }
        let Some(mut batches) = (self.stream)(self.learner.model()).transpose()? else {
            return Ok(None);
        };
        if self.pins {
            (batches.iter_mut()).for_each(|batch| batch.stage(self.learner.ops.device()));
        }
        let work = work_of(self.objective, &batches, true);
        Ok(Some((batches, work)))
    }

    fn launch(&mut self, batches: Vec<B>) -> Result<()> {
        let rate = self.plan.rate(self.learner.updates);
        let Loss { total, terms } = self.update(&batches, rate)?;
        self.losses.push(total);
        self.terms.extend(terms.0);
        self.spent.push(batches);
        Ok(())
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        let steps = self.losses.len() as f64;
        #[cfg(feature = "gpu")]
        if !self.losses.is_empty()
            && let Some(sum) = self.in_place.wait(&mut self.learner)?
        {
            self.losses.clear();
            return Ok(Some(f64::from(sum) / steps));
        }
        let Some(sum) = self.losses.drain(..).reduce(|sum, loss| sum + loss) else {
            return Ok(None);
        };
        // The loss does not depend on the update. `tuned` reads it behind the update, and `stock`
        // waits for that afterwards, as a user of Burn would.
        let ops = &self.learner.ops;
        let is_stock = ops.implementation() == Implementation::Stock;
        #[cfg(feature = "gpu")]
        if !is_stock {
            burnmark_ops::gpu::graph::launch_queued(ops.device());
        }
        let loss = parameters::read(sum)?[0];
        if is_stock {
            parameters::sync(ops.device())?;
        }
        Ok(Some(f64::from(loss) / steps))
    }

    fn loss_terms(&mut self) -> Result<LossTerms> {
        let (mut means, steps) = (BTreeMap::new(), self.spent.len() as f64);
        for (name, term) in self.terms.drain(..) {
            *means.entry(name).or_default() += f64::from(parameters::read(term)?[0]) / steps;
        }
        Ok(means.into_iter().collect())
    }

    fn report(&mut self, sample: &StepSample) -> Result<()> {
        self.learner.phases.settle(sample);
        self.learner.exchange.settle(sample);
        for batches in self.spent.drain(..) {
            let count = batches.len();
            for batch in batches {
                (self.largest).consider(self.objective.work(&batch).flops, (batch, count));
            }
        }
        Ok(())
    }
}
