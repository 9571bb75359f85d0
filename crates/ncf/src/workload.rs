//! NeuMF and its ratings, as the harness trains and scores them.

use crate::Flags;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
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
    training::{BatchIterator, Batches, Predictor, SavedWeights, Scores, Training, Workload},
};
use burnmark_models::neumf::{NeuMf, NeuMfConfig};
use burnmark_ops::{
    Ops,
    optimizer::{OptimizerConfig, Rule},
    parameters::Arrays,
};

pub struct Ncf {
    flags: Flags,
    config: NeuMfConfig,
    ratings: Ratings,
    candidates: Candidates,
    saved: Option<SavedWeights>,
    batch_size: usize,
    seed: Seed,
}

pub struct Batch {
    users: Vec<i32>,
    items: Vec<i32>,
    labels: Vec<f32>,
}

impl Batch {
    fn of(samples: impl Iterator<Item = (u32, u32, bool)>) -> Self {
        let columns =
            samples.map(|(user, item, liked)| (user as i32, item as i32, f32::from(liked)));
        let (users, items, labels) = columns.collect();
        Self {
            users,
            items,
            labels,
        }
    }

    fn arrays(&self) -> [TensorData; 3] {
        let rows = self.users.len();
        [
            TensorData::new(self.users.clone(), [rows]),
            TensorData::new(self.items.clone(), [rows]),
            TensorData::new(self.labels.clone(), [rows, 1]),
        ]
    }
}

pub struct Input {
    users: Tensor<1, Int>,
    items: Tensor<1, Int>,
    labels: Tensor<2>,
}

impl Ncf {
    pub fn new(
        flags: Flags,
        config: NeuMfConfig,
        ratings: Ratings,
        saved: Option<SavedWeights>,
        training: &Training,
        run: &mut Run,
    ) -> Self {
        let ncf = Self {
            candidates: ratings.candidates(flags.valid_negative, run.seed().named("candidates")),
            flags,
            config,
            ratings,
            saved,
            batch_size: training.batch_size,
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

impl Workload for Ncf {
    type Model = NeuMf;
    type Batch = Batch;
    type Input = Input;

    const UNIT: &'static str = "samples";

    fn data(&self) -> record::Data {
        record::Data {
            train_examples: Some(self.train_examples() as u64),
            eval_examples: Some(self.candidates.len() as u64),
            ..self.ratings.describe()
        }
    }

    fn model(&self, device: &Device) -> Result<NeuMf> {
        let model = self.config.init(self.seed.named("weights"), device);
        match &self.saved {
            Some(saved) => saved.clone().load_into(model),
            None => Ok(model),
        }
    }

    fn optimizer(&self) -> OptimizerConfig {
        OptimizerConfig {
            rule: Rule::Adam {
                betas: [self.flags.beta1, self.flags.beta2],
                epsilon: self.flags.eps,
            },
            weight_decay: 0.0,
            decay_vectors: false,
            clip_norm: None,
        }
    }

    fn train_examples(&self) -> usize {
        self.ratings.epoch_len(self.flags.negative_samples)
    }

    fn train_batches(&self, epoch: u64, positions: Batches) -> Result<BatchIterator<'_, Batch>> {
        let samples = self.ratings.epoch(
            self.flags.negative_samples,
            self.seed.named("epoch").at(epoch),
        );
        Ok(Box::new(positions.map(move |positions| {
            let samples = samples[positions].iter();
            Ok(Batch::of(
                samples.map(|it| (it.user(), it.item(), it.is_positive())),
            ))
        })))
    }

    fn work(&self, batch: &Batch) -> Work {
        let rows = batch.users.len();
        Work::new(rows as u64, [rows]).with_flops(rows as f64 * self.config.forward_flops())
    }

    fn select(&self, batch: &Batch, rows: &[usize]) -> Batch {
        let sample = |&row: &usize| {
            (
                batch.users[row] as u32,
                batch.items[row] as u32,
                batch.labels[row] > 0.0,
            )
        };
        Batch::of(rows.iter().map(sample))
    }

    fn upload(&self, batch: &Batch, device: &Device) -> Input {
        let [users, items, labels] = batch.arrays();
        Input {
            users: Tensor::from_data(users, (device, DType::I32)),
            items: Tensor::from_data(items, (device, DType::I32)),
            labels: Tensor::from_data(labels, (device, DType::F32)),
        }
    }

    fn forward(&self, model: &NeuMf, input: &Input, ops: &Ops) -> Tensor<2> {
        model.forward(ops, &input.users, &input.items)
    }

    fn loss(&self, logits: Tensor<2>, input: &Input, ops: &Ops) -> Tensor<1> {
        ops.binary_cross_entropy(logits, input.labels.clone())
    }

    fn splits(&self) -> Vec<String> {
        vec!["validation".into()]
    }

    fn evaluate(&self, _split: &str, predictor: &mut Predictor<'_, '_, Self>) -> Result<Scores> {
        let (users, width) = (self.candidates.len(), self.candidates_per_user());
        // A batch holds whole users, so that each is ranked as soon as it is scored.
        let batches = Batches::new(0..users, (self.batch_size / width).max(1)).map(|indices| {
            Ok(Batch::of(indices.flat_map(|index| {
                let (user, items) = self.candidates.get(index);
                items
                    .iter()
                    .enumerate()
                    .map(move |(place, &item)| (user, item, place == 0))
            })))
        });
        let (mut ranking, mut user_indices) = (Ranking::at(self.flags.topk), 0..users);
        // Logits are ranked, not probabilities, which tie once they saturate.
        let loss = predictor.predict(batches, |_, logits| {
            for (logits, index) in logits.chunks(width).zip(&mut user_indices) {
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

    fn main_metric(&self) -> &'static str {
        "hr"
    }

    fn export_batch(&self, batch: &Batch) -> Arrays {
        let names = ["users", "items", "labels"].map(String::from);
        names.into_iter().zip(batch.arrays()).collect()
    }
}
