//! A convolution along a text, with ReLU and the maximum over time.
//!
//! Consecutive words lie side by side, so the windows are overlapping rows of the input, and need
//! no copy. Only a filter's winning window gets a gradient, so the backward pass visits no other.

use crate::{
    gemm::{Matrix, Product, transpose},
    pieces::filled,
    simd::vectorized,
};
use rayon::prelude::*;

/// The input is `[texts, length, width]`, and the weight `[filters, width, window]`, as PyTorch's.
#[derive(Clone, Copy, Debug)]
pub struct TextConv {
    pub texts: usize,
    pub length: usize,
    pub width: usize,
    pub window: usize,
    pub filters: usize,
}

/// What the backward pass needs.
pub struct Winners {
    /// `[texts, filters]`: where the best window begins, unless ReLU cut it off.
    starts: Vec<Option<u32>>,
    /// `[filters, window, width]`.
    weight: Vec<f32>,
}

impl TextConv {
    /// `[texts, filters]`. `start_bias` is `[texts, length]`, and is added to the windows that begin there.
    pub fn forward(
        self,
        input: &[f32],
        weight: &[f32],
        bias: &[f32],
        start_bias: &[f32],
    ) -> (Vec<f32>, Winners) {
        let Self {
            length,
            width,
            window,
            filters,
            ..
        } = self;
        let patch = window * width;
        let weight = filled(weight.len(), patch, |filter, values| {
            transpose(
                &weight[filter * patch..],
                [width, window],
                window,
                values,
                width,
            );
        });
        let windows = Matrix::strided(input, self.texts * length + 1 - window, patch, width);
        let maps = Product::new(windows, Matrix::new(&weight, filters, patch).t())
            .bias(bias)
            .to_vec();
        let (mut best, mut starts) = (
            vec![0.0; self.texts * filters],
            vec![0; self.texts * filters],
        );
        let texts = best
            .par_chunks_mut(filters)
            .zip(starts.par_chunks_mut(filters));
        texts.enumerate().for_each(|(text, (best, starts))| {
            vectorized(
                #[inline(always)]
                || {
                    for start in 0..=length - window {
                        let at = text * length + start;
                        let (row, shift) = (&maps[at * filters..][..filters], start_bias[at]);
                        for ((best, winner), value) in best.iter_mut().zip(&mut *starts).zip(row) {
                            // A NaN wins, so that the loss shows it.
                            let wins = (value + shift > *best) | value.is_nan();
                            *winner = if wins { start as u32 } else { *winner };
                            *best = if wins { value + shift } else { *best };
                        }
                    }
                },
            );
        });
        let starts = starts
            .into_iter()
            .zip(&best)
            .map(|(start, &best)| (best > 0.0).then_some(start));
        let starts = starts.collect();
        (best, Winners { starts, weight })
    }

    pub fn input_gradient(self, winners: &Winners, gradient: &[f32]) -> Vec<f32> {
        let (patch, text_length) = (self.window * self.width, self.length * self.width);
        filled(self.texts * text_length, text_length, |text, sums| {
            for (at, weight) in (text * self.filters..).zip(winners.weight.chunks_exact(patch)) {
                if let Some(start) = winners.starts[at] {
                    add_scaled(
                        &mut sums[start as usize * self.width..],
                        weight,
                        gradient[at],
                    );
                }
            }
        })
    }

    /// Those of the weight and of the bias.
    pub fn parameter_gradients(
        self,
        winners: &Winners,
        gradient: &[f32],
        input: &[f32],
    ) -> [Vec<f32>; 2] {
        let patch = self.window * self.width;
        let wins = |filter: usize| {
            (0..self.texts).filter_map(move |text| {
                let at = text * self.filters + filter;
                Some((
                    text * self.length + winners.starts[at]? as usize,
                    gradient[at],
                ))
            })
        };
        let weight = filled(self.filters * patch, patch, |filter, values| {
            let mut sums = vec![0.0; patch];
            for (word, slope) in wins(filter) {
                add_scaled(&mut sums, &input[word * self.width..], slope);
            }
            transpose(
                &sums,
                [self.window, self.width],
                self.width,
                values,
                self.window,
            );
        });
        let bias = (0..self.filters).map(|filter| wins(filter).map(|it| it.1).sum());
        [weight, bias.collect()]
    }
}

fn add_scaled(sums: &mut [f32], terms: &[f32], factor: f32) {
    vectorized(
        #[inline(always)]
        || (sums.iter_mut().zip(terms)).for_each(|(sum, term)| *sum += factor * term),
    );
}
