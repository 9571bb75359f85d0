//! Timed forward passes, and evaluation on top of them.

use super::{Training, Workload, learner::Largest, phases::Phases, replicas::Rounds};
use crate::{Run, ranks::ranks};
use burn::tensor::Tensor;
use burnmark_core::{
    Result,
    events::Event,
    record::{Evaluation, Measurement},
    timing::{Bounds, Meter, StepSample, Steps, Work},
};
use burnmark_ops::{Ops, parameters};

struct Pass<W: Workload> {
    batch: W::Batch,
    input: W::Input,
    outputs: Tensor<2>,
    values: Vec<f32>,
}

/// Forward passes as the timing loop sees them: from the host's batch to the outputs on the host.
pub(super) struct Passes<'a, W: Workload, I, F> {
    workload: &'a W,
    model: &'a W::Model,
    ops: &'a Ops,
    batches: I,
    /// Gets each batch, its outputs and a way to its loss, off the clock.
    consume: F,
    queued: Vec<Pass<W>>,
    pub phases: Phases,
    pub largest: Largest<W::Batch>,
}

type LazyLoss<'a> = &'a dyn Fn() -> Result<f32>;

impl<'a, W: Workload, I, F: FnMut(&W::Batch, &[f32], LazyLoss<'_>) -> Result<()>>
    Passes<'a, W, I, F>
{
    pub fn new(workload: &'a W, model: &'a W::Model, ops: &'a Ops, batches: I, consume: F) -> Self {
        Self {
            workload,
            model,
            ops,
            batches,
            consume,
            queued: Vec::new(),
            phases: Phases::off(),
            largest: Largest(None),
        }
    }
}

