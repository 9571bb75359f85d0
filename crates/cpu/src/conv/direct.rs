//! Convolution as one product with the matrix of patches, which is never stored.
//!
//! A patch lists its taps in order, each with all its channels. Taps that only ever meet the
//! padding are left out: on the last maps of a small image, that is eight of nine.

use super::{Convolution, Windows, add, sum_of_shares};
use crate::{
    gemm::{Ending, Epilogue, Matrix, Packed, Product, transpose},
    pieces::{filled, zeros},
    shares::product_of_share,
};
use rayon::prelude::*;
use std::{borrow::Cow, ops::Range};

/// The most patch gradients that are stored at once, unless one image has more.
const STORED_GRADIENTS: usize = 1 << 21;

pub(super) struct Direct {
    windows: Windows,
    filters: usize,
    tap_rows: Range<usize>,
    tap_columns: Range<usize>,
}

impl Direct {
    pub fn new(&Convolution { windows, filters }: &Convolution) -> Self {
        Self {
            windows,
            filters,
            tap_rows: windows.live_taps(windows.height),
            tap_columns: windows.live_taps(windows.width),
        }
    }

    pub fn forward(&self, input: &[f32], weight: &[f32], epilogue: Option<&Epilogue>) -> Vec<f32> {
        let weight = self.in_patch_order(weight);
        let weight = Matrix::new(&weight, self.filters, self.patch_length());
        self.with_patches(input, 0..self.windows.count(), |patches| {
            let product = Product::new(patches, weight.t());
            match epilogue {
                Some(epilogue) => product.then(epilogue).to_vec(),
                None => product.to_vec(),
            }
        })
    }

    pub fn packed(&self, weight: &[f32]) -> Packed {
        let weight = self.in_patch_order(weight);
        Packed::new(Matrix::new(&weight, self.filters, self.patch_length()).t())
    }

    pub fn infer(&self, input: &[f32], weight: &Packed, bias: &[f32], ending: Ending) -> Vec<f32> {
        self.with_patches(input, 0..self.windows.count(), |patches| {
            let product = Product::new(patches, weight.matrix());
            product.bias(bias).ending(ending).to_vec()
        })
    }

    pub fn input_gradient(&self, output_gradient: &[f32], weight: &[f32]) -> Vec<f32> {
        if self.patches_are_pixels() {
            return (self.of_patches(output_gradient, &self.in_patch_order(weight))).to_vec();
        }
        let mut sums = zeros(self.windows.input_length());
        self.add_input_gradient(output_gradient, weight, &mut sums);
        sums
    }

    pub fn add_input_gradient(&self, output_gradient: &[f32], weight: &[f32], sums: &mut [f32]) {
        let (windows, weight) = (&self.windows, self.in_patch_order(weight));
        if self.patches_are_pixels() {
            return (self.of_patches(output_gradient, &weight)).add_to(sums, windows.channels);
        }
        let line = windows.width * windows.channels;
        let per_image = windows.down() * windows.across();
        let groups = (windows.count() * self.patch_length()).div_ceil(STORED_GRADIENTS);
        let images = windows.images.div_ceil(groups);
        for (sums, gradient) in sums
            .chunks_mut(images * windows.height * line)
            .zip(output_gradient.chunks(images * per_image * self.filters))
        {
            let patches = self.of_patches(gradient, &weight).to_vec();
            sums.par_chunks_mut(line)
                .enumerate()
                .for_each(|(index, line)| self.gather_line(&patches, index, line));
        }
    }

    /// The gradient of some patches, from that of their outputs.
    fn of_patches<'a>(&self, gradient: &'a [f32], weight: &'a [f32]) -> Product<'a> {
        Product::new(
            Matrix::new(gradient, gradient.len() / self.filters, self.filters),
            Matrix::new(weight, self.filters, self.patch_length()),
        )
    }

    pub fn weight_gradient(&self, output_gradient: &[f32], input: &[f32]) -> Vec<f32> {
        let count = self.windows.count();
        let shares = count / (4 * (self.filters + self.patch_length())).max(512);
        let gradient = sum_of_shares(count, shares, |pixels| {
            let gradient = &output_gradient[pixels.start * self.filters..];
            let gradient = Matrix::new(gradient, pixels.len(), self.filters);
            let share = pixels.len();
            self.with_patches(input, pixels, |patches| {
                product_of_share(Product::new(gradient.t(), patches), share, count)
            })
        });
        self.in_weight_order(gradient)
    }

    fn patch_length(&self) -> usize {
        self.tap_rows.len() * self.tap_columns.len() * self.windows.channels
    }

    fn patches_are_pixels(&self) -> bool {
        let windows = &self.windows;
        windows.stride == 1 && self.patch_length() == windows.channels
    }

