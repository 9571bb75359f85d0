//! Pre-training's batches, losses and scores.

use crate::corpora::Corpora;
use burn::tensor::Device;
use burnmark_bert_common::{Encoder, Padding, tokens};
use burnmark_core::{Result, metrics, record, timing::Work};
use burnmark_data::corpus::{Corpus, Example};
use burnmark_harness::training::{
    Batch, Batches, Evaluation, Input, Named, Objective, Scorer, Scores, Source, Stream, stream,
};
use burnmark_models::bert::{Bert, Masked};
use burnmark_ops::Ops;
use std::{iter, path::Path};

pub struct Pretraining {
    pub encoder: Encoder,
    pub corpora: Corpora,
    pub padding: Padding,
    /// The places for words to predict in each sequence.
    pub slots: usize,
}

impl Pretraining {
    fn batches_of<'a>(
        &'a self,
        corpus: &'a Corpus,
        epoch: u64,
        positions: Batches,
    ) -> impl Iterator<Item = Result<Batch>> + 'a {
        let mut epoch = corpus.epoch(epoch);
        positions.map(move |positions| Ok(self.batch(&epoch.take(positions)?)))
    }

    /// `next` is 1 where the second part is random.
    fn batch(&self, examples: &[Example]) -> Batch {
        let slots = examples.iter().flat_map(|example| {
            let used = example.predictions.iter();
            let used = used.map(|&(position, word)| (position as i32, word as i32));
            used.chain(iter::repeat((0, Masked::UNUSED)))
                .take(self.slots)
        });
        let ((positions, words), rows): ((Vec<i32>, Vec<i32>), _) = (slots.unzip(), examples.len());
        let next = examples.iter().map(|it| i32::from(it.is_random));
        (self.padding.batch(examples.iter().map(|it| &it.sequence)))
            .with("positions", positions, [rows, self.slots])
            .with("words", words, [rows, self.slots])
            .with("next", next.collect(), [rows])
    }
}

fn predicted_words(batch: &Batch) -> usize {
    Masked::count(batch.values("words"))
}

impl Objective for Pretraining {
    type Model = Bert;

    fn model(&self, device: &Device) -> Result<Bert> {
        self.encoder.build(device)
    }

    fn work(&self, batch: &Batch) -> Work {
        let mut work = self.encoder.work(batch);
        work.flops += (batch.rows() * self.slots) as f64 * self.encoder.config.word_head_flops();
        work
    }

    fn forward(&self, model: &Bert, input: &Input, ops: &Ops) -> Named<2> {
        let (batch, tokens) = (input.host(), tokens(input));
        let (positions, words) = (input.ints("positions"), input.ints("words"));
        let masked = Masked::on_device(positions, words, tokens.shape()[1], predicted_words(batch));
        let [words, next] = model.pretraining_outputs(ops, &tokens, &masked);
        Named(vec![("word losses", words), ("next-sentence logits", next)])
    }

    fn loss(&self, outputs: Named<2>, input: &Input, ops: &Ops) -> Named<1> {
        let count = predicted_words(input.host());
        let [words, next] =
            Masked::mean_losses(ops, outputs.into_array(), count, input.ints("next"));
        let total = words.clone() + next.clone();
        Named(vec![
            ("total_loss", total),
            ("mlm_loss", words),
            ("nsp_loss", next),
        ])
    }

    fn save(&self, model: &Bert, folder: &Path) -> Result<()> {
        self.encoder.save(model, folder)
    }

    fn export_config(&self) -> serde_json::Value {
        self.encoder.export_config()
    }
}

impl Source<Bert> for Pretraining {
    fn data(&self) -> record::Data {
        self.corpora.description.clone()
    }

    fn examples(&self) -> usize {
        self.corpora.train.as_ref().map_or(0, Corpus::size)
    }

    fn batches(&self, epoch: u64, positions: Batches) -> Result<Stream<'_, Bert>> {
        Ok(match &self.corpora.train {
            Some(corpus) => stream(self.batches_of(corpus, epoch, positions)),
            None => stream(iter::empty()),
        })
    }
}

impl Scorer<Bert> for Pretraining {
    fn splits(&self) -> Vec<String> {
        vec![self.corpora.scored().0.into()]
    }

    /// Always with the masks of the first epoch, so that scores compare.
    fn score(&self, _: &str, evaluation: &mut Evaluation<Bert>) -> Result<Scores> {
        let (_, corpus, examples) = self.corpora.scored();
        let batches = self.batches_of(
            corpus,
            0,
            Batches::new(0..examples, evaluation.batch_size()),
        );
        let (mut words, mut word_losses, mut next_losses, mut right) = (0, 0.0, 0.0, 0u64);
        evaluation.predict(batches, |batch, outputs| {
            words += predicted_words(batch);
            let rows = outputs[0].chunks(self.slots).zip(outputs[1].chunks(2));
            for ((losses, logits), &label) in rows.zip(batch.values::<i32>("next")) {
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
        Ok(Scores {
            examples: examples as u64,
            metrics: metrics::named([
                ("total_loss", mlm_loss + nsp_loss),
                ("mlm_loss", mlm_loss),
                ("nsp_loss", nsp_loss),
                ("nsp_accuracy", right as f64 / examples as f64),
            ]),
        })
    }
}
