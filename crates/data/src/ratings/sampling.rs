//! Drawing negatives: anew for each training epoch, and once for evaluation.

use super::Ratings;
use burnmark_core::random::{Generator, Seed};
use rand::{Rng, RngExt, seq::SliceRandom};
use rayon::prelude::*;
use std::ops::Range;

/// Users are dealt into this many tasks at any thread count, so that results do not depend on it.
const TASKS: usize = 64;
/// A shuffle of this many samples stays within a core's cache.
const BUCKET_SAMPLES: usize = 1 << 16;
const MAX_BUCKETS: usize = 512;
const POSITIVE: u32 = 1 << 31;

/// One training example, in eight bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sample {
    user: u32,
    item_and_label: u32,
}

impl Sample {
    pub fn user(self) -> u32 {
        self.user
    }

    pub fn item(self) -> u32 {
        self.item_and_label & !POSITIVE
    }

    pub fn is_positive(self) -> bool {
        self.item_and_label & POSITIVE != 0
    }
}

/// The items to rank for each evaluated user. All users have equally many.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidates {
    pub(super) users: Vec<u32>,
    pub(super) items: Vec<u32>,
    pub(super) width: usize,
}

impl Candidates {
    /// The number of evaluated users.
    pub fn len(&self) -> usize {
        self.users.len()
    }

    pub fn is_empty(&self) -> bool {
        self.users.is_empty()
    }

    /// A user, and its held-out item followed by its negatives, which may repeat.
    pub fn get(&self, index: usize) -> (u32, &[u32]) {
        let items = &self.items[index * self.width..][..self.width];
        (self.users[index], items)
    }
}

impl Ratings {
    /// The length of [`Self::epoch`]. It saturates, so that a caller can refuse an absurd one.
    pub fn epoch_len(&self, negatives: usize) -> usize {
        self.samples_of(0..self.users(), negatives)
    }

    /// Every training rating and `negatives` draws for each, uniformly shuffled.
    ///
    /// Negatives are uniform over the items outside the user's training items.
    pub fn epoch(&self, negatives: usize, seed: Seed) -> Vec<Sample> {
        // Samples go to random buckets, and each bucket is then shuffled. That is a uniform shuffle
        // (Rao 1961; Sandelius 1962) that runs in parallel, in the cache and with no second copy.
        let total = self.epoch_len(negatives);
        let buckets = (total / BUCKET_SAMPLES)
            .next_power_of_two()
            .min(MAX_BUCKETS);
        let users_of = |task: usize| task * self.users() / TASKS..(task + 1) * self.users() / TASKS;
        let dealer = |task: usize| {
            let mut generator = seed.named("buckets").at(task as u64).generator();
            move || generator.next_u32() as usize & (buckets - 1)
        };

        // Dealing twice, first only to count, gives each task its own part of each bucket.
        let count = |task| {
            let (mut deal, mut counts) = (dealer(task), vec![0; buckets]);
            for _ in 0..self.samples_of(users_of(task), negatives) {
                counts[deal()] += 1;
            }
            counts
        };
        let counts: Vec<Vec<usize>> = (0..TASKS).into_par_iter().map(count).collect();
        let mut samples: Vec<Sample> = rayon::iter::repeat_n(Sample::default(), total).collect();
        let mut parts: Vec<Vec<std::slice::IterMut<Sample>>> = Vec::new();
        parts.resize_with(TASKS, Vec::new);
        let mut rest = samples.as_mut_slice();
        for bucket in 0..buckets {
            for (parts, counts) in parts.iter_mut().zip(&counts) {
                parts.push(take(&mut rest, counts[bucket]).iter_mut());
            }
        }
        parts
            .into_par_iter()
            .enumerate()
            .for_each(|(task, mut parts)| {
                let mut deal = dealer(task);
                self.draw_samples(users_of(task), negatives, seed, |sample| {
                    *parts[deal()].next().expect("both deals are alike") = sample;
                });
            });

        let mut rest = samples.as_mut_slice();
        let sizes = (0..buckets).map(|bucket| counts.iter().map(|counts| counts[bucket]).sum());
        let buckets: Vec<&mut [Sample]> = sizes.map(|size| take(&mut rest, size)).collect();
        buckets
            .into_par_iter()
            .enumerate()
            .for_each(|(index, bucket)| {
                bucket.shuffle(&mut seed.named("order").at(index as u64).generator());
            });
        samples
    }

