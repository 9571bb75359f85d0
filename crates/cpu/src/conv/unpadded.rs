//! A convolution without padding, with a bias and ReLU, as small policy networks have it.

use super::{
    add,
    gathered::{Gathered, Quad, aligned_zeros},
    sum_of_shares,
};
use crate::{
    gemm::{Matrix, Packed, Product, transpose},
    linear::{Activation, Linear},
    pieces::filled,
    simd::{MAX_LANES, vectorized},
};

/// The patches whose pixels and sums stay in the first-level cache.
const BLOCK_PATCHES: usize = 60;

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
    /// Vectors run over the filters and over four channels, which must fill them.
    pub fn takes(filters: usize, channels: usize) -> bool {
        filters.is_multiple_of(MAX_LANES) && channels.is_multiple_of(4)
    }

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
        let (layer, window) = (self.dense(), self.window());
        let weight = self.transposed(weight, [self.shape[3], self.kernel.pow(2)]);
        let (mut room, quads) = (Vec::new(), weight.as_chunks::<4>().0);
        let right = aligned_zeros(&mut room, quads.len());
        for (at, quad) in right.iter_mut().enumerate() {
            *quad = quads[at % self.filters * window.len() + at / self.filters];
        }
        let length = BLOCK_PATCHES * self.filters;
        filled(layer.rows * self.filters, length, |block, output| {
            let (starts, mut room) = (self.starts(block * BLOCK_PATCHES), Vec::new());
            let sums = aligned_zeros(&mut room, output.len());
            Gathered {
                values: input,
                rows: &Vec::from_iter(starts.take(output.len() / self.filters)),
                terms: &window,
                right,
                sums,
            }
            .add();
            let rows = (output.chunks_exact_mut(self.filters)).zip(sums.chunks_exact(self.filters));
            vectorized(
                #[inline(always)]
                || {
                    for (row, sums) in rows {
                        for ((value, [a, b, c, d]), bias) in row.iter_mut().zip(sums).zip(bias) {
                            *value = (a + b) + (c + d) + bias;
                        }
                    }
                },
            );
            Activation::Relu(None).apply(0, output);
        })
    }

    /// `gradient` has been taken back through ReLU, here and below.
    pub fn input_gradient(&self, gradient: &[f32], weight: &[f32]) -> Vec<f32> {
        let (layer, weight) = (
            self.dense(),
            self.transposed(weight, [self.shape[3], self.kernel.pow(2)]),
        );
        let (count, image) = (self.patches_per_image(), self.shape[1..].iter().product());
        let (run, line) = self.run_and_line();
        let weight = Packed::new(Matrix::new(&weight, self.filters, layer.inputs));
        filled(self.shape[0] * image, image, |index, sums| {
            let own = Matrix::new(
                &gradient[index * count * self.filters..],
                count,
                self.filters,
            );
            let patches = Product::new(own, weight.matrix()).serial().to_vec();
            for (patch, start) in patches.chunks_exact(layer.inputs).zip(self.starts(0)) {
                for (row, terms) in patch.chunks_exact(run).enumerate() {
                    add(&mut sums[start + row * line..], terms);
                }
            }
        })
    }

    pub fn weight_gradient(&self, gradient: &[f32], input: &[f32]) -> Vec<f32> {
        let (layer, window) = (self.dense(), self.window());
        let sums = sum_of_shares(layer.rows, layer.rows / 512, |rows| {
            let (mut starts, mut rooms) = (self.starts(rows.start), (Vec::new(), Vec::new()));
            let sums = aligned_zeros(&mut rooms.0, window.len() * self.filters);
            let right = aligned_zeros(&mut rooms.1, BLOCK_PATCHES * self.filters);
            let own = &gradient[rows.start * self.filters..rows.end * self.filters];
            for slopes in own.chunks(right.len()) {
                vectorized(
                    #[inline(always)]
                    || (right.iter_mut().zip(slopes)).for_each(|(quad, &slope)| *quad = [slope; 4]),
                );
                Gathered {
                    values: input,
                    rows: &window,
                    terms: &Vec::from_iter(starts.by_ref().take(slopes.len() / self.filters)),
                    right: &right[..slopes.len()],
                    sums,
                }
                .add();
            }
            sums.as_flattened().to_vec()
        });
        let quads: &[Quad] = sums.as_chunks().0;
        let by_filter =
            (0..quads.len()).map(|at| quads[at % window.len() * self.filters + at / window.len()]);
        let sums = Vec::from_iter(by_filter).into_flattened();
        self.transposed(&sums, [self.kernel.pow(2), self.shape[3]])
    }

    fn patches_per_image(&self) -> usize {
        self.output_shape()[1..3].iter().product()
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

    /// Where each four of a window's values lie, from its start.
    fn window(&self) -> Vec<usize> {
        let (run, line) = self.run_and_line();
        Vec::from_iter((0..self.kernel).flat_map(|row| (row * line..row * line + run).step_by(4)))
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
}
