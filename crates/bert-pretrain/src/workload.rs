//! Pre-training, as the harness runs it.

use crate::{Flags, corpora::Corpora};
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use burnmark_bert_common::{Encoder, Padding, Tokens, select_rows};
use burnmark_core::{Result, record, timing::Work};
use burnmark_data::corpus::{Corpus, Example};
use burnmark_harness::{
    Run,
    training::{BatchIterator, Batches, Decay, Predictor, Scores, Training, Workload},
};
use burnmark_models::bert::{self, Bert, Masked};
use burnmark_ops::{Ops, optimizer::OptimizerConfig, parameters::Arrays};
use serde_json::json;
use std::path::Path;

pub struct Pretraining {
    encoder: Encoder,
    corpora: Corpora,
    padding: Padding,
    /// The places for words to predict in each sequence.
    slots: usize,
    optimizer: OptimizerConfig,
    decay: Decay,
    batch_size: usize,
}

pub struct Batch {
    tokens: Tokens,
    /// [batch, slots], as are the words.
    positions: Vec<i32>,
    words: Vec<i32>,
    /// 1 where the second part is random.
    next: Vec<i32>,
}

pub struct Input {
    tokens: bert::Input,
    masked: Masked,
    next: Tensor<1, Int>,
}

impl Pretraining {
    pub fn new(
        flags: &Flags,
        slots: usize,
        encoder: Encoder,
        corpora: Corpora,
        training: &Training,
        run: &mut Run,
    ) -> Self {
        Self {
            padding: Padding::new(&flags.bert, training.mode, &encoder.config, run),
            encoder,
            corpora,
            slots,
            optimizer: flags.optimizer(),
            decay: flags.decay(),
            batch_size: training.batch_size,
        }
    }

    fn batches<'a>(
        &'a self,
        corpus: &'a Corpus,
        epoch: u64,
        positions: Batches,
    ) -> BatchIterator<'a, Batch> {
        let mut epoch = corpus.epoch(epoch);
        Box::new(positions.map(move |positions| Ok(self.batch(&epoch.take(positions)?))))
    }

    fn batch(&self, examples: &[Example]) -> Batch {
        let slots = |example: &Example| {
            let used = example
                .predictions
                .iter()
                .map(|&(position, word)| (position as i32, word as i32));
            Vec::from_iter(
                used.chain(std::iter::repeat((0, Masked::UNUSED)))
                    .take(self.slots),
            )
        };
        let (positions, words) = examples.iter().flat_map(slots).unzip();
        Batch {
            tokens: self.padding.apply(examples.iter().map(|it| &it.sequence)),
            positions,
            words,
            next: examples.iter().map(|it| it.is_random.into()).collect(),
        }
    }
}

impl Workload for Pretraining {
    type Model = Bert;
    type Batch = Batch;
    type Input = Input;

    const UNIT: &'static str = "sequences";

    fn data(&self) -> record::Data {
        self.corpora.description.clone()
    }

    fn model(&self, device: &Device) -> Result<Bert> {
        self.encoder.build(device)
    }

    fn optimizer(&self) -> OptimizerConfig {
        self.optimizer
    }

    fn decay(&self) -> Decay {
        self.decay.clone()
    }

    fn train_examples(&self) -> usize {
        self.corpora.train.as_ref().map_or(0, Corpus::size)
    }