    /// Each evaluated user's held-out item, and `negatives` draws from the items it never rated.
    ///
    /// The NCF paper's layout brings its own negatives, which are returned instead.
    pub fn candidates(&self, negatives: usize, seed: Seed) -> Candidates {
        if let Some(published) = &self.published {
            return published.clone();
        }
        let mut candidates = Candidates {
            users: Vec::new(),
            items: Vec::new(),
            width: 1 + negatives,
        };
        let mut sampler = Sampler::new(self.items);
        for (user, held_out) in self.evaluated() {
            candidates.users.push(user as u32);
            candidates.items.push(held_out);
            let rated = [self.training_items(user), &[held_out]].concat();
            let mut generator = seed.named("candidates").at(user as u64).generator();
            let keep = |item| candidates.items.push(item);
            sampler.draw(&rated, negatives, &mut generator, keep);
        }
        candidates
    }

    fn negatives_of(&self, user: usize, each: usize) -> usize {
        let each = if self.has_unrated(user) { each } else { 0 };
        self.training_items(user).len().saturating_mul(each)
    }

    fn samples_of(&self, users: Range<usize>, negatives: usize) -> usize {
        let positives = self.starts[users.end] - self.starts[users.start];
        let drawn = users.map(|user| self.negatives_of(user, negatives));
        drawn.fold(positives, usize::saturating_add)
    }

    fn draw_samples(
        &self,
        users: Range<usize>,
        negatives: usize,
        seed: Seed,
        mut keep: impl FnMut(Sample),
    ) {
        let mut sampler = Sampler::new(self.items);
        let seed = seed.named("negatives");
        for user in users {
            let mut keep = |item_and_label| {
                keep(Sample {
                    user: user as u32,
                    item_and_label,
                });
            };
            let rated = self.training_items(user);
            rated.iter().for_each(|item| keep(item | POSITIVE));
            let count = self.negatives_of(user, negatives);
            sampler.draw(rated, count, &mut seed.at(user as u64).generator(), keep);
        }
    }
}

fn take<'a>(rest: &mut &'a mut [Sample], count: usize) -> &'a mut [Sample] {
    rest.split_off_mut(..count).expect("the counts add up")
}

/// Draws uniformly from the items outside one user's list after another.
struct Sampler {
    excluded: Vec<bool>,
}

impl Sampler {
    fn new(items: usize) -> Self {
        Self {
            excluded: vec![false; items],
        }
    }

    /// `rated` holds distinct items, and leaves one free unless `count` is 0.
    fn draw(
        &mut self,
        rated: &[u32],
        count: usize,
        generator: &mut Generator,
        mut keep: impl FnMut(u32),
    ) {
        self.mark(rated, true);
        let items = self.excluded.len() as u32;
        let is_free = |item: &u32| !self.excluded[*item as usize];
        if rated.len() * 2 <= items as usize {
            let draws = std::iter::repeat_with(|| generator.random_range(0..items));
            draws.filter(is_free).take(count).for_each(keep);
        } else {
            // Rejection would mostly miss.
            let free: Vec<u32> = (0..items).filter(is_free).collect();
            (0..count).for_each(|_| keep(free[generator.random_range(0..free.len())]));
        }
        self.mark(rated, false);
    }

    fn mark(&mut self, items: &[u32], excluded: bool) {
        for &item in items {
            self.excluded[item as usize] = excluded;
        }
    }
}
