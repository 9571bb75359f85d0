//! The simplest source and scorer: all examples in memory, judged by their loss.

use super::{
    batch::Batch,
    evaluation::{Evaluation, Scores},
    parts::Scorer,
    positions::Batches,
    traits::{Source, Stream, stream},
};
use burn::module::Module;
use burnmark_core::{Result, metrics, random::Seed, record};
use rand::seq::SliceRandom;

/// Trains on all but the last tenth of some examples, shuffled anew each epoch, and gives the
/// metric `loss` on that tenth.
pub struct Dataset {
    name: String,
    examples: Batch,
    train: usize,
    seed: Seed,
}

impl Dataset {
    /// `name` is the set's, or [`record::Data::SYNTHETIC`].
    pub fn new(name: &str, examples: Batch, seed: Seed) -> Self {
        Self {
            name: name.into(),
            train: examples.rows() - examples.rows().div_ceil(10),
            examples,
            seed,
        }
    }
}

impl<M> Source<M> for Dataset {
    fn data(&self) -> record::Data {
        let checksum = super::saved::checksum(&self.examples.arrays());
        record::Data {
            source: self.name.clone(),
            fingerprint: format!("{checksum:08x}"),
            train_examples: Some(self.train as u64),
            eval_examples: Some((self.examples.rows() - self.train) as u64),
            skipped: 0,
        }
    }

    fn examples(&self) -> usize {
        self.train
    }

    fn batches(&self, epoch: u64, positions: Batches) -> Result<Stream<'_, M>> {
        let mut order = Vec::from_iter(0..self.train);
        order.shuffle(&mut self.seed.named("epoch").at(epoch).generator());
        Ok(stream(
            positions.map(move |it| Ok(self.examples.select(&order[it]))),
        ))
    }
}

impl<M: Module> Scorer<M> for Dataset {
    fn score(&self, _: &str, evaluation: &mut Evaluation<M>) -> Result<Scores> {
        let held_out = self.train..self.examples.rows();
        let batches = Batches::new(held_out.clone(), evaluation.batch_size());
        let batches = batches.map(|rows| Ok(self.examples.select(&Vec::from_iter(rows))));
        Ok(Scores {
            examples: held_out.len() as u64,
            metrics: metrics::named([("loss", evaluation.predict(batches, |_, _| ())?)]),
        })
    }
}
