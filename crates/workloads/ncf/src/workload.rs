//! NeuMF and its ratings: the batches, the loss and the ranking.

use crate::Flags;
use burn::tensor::Device;
use burnmark_core::{
    Result,
    metrics::{self, ranking::Ranking},
    random::Seed,
    record,
    timing::Work,
};
use burnmark_data::ratings::{Candidates, Ratings};
use burnmark_harness::{
    Run,
    training::{
        Batch, Batches, Evaluation, Input, Named, Objective, SavedWeights, Scorer, Scores, Source,
        Stream, stream,
    },
};
use burnmark_models::neumf::{NeuMf, NeuMfConfig};
use burnmark_ops::Ops;

pub struct Ncf {
    config: NeuMfConfig,
    ratings: Ratings,
    candidates: Candidates,
    saved: Option<SavedWeights>,
    negatives: usize,
    top_k: usize,
    seed: Seed,
}

fn batch(samples: impl Iterator<Item = (u32, u32, bool)>) -> Batch {
    let columns = samples.map(|(user, item, liked)| (user as i32, item as i32, f32::from(liked)));
    let (users, items, labels): (Vec<_>, Vec<_>, Vec<_>) = columns.collect();
    let rows = users.len();
    Batch::default()
        .with("users", users, [rows])
        .with("items", items, [rows])
        .with("labels", labels, [rows, 1])
}

impl Ncf {
    pub fn new(
        flags: &Flags,
        config: NeuMfConfig,
        ratings: Ratings,
        saved: Option<SavedWeights>,
        run: &mut Run,
    ) -> Self {
        let ncf = Self {
            candidates: ratings.candidates(flags.valid_negative, run.seed().named("candidates")),
            config,
            ratings,
            saved,
            negatives: flags.negative_samples,
            top_k: flags.topk,
            seed: run.seed(),
        };
        // The NCF paper's files bring their own.
        run.set_setting("valid_negative", ncf.candidates_per_user() - 1);
        ncf
    }

    fn candidates_per_user(&self) -> usize {
        self.candidates.get(0).1.len()
    }
}

impl Objective for Ncf {
    type Model = NeuMf;

    fn model(&self, device: &Device) -> Result<NeuMf> {
        let model = self.config.init(self.seed.named("weights"), device);
        SavedWeights::or_fresh(self.saved.as_ref(), model)
    }

    fn work(&self, batch: &Batch) -> Work {
        let rows = batch.rows();
        Work::new(rows as u64, [rows]).with_flops(rows as f64 * self.config.forward_flops())
    }

    fn forward(&self, model: &NeuMf, input: &Input, ops: &Ops) -> Named<2> {
        (model.forward(ops, &input.ints("users"), &input.ints("items"))).into()
    }

    fn loss(&self, logits: Named<2>, input: &Input, ops: &Ops) -> Named<1> {
        (ops.binary_cross_entropy(logits.first(), input.floats("labels"))).into()
    }
}

impl Source<NeuMf> for Ncf {
    fn data(&self) -> record::Data {
        record::Data {
            train_examples: Some(self.examples() as u64),
            eval_examples: Some(self.candidates.len() as u64),
            ..self.ratings.describe()
        }
    }

    fn examples(&self) -> usize {
        self.ratings.epoch_len(self.negatives)
    }

    fn batches(&self, epoch: u64, positions: Batches) -> Result<Stream<'_, NeuMf>> {
        let samples = (self.ratings).epoch(self.negatives, self.seed.named("epoch").at(epoch));
        Ok(stream(positions.map(move |positions| {
            let samples = samples[positions].iter();
            Ok(batch(
                samples.map(|it| (it.user(), it.item(), it.is_positive())),
            ))
        })))
    }
}

impl Scorer<NeuMf> for Ncf {
    fn score(&self, _: &str, evaluation: &mut Evaluation<NeuMf>) -> Result<Scores> {
        let (users, width) = (self.candidates.len(), self.candidates_per_user());
        // A batch holds whole users, so that each is ranked as soon as it is scored.
        let batches = Batches::new(0..users, (evaluation.batch_size() / width).max(1));
        let batches = batches.map(|indices| {
            Ok(batch(indices.flat_map(|index| {
                let (user, items) = self.candidates.get(index);
                (items.iter().enumerate()).map(move |(place, &item)| (user, item, place == 0))
            })))
        });
        let (mut ranking, mut user_indices) = (Ranking::at(self.top_k), 0..users);
        // Logits are ranked, not probabilities, which tie once they saturate.
        let loss = evaluation.predict(batches, |_, outputs| {
            for (logits, index) in outputs[0].chunks(width).zip(&mut user_indices) {
                ranking.add(self.candidates.get(index).1, logits);
            }
        })?;
        Ok(Scores {
            examples: users as u64,
            metrics: metrics::named([
                ("loss", loss),
                ("hr", ranking.hit_rate()),
                ("ndcg", ranking.ndcg()),
                ("auc", ranking.auc()),
            ]),
        })
    }
}