impl<W, I, F> Steps for Passes<'_, W, I, F>
where
    W: Workload,
    I: Iterator<Item = Result<W::Batch>>,
    F: FnMut(&W::Batch, &[f32], LazyLoss<'_>) -> Result<()>,
{
    type Input = W::Batch;

    fn next_input(&mut self) -> Result<Option<(W::Batch, Work)>> {
        let batch = self.batches.next().transpose()?;
        Ok(batch.map(|batch| {
            let work = self.workload.work(&batch);
            (batch, work)
        }))
    }

    fn launch(&mut self, batch: W::Batch) -> Result<()> {
        self.phases.begin_step();
        let input = self.workload.upload(&batch, self.ops.device());
        self.phases.end("upload")?;
        let outputs = self.workload.forward(self.model, &input, self.ops);
        self.phases.end("forward")?;
        self.queued.push(Pass {
            batch,
            input,
            outputs,
            values: Vec::new(),
        });
        Ok(())
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        for pass in &mut self.queued {
            pass.values = parameters::read(pass.outputs.clone())?;
        }
        Ok(None)
    }

    fn report(&mut self, sample: &StepSample) -> Result<()> {
        self.phases.settle(sample);
        for pass in self.queued.drain(..) {
            let loss = || {
                let loss = self
                    .workload
                    .loss(pass.outputs.clone(), &pass.input, self.ops);
                Ok(parameters::read(loss)?[0])
            };
            (self.consume)(&pass.batch, &pass.values, &loss)?;
            self.largest.consider(self.workload, pass.batch);
        }
        Ok(())
    }
}

/// What all of a run's evaluations add up to.
pub(super) struct Evaluations<B> {
    pub meter: Meter,
    pub largest: Largest<B>,
    /// Of passes that were timed under names of their own.
    pub others: Vec<Measurement>,
}

impl<B> Evaluations<B> {
    pub fn new(unit: &str, run: &Run) -> Self {
        Self::named("eval", unit, run)
    }

    fn named(name: &str, unit: &str, run: &Run) -> Self {
        Self {
            meter: Meter::new(name, unit).with_pipelining(run.flags.pipelined),
            largest: Largest(None),
            others: Vec::new(),
        }
    }
}

/// Runs a workload's batches through the model, timed as `eval`.
pub struct Predictor<'a, 'run, W: Workload> {
    pub model: &'a W::Model,
    pub run: &'a mut Run<'run>,
    pub(super) workload: &'a W,
    pub(super) totals: &'a mut Evaluations<W::Batch>,
    /// `None` outside `fit`.
    pub(super) epoch: Option<u64>,
}

impl<W: Workload> Predictor<'_, '_, W> {
    /// Hands each batch and its rows of outputs to `consume`. Returns the mean loss of an example.
    pub fn predict(
        &mut self,
        batches: impl Iterator<Item = Result<W::Batch>>,
        mut consume: impl FnMut(&W::Batch, &[f32]),
    ) -> Result<f64> {
        let (workload, ops) = (self.workload, self.run.ops().clone());
        let expected = batches.size_hint().1.map(|count| count as u64);
        if ranks().are_in_step() {
            let totals = &mut *self.totals;
            let mut rounds = Rounds::new(
                workload,
                self.model,
                &ops,
                batches,
                consume,
                &mut totals.largest,
            );
            let expected = expected.map(|batches| batches.div_ceil(ranks().count as u64));
            self.run.time(
                &mut totals.meter,
                Bounds::default(),
                self.epoch,
                expected,
                &mut rounds,
            )?;
            return rounds.mean_loss();
        }
        let (mut loss_sum, mut examples) = (0.0, 0.0);
        let mut passes = Passes::new(
            workload,
            self.model,
            &ops,
            batches,
            |batch, outputs, loss| {
                consume(batch, outputs);
                let size = workload.work(batch).units as f64;
                loss_sum += size * f64::from(loss()?);
                examples += size;
                Ok(())
            },
        );
        passes.phases = Phases::where_free(self.run.ledger.clock, &ops);
        self.run.time(
            &mut self.totals.meter,
            Bounds::default(),
            self.epoch,
            expected,
            &mut passes,
        )?;
        if let Some(batch) = passes.largest.0.take() {
            self.totals.largest.consider(workload, batch);
        }
        drop(passes);
        Ok(loss_sum / examples)
    }

    /// Times `passes` as a measurement of their own, which it also returns.
    pub fn apart<T>(
        &mut self,
        name: &str,
        passes: impl FnOnce(&mut Predictor<'_, '_, W>) -> Result<T>,
    ) -> Result<(T, Measurement)> {
        let mut totals = Evaluations::named(name, W::UNIT, self.run);
        let value = passes(&mut Predictor {
            model: self.model,
            run: self.run,
            workload: self.workload,
            totals: &mut totals,
            epoch: self.epoch,
        })?;
        let measurement = totals.meter.measurement();
        self.totals.others.push(measurement.clone());
        Ok((value, measurement))
    }

    /// The workload's last step writes files, so rank 0 takes it alone.
    pub(super) fn finish(mut self) -> Result<()> {
        if ranks().is_first() {
            ranks().alone(|| self.workload.finish(&mut self))?;
        }
        Ok(())
    }

    /// Evaluates every split into the record, and returns the one that decides.
    pub(super) fn evaluate(&mut self, update: u64) -> Result<Evaluation> {
        let epoch = self.epoch.unwrap_or(0);
        let first = self.run.ledger.record.evaluations.len();
        for split in self.workload.splits() {
            self.run.ledger.emit(Event::EvaluationStarted {
                epoch,
                metric: self.workload.main_metric(),
            })?;
            let scores = self.workload.evaluate(&split, self)?;
            let evaluation = Evaluation {
                split,
                epoch,
                update,
                examples: scores.examples,
                metrics: scores.metrics,
            };
            self.run.ledger.emit(Event::Evaluated(&evaluation))?;
            self.run.ledger.record.evaluations.push(evaluation);
        }
        Ok(self.run.ledger.record.evaluations[first].clone())
    }
}

/// `--mode eval`. Returns a batch of the timed shape.
pub(super) fn evaluate_once<W: Workload>(
    training: &Training,
    workload: &W,
    run: &mut Run,
) -> Result<Option<W::Batch>> {
    let model = training.starting_model(workload, &run.device().clone(), run)?;
    let mut totals = Evaluations::new(W::UNIT, run);
    let mut predictor = Predictor {
        model: &model,
        run,
        workload,
        totals: &mut totals,
        epoch: None,
    };
    let evaluation = predictor.evaluate(0)?;
    predictor.finish()?;
    run.ledger.record.best = Some(evaluation);
    let measurements = &mut run.ledger.record.measurements;
    measurements.push(totals.meter.measurement());
    measurements.extend(totals.others);
    Ok(totals.largest.0)
}
