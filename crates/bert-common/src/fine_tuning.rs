//! An encoder and a data set, as the harness trains and scores them.

use crate::{Batch, BertFlags, Dataset, Encoder, Padding, Split, Target};
use burn::tensor::{DType, Device, Int, Tensor};
use burnmark_core::{
    Result,
    random::Seed,
    record::{self, Metrics},
    timing::Work,
};
use burnmark_data::tokenizer::Sequence;
use burnmark_harness::{
    Run,
    training::{BatchIterator, Batches, Decay, Mode, Predictor, Scores, Training, Workload},
};
use burnmark_models::bert::{self, Bert, Head};
use burnmark_ops::{Ops, optimizer::OptimizerConfig, parameters::Arrays};
use rand::seq::SliceRandom;
use serde_json::json;
use std::{borrow::Borrow, cmp::Reverse, convert::identity, path::Path};

pub struct FineTuning<S> {
    pub encoder: Encoder,
    pub data: Dataset<S>,
    padding: Padding,
    optimizer: OptimizerConfig,
    mode: Mode,
    batch_size: usize,
    seed: Seed,
}

/// A batch on the device.
pub struct Input {
    pub tokens: bert::Input,
    targets: Targets,
}

enum Targets {
    None,
    Classes(Tensor<1, Int>),
    Scores(Tensor<1>),
    Spans(Box<[Tensor<1, Int>; 2]>),
}

impl<S: Split> FineTuning<S> {
    pub fn new(
        flags: &BertFlags,
        encoder: Encoder,
        data: Dataset<S>,
        training: &Training,
        run: &mut Run,
    ) -> Self {
        Self {
            padding: Padding::new(flags, training.mode, &encoder.config, run),
            encoder,
            data,
            optimizer: flags.optimizer(),
            mode: training.mode,
            batch_size: training.batch_size,
            seed: run.seed(),
        }
    }

    /// A row of outputs for each sequence, in their order. `wrap` makes the workload's own batch.
    pub fn predict<W: Workload>(
        &self,
        sequences: &[impl Borrow<Sequence>],
        predictor: &mut Predictor<'_, '_, W>,
        wrap: impl Fn(Batch) -> W::Batch,
    ) -> Result<Vec<Vec<f32>>> {
        // Like lengths share a batch, which then needs little padding. The longest come first, so
        // that too little memory shows at once.
        let sequence = |&index: &usize| -> &Sequence { sequences[index].borrow() };
        let mut order: Vec<usize> = (0..sequences.len()).collect();
        order.sort_by_key(|index| Reverse(sequence(index).ids.len()));
        let batches = order.chunks(self.batch_size).map(|indices| {
            Ok(wrap(Batch {
                tokens: self.padding.apply(indices.iter().map(sequence)),
                targets: Vec::new(),
            }))
        });
        let mut rows = vec![Vec::new(); sequences.len()];
        let mut places = order.chunks(self.batch_size);
        predictor.predict(batches, |_, outputs| {
            let indices = places.next().expect("batches come back in order");
            for (&index, row) in indices
                .iter()
                .zip(outputs.chunks(outputs.len() / indices.len()))
            {
                rows[index] = row.to_vec();
            }
        })?;
        Ok(rows)
    }

    /// [`Workload::evaluate`], for any workload that is built on this one.
    pub fn score<W: Workload>(
        &self,
        name: &str,
        predictor: &mut Predictor<'_, '_, W>,
        wrap: impl Fn(Batch) -> W::Batch,
    ) -> Result<Scores> {
        let split = self.data.splits.iter().find(|split| split.name() == name);
        let split = split.expect("the harness asks only for our splits");
        let outputs = self.predict(split.sequences(), predictor, wrap)?;
        if self.mode == Mode::Eval && split.is_written() {
            split.write(&outputs, predictor.run.folder())?;
        }
        Ok(split.score(&outputs))
    }

    /// [`Workload::finish`], for any workload that is built on this one.
    pub fn write_predictions<W: Workload>(
        &self,
        predictor: &mut Predictor<'_, '_, W>,
        wrap: impl Fn(Batch) -> W::Batch,
    ) -> Result<()> {
        let is_done = |split: &S| self.mode == Mode::Eval && split.is_scored();
        for split in self
            .data
            .splits
            .iter()
            .filter(|split| split.is_written() && !is_done(split))
        {
            let outputs = self.predict(split.sequences(), predictor, &wrap)?;
            split.write(&outputs, predictor.run.folder())?;
        }
        Ok(())
    }

