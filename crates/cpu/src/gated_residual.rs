//! A whole gated residual network: `layer_norm(x + glu(gate(dropout(second(elu(first(x) + context))))))`.
//!
//! A block of rows goes through every layer before the next begins, so what lies between the
//! layers stays in cache. Layer by layer, these narrow products would wait for memory.

use crate::{
    dropout::Mask,
    gates::{elu_backward_row, elu_row, glu, glu_backward},
    gemm::{Matrix, Packed, Product},
    layer_norm::{AddNorm, Normalized},
    pieces::filled,
    shares::{MOST_SHARES, add},
    simd::vectorized,
};
use rayon::prelude::*;
use std::{array::from_fn, sync::OnceLock};

const BLOCK_ROWS: usize = 192;
const FIRST: usize = 0;
const SECOND: usize = 1;
const GATE: usize = 2;
const NORM: usize = 3;

#[derive(Clone, Copy)]
pub struct GatedResidual<'a> {
    pub input: &'a [f32],
    /// Of the first layer, the second, the gate and the norm. Each layer's is [outputs, inputs].
    pub weights: [&'a [f32]; 4],
    /// Each serves as many rows in turn.
    pub contexts: usize,
    pub dropout: Option<Mask>,
}

/// What the backward pass needs of one block.
pub struct Kept {
    first_row: usize,
    activated: Vec<f32>,
    dropped: Vec<f32>,
    gates: Vec<f32>,
    normalized: Normalized,
}

pub struct Gradients {
    pub weights: [Vec<f32>; 4],
    pub biases: [Vec<f32>; 4],
    pub contexts: Vec<f32>,
}

