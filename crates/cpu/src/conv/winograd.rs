//! 3x3 convolution of stride 1 with a quarter of the multiplications.
//!
//! The output is cut into 4x4 tiles. In the bases of [`super::transforms`], a tile and a filter
//! have 36 coefficients each, and the convolution is one matrix product for each coefficient.
//!
//! It stays in `f32` in a bf16 run: bf16 has too few bits for the changes of basis, and at most
//! halves the time of a direct convolution.

use super::{
    Convolution, Windows,
    planes::{COEFFICIENTS, Planes},
    sum_of_shares,
    transforms::{Back, Basis, Filter, Input, Output, transform},
};
use crate::{
    gemm::{Ending, Epilogue, Matrix, Packed, Product, Shared, transpose},
    pieces::filled,
    simd::{MAX_LANES, vectorized},
};
use rayon::prelude::*;
use std::ops::Range;

const TILE: usize = 4;
/// With fewer tiles, transforming the filters costs what the products save.
const FEWEST_TILES: usize = 32;
/// The same for reading them from memory, where they were transformed beforehand.
const FEWEST_TILES_IN_INFERENCE: usize = 12;

pub(super) struct Winograd {
    windows: Windows,
    filters: usize,
    down: usize,
    across: usize,
}

impl Winograd {
    pub fn suited_to(convolution: &Convolution) -> Option<Self> {
        Self::with_tiles(convolution, FEWEST_TILES)
    }

    pub fn suited_to_inference(convolution: &Convolution) -> Option<Self> {
        Self::with_tiles(convolution, FEWEST_TILES_IN_INFERENCE)
    }

    fn with_tiles(&Convolution { windows, filters }: &Convolution, fewest: usize) -> Option<Self> {
        let winograd = Self {
            windows,
            filters,
            down: windows.height.div_ceil(TILE),
            across: windows.width.div_ceil(TILE),
        };
        let possible = (windows.kernel, windows.stride) == (3, 1)
            && windows.channels.is_multiple_of(MAX_LANES)
            && filters.is_multiple_of(MAX_LANES);
        let tiles = winograd.tiles();
        let half_full = 2 * windows.count() >= tiles * TILE * TILE;
        (possible && half_full && tiles >= fewest).then_some(winograd)
    }

    pub fn forward(&self, input: &[f32], weight: &[f32], epilogue: Option<&Epilogue>) -> Vec<f32> {
        let filters = self.spread_filters(weight, false);
        let sizes = [self.windows.channels, self.filters];
        self.convolve(input, sizes, |index| filters.matrix(index).t(), epilogue)
    }

    pub fn packed(&self, weight: &[f32]) -> Vec<Packed> {
        let filters = self.spread_filters(weight, false);
        Vec::from_iter((0..COEFFICIENTS).map(|index| Packed::unrounded(filters.matrix(index).t())))
    }

    pub fn infer(
        &self,
        input: &[f32],
        filters: &[Packed],
        bias: &[f32],
        ending: Ending,
    ) -> Vec<f32> {
        let finish = |pixel, _, values: &mut [f32]| {
            vectorized(
                #[inline(always)]
                || ending.finish(pixel, bias, values),
            );
        };
        let sizes = [self.windows.channels, self.filters];
        self.convolve(input, sizes, |index| filters[index].matrix(), Some(&finish))
    }

    /// The filters are mirrored, and channels and filters change roles.
    pub fn input_gradient(&self, output_gradient: &[f32], weight: &[f32]) -> Vec<f32> {
        let filters = self.spread_filters(weight, true);
        let sizes = [self.filters, self.windows.channels];
        self.convolve(output_gradient, sizes, |index| filters.matrix(index), None)
    }

    pub fn weight_gradient(&self, output_gradient: &[f32], input: &[f32]) -> Vec<f32> {
        let shares = self.tiles() / (self.filters + self.windows.channels).div_ceil(2);
        sum_of_shares(self.tiles(), shares, |tiles| {
            self.weight_gradient_over(tiles, output_gradient, input)
        })
    }

    fn weight_gradient_over(
        &self,
        share: Range<usize>,
        gradient: &[f32],
        input: &[f32],
    ) -> Vec<f32> {
        let (filters, channels) = (self.filters, self.windows.channels);
        let mut sums = Planes::stale(filters, channels);
        for tiles in self.batches(share.clone()) {
            let inputs = self.spread::<Input, 6>(input, channels, tiles.clone());
            let gradients = self.spread::<Back<Output>, 4>(gradient, filters, tiles.clone());
            sums.each_mut().for_each(|(index, sums)| {
                let product = Product::new(gradients.matrix(index).t(), inputs.matrix(index));
                let product = product.serial().unrounded();
                match tiles.start == share.start {
                    true => product.write(sums, channels),
                    false => product.add_to(sums, channels),
                }
            });
        }
        filled(filters * channels * 9, channels * 9, |index, filter| {
            let mut by_tap = vec![0.0; filter.len()];
            let taps = by_tap.as_mut_ptr();
            // SAFETY: `suited_to` has checked the channels; each place is a row of its buffer.
            unsafe {
                transform::<Back<Filter>, 6, 3>(
                    channels,
                    |i, j| sums.row(i, j, index),
                    |i, j| taps.wrapping_add((3 * i + j) * channels),
                );
            }
            transpose(&by_tap, [9, channels], channels, filter, 9);
        })
    }

