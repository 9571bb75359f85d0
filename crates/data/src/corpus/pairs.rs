//! BERT's sentence pairs, by the recipe of Devlin et al. (arXiv:1810.04805).

use burnmark_core::random::{Generator, Seed};
use rand::RngExt;
use std::ops::Range;

/// The share of documents that are cut into shorter sequences.
const SHORT_SHARE: f64 = 0.1;

/// A document, or the part of it that lies in one block.
#[derive(Clone)]
pub(super) struct Document {
    pub number: u64,
    pub ids: Vec<u32>,
    /// Where each sentence ends in `ids`.
    pub ends: Vec<usize>,
}

impl Document {
    fn start(&self, sentence: usize) -> usize {
        sentence
            .checked_sub(1)
            .map_or(0, |before| self.ends[before])
    }

    /// The sentence after those from `first` that hold `target` pieces, or all that are left.
    fn gather(&self, first: usize, target: usize) -> usize {
        let wanted = self.start(first) + target.max(1);
        (self.ends.partition_point(|&end| end < wanted) + 1).min(self.ends.len())
    }

    /// Cuts the document into pairs of about `room` pieces. `place` is its index in the block.
    pub fn pairs(&self, place: usize, room: usize, seed: Seed) -> Vec<Pair> {
        let mut generator = seed.generator();
        let target = match generator.random_bool(SHORT_SHARE) {
            true => generator.random_range(2..=room),
            false => room,
        };
        let (mut pairs, mut next) = (Vec::new(), 0);
        while next < self.ends.len() {
            let end = self.gather(next, target);
            let cut = generator.random_range(next + 1..end.max(next + 2));
            let follows = cut < end && generator.random_bool(0.5);
            pairs.push(Pair {
                document: place,
                first: self.start(next)..self.start(cut),
                second: follows.then(|| self.start(cut)..self.start(end)),
                target,
            });
            // The sentences that a random part displaces begin the next pair.
            next = if follows { end } else { cut };
        }
        pairs
    }

    /// A run of sentences from anywhere in it.
    pub fn excerpt(&self, target: usize, generator: &mut Generator) -> &[u32] {
        let first = generator.random_range(0..self.ends.len());
        &self.ids[self.start(first)..self.start(self.gather(first, target))]
    }
}

/// Ranges of a document's pieces.
#[derive(Clone)]
pub(super) struct Pair {
    pub document: usize,
    pub first: Range<usize>,
    /// `None` where it is to come from another document.
    pub second: Option<Range<usize>>,
    pub target: usize,
}

/// Takes pieces off the longer part, at a random end, until both fit in `room`.
pub(super) fn trim(parts: &mut [&[u32]; 2], room: usize, generator: &mut Generator) {
    while parts[0].len() + parts[1].len() > room {
        let longer = &mut parts[usize::from(parts[0].len() <= parts[1].len())];
        *longer = match generator.random_bool(0.5) {
            true => &longer[1..],
            false => &longer[..longer.len() - 1],
        };
    }
}