    fn train_batches(&self, epoch: u64, positions: Batches) -> Result<BatchIterator<'_, Batch>> {
        Ok(match &self.corpora.train {
            Some(corpus) => self.batches(corpus, epoch, positions),
            None => Box::new(std::iter::empty()),
        })
    }

    fn work(&self, batch: &Batch) -> Work {
        let mut work = batch.tokens.work(&self.encoder.config);
        work.flops += batch.words.len() as f64 * self.encoder.config.word_head_flops();
        work
    }

    fn select(&self, batch: &Batch, rows: &[usize]) -> Batch {
        Batch {
            tokens: batch.tokens.select(rows),
            positions: select_rows(&batch.positions, self.slots, rows),
            words: select_rows(&batch.words, self.slots, rows),
            next: select_rows(&batch.next, 1, rows),
        }
    }

    fn upload(&self, batch: &Batch, device: &Device) -> Input {
        let tokens = batch.tokens.upload(device);
        let [rows, length] = tokens.shape();
        Input {
            tokens,
            masked: Masked::new(&batch.positions, &batch.words, self.slots, length, device),
            next: Tensor::from_data(
                TensorData::new(batch.next.clone(), [rows]),
                (device, DType::I32),
            ),
        }
    }

    fn forward(&self, model: &Bert, input: &Input, ops: &Ops) -> Tensor<2> {
        model.pretrain(ops, &input.tokens, &input.masked)
    }

    fn loss(&self, outputs: Tensor<2>, input: &Input, ops: &Ops) -> Tensor<1> {
        self.loss_terms(outputs, input, ops).remove(0).1
    }

    fn loss_terms(
        &self,
        outputs: Tensor<2>,
        input: &Input,
        ops: &Ops,
    ) -> Vec<(&'static str, Tensor<1>)> {
        let [words, next] = input.masked.losses(ops, outputs, input.next.clone());
        let total = words.clone() + next.clone();
        vec![
            ("total_loss", total),
            ("mlm_loss", words),
            ("nsp_loss", next),
        ]
    }

    fn splits(&self) -> Vec<String> {
        vec![self.corpora.scored().0.into()]
    }

    /// Always with the masks of the first epoch, so that scores compare.
    fn evaluate(&self, _: &str, predictor: &mut Predictor<'_, '_, Self>) -> Result<Scores> {
        let (_, corpus, examples) = self.corpora.scored();
        let batches = self.batches(corpus, 0, Batches::new(0..examples, self.batch_size));
        let (mut words, mut word_losses, mut next_losses, mut right) = (0, 0.0, 0.0, 0u64);
        predictor.predict(batches, |batch, outputs| {
            words += batch
                .words
                .iter()
                .filter(|&&word| word != Masked::UNUSED)
                .count();
            for (row, &label) in outputs.chunks(self.slots + 2).zip(&batch.next) {
                let (losses, logits) = row.split_at(self.slots);
                word_losses += losses.iter().map(|&loss| f64::from(loss)).sum::<f64>();
                let lead = f64::from(logits[label as usize] - logits[1 - label as usize]);
                next_losses += (-lead.abs()).exp().ln_1p() - lead.min(0.0);
                right += u64::from(lead > 0.0);
            }
        })?;
        let (mlm_loss, nsp_loss) = (
            word_losses / words.max(1) as f64,
            next_losses / examples as f64,
        );
        let metrics = [
            ("total_loss", mlm_loss + nsp_loss),
            ("mlm_loss", mlm_loss),
            ("nsp_loss", nsp_loss),
            ("nsp_accuracy", right as f64 / examples as f64),
        ];
        Ok(Scores {
            examples: examples as u64,
            metrics: (metrics.into_iter())
                .map(|(name, value)| (name.into(), value.is_finite().then_some(value)))
                .collect(),
        })
    }

    fn main_metric(&self) -> &'static str {
        "total_loss"
    }

    fn save_best(&self, model: &Bert, folder: &Path) -> Result<()> {
        self.encoder.save(model, folder)
    }

    fn export_config(&self) -> serde_json::Value {
        json!({"bert": self.encoder.config, "head": self.encoder.head})
    }

    fn export_batch(&self, batch: &Batch) -> Arrays {
        let rows = batch.next.len();
        let mut arrays = batch.tokens.arrays();
        for (name, values) in [("positions", &batch.positions), ("words", &batch.words)] {
            arrays.insert(
                name.into(),
                TensorData::new(values.clone(), [rows, self.slots]),
            );
        }
        arrays.insert("next".into(), TensorData::new(batch.next.clone(), [rows]));
        arrays
    }
}
