//! One step of a decoder: a single query's attention, and the likeliest next words.

use crate::{
    pieces::filled,
    row_math::{each_span, exp2, softmax, sum},
    simd::{self, Kernel, Lanes},
};
use rayon::prelude::*;
use std::f32::consts::LOG2_E;

/// One position that a query attends to.
pub struct Position<'a> {
    pub key: &'a [f32],
    pub value: &'a [f32],
    pub bias: f32,
}

/// Each row of `queries` attends to `length` positions, which `position(row, index)` gives where
/// they lie. So a beam search need not copy its cache when it reorders its hypotheses.
pub fn attend<'a>(
    queries: &[f32],
    [heads, head_width]: [usize; 2],
    length: usize,
    position: impl Fn(usize, usize) -> Position<'a> + Sync,
) -> Vec<f32> {
    const VALUES_PER_TASK: usize = 1 << 15;
    let width = heads * head_width;
    let rows = VALUES_PER_TASK.div_ceil(width * length);
    filled(queries.len(), rows * width, |task, outputs| {
        let (mut scores, mut positions) = (vec![0.0; length], Vec::with_capacity(length));
        for (row, output) in (task * rows..).zip(outputs.chunks_exact_mut(width)) {
            positions.clear();
            positions.extend((0..length).map(|index| position(row, index)));
            simd::dispatch(Attend {
                query: &queries[row * width..][..width],
                positions: &positions,
                scores: &mut scores,
                output,
                head_width,
            });
        }
    })
}

struct Attend<'a> {
    query: &'a [f32],
    positions: &'a [Position<'a>],
    scores: &'a mut [f32],
    output: &'a mut [f32],
    head_width: usize,
}

impl Kernel for Attend<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let (width, scale) = (self.head_width, (self.head_width as f32).sqrt().recip());
        for (head, output) in self.output.chunks_exact_mut(width).enumerate() {
            let (first, query) = (head * width, &self.query[head * width..][..width]);
            for (score, position) in self.scores.iter_mut().zip(self.positions) {
                let key = &position.key[first..][..width];
                let product = sum(
                    width,
                    #[inline(always)]
                    |span| span.load::<V>(query) * span.load(key),
                );
                *score = product * scale + position.bias;
            }
            softmax::<V>(self.scores);
            each_span::<V>(
                width,
                #[inline(always)]
                |span| {
                    let mut total = V::splat(0.0);
                    for (&share, position) in self.scores.iter().zip(self.positions) {
                        total = V::splat(share).mul_add(span.load(&position.value[first..]), total);
                    }
                    span.store(total, output);
                },
            );
        }
    }
}

/// The `count` likeliest words of each row of `logits`, best first, with their log-probabilities.
pub fn likeliest(logits: &[f32], words: usize, count: usize) -> Vec<(u32, f32)> {
    assert!((1..=words).contains(&count));
    let mut found = vec![(0, f32::MIN); logits.len() / words * count];
    (found.par_chunks_mut(count).zip(logits.par_chunks(words)))
        .for_each(|(best, row)| simd::dispatch(Likeliest { best, row }));
    found
}

struct Likeliest<'a> {
    best: &'a mut [(u32, f32)],
    row: &'a [f32],
}

impl Kernel for Likeliest<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let (Self { best, row }, mut least) = (self, f32::MIN);
        for (index, logits) in row.chunks(V::LANES).enumerate() {
            // Few vectors hold a value that beats the worst of the best.
            if logits.len() == V::LANES && !V::splat(least).any_less(V::load(logits)) {
                continue;
            }
            for (word, &logit) in (index * V::LANES..).zip(logits) {
                if logit > least {
                    let place = best.partition_point(|it| it.1 >= logit);
                    best[place..].rotate_right(1);
                    best[place] = (word as u32, logit);
                    least = best[best.len() - 1].1;
                }
            }
        }
        let highest = best[0].1;
        let total = sum(
            row.len(),
            #[inline(always)]
            |span| {
                let logits = span.pad(span.load::<V>(row), highest);
                exp2((logits - V::splat(highest)) * V::splat(LOG2_E))
            },
        );
        best.iter_mut().for_each(|it| it.1 -= highest + total.ln());
    }
}
