//! Which examples, and which rate, each update takes.

use super::{BatchIterator, ModelFlags, Workload};
use crate::ranks::ranks;
use burnmark_core::{Error, Result};
use std::{f64::consts::PI, ops::Range};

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

/// The positions of a rank's batches in an epoch's order.
#[derive(Clone, Debug)]
pub struct Batches {
    /// What is left of this rank's part of the current update.
    current: Range<usize>,
    /// The positions of the updates after it.
    later: Range<usize>,
    size: usize,
    share: Share,
}

/// Which part of each update a rank takes.
#[derive(Clone, Copy, Debug)]
struct Share {
    update_size: usize,
    rank: usize,
    ranks: usize,
}

impl Share {
    /// Takes one update off `positions`. Parts differ by one at most, and rank 0's is never empty.
    fn take(self, positions: &mut Range<usize>) -> Option<Range<usize>> {
        let (start, length) = (positions.start, positions.len().min(self.update_size));
        positions.start += length;
        let edge = |rank: usize| start + (length * rank).div_ceil(self.ranks);
        (length > 0).then(|| edge(self.rank)..edge(self.rank + 1))
    }
}

impl Batches {
    /// Consecutive batches, of which the last takes what is left.
    pub fn new(positions: Range<usize>, size: usize) -> Self {
        let share = Share {
            update_size: usize::MAX,
            rank: 0,
            ranks: 1,
        };
        Self::shared(positions, size, share)
    }

    fn shared(later: Range<usize>, size: usize, share: Share) -> Self {
        Self {
            current: 0..0,
            later,
            size,
            share,
        }
    }

    /// How many batches each of the updates that have not begun has.
    fn per_update(&self) -> impl Iterator<Item = usize> + use<> {
        let Self {
            mut later,
            size,
            share,
            ..
        } = self.clone();
        std::iter::from_fn(move || Some(share.take(&mut later)?.len().div_ceil(size)))
    }
}

impl Iterator for Batches {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        while self.current.is_empty() {
            self.current = self.share.take(&mut self.later)?;
        }
        let start = self.current.start;
        self.current.start = self.current.end.min(start + self.size);
        Some(start..self.current.start)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let count = self.current.len().div_ceil(self.size) + self.per_update().sum::<usize>();
        (count, Some(count))
    }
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
    ) -> Self {
        Self {
            examples,
            batch_size,
            share: Share {
                update_size,
                rank: ranks().index,
                ranks: ranks().count,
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
    pub fn rest_of_epoch<'a, W: Workload>(
        &self,
        workload: &'a W,
        first: u64,
    ) -> BatchIterator<'a, Vec<W::Batch>> {
        let per_epoch = self.updates_per_epoch();
        let start = (first % per_epoch) as usize * self.share.update_size;
        let positions = Batches::shared(start..self.examples, self.batch_size, self.share);
        let counts = positions.per_update();
        // Lazily, so that an epoch's shuffling and sampling count as its first wait for data.
        let opened =
            std::iter::once_with(move || workload.train_batches(first / per_epoch, positions));
        let mut batches = opened.flat_map(|batches| {
            batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        });
        Box::new(counts.map(move |count| {
            let missing = || {
                Err(Error::internal(
                    "the workload gave fewer batches than it has examples for",
                ))
            };
            (0..count)
                .map(|_| batches.next().unwrap_or_else(missing))
                .collect()
        }))
    }

    /// Epoch after epoch, without end.
    pub fn endless<'a, W: Workload>(&self, workload: &'a W) -> BatchIterator<'a, Vec<W::Batch>> {
        let plan = self.clone();
        Box::new(
            (0..).flat_map(move |epoch| {
                plan.rest_of_epoch(workload, epoch * plan.updates_per_epoch())
            }),
        )
    }

    pub fn first_batch<W: Workload>(&self, workload: &W) -> Result<W::Batch> {
        let positions = Batches::new(0..self.batch_size.min(self.examples), self.batch_size);
        let first = workload.train_batches(0, positions)?.next();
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

    #[test]
    fn ranks_share_each_update_evenly_and_cover_it_once() {
        let of = |rank| {
            Batches::shared(
                0..15,
                2,
                Share {
                    update_size: 7,
                    rank,
                    ranks: 3,
                },
            )
        };
        assert_eq!(of(0).collect::<Vec<_>>(), [0..2, 2..3, 7..9, 9..10, 14..15]);
        assert_eq!(of(1).collect::<Vec<_>>(), [3..5, 10..12]);
        assert_eq!(of(2).collect::<Vec<_>>(), [5..7, 12..14]);
        assert_eq!(of(2).per_update().collect::<Vec<_>>(), [1, 1, 0]);
    }

    #[test]
    fn batches_cover_each_position_once() {
        assert_eq!(
            Batches::new(2..9, 3).collect::<Vec<_>>(),
            [2..5, 5..8, 8..9]
        );
        assert_eq!(Batches::new(0..6, 3).collect::<Vec<_>>(), [0..3, 3..6]);
    }
}