    fn with_patches<R>(
        &self,
        input: &[f32],
        patches: Range<usize>,
        body: impl FnOnce(Matrix) -> R,
    ) -> R {
        let (first, length) = (patches.start, self.patch_length());
        if self.patches_are_pixels() {
            return body(Matrix::new(&input[first * length..], patches.len(), length));
        }
        let fill = |rows: Range<usize>, columns: Range<usize>, block: &mut [f32], pitch: usize| {
            let rows = first + rows.start..first + rows.end;
            self.copy_patches(input, rows, columns, block, pitch);
        };
        body(Matrix::generated(patches.len(), length, &fill))
    }

    /// The taps in one row of a window are adjacent in the input, so each row is one copy.
    fn copy_patches(
        &self,
        input: &[f32],
        patches: Range<usize>,
        columns: Range<usize>,
        block: &mut [f32],
        pitch: usize,
    ) {
        let windows = &self.windows;
        let (down, across, channels) = (windows.down(), windows.across(), windows.channels);
        let run = self.tap_columns.len() * channels;
        let runs = columns.start / run..columns.end.div_ceil(run);
        let first = patches.start;
        let (mut image, mut y, mut x) = (
            first / (down * across),
            first / across % down,
            first % across,
        );
        for patch in block.chunks_mut(pitch).take(patches.len()) {
            let patch = &mut patch[..columns.len()];
            let taps_down = windows.taps_inside(y, windows.height);
            let taps_across = windows.taps_inside(x, windows.width);
            if taps_down != self.tap_rows || taps_across != self.tap_columns {
                patch.fill(0.0);
            }
            let skipped = (taps_across.start - self.tap_columns.start) * channels;
            for index in runs.clone() {
                let (tap, start) = (self.tap_rows.start + index, index * run + skipped);
                let from = start.max(columns.start);
                let to = columns.end.min(start + taps_across.len() * channels);
                if taps_down.contains(&tap) && from < to {
                    let line = image * windows.height + windows.pixel(y, tap);
                    let pixel = line * windows.width + windows.pixel(x, taps_across.start);
                    patch[from - columns.start..to - columns.start]
                        .copy_from_slice(&input[pixel * channels + from - start..][..to - from]);
                }
            }
            (image, y, x) = match (y + 1 == down, x + 1 == across) {
                (_, false) => (image, y, x + 1),
                (false, true) => (image, y + 1, 0),
                (true, true) => (image + 1, 0, 0),
            };
        }
    }

    /// Adds to line `index` of the maps what the patches that cover it hold for it.
    fn gather_line(&self, patches: &[f32], index: usize, line: &mut [f32]) {
        let windows = &self.windows;
        let (image, y) = (index / windows.height, index % windows.height);
        let (channels, length) = (windows.channels, self.patch_length());
        let per_row = windows.across() * length;
        for (row, tap) in windows.covering(y) {
            let patches = &patches[(image * windows.down() + row) * per_row..][..per_row];
            let run = (tap - self.tap_rows.start) * self.tap_columns.len();
            for (x, patch) in patches.chunks_exact(length).enumerate() {
                let taps = windows.taps_inside(x, windows.width);
                let start = (run + taps.start - self.tap_columns.start) * channels;
                add(
                    &mut line[windows.pixel(x, taps.start) * channels..],
                    &patch[start..][..taps.len() * channels],
                );
            }
        }
    }

    /// Each live tap's place among all the taps, in patch order.
    fn live_taps(&self) -> impl Iterator<Item = usize> {
        self.tap_rows.clone().flat_map(|row| {
            let first = row * self.windows.kernel;
            first + self.tap_columns.start..first + self.tap_columns.end
        })
    }

    fn in_patch_order<'a>(&self, weight: &'a [f32]) -> Cow<'a, [f32]> {
        let (channels, taps) = (self.windows.channels, self.windows.kernel.pow(2));
        if taps == 1 {
            return weight.into();
        }
        let length = self.patch_length();
        filled(self.filters * length, length, |index, patch| {
            let filter = &weight[index * channels * taps..][..channels * taps];
            if length == filter.len() {
                return transpose(filter, [channels, taps], taps, patch, channels);
            }
            for (tap, values) in self.live_taps().zip(patch.chunks_exact_mut(channels)) {
                for (value, channel) in values.iter_mut().zip(filter.chunks_exact(taps)) {
                    *value = channel[tap];
                }
            }
        })
        .into()
    }

    fn in_weight_order(&self, patches: Vec<f32>) -> Vec<f32> {
        let (channels, taps) = (self.windows.channels, self.windows.kernel.pow(2));
        if taps == 1 {
            return patches;
        }
        let (length, whole) = (self.patch_length(), channels * taps);
        filled(self.filters * whole, whole, |index, filter| {
            let patch = &patches[index * length..][..length];
            if length == whole {
                return transpose(patch, [taps, channels], channels, filter, taps);
            }
            for (tap, values) in self.live_taps().zip(patch.chunks_exact(channels)) {
                for (value, channel) in values.iter().zip(filter.chunks_exact_mut(taps)) {
                    channel[tap] = *value;
                }
            }
        })
    }
}
