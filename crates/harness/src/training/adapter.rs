//! A [`Workload`] as the parts that the harness runs.

use super::{
    batch::{HostBatch, Largest, Named},
    evaluation::{Evaluation, Scores, Totals},
    parts::{Parts, Scorer},
    positions::Batches,
    setup::Training,
    traits::{Objective, Source, Stream, stream},
    workload::{Predictor, Workload},
};
use crate::run::Run;
use burn::tensor::Device;
use burnmark_core::{
    Result,
    metrics::Metric,
    record::{self, Measurement, Metrics},
    timing::Work,
};
use burnmark_ops::{Ops, parameters::Arrays};
use std::{path::Path, rc::Rc};

impl Training {
    /// [`Self::run_parts`], for a workload that is all of its parts in one.
    pub fn run<W: Workload>(&self, workload: &W, run: &mut Run) -> Result<()> {
        run.unit = W::UNIT.into();
        let all = Adapter(workload);
        let parts = Parts::new(&all, &all, &all, workload.optimizer());
        self.run_parts(&parts.with_decay(workload.decay()), run)
    }
}

struct Adapter<'w, W>(&'w W);

struct OwnBatch<'w, W: Workload>(&'w W, Rc<W::Batch>);

impl<W: Workload> Clone for OwnBatch<'_, W> {
    fn clone(&self) -> Self {
        Self(self.0, self.1.clone())
    }
}

impl<W: Workload> HostBatch for OwnBatch<'_, W> {
    type Input = W::Input;

    fn select(&self, rows: &[usize]) -> Self {
        Self(self.0, self.0.select(&self.1, rows).into())
    }

    fn upload(&self, device: &Device) -> W::Input {
        self.0.upload(&self.1, device)
    }

    fn export(&self) -> Arrays {
        self.0.export_batch(&self.1)
    }
}

impl<'w, W: Workload> Objective<OwnBatch<'w, W>> for Adapter<'w, W> {
    type Model = W::Model;

    fn model(&self, device: &Device) -> Result<W::Model> {
        self.0.model(device)
    }

    fn work(&self, batch: &OwnBatch<W>) -> Work {
        self.0.work(&batch.1)
    }

    fn forward(&self, model: &W::Model, input: &W::Input, ops: &Ops) -> Named<2> {
        self.0.forward(model, input, ops).into()
    }

    fn loss(&self, outputs: Named<2>, input: &W::Input, ops: &Ops) -> Named<1> {
        Named(self.0.loss_terms(outputs.first(), input, ops))
    }

    fn checked_norm_bias(&self) -> f32 {
        W::CHECKED_NORM_BIAS
    }

    fn save(&self, model: &W::Model, folder: &Path) -> Result<()> {
        self.0.save_best(model, folder)
    }

    fn export_config(&self) -> serde_json::Value {
        self.0.export_config()
    }

    fn export_frozen(&self, _: &W::Model) -> Result<Option<Arrays>> {
        self.0.export_frozen()
    }
}

impl<'w, W: Workload> Source<W::Model, OwnBatch<'w, W>> for Adapter<'w, W> {
    fn data(&self) -> record::Data {
        self.0.data()
    }

    fn examples(&self) -> usize {
        self.0.train_examples()
    }

    fn batches(
        &self,
        epoch: u64,
        positions: Batches,
    ) -> Result<Stream<'_, W::Model, OwnBatch<'w, W>>> {
        let batches = self.0.train_batches(epoch, positions)?;
        Ok(stream(batches.map(|it| Ok(OwnBatch(self.0, it?.into())))))
    }
}

type OwnEvaluation<'a, 'run, 'w, W> = Evaluation<'a, 'run, <W as Workload>::Model, OwnBatch<'w, W>>;

impl<'w, W: Workload> Adapter<'w, W> {
    fn with_predictor<T>(
        &self,
        evaluation: &mut OwnEvaluation<'_, '_, 'w, W>,
        call: impl FnOnce(&mut Predictor<'_, '_, W>) -> T,
    ) -> T {
        let mut predictor =
            Predictor::new(evaluation.model, evaluation.run, self.0, evaluation.totals);
        let value = call(&mut predictor);
        if let Some((flops, batch)) = predictor.largest.0 {
            evaluation.largest.consider(flops, OwnBatch(self.0, batch));
        }
        value
    }
}

impl<'w, W: Workload> Scorer<W::Model, OwnBatch<'w, W>> for Adapter<'w, W> {
    fn splits(&self) -> Vec<String> {
        self.0.splits()
    }

    fn score(&self, split: &str, evaluation: &mut OwnEvaluation<'_, '_, 'w, W>) -> Result<Scores> {
        self.with_predictor(evaluation, |predictor| self.0.evaluate(split, predictor))
    }

    fn main_metrics(&self) -> Vec<&'static str> {
        vec![self.0.main_metric()]
    }

    fn is_better(&self, new: &Metrics, best: &Metrics, _: &[Metric]) -> bool {
        self.0.prefers_newest() || self.0.merit(new) > self.0.merit(best)
    }

    fn begin(&self, evaluation: &mut OwnEvaluation<'_, '_, 'w, W>) -> Result<()> {
        self.with_predictor(evaluation, |predictor| self.0.begin(predictor))
    }

    fn finish(&self, evaluation: &mut OwnEvaluation<'_, '_, 'w, W>) -> Result<()> {
        self.with_predictor(evaluation, |predictor| self.0.finish(predictor))
    }
}

impl<'a, 'run, W: Workload> Predictor<'a, 'run, W> {
    fn new(
        model: &'a W::Model,
        run: &'a mut Run<'run>,
        workload: &'a W,
        totals: &'a mut Totals,
    ) -> Self {
        Self {
            model,
            run,
            workload,
            totals,
            largest: Largest(None),
        }
    }

    /// Hands each batch and its rows of outputs to `consume`. Returns the mean loss of an example.
    pub fn predict(
        &mut self,
        batches: impl Iterator<Item = Result<W::Batch>>,
        mut consume: impl FnMut(&W::Batch, &[f32]),
    ) -> Result<f64> {
        let (workload, mut largest) = (self.workload, Largest(None));
        let mut evaluation = Evaluation {
            model: self.model,
            run: self.run,
            objective: &Adapter(workload),
            totals: self.totals,
            largest: &mut largest,
        };
        let batches = batches.map(|batch| Ok(OwnBatch(workload, batch?.into())));
        let loss = evaluation.predict(batches, |batch, outputs| consume(&batch.1, &outputs[0]));
        if let Some((flops, batch)) = largest.0 {
            self.largest.consider(flops, batch.1);
        }
        loss
    }

    /// Times `passes` as a measurement of their own, which it also returns.
    pub fn apart<T>(
        &mut self,
        name: &str,
        passes: impl FnOnce(&mut Predictor<'_, '_, W>) -> Result<T>,
    ) -> Result<(T, Measurement)> {
        self.totals.apart(name, |totals| {
            passes(&mut Predictor::new(
                self.model,
                self.run,
                self.workload,
                totals,
            ))
        })
    }
}
