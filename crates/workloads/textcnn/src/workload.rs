//! The classifier's loss, and one fold's batches and scores.

use crate::{
    model::{Config, TextCnn},
    splits::Splits,
};
use burn::tensor::Device;
use burnmark_core::{
    Result,
    metrics::{self, classification::likeliest},
    random::Seed,
    record,
    timing::Work,
};
use burnmark_data::{labelled::LabelledTexts, vectors::Vectors};
use burnmark_harness::training::{
    Batch, Batches, Evaluation, Input, Named, Objective, SavedWeights, Scorer, Scores, Source,
    Stream, stream,
};
use burnmark_ops::{AttentionOptions, Ops};
use rand::seq::SliceRandom;

/// Lengths are multiples of this, since a GPU compiles kernels for each.
const BUCKET: usize = 8;

pub struct Classifier {
    pub config: Config,
    pub vectors: Option<Vectors>,
    pub saved: Option<SavedWeights>,
    pub seed: Seed,
}

impl Objective for Classifier {
    type Model = TextCnn;

    fn model(&self, device: &Device) -> Result<TextCnn> {
        let model = self
            .config
            .init(self.vectors.as_ref(), self.seed.named("weights"), device);
        SavedWeights::or_fresh(self.saved.as_ref(), model)
    }

    /// Only one window of each filter has a gradient, so the others count as frozen.
    fn work(&self, batch: &Batch) -> Work {
        let flops = 2.0 * batch.rows() as f64 * self.config.filter_weights();
        Work::new(batch.rows() as u64, batch.shape("ids")).with_flops(flops)
    }

    fn frozen_flops(&self, batch: &Batch) -> f64 {
        self.work(batch).flops * (batch.shape("ids")[1] - self.config.widest_window()) as f64
    }

    fn forward(&self, model: &TextCnn, input: &Input, ops: &Ops) -> Named<2> {
        (model.forward(ops, input.ints("ids"), input.floats("start_bias"))).into()
    }

    fn loss(&self, logits: Named<2>, input: &Input, ops: &Ops) -> Named<1> {
        (ops.cross_entropy(logits.first(), input.ints("labels"), 0.0)).into()
    }

    fn export_config(&self) -> serde_json::Value {
        serde_json::json!(self.config)
    }
}

pub struct Fold<'a> {
    pub texts: &'a LabelledTexts,
    pub splits: Splits,
    pub longest: usize,
    pub widest_window: usize,
    /// Whether every batch is padded to the longest that a text may be.
    pub has_one_shape: bool,
    pub seed: Seed,
}

impl Fold<'_> {
    /// A window may begin at any word and run on into padding, so no score depends on the batch.
    fn batch(&self, indices: &[usize]) -> Batch {
        let texts = || indices.iter().map(|&index| &self.texts.texts[index]);
        let needed = texts()
            .map(|it| it.words.len())
            .fold(1, usize::max)
            .next_multiple_of(BUCKET);
        let words = if self.has_one_shape {
            self.longest
        } else {
            needed.min(self.longest)
        };
        let shape @ [rows, length] = [indices.len(), words + self.widest_window - 1];
        let (mut ids, mut start_bias) = (Vec::new(), Vec::new());
        for (text, row) in texts().zip(1..) {
            let kept = &text.words[..text.words.len().min(words)];
            ids.extend(kept.iter().map(|&id| id as i32));
            ids.resize(row * length, 0);
            start_bias.resize(start_bias.len() + kept.len().max(1), 0.0);
            start_bias.resize(row * length, AttentionOptions::PADDING);
        }
        let labels = texts().map(|it| it.class as i32).collect();
        (Batch::default()
            .with("ids", ids, shape)
            .with("start_bias", start_bias, shape))
        .with("labels", labels, [rows])
    }
}

impl Source<TextCnn> for Fold<'_> {
    fn data(&self) -> record::Data {
        record::Data {
            source: self.texts.name.clone(),
            fingerprint: self.texts.fingerprint(),
            train_examples: Some(self.splits.train.len() as u64),
            eval_examples: Some((self.splits.validation.len() + self.splits.test.len()) as u64),
            skipped: self.texts.skipped,
        }
    }

    fn examples(&self) -> usize {
        self.splits.train.len()
    }

    fn batches(&self, epoch: u64, positions: Batches) -> Result<Stream<'_, TextCnn>> {
        let mut order = self.splits.train.clone();
        order.shuffle(&mut self.seed.named("epoch").at(epoch).generator());
        Ok(stream(positions.map(move |it| Ok(self.batch(&order[it])))))
    }
}

impl Scorer<TextCnn> for Fold<'_> {
    fn splits(&self) -> Vec<String> {
        let test = (!self.splits.test.is_empty()).then_some("test");
        ["validation"]
            .into_iter()
            .chain(test)
            .map(String::from)
            .collect()
    }

    fn score(&self, split: &str, evaluation: &mut Evaluation<TextCnn>) -> Result<Scores> {
        let mut indices = if split == "test" {
            &self.splits.test
        } else {
            &self.splits.validation
        }
        .clone();
        indices.sort_by_key(|&index| self.texts.texts[index].words.len());
        let (batches, mut right) = (
            indices
                .chunks(evaluation.batch_size())
                .map(|it| Ok(self.batch(it))),
            0,
        );
        let loss = evaluation.predict(batches, |batch, outputs| {
            let rows = outputs[0]
                .chunks(self.texts.classes)
                .zip(batch.values::<i32>("labels"));
            right += rows
                .filter(|&(logits, &label)| likeliest(logits) == label as usize)
                .count();
        })?;
        Ok(Scores {
            examples: indices.len() as u64,
            metrics: metrics::named([
                ("loss", loss),
                ("accuracy", right as f64 / indices.len() as f64),
            ]),
        })
    }
}