    /// `filters` gives each coefficient's matrix, which is `from` x `to`.
    fn convolve<'a>(
        &self,
        maps: &[f32],
        [from, to]: [usize; 2],
        filters: impl Fn(usize) -> Matrix<'a> + Sync,
        epilogue: Option<&Epilogue>,
    ) -> Vec<f32> {
        let length = self.windows.count() * to;
        let mut output = Vec::with_capacity(length);
        let target = Shared(output.as_mut_ptr());
        // The loops inside a batch are parallel too, but go to another thread only if it is idle.
        let batches = self.batches(0..self.tiles());
        batches.into_par_iter().for_each(|tiles| {
            let inputs = self.spread::<Input, 6>(maps, from, tiles.clone());
            let mut products = Planes::stale(tiles.len(), to);
            products.each_mut().for_each(|(index, product)| {
                let factors = Product::new(inputs.matrix(index), filters(index));
                factors.serial().unrounded().write(product, to);
            });
            // SAFETY: the output has room for every pixel, and batches share no tile.
            unsafe { self.collect(&products, tiles, target, epilogue) };
        });
        // SAFETY: the tiles cover every pixel.
        unsafe { output.set_len(length) };
        output
    }

    fn tiles(&self) -> usize {
        self.windows.images * self.down * self.across
    }

    /// Batches small enough to stay in cache, and large enough to repay reading the filters.
    fn batches(&self, tiles: Range<usize>) -> Vec<Range<usize>> {
        let most = ((self.filters + self.windows.channels) / 4).max(72);
        let count = tiles.len().div_ceil(most);
        let edge = |batch: usize| tiles.start + tiles.len() * batch / count;
        Vec::from_iter((0..count).map(|batch| edge(batch)..edge(batch + 1)))
    }

    /// Finds the pixel at each place of a square that starts `margin` before a tile; none outside.
    #[inline(always)]
    fn pixels(&self, tile: usize, margin: usize) -> impl Fn(usize, usize) -> Option<usize> {
        let Windows { height, width, .. } = self.windows;
        let image = tile / (self.down * self.across);
        let (top, left) = (
            tile / self.across % self.down * TILE,
            tile % self.across * TILE,
        );
        move |i, j| {
            let (y, x) = (
                (top + i).wrapping_sub(margin),
                (left + j).wrapping_sub(margin),
            );
            (y < height && x < width).then(|| (image * height + y) * width + x)
        }
    }

    /// Transforms the square of `SIDE` pixels around each tile, into one row of each plane.
    fn spread<B: Basis<SIDE, 6>, const SIDE: usize>(
        &self,
        maps: &[f32],
        channels: usize,
        tiles: Range<usize>,
    ) -> Planes {
        let mut planes = Planes::stale(tiles.len(), channels);
        let padding = vec![0.0; channels];
        let target = planes.shared();
        tiles.into_par_iter().enumerate().for_each(|(row, tile)| {
            let pixel = self.pixels(tile, (SIDE - TILE) / 2);
            let source = |i, j| match pixel(i, j) {
                Some(pixel) => maps[pixel * channels..][..channels].as_ptr(),
                None => padding.as_ptr(),
            };
            // SAFETY: `suited_to` has checked the channels, and the row is this tile's alone.
            unsafe {
                transform::<B, SIDE, 6>(channels, source, |i, j| {
                    target.at(planes.offset(i, j, row))
                });
            }
        });
        planes
    }

    fn spread_filters(&self, weight: &[f32], mirrored: bool) -> Planes {
        let channels = self.windows.channels;
        let mut planes = Planes::stale(self.filters, channels);
        let target = planes.shared();
        weight.par_chunks(channels * 9).enumerate().for_each_init(
            || vec![0.0; channels * 9],
            |by_tap, (row, filter)| {
                transpose(filter, [channels, 9], 9, by_tap, channels);
                let tap = |i, j| if mirrored { 8 - 3 * i - j } else { 3 * i + j };
                // SAFETY: `suited_to` has checked the channels, and the row is this filter's alone.
                unsafe {
                    transform::<Filter, 3, 6>(
                        channels,
                        |i, j| by_tap[tap(i, j) * channels..].as_ptr(),
                        |i, j| target.at(planes.offset(i, j, row)),
                    );
                }
            },
        );
        planes
    }

    /// Turns each row of the planes back into the pixels of its tile.
    ///
    /// # Safety
    /// `output` must have room for every pixel, and nothing else may touch those of these tiles.
    unsafe fn collect(
        &self,
        planes: &Planes,
        tiles: Range<usize>,
        output: Shared,
        epilogue: Option<&Epilogue>,
    ) {
        let channels = planes.columns;
        tiles.into_par_iter().enumerate().for_each_init(
            || vec![0.0; channels],
            |overhang, (row, tile)| {
                let (pixel, overhang) = (self.pixels(tile, 0), overhang.as_mut_ptr());
                // SAFETY: `suited_to` has checked the channels, and tiles share no pixel.
                unsafe {
                    transform::<Output, 6, 4>(
                        channels,
                        |i, j| planes.row(i, j, row),
                        |i, j| pixel(i, j).map_or(overhang, |pixel| output.at(pixel * channels)),
                    );
                }
                let Some(epilogue) = epilogue else { return };
                for pixel in (0..TILE * TILE).filter_map(|at| pixel(at / TILE, at % TILE)) {
                    let start = output.at(pixel * channels);
                    // SAFETY: this pixel was written just now, and is this tile's alone.
                    let values = unsafe { std::slice::from_raw_parts_mut(start, channels) };
                    epilogue(pixel, 0, values);
                }
            },
        );
    }
}