    /// [`Workload::train_batches`], each with the indices of its examples.
    pub fn numbered_batches(
        &self,
        epoch: u64,
        positions: Batches,
    ) -> impl Iterator<Item = (Vec<usize>, Batch)> {
        let mut order = Vec::from_iter(0..self.data.train.len());
        order.shuffle(&mut self.seed.named("epoch").at(epoch).generator());
        positions.map(move |positions| {
            let indices = &order[positions];
            let examples = indices.iter().map(|&index| &self.data.train[index]);
            let batch = Batch {
                tokens: (self.padding).apply(examples.clone().map(|(sequence, _)| sequence)),
                targets: examples.map(|(_, target)| *target).collect(),
            };
            (indices.to_vec(), batch)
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
        let batches = self.numbered_batches(epoch, positions);
        Ok(Box::new(batches.map(|(_, batch)| Ok(batch))))
    }

    fn work(&self, batch: &Batch) -> Work {
        batch.tokens.work(&self.encoder.config)
    }

    fn select(&self, batch: &Batch, rows: &[usize]) -> Batch {
        batch.select(rows)
    }

    fn upload(&self, batch: &Batch, device: &Device) -> Input {
        let mut arrays = batch.target_arrays();
        let mut column = |name| {
            arrays
                .remove(name)
                .expect("a column of this kind of target")
        };
        let whole = |array| Tensor::from_data(array, (device, DType::I32));
        Input {
            tokens: batch.tokens.upload(device),
            targets: match batch.targets.first() {
                None => Targets::None,
                Some(Target::Class(_)) => Targets::Classes(whole(column("labels"))),
                Some(Target::Score(_)) => {
                    Targets::Scores(Tensor::from_data(column("labels"), (device, DType::F32)))
                }
                Some(Target::Span(_)) => {
                    Targets::Spans(Box::new(["starts", "ends"].map(column).map(whole)))
                }
            },
        }
    }

    /// Under the span head, a row is the start logits and then the end logits.
    fn forward(&self, model: &Bert, input: &Input, ops: &Ops) -> Tensor<2> {
        match self.encoder.head {
            Head::Span => Tensor::cat(model.span(ops, &input.tokens).into(), 1),
            _ => model.classify(ops, &input.tokens),
        }
    }

    fn loss(&self, outputs: Tensor<2>, input: &Input, ops: &Ops) -> Tensor<1> {
        let [rows, length] = input.tokens.shape();
        match &input.targets {
            Targets::None => Tensor::zeros([1], &outputs.device()),
            Targets::Classes(classes) => ops.cross_entropy(outputs, classes.clone(), 0.0),
            Targets::Scores(scores) => (outputs.reshape([rows]) - scores.clone()).square().mean(),
            Targets::Spans(ends) => {
                // The mean of the start's loss and the end's, as one over twice the rows.
                let positions = Tensor::stack::<2>(ends.to_vec(), 1).reshape([2 * rows]);
                ops.cross_entropy(outputs.reshape([2 * rows, length]), positions, 0.0)
            }
        }
    }

    fn splits(&self) -> Vec<String> {
        let scored = self.data.splits.iter().filter(|split| split.is_scored());
        scored.map(|split| split.name().to_owned()).collect()
    }

    fn evaluate(&self, name: &str, predictor: &mut Predictor<'_, '_, Self>) -> Result<Scores> {
        self.score(name, predictor, identity)
    }

    fn main_metric(&self) -> &'static str {
        self.data.main_metrics[0]
    }

    fn merit(&self, metrics: &Metrics) -> Option<f64> {
        self.data
            .main_metrics
            .iter()
            .map(|&name| *metrics.get(name)?)
            .sum()
    }

    fn save_best(&self, model: &Bert, folder: &Path) -> Result<()> {
        self.encoder.save(model, folder)
    }

    fn finish(&self, predictor: &mut Predictor<'_, '_, Self>) -> Result<()> {
        self.write_predictions(predictor, identity)
    }

    fn export_config(&self) -> serde_json::Value {
        json!({"bert": self.encoder.config, "head": self.encoder.head})
    }

    fn export_batch(&self, batch: &Batch) -> Arrays {
        let mut arrays = batch.tokens.arrays();
        arrays.extend(batch.target_arrays());
        arrays
    }
}
