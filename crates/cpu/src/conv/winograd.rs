//! 3x3 convolution of stride 1 with a quarter of the multiplications.
//!
//! The output is cut into 4x4 tiles. In the bases of [`super::transforms`], a tile and a filter
//! have 36 coefficients each, and the convolution is one matrix product for each coefficient.

use super::{
    Convolution, Windows,
    transforms::{Back, Basis, Filter, Input, Output, transform},
};
use crate::{
    gemm::{Epilogue, Matrix, Product, Shared, transpose},
    pieces::filled,
    simd::MAX_LANES,
};
use rayon::prelude::*;
use std::{cell::Cell, ops::Range};

const TILE: usize = 4;
const COEFFICIENTS: usize = 36;
/// With fewer tiles, transforming the filters costs what the products save.
const FEWEST_TILES: usize = 48;
/// The most tiles that are transformed at once, so that they stay in cache.
const BATCH_TILES: usize = 216;

pub(super) struct Winograd {
    windows: Windows,
    filters: usize,
    down: usize,
    across: usize,
}

impl Winograd {
    pub fn suited_to(&Convolution { windows, filters }: &Convolution) -> Option<Self> {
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
        (possible && half_full && tiles >= FEWEST_TILES).then_some(winograd)
    }

    pub fn forward(&self, input: &[f32], weight: &[f32], epilogue: Option<&Epilogue>) -> Vec<f32> {
        self.convolve(input, weight, false, epilogue)
    }

    pub fn input_gradient(&self, output_gradient: &[f32], weight: &[f32]) -> Vec<f32> {
        self.convolve(output_gradient, weight, true, None)
    }

    pub fn weight_gradient(&self, output_gradient: &[f32], input: &[f32]) -> Vec<f32> {
        let (filters, channels) = (self.filters, self.windows.channels);
        self.with_planes(
            channels,
            filters,
            |[mut sums, mut inputs, mut gradients]| {
                for tiles in self.batches() {
                    self.spread::<Input, 6>(input, tiles.clone(), &mut inputs);
                    self.spread::<Back<Output>, 4>(output_gradient, tiles.clone(), &mut gradients);
                    sums.each_mut().for_each(|(index, sums)| {
                        let gradients = gradients.matrix(index, tiles.len());
                        let product =
                            Product::new(gradients.t(), inputs.matrix(index, tiles.len())).serial();
                        match tiles.start {
                            0 => product.write(sums, channels),
                            _ => product.add_to(sums, channels),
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
                            |i, j| sums.values[sums.offset(i, j, index)..].as_ptr(),
                            |i, j| taps.wrapping_add((3 * i + j) * channels),
                        );
                    }
                    transpose(&by_tap, [9, channels], channels, filter, 9);
                })
            },
        )
    }

    /// To go `backward`, the filters are mirrored, and channels and filters change roles.
    fn convolve(
        &self,
        maps: &[f32],
        weight: &[f32],
        backward: bool,
        epilogue: Option<&Epilogue>,
    ) -> Vec<f32> {
        let (from, to) = match backward {
            true => (self.filters, self.windows.channels),
            false => (self.windows.channels, self.filters),
        };
        let length = self.windows.count() * to;
        let mut output = Vec::with_capacity(length);
        let target = Shared(output.as_mut_ptr());
        self.with_planes(from, to, |[mut filters, mut inputs, mut products]| {
            self.spread_filters(weight, backward, &mut filters);
            for tiles in self.batches() {
                self.spread::<Input, 6>(maps, tiles.clone(), &mut inputs);
                products.each_mut().for_each(|(index, product)| {
                    let filters = filters.matrix(index, self.filters);
                    let filters = if backward { filters } else { filters.t() };
                    Product::new(inputs.matrix(index, tiles.len()), filters)
                        .serial()
                        .write(product, to);
                });
                // SAFETY: the output has room for every pixel, and is not yet shared.
                unsafe { self.collect(&products, tiles, target, epilogue) };
            }
        });
        // SAFETY: the tiles cover every pixel.
        unsafe { output.set_len(length) };
        output
    }

    fn tiles(&self) -> usize {
        self.windows.images * self.down * self.across
    }

    fn batch_length(&self) -> usize {
        self.tiles().div_ceil(self.tiles().div_ceil(BATCH_TILES))
    }

    fn batches(&self) -> impl Iterator<Item = Range<usize>> {
        let (tiles, length) = (self.tiles(), self.batch_length());
        (0..tiles)
            .step_by(length)
            .map(move |first| first..tiles.min(first + length))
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
        tiles: Range<usize>,
        planes: &mut Planes,
    ) {
        let channels = planes.columns;
        let padding = vec![0.0; channels];
        let target = Shared(planes.values.as_mut_ptr());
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
    }

    fn spread_filters(&self, weight: &[f32], mirrored: bool, planes: &mut Planes) {
        let channels = self.windows.channels;
        let target = Shared(planes.values.as_mut_ptr());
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
    }

    /// Turns each row of the planes back into the pixels of its tile.
    ///
    /// # Safety
    /// `output` must have room for every pixel, and nothing else may touch it.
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
                        |i, j| planes.values[planes.offset(i, j, row)..].as_ptr(),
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

    /// Lends planes of stale values: for the filters, and for a batch of tiles of each width.
    fn with_planes<R>(
        &self,
        first: usize,
        second: usize,
        body: impl FnOnce([Planes; 3]) -> R,
    ) -> R {
        thread_local!(static KEPT: Cell<Vec<f32>> = Cell::default());
        let shapes = [
            (self.filters, self.windows.channels),
            (self.batch_length(), first),
            (self.batch_length(), second),
        ];
        // A cache line between planes keeps their rows out of each other's cache sets.
        let step = |(rows, columns): (usize, usize)| rows * columns + MAX_LANES;
        let length = COEFFICIENTS * shapes.map(step).iter().sum::<usize>() + MAX_LANES;
        let mut memory = KEPT.take();
        if memory.len() < length {
            memory = vec![0.0; length];
        }
        let start = memory.as_ptr().align_offset(size_of::<[f32; MAX_LANES]>());
        let mut rest = &mut memory[start..];
        let result = body(shapes.map(|shape| {
            let (values, after) =
                std::mem::take(&mut rest).split_at_mut(COEFFICIENTS * step(shape));
            rest = after;
            Planes {
                values,
                step: step(shape),
                columns: shape.1,
            }
        }));
        KEPT.set(memory);
        result
    }
}

/// One row-major matrix for each coefficient.
struct Planes<'a> {
    values: &'a mut [f32],
    step: usize,
    columns: usize,
}

impl Planes<'_> {
    /// Where a row begins in the plane of coefficient `(i, j)`.
    #[inline(always)]
    fn offset(&self, i: usize, j: usize, row: usize) -> usize {
        (6 * i + j) * self.step + row * self.columns
    }

    fn matrix(&self, index: usize, rows: usize) -> Matrix<'_> {
        Matrix::new(&self.values[index * self.step..], rows, self.columns)
    }

    fn each_mut(&mut self) -> impl ParallelIterator<Item = (usize, &mut [f32])> {
        self.values.par_chunks_mut(self.step).enumerate()
    }
}
