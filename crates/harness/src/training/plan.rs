//! Which examples, and which rate, each update takes.

use super::{
    flags::ModelFlags,
    positions::{Batches, Share},
    traits::{Source, Stream},
};
use crate::ranks::Ranks;
use burnmark_core::{Error, Result};
use std::f64::consts::PI;

/// What the rate does after its warm-up.
#[derive(Clone, Debug, PartialEq)]
pub enum Decay {
    None,
    /// Along the line from the peak at the first update to 0 at the end, as Google's BERT does.
    Linear,
    /// As the square root of [`Decay::Linear`], as NVIDIA's BERT does.
    SquareRoot,
    Cosine,
    /// To a tenth at each of these fractions of the run.
    Steps(Vec<f64>),
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    examples: usize,
    batch_size: usize,
    share: Share,
    epochs: u64,
    /// Takes the place of `epochs`.
    updates: Option<u64>,
    peak_rate: f64,
    warmup_fraction: f64,
    decay: Decay,
}

impl Plan {
    pub fn new(
        examples: usize,
        batch_size: usize,
        update_size: usize,
        flags: &ModelFlags,
        decay: Decay,
        ranks: &Ranks,
    ) -> Self {
        Self {
            examples,
            batch_size,
            share: Share {
                update_size,
                rank: ranks.index,
                ranks: ranks.count,
            },
            epochs: flags.epochs as u64,
            updates: flags.updates.map(|updates| updates as u64),
            peak_rate: flags.learning_rate,
            warmup_fraction: flags.lr_warmup,
            decay,
        }
    }

    /// Leaves out each epoch's short last update, so that all timed steps have one shape.
    pub fn keep_whole_updates(&mut self) {
        if self.examples > self.share.update_size {
            self.examples -= self.examples % self.share.update_size;
        }
    }

    pub fn updates_per_epoch(&self) -> u64 {
        self.examples.div_ceil(self.share.update_size) as u64
    }

    pub fn total_updates(&self) -> u64 {
        self.updates
            .unwrap_or(self.updates_per_epoch() * self.epochs)
    }

    /// The last may be cut short.
    pub fn epochs(&self) -> u64 {
        self.total_updates().div_ceil(self.updates_per_epoch())
    }

    /// The updates done by the end of `epoch`, which counts from 1.
    pub fn end_of_epoch(&self, epoch: u64) -> u64 {
        (epoch.saturating_mul(self.updates_per_epoch())).min(self.total_updates())
    }

    /// Whether the rate at an update depends on how many epochs there are to be.
    pub fn depends_on_epochs(&self) -> bool {
        self.decay != Decay::None || self.warmup_fraction > 0.0
    }

    /// The rate of an update, counted from 0. A timing run that outlasts the schedule starts it again.
    pub fn rate(&self, update: u64) -> f64 {
        let total = self.total_updates() as f64;
        let (update, warmup) = (
            update as f64 % total,
            (self.warmup_fraction * total).round(),
        );
        if update < warmup {
            return self.peak_rate * (update + 1.0) / warmup;
        }
        let factor = match &self.decay {
            Decay::None => 1.0,
            Decay::Linear => 1.0 - update / total,
            Decay::SquareRoot => (1.0 - update / total).sqrt(),
            Decay::Cosine => 0.5 * (1.0 + (PI * (update - warmup) / (total - warmup)).cos()),
            Decay::Steps(marks) => marks
                .iter()
                .filter(|&mark| update >= (mark * total).round())
                .map(|_| 0.1)
                .product(),
        };
        self.peak_rate * factor
    }

    /// The batches of each update, from `first` (counted over the whole run) to its epoch's end.
    /// A short last update may have none for this rank.
    pub fn rest_of_epoch<'a, M, B>(
        &self,
        source: &'a dyn Source<M, B>,
        first: u64,
    ) -> Stream<'a, M, Vec<B>> {
        let per_epoch = self.updates_per_epoch();
        let start = (first % per_epoch) as usize * self.share.update_size;
        let positions = Batches::shared(start..self.examples, self.batch_size, self.share);
        let (mut counts, mut opened) = (positions.per_update(), None);
        let mut update = move |count: usize, model: &M| {
            // Lazily, so that an epoch's shuffling and sampling count as its first wait for data.
            let next = match &mut opened {
                Some(next) => next,
                None => opened.insert(source.batches(first / per_epoch, positions.clone())?),
            };
            let missing =
                || Error::internal("the workload gave fewer batches than it has examples for");
            (0..count)
                .map(|_| next(model).ok_or_else(missing)?)
                .collect()
        };
        Box::new(move |model| Some(update(counts.next()?, model)))
    }

    /// Epoch after epoch, without end.
    pub fn endless<'a, M, B>(&'a self, source: &'a dyn Source<M, B>) -> Stream<'a, M, Vec<B>> {
        let (mut first, mut epoch) = (0, self.rest_of_epoch(source, 0));
        Box::new(move |model| {
            epoch(model).or_else(|| {
                first += self.updates_per_epoch();
                epoch = self.rest_of_epoch(source, first);
                epoch(model)
            })
        })
    }

    pub fn first_batch<M, B>(&self, source: &dyn Source<M, B>, model: &M) -> Result<B> {
        let positions = Batches::new(0..self.batch_size.min(self.examples), self.batch_size);
        let first = source.batches(0, positions)?(model);
        first.unwrap_or_else(|| Err(Error::usage("the data holds no example; give other --data")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates(warmup_fraction: f64, decay: Decay) -> Vec<f64> {
        let plan = Plan {
            examples: 19,
            batch_size: 2,
            share: Share {
                update_size: 4,
                rank: 0,
                ranks: 1,
            },
            epochs: 2,
            updates: None,
            peak_rate: 100.0,
            warmup_fraction,
            decay,
        };
        (0..10).map(|update| plan.rate(update).round()).collect()
    }

    #[test]
    fn rates_follow_their_recipes() {
        assert_eq!(
            rates(0.2, Decay::Linear),
            [50., 100., 80., 70., 60., 50., 40., 30., 20., 10.]
        );
        assert_eq!(
            rates(0.0, Decay::SquareRoot),
            [100., 95., 89., 84., 77., 71., 63., 55., 45., 32.]
        );
        assert_eq!(
            rates(0.4, Decay::Cosine),
            [25., 50., 75., 100., 100., 93., 75., 50., 25., 7.]
        );
        assert_eq!(
            rates(0.0, Decay::Steps(vec![0.3, 0.8])),
            [100., 100., 100., 10., 10., 10., 10., 10., 1., 1.]
        );
    }
}
