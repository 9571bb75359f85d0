//! The scores of additive attention (Bahdanau et al., arXiv:1409.0473): `vector · tanh(query + key)`.
//!
//! The sums inside the tanh, of which there are queries × keys × width, are never stored.

use crate::{
    pieces::{filled, zeros},
    row_math::{each_span, sum, tanh},
    simd::{self, Kernel, Lanes},
};
use rayon::prelude::*;

#[derive(Clone, Copy)]
pub struct Additive<'a> {
    pub sequences: usize,
    /// `[sequences, queries, width]`.
    pub queries: &'a [f32],
    /// `[sequences, keys, width]`.
    pub keys: &'a [f32],
    pub vector: &'a [f32],
}

impl Additive<'_> {
    /// `[sequences, queries, keys]`.
    pub fn scores(self) -> Vec<f32> {
        let (rows, [queries, keys]) = (self.queries.len() / self.vector.len(), self.counts());
        filled(rows * keys, keys, |row, scores| {
            simd::dispatch(Scores {
                query: &self.queries[row * self.vector.len()..],
                of: self.sequence(row / queries),
                scores,
            });
        })
    }

    /// The gradients of the queries, the keys and the vector.
    pub fn backward(self, gradient: &[f32]) -> [Vec<f32>; 3] {
        let (width, [queries, keys]) = (self.vector.len(), self.counts());
        let [mut to_queries, mut to_keys] = [self.queries, self.keys].map(|it| zeros(it.len()));
        let mut parts = vec![0.0; self.sequences * width];
        let tasks = (
            to_queries.par_chunks_mut(queries * width),
            to_keys.par_chunks_mut(keys * width),
            parts.par_chunks_mut(width),
            gradient.par_chunks(queries * keys),
        );
        let tasks = tasks.into_par_iter().enumerate();
        tasks.for_each(|(index, (to_queries, to_keys, to_vector, gradient))| {
            simd::dispatch(Backward {
                of: self.sequence(index),
                gradient,
                outputs: [to_queries, to_keys, to_vector],
            });
        });
        let column = |at| parts.iter().skip(at).step_by(width).sum();
        [to_queries, to_keys, (0..width).map(column).collect()]
    }

    /// A sequence's queries and keys.
    fn counts(&self) -> [usize; 2] {
        [self.queries, self.keys].map(|it| it.len() / self.vector.len() / self.sequences)
    }

    fn sequence(self, index: usize) -> Self {
        let [queries, keys] = [self.queries, self.keys].map(|all| {
            let length = all.len() / self.sequences;
            &all[index * length..][..length]
        });
        Self {
            sequences: 1,
            queries,
            keys,
            ..self
        }
    }
}

struct Scores<'a> {
    of: Additive<'a>,
    query: &'a [f32],
    scores: &'a mut [f32],
}

impl Kernel for Scores<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let Additive { keys, vector, .. } = self.of;
        for (score, key) in self.scores.iter_mut().zip(keys.chunks_exact(vector.len())) {
            *score = sum(
                vector.len(),
                #[inline(always)]
                |span| tanh(span.load::<V>(self.query) + span.load(key)) * span.load(vector),
            );
        }
    }
}

struct Backward<'a> {
    of: Additive<'a>,
    gradient: &'a [f32],
    outputs: [&'a mut [f32]; 3],
}

impl Kernel for Backward<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let ([to_queries, to_keys, to_vector], of) = (self.outputs, self.of);
        let (width, mut slopes) = (of.vector.len(), self.gradient.iter());
        for (query, to_query) in of
            .queries
            .chunks_exact(width)
            .zip(to_queries.chunks_exact_mut(width))
        {
            let keys = of
                .keys
                .chunks_exact(width)
                .zip(to_keys.chunks_exact_mut(width));
            for ((key, to_key), &slope) in keys.zip(&mut slopes) {
                let slope = V::splat(slope);
                each_span::<V>(
                    width,
                    #[inline(always)]
                    |span| {
                        let squashed = tanh(span.load::<V>(query) + span.load(key));
                        span.store(slope.mul_add(squashed, span.load(to_vector)), to_vector);
                        let through =
                            slope * span.load(of.vector) * (V::splat(1.0) - squashed * squashed);
                        span.store(through + span.load(to_query), to_query);
                        span.store(through + span.load(to_key), to_key);
                    },
                );
            }
        }
    }
}
