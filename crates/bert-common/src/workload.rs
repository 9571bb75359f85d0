//! Fine-tuning as a [`Workload`], for programs that are written against that trait.

use crate::{
    batch::{self, Padding, Target, with_targets},
    dataset::Split,
    fine_tuning::FineTuning,
};
use burn::tensor::{Device, Tensor};
use burnmark_core::{
    Result,
    record::{self, Metrics},
    timing::Work,
};
use burnmark_data::tokenizer::Sequence;
use burnmark_harness::training::{
    self, BatchIterator, Batches, Decay, Objective, Predictor, Scores, Workload,
};
use burnmark_models::bert::{self, Bert, Config};
use burnmark_ops::{Ops, optimizer::OptimizerConfig, parameters::Arrays};
use std::{borrow::Borrow, convert::identity, path::Path};

/// Rows of ids, padded on the right.
#[derive(Clone, Debug)]
pub struct Tokens(training::Batch);

impl Default for Tokens {
    fn default() -> Self {
        let none = training::Batch::default().with::<i32>("lengths", vec![], [0]);
        Self((none.with::<i32>("ids", vec![], [0, 0])).with::<i32>("segments", vec![], [0, 0]))
    }
}

impl Padding {
    pub fn apply<'a>(self, sequences: impl Iterator<Item = &'a Sequence> + Clone) -> Tokens {
        Tokens(self.batch(sequences))
    }
}

impl Tokens {
    pub fn work(&self, config: &Config) -> Work {
        batch::work(&self.0, config)
    }

    pub fn select(&self, rows: &[usize]) -> Self {
        Self(self.0.select(rows))
    }

    pub fn upload(&self, device: &Device) -> bert::Input {
        batch::tokens(&self.0.upload(device))
    }

    pub fn arrays(&self) -> Arrays {
        self.0.arrays()
    }
}

/// Some rows of a matrix that is `width` wide.
pub fn select_rows(values: &[i32], width: usize, rows: &[usize]) -> Vec<i32> {
    let row = |row: &usize| &values[row * width..][..width];
    rows.iter().flat_map(row).copied().collect()
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub tokens: Tokens,
    /// One for each row, all of one kind; or none, in evaluation, which scores on the host.
    pub targets: Vec<Target>,
}

impl Batch {
    pub fn select(&self, rows: &[usize]) -> Self {
        Self {
            tokens: self.tokens.select(rows),
            targets: rows
                .iter()
                .filter_map(|&row| self.targets.get(row).copied())
                .collect(),
        }
    }

    pub fn target_arrays(&self) -> Arrays {
        with_targets(Default::default(), self.targets.iter().copied()).arrays()
    }

    fn whole(&self) -> training::Batch {
        with_targets(self.tokens.0.clone(), self.targets.iter().copied())
    }
}

/// A batch on the device.
pub struct Input {
    pub tokens: bert::Input,
    whole: training::Input,
}

/// `wrap` makes the batch of a workload that is built on this one.
impl<S: Split> FineTuning<S> {
    pub fn predict<W: Workload>(
        &self,
        sequences: &[impl Borrow<Sequence>],
        predictor: &mut Predictor<'_, '_, W>,
        wrap: impl Fn(Batch) -> W::Batch,
    ) -> Result<Vec<Vec<f32>>> {
        let own = |tokens| Batch {
            tokens: Tokens(tokens),
            targets: Vec::new(),
        };
        self.rows(sequences, &mut |batches, consume| {
            predictor.predict(batches.map(|it| Ok(wrap(own(it)))), |_, it| consume(it))
        })
    }

    pub fn score<W: Workload>(
        &self,
        name: &str,
        predictor: &mut Predictor<'_, '_, W>,
        wrap: impl Fn(Batch) -> W::Batch,
    ) -> Result<Scores> {
        let folder = predictor.run.folder().to_owned();
        self.score_with(name, &folder, |it| self.predict(it, predictor, wrap))
    }

    pub fn write_predictions<W: Workload>(
        &self,
        predictor: &mut Predictor<'_, '_, W>,
        wrap: impl Fn(Batch) -> W::Batch,
    ) -> Result<()> {
        let folder = predictor.run.folder().to_owned();
        self.write_with(&folder, |it| self.predict(it, predictor, &wrap))
    }

    pub fn numbered_batches(
        &self,
        epoch: u64,
        positions: Batches,
    ) -> impl Iterator<Item = (Vec<usize>, Batch)> {
        self.indices(epoch, positions).map(|indices| {
            let examples = indices.iter().map(|&index| &self.data.train[index]);
            let tokens = self.padding.apply(examples.clone().map(|it| &it.0));
            let targets = examples.map(|it| it.1).collect();
            (indices, Batch { tokens, targets })
        })
    }
}

impl<S: Split> Workload for FineTuning<S> {
    type Model = Bert;
    type Batch = Batch;
    type Input = Input;

    const UNIT: &'static str = "sequences";

    fn data(&self) -> record::Data {
        self.data.description.clone()
    }

    fn model(&self, device: &Device) -> Result<Bert> {
        self.encoder.build(device)
    }

    fn optimizer(&self) -> OptimizerConfig {
        self.optimizer
    }

    fn decay(&self) -> Decay {
        Decay::Linear
    }

    fn train_examples(&self) -> usize {
        self.data.train.len()
    }

    fn train_batches(&self, epoch: u64, positions: Batches) -> Result<BatchIterator<'_, Batch>> {
        Ok(Box::new(
            self.numbered_batches(epoch, positions).map(|it| Ok(it.1)),
        ))
    }

    fn work(&self, batch: &Batch) -> Work {
        batch.tokens.work(&self.encoder.config)
    }

    fn select(&self, batch: &Batch, rows: &[usize]) -> Batch {
        batch.select(rows)
    }

    fn upload(&self, batch: &Batch, device: &Device) -> Input {
        let whole = batch.whole().upload(device);
        let tokens = batch::tokens(&whole);
        Input { tokens, whole }
    }

    fn forward(&self, model: &Bert, input: &Input, ops: &Ops) -> Tensor<2> {
        self.encoder.logits(model, &input.tokens, ops)
    }

    fn loss(&self, outputs: Tensor<2>, input: &Input, ops: &Ops) -> Tensor<1> {
        self.encoder.loss(outputs.into(), &input.whole, ops).first()
    }

    fn splits(&self) -> Vec<String> {
        training::Scorer::splits(self)
    }

    fn evaluate(&self, name: &str, predictor: &mut Predictor<'_, '_, Self>) -> Result<Scores> {
        self.score(name, predictor, identity)
    }

    fn main_metric(&self) -> &'static str {
        self.data.main_metrics[0]
    }

    fn merit(&self, metrics: &Metrics) -> Option<f64> {
        let main = self.data.main_metrics.iter();
        main.map(|&name| *metrics.get(name)?).sum()
    }

    fn save_best(&self, model: &Bert, folder: &Path) -> Result<()> {
        self.encoder.save(model, folder)
    }

    fn finish(&self, predictor: &mut Predictor<'_, '_, Self>) -> Result<()> {
        self.write_predictions(predictor, identity)
    }

    fn export_config(&self) -> serde_json::Value {
        self.encoder.export_config()
    }

    fn export_batch(&self, batch: &Batch) -> Arrays {
        batch.whole().arrays()
    }
}
