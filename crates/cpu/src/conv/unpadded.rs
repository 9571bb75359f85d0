//! A convolution without padding, with a bias and ReLU, as small policy networks have it.

use super::{add, sum_of_shares};
use crate::{
    gemm::{Matrix, Product, transpose},
    linear::{Activation, Linear},
    pieces::filled,
};
use std::ops::Range;

/// The weight is `[filters, channels, kernel, kernel]`, as PyTorch's.
#[derive(Clone, Copy, Debug)]
pub struct Unpadded {
    /// `[images, height, width, channels]`.
    pub shape: [usize; 4],
    pub filters: usize,
    pub kernel: usize,
    pub stride: usize,
}

impl Unpadded {
    pub fn output_shape(&self) -> [usize; 4] {
        let [images, height, width, _] = self.shape;
        let [down, across] = [height, width].map(|side| (side - self.kernel) / self.stride + 1);
        [images, down, across, self.filters]
    }

    /// The same as a dense layer over patches.
    pub fn dense(&self) -> Linear {
        Linear {
            rows: self.shape[0] * self.patches_per_image(),
            inputs: self.kernel.pow(2) * self.shape[3],
            outputs: self.filters,
        }
    }

    pub fn forward(&self, input: &[f32], weight: &[f32], bias: &[f32]) -> Vec<f32> {
        let (layer, weight) = (
            self.dense(),
            self.transposed(weight, [self.shape[3], self.kernel.pow(2)]),
        );
        let factor =
            crate::gemm::Packed::new(Matrix::new(&weight, layer.outputs, layer.inputs).t());
        let (images, patches) = (self.images_per_task(), self.patches_per_image());
        filled(
            layer.rows * self.filters,
            images * patches * self.filters,
            |task, output| {
                let rows = output.len() / self.filters;
                self.with_patches(input, task * images * patches, rows, |patches| {
                    Product::new(patches, factor.matrix())
                        .bias(bias)
                        .serial()
                        .write(output, self.filters);
                });
                Activation::Relu(None).apply(0, output);
            },
        )
    }

    /// `gradient` has been taken back through ReLU, here and below.
    pub fn input_gradient(&self, gradient: &[f32], weight: &[f32]) -> Vec<f32> {
        let (layer, weight) = (
            self.dense(),
            self.transposed(weight, [self.shape[3], self.kernel.pow(2)]),
        );
        let (count, image) = (self.patches_per_image(), self.shape[1..].iter().product());
        let (run, line) = self.run_and_line();
        filled(self.shape[0] * image, image, |index, sums| {
            let own = Matrix::new(
                &gradient[index * count * self.filters..],
                count,
                self.filters,
            );
            let patches = Product::new(own, Matrix::new(&weight, self.filters, layer.inputs))
                .serial()
                .to_vec();
            for (patch, start) in patches.chunks_exact(layer.inputs).zip(self.starts(0)) {
                for (row, terms) in patch.chunks_exact(run).enumerate() {
                    add(&mut sums[start + row * line..], terms);
                }
            }
        })
    }

    pub fn weight_gradient(&self, gradient: &[f32], input: &[f32]) -> Vec<f32> {
        let layer = self.dense();
        let sums = sum_of_shares(layer.rows, layer.rows / 512, |rows| {
            let own = Matrix::new(
                &gradient[rows.start * self.filters..],
                rows.len(),
                self.filters,
            );
            self.with_patches(input, rows.start, rows.len(), |patches| {
                Product::new(own.t(), patches).serial().to_vec()
            })
        });
        self.transposed(&sums, [self.kernel.pow(2), self.shape[3]])
    }

    fn patches_per_image(&self) -> usize {
        self.output_shape()[1..3].iter().product()
    }

    /// Few enough for their patches to stay in the second-level cache.
    fn images_per_task(&self) -> usize {
        ((1 << 15) / (self.patches_per_image() * self.dense().inputs)).max(1)
    }

    /// Each filter, as a matrix of this shape, transposed.
    fn transposed(&self, weight: &[f32], shape @ [rows, columns]: [usize; 2]) -> Vec<f32> {
        let mut result = vec![0.0; weight.len()];
        for (from, to) in weight
            .chunks(rows * columns)
            .zip(result.chunks_mut(rows * columns))
        {
            transpose(from, shape, columns, to, rows);
        }
        result
    }

    /// The values in one row of a window, and in one row of an image.
    fn run_and_line(&self) -> (usize, usize) {
        (self.kernel * self.shape[3], self.shape[2] * self.shape[3])
    }

    /// Where each window begins in the input, from the patch `first` on.
    fn starts(&self, first: usize) -> impl Iterator<Item = usize> {
        let ([_, down, across, _], line) = (self.output_shape(), self.run_and_line().1);
        let (height, step) = (self.shape[1], self.stride * self.shape[3]);
        let row = move |row: usize| {
            let start = (row / down * height + row % down * self.stride) * line;
            (0..across).map(move |column| start + column * step)
        };
        (first / across..).flat_map(row).skip(first % across)
    }

    fn with_patches<R>(
        &self,
        input: &[f32],
        first: usize,
        count: usize,
        body: impl FnOnce(Matrix) -> R,
    ) -> R {
        let (run, line) = self.run_and_line();
        let fill = |rows: Range<usize>, columns: Range<usize>, block: &mut [f32], pitch: usize| {
            // Each piece of a patch that is contiguous in the input: from where, to where, and how long.
            let piece = |row: usize| {
                let (from, to) = (
                    columns.start.max(row * run),
                    columns.end.min((row + 1) * run),
                );
                (
                    row * line + from - row * run,
                    from - columns.start,
                    to - from,
                )
            };
            let pieces =
                Vec::from_iter((columns.start / run..columns.end.div_ceil(run)).map(piece));
            let patches = block
                .chunks_mut(pitch)
                .take(rows.len())
                .zip(self.starts(first + rows.start));
            crate::simd::vectorized(
                #[inline(always)]
                || {
                    for (patch, start) in patches {
                        for &(from, to, length) in &pieces {
                            copy(&mut patch[to..][..length], &input[start + from..][..length]);
                        }
                    }
                },
            );
        };
        body(Matrix::generated(count, self.dense().inputs, &fill))
    }
}

/// The usual lengths are copied inline: a call to `memcpy` takes longer than they do.
#[inline(always)]
fn copy(to: &mut [f32], from: &[f32]) {
    match from.len() {
        12 => to[..12].copy_from_slice(&from[..12]),
        16 => to[..16].copy_from_slice(&from[..16]),
        32 => to[..32].copy_from_slice(&from[..32]),
        _ => to.copy_from_slice(from),
    }
}
