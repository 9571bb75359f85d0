//! A task's examples, as the harness trains an encoder on them and scores it.

use crate::{
    batch::{Padding, with_targets},
    dataset::{Dataset, Split},
    encoder::Encoder,
    flags::BertFlags,
};
use burn::module::Module;
use burnmark_core::{Result, random::Seed, record};
use burnmark_data::tokenizer::Sequence;
use burnmark_harness::{
    Run,
    training::{self, Batch, Batches, Decay, Evaluation, Mode, Parts, Scores, Stream, Training},
};
use burnmark_models::bert::Bert;
use burnmark_ops::optimizer::OptimizerConfig;
use rand::seq::SliceRandom;
use std::{borrow::Borrow, cmp::Reverse, path::Path};

pub struct FineTuning<S> {
    pub encoder: Encoder,
    pub data: Dataset<S>,
    pub(crate) padding: Padding,
    pub(crate) optimizer: OptimizerConfig,
    mode: Mode,
    batch_size: usize,
    seed: Seed,
}

/// A row of outputs for each sequence.
pub(crate) type Rows = Vec<Vec<f32>>;
/// Runs a model over batches, and hands on the logits of each.
pub(crate) type Pass<'a> =
    &'a mut dyn FnMut(&mut dyn Iterator<Item = Batch>, &mut dyn FnMut(&[f32])) -> Result<f64>;

impl<S: Split> FineTuning<S> {
    pub fn new(
        flags: &BertFlags,
        encoder: Encoder,
        data: Dataset<S>,
        training: &Training,
        run: &mut Run,
    ) -> Self {
        Self {
            padding: Padding::new(flags, training.mode, &encoder.config, run)
                .for_tokenizer(&encoder.tokenizer),
            encoder,
            data,
            optimizer: flags.optimizer(),
            mode: training.mode,
            batch_size: training.batch_size,
            seed: run.seed(),
        }
    }

    pub fn parts(&self) -> Parts<'_, Bert> {
        Parts::new(&self.encoder, self, self, self.optimizer).with_decay(Decay::Linear)
    }

    /// The training batches at `positions`, each with the indices of its examples.
    pub fn indexed_batches(
        &self,
        epoch: u64,
        positions: Batches,
    ) -> impl Iterator<Item = (Vec<usize>, Batch)> {
        self.indices(epoch, positions).map(|indices| {
            let examples = indices.iter().map(|&index| &self.data.train[index]);
            let tokens = self.padding.batch(examples.clone().map(|it| &it.0));
            let batch = with_targets(tokens, examples.map(|it| it.1));
            (indices, batch)
        })
    }

    pub(crate) fn indices(
        &self,
        epoch: u64,
        positions: Batches,
    ) -> impl Iterator<Item = Vec<usize>> + use<S> {
        let mut order = Vec::from_iter(0..self.data.train.len());
        order.shuffle(&mut self.seed.named("epoch").at(epoch).generator());
        positions.map(move |positions| order[positions].to_vec())
    }

    /// The outputs of `model`, which `encoder` built, for each sequence in their order.
    pub fn outputs<M: Module>(
        &self,
        (encoder, model): (&Encoder, &Bert),
        sequences: &[impl Borrow<Sequence>],
        evaluation: &mut Evaluation<M>,
    ) -> Result<Rows> {
        self.rows(sequences, &mut |batches, consume| {
            evaluation.predict_with(encoder, model, batches.map(Ok), |_, it| consume(&it[0]))
        })
    }

    pub(crate) fn rows(&self, sequences: &[impl Borrow<Sequence>], pass: Pass) -> Result<Rows> {
        // Like lengths share a batch, which then needs little padding. The longest come first, so
        // that too little memory shows at once.
        let sequence = |&index: &usize| -> &Sequence { sequences[index].borrow() };
        let mut order: Vec<usize> = (0..sequences.len()).collect();
        order.sort_by_key(|index| Reverse(sequence(index).ids.len()));
        let mut places = order.chunks(self.batch_size);
        let mut batches =
            (places.clone()).map(|indices| self.padding.batch(indices.iter().map(sequence)));
        let mut rows = vec![Vec::new(); sequences.len()];
        pass(&mut batches, &mut |outputs| {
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

    /// Scores the split `name` by the `outputs` for its sequences. `eval` also writes them.
    pub fn score_with(
        &self,
        name: &str,
        folder: &Path,
        outputs: impl FnOnce(&[Sequence]) -> Result<Rows>,
    ) -> Result<Scores> {
        let split = self.data.splits.iter().find(|split| split.name() == name);
        let split = split.expect("the harness asks only for our splits");
        let outputs = outputs(split.sequences())?;
        if self.mode == Mode::Eval && split.is_written() {
            split.write(&outputs, folder)?;
        }
        Ok(split.score(&outputs))
    }

    /// Writes the predictions that scoring has not.
    pub fn write_with(
        &self,
        folder: &Path,
        mut outputs: impl FnMut(&[Sequence]) -> Result<Rows>,
    ) -> Result<()> {
        let is_done = |split: &S| self.mode == Mode::Eval && split.is_scored();
        let mut wanted = self
            .data
            .splits
            .iter()
            .filter(|it| it.is_written() && !is_done(it));
        wanted.try_for_each(|split| split.write(&outputs(split.sequences())?, folder))
    }
}

impl<S: Split> training::Source<Bert> for FineTuning<S> {
    fn data(&self) -> record::Data {
        self.data.description.clone()
    }

    fn examples(&self) -> usize {
        self.data.train.len()
    }

    fn batches(&self, epoch: u64, positions: Batches) -> Result<Stream<'_, Bert>> {
        Ok(training::stream(
            self.indexed_batches(epoch, positions).map(|it| Ok(it.1)),
        ))
    }
}

impl<S: Split> training::Scorer<Bert> for FineTuning<S> {
    fn splits(&self) -> Vec<String> {
        let scored = self.data.splits.iter().filter(|split| split.is_scored());
        scored.map(|split| split.name().to_owned()).collect()
    }

    fn score(&self, name: &str, evaluation: &mut Evaluation<Bert>) -> Result<Scores> {
        let (model, folder) = (
            (&self.encoder, evaluation.model),
            evaluation.run.folder().to_owned(),
        );
        self.score_with(name, &folder, |it| self.outputs(model, it, evaluation))
    }

    fn main_metrics(&self) -> Vec<&'static str> {
        self.data.main_metrics.into()
    }

    fn finish(&self, evaluation: &mut Evaluation<Bert>) -> Result<()> {
        let (model, folder) = (
            (&self.encoder, evaluation.model),
            evaluation.run.folder().to_owned(),
        );
        self.write_with(&folder, |it| self.outputs(model, it, evaluation))
    }
}