impl GatedResidual<'_> {
    /// The output, and what [`Self::backward`] needs if `training`.
    pub fn forward(
        self,
        contexts: &[f32],
        biases: [&[f32]; 4],
        epsilon: f32,
        training: bool,
    ) -> (Vec<f32>, Vec<Kept>) {
        let (width, length) = (self.width(), BLOCK_ROWS * self.width());
        let factors = [FIRST, SECOND, GATE].map(|it| Packed::new(self.weight(it).t()));
        let kept = Vec::from_iter(self.input.chunks(length).map(|_| OnceLock::new()));
        let is_serial = kept.len() >= rayon::current_num_threads();
        let output = filled(self.input.len(), length, |block, output| {
            let first_row = block * BLOCK_ROWS;
            let input = &self.input[first_row * width..][..output.len()];
            let layer = |index: usize, input| {
                let product = Product::new(rows_of(input, width), factors[index].matrix());
                threaded(product.bias(biases[index]), is_serial)
            };
            let activate = |row, column, values: &mut [f32]| {
                let context = &contexts[self.context_of(first_row + row) + column..];
                elu_row(values, &context[..values.len()]);
            };
            let mask = |row, column, values: &mut [f32]| self.mask(first_row + row, column, values);
            let activated = layer(FIRST, input).then(&activate).to_vec();
            let dropped = layer(SECOND, &activated).then(&mask).to_vec();
            let gates = layer(GATE, &dropped).to_vec();
            let terms = [&glu(&gates, width)[..], input];
            let (rows, normalized) = self.norm().forward(terms, biases[NORM], epsilon, training);
            output.copy_from_slice(&rows);
            if let Some(normalized) = normalized {
                kept[block].get_or_init(|| Kept {
                    first_row,
                    activated,
                    dropped,
                    gates,
                    normalized,
                });
            }
        });
        let kept = kept.into_iter().filter_map(OnceLock::into_inner);
        (output, kept.collect())
    }

    /// Replaces the output's gradient with the input's, and gives the others.
    pub fn backward(self, kept: Vec<Kept>, gradient: &mut [f32]) -> Gradients {
        let factors = [FIRST, SECOND, GATE].map(|it| Packed::new(self.weight(it)));
        // The shares depend on the shape alone, for the bits of the sums depend on them.
        let blocks = kept.len().div_ceil(MOST_SHARES);
        let is_serial = kept.len().div_ceil(blocks) >= rayon::current_num_threads();
        let length = BLOCK_ROWS * self.width();
        let shares = (kept.into_par_iter().chunks(blocks))
            .zip(gradient.par_chunks_mut(blocks * length))
            .map(|(kept, gradient)| {
                let mut sums = self.zeros();
                for (kept, gradient) in kept.into_iter().zip(gradient.chunks_mut(length)) {
                    self.block_backward(kept, gradient, &factors, is_serial, &mut sums);
                }
                sums
            });
        let shares: Vec<_> = shares.collect();
        let total = shares.into_iter().reduce(Gradients::plus);
        total.expect("a tensor has rows")
    }

    fn block_backward(
        self,
        mut kept: Kept,
        gradient: &mut [f32],
        factors: &[Packed; 3],
        is_serial: bool,
        sums: &mut Gradients,
    ) {
        let (width, first_row) = (self.width(), kept.first_row);
        let input = &self.input[first_row * width..][..gradient.len()];
        let norm = self.norm().backward(&kept.normalized, gradient);
        add(&mut sums.weights[NORM], &norm.weight);
        add(&mut sums.biases[NORM], &norm.bias);
        gradient.copy_from_slice(&norm.residual);
        glu_backward(&mut kept.gates, gradient, width);

        let back = |index: usize, slopes| {
            let slopes = rows_of(slopes, self.outputs(index));
            threaded(Product::new(slopes, factors[index].matrix()), is_serial)
        };
        let mask = |row, column, values: &mut [f32]| self.mask(first_row + row, column, values);
        let activate = |row: usize, column: usize, values: &mut [f32]| {
            elu_backward_row(values, &kept.activated[row * width + column..]);
        };
        let to_second = back(GATE, &kept.gates).then(&mask).to_vec();
        let to_first = back(SECOND, &to_second).then(&activate).to_vec();
        back(FIRST, &to_first).add_to(gradient, width);

        for (row, slopes) in (first_row..).zip(to_first.chunks_exact(width)) {
            add(&mut sums.contexts[self.context_of(row)..], slopes);
        }
        for (index, slopes, input) in [
            (FIRST, &to_first, input),
            (SECOND, &to_second, &kept.activated[..]),
            (GATE, &kept.gates, &kept.dropped[..]),
        ] {
            let outputs = self.outputs(index);
            let product = Product::new(rows_of(slopes, outputs).t(), rows_of(input, width));
            threaded(product, is_serial).add_to(&mut sums.weights[index], width);
            (slopes.chunks_exact(outputs)).for_each(|row| add(&mut sums.biases[index], row));
        }
    }

    fn zeros(&self) -> Gradients {
        Gradients {
            weights: self.weights.map(|it| vec![0.0; it.len()]),
            biases: from_fn(|index| vec![0.0; self.outputs(index)]),
            contexts: vec![0.0; self.contexts * self.width()],
        }
    }

    fn width(&self) -> usize {
        self.weights[NORM].len()
    }

    fn outputs(&self, index: usize) -> usize {
        self.width() * if index == GATE { 2 } else { 1 }
    }

    fn weight(&self, index: usize) -> Matrix<'_> {
        rows_of(self.weights[index], self.width())
    }

    fn norm(&self) -> AddNorm<'_> {
        AddNorm {
            weight: self.weights[NORM],
            dropout: None,
        }
    }

    /// Where a row's context begins among all.
    fn context_of(&self, row: usize) -> usize {
        row * self.contexts / (self.input.len() / self.width()) * self.width()
    }

    fn mask(&self, row: usize, column: usize, values: &mut [f32]) {
        let Some(mask) = self.dropout else { return };
        vectorized(
            #[inline(always)]
            || mask.apply(row * self.width() + column, values),
        );
    }
}

impl Gradients {
    fn plus(mut self, other: Self) -> Self {
        let own = self.weights.iter_mut().chain(&mut self.biases);
        (own.zip(other.weights.iter().chain(&other.biases))).for_each(|(sums, it)| add(sums, it));
        add(&mut self.contexts, &other.contexts);
        self
    }
}

fn rows_of(values: &[f32], width: usize) -> Matrix<'_> {
    Matrix::new(values, values.len() / width, width)
}

/// A product takes more threads only where the blocks leave some idle.
fn threaded(product: Product<'_>, is_serial: bool) -> Product<'_> {
    if is_serial { product.serial() } else { product }
}
