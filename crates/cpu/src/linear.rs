//! A dense layer with its bias, ReLU and dropout, forward and backward.

use crate::{
    dropout::Mask,
    gemm::{Matrix, Product},
    shares::{product_of_share, sum_of_shares},
    simd::vectorized,
};
use rayon::prelude::*;

/// Fixed, so that column sums add up in the same order on any number of threads.
const ROWS_PER_TASK: usize = 128;

/// What follows the product and the bias.
#[derive(Clone, Copy, Debug)]
pub enum Activation {
    None,
    Relu(Option<Mask>),
}

impl Activation {
    /// `first` is the index of the first value in its whole matrix.
    pub(crate) fn apply(self, first: usize, values: &mut [f32]) {
        let Self::Relu(mask) = self else { return };
        vectorized(
            #[inline(always)]
            || {
                // Not `max`, which would hide a NaN from the loss.
                for value in values.iter_mut() {
                    *value = if *value < 0.0 { 0.0 } else { *value };
                }
                if let Some(mask) = mask {
                    mask.apply(first, values);
                }
            },
        );
    }
}

/// A layer whose `weight` is [outputs, inputs], as in PyTorch. Activations are row-major.
#[derive(Clone, Copy, Debug)]
pub struct Linear {
    pub rows: usize,
    pub inputs: usize,
    pub outputs: usize,
}

impl Linear {
    pub fn forward(
        self,
        input: &[f32],
        weight: &[f32],
        bias: Option<&[f32]>,
        activation: Activation,
    ) -> Vec<f32> {
        let factor = Matrix::new(weight, self.outputs, self.inputs).t();
        self.forward_by(input, factor, bias, activation)
    }

    /// [`Self::forward`], given the weight's transpose, which may be packed.
    pub fn forward_by(
        self,
        input: &[f32],
        factor: Matrix,
        bias: Option<&[f32]>,
        activation: Activation,
    ) -> Vec<f32> {
        let mut product = Product::new(Matrix::new(input, self.rows, self.inputs), factor);
        if let Some(bias) = bias {
            product = product.bias(bias);
        }
        if let Activation::None = activation {
            return product.to_vec();
        }
        let activate = |row: usize, column: usize, values: &mut [f32]| {
            activation.apply(row * self.outputs + column, values)
        };
        product.then(&activate).to_vec()
    }

    /// Takes `gradient` back through ReLU and dropout in place, and gives the bias's gradient.
    ///
    /// An output is positive exactly where both let it through, so it serves as the mask.
    pub fn relu_backward(
        self,
        gradient: &mut [f32],
        output: &[f32],
        mask: Option<Mask>,
    ) -> Vec<f32> {
        let scale = mask.map_or(1.0, |mask| mask.scale());
        let block = ROWS_PER_TASK * self.outputs;
        let blocks = gradient.par_chunks_mut(block).zip(output.par_chunks(block));
        self.add_up(blocks.map(|(gradient, output)| {
            vectorized(
                #[inline(always)]
                || {
                    for (gradient, &output) in gradient.iter_mut().zip(output) {
                        *gradient = if output > 0.0 { *gradient * scale } else { 0.0 };
                    }
                    self.column_sums(gradient)
                },
            )
        }))
    }

    pub fn bias_gradient(self, gradient: &[f32]) -> Vec<f32> {
        let blocks = gradient.par_chunks(ROWS_PER_TASK * self.outputs);
        self.add_up(blocks.map(|block| {
            vectorized(
                #[inline(always)]
                || self.column_sums(block),
            )
        }))
    }

    pub fn input_gradient(self, gradient: &[f32], weight: &[f32]) -> Vec<f32> {
        let weight = Matrix::new(weight, self.outputs, self.inputs);
        Product::new(Matrix::new(gradient, self.rows, self.outputs), weight).to_vec()
    }

    pub fn weight_gradient(self, gradient: &[f32], input: &[f32]) -> Vec<f32> {
        let shares = self.rows / (4 * (self.inputs + self.outputs)).max(512);
        sum_of_shares(self.rows, shares, |rows| {
            let [gradient, input] =
                [(gradient, self.outputs), (input, self.inputs)].map(|(values, width)| {
                    Matrix::new(&values[rows.start * width..], rows.len(), width)
                });
            // One column lies as one row does, and only a row fills the vectors.
            let product = match self.inputs {
                1 => Product::new(input.t(), gradient),
                _ => Product::new(gradient.t(), input),
            };
            product_of_share(product, rows.len(), self.rows)
        })
    }

    #[inline(always)]
    fn column_sums(self, rows: &[f32]) -> Vec<f32> {
        let mut sums = vec![0.0; self.outputs];
        for row in rows.chunks_exact(self.outputs) {
            for (sum, value) in sums.iter_mut().zip(row) {
                *sum += value;
            }
        }
        sums
    }

    fn add_up(self, partial_sums: impl IndexedParallelIterator<Item = Vec<f32>>) -> Vec<f32> {
        self.column_sums(&partial_sums.collect::<Vec<_>>().concat())
    }
}
