//! Which positions of an epoch's order make each batch.

use std::ops::Range;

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
pub(super) struct Share {
    pub update_size: usize,
    pub rank: usize,
    pub ranks: usize,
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

    pub(super) fn shared(later: Range<usize>, size: usize, share: Share) -> Self {
        Self {
            current: 0..0,
            later,
            size,
            share,
        }
    }

    /// How many batches each of the updates that have not begun has.
    pub(super) fn per_update(&self) -> impl Iterator<Item = usize> + use<> {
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

#[cfg(test)]
mod tests {
    use super::*;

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
