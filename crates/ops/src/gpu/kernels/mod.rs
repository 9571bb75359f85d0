//! What the models' GPU kernels share.
//!
//! A cube is [`BANDS`] bands of [`LANES`] units, and neighbouring lanes take neighbouring columns of
//! a contiguous matrix. Sums are in f32 and in a fixed order. They go through shared memory, since
//! not every adapter has subgroup operations. A launch may hold a few cubes too many, and every unit
//! must reach every barrier.

// Cube code has no iterators to lower, and takes each buffer as an argument.
#![allow(clippy::needless_range_loop, clippy::too_many_arguments)]

pub mod activation;
pub mod batch_norm;
pub mod lstm;
pub mod rows;
pub mod sums;
pub mod update;
#[doc(hidden)]
pub mod wide;

use cubecl::prelude::*;

pub const LANES: usize = 32;
pub const BANDS: usize = 8;
pub const UNITS: u32 = (LANES * BANDS) as u32;

#[cube]
fn lane() -> usize {
    UNIT_POS as usize % LANES
}

#[cube]
fn band() -> usize {
    UNIT_POS as usize / LANES
}

/// The sum or the maximum of `count` units' values, from unit `first` in steps of `step`.
#[cube]
fn gather(
    value: f32,
    first: usize,
    #[comptime] step: usize,
    #[comptime] count: usize,
    #[comptime] is_maximum: bool,
) -> f32 {
    let mut values = Shared::<[f32]>::new_slice(LANES * BANDS);
    values[UNIT_POS as usize] = value;
    sync_cube();
    let mut result = values[first];
    #[unroll]
    for index in 1..count {
        let next = values[first + index * step];
        if comptime!(is_maximum) {
            result = select(next > result, next, result);
        } else {
            result += next;
        }
    }
    sync_cube();
    result
}

#[cube]
fn sum_of_lanes(value: f32) -> f32 {
    gather(value, band() * LANES, 1usize, LANES, false)
}

#[cube]
fn sum_of_bands(value: f32) -> f32 {
    gather(value, lane(), LANES, BANDS, false)
}

/// The mask of `burnmark_cpu::dropout`, so that a seed drops the same elements on every backend.
#[derive(CubeLaunch, CubeType)]
pub struct Dropout {
    pub low_key: u32,
    pub high_key: u32,
    pub threshold: u32,
    pub scale: f32,
}

#[cube]
impl Dropout {
    fn factor(&self, index: usize) -> f32 {
        let mut bits = index as u32 * 0x9E37_79B9u32 + self.low_key;
        bits = ((bits ^ (bits >> 16u32)) * 0x21F0_AAADu32) ^ self.high_key;
        bits = (bits ^ (bits >> 15u32)) * 0x735A_2D97u32;
        select(bits >= self.threshold, self.scale, 0.0f32)
    }
}

/// A matrix of which each unit takes one column, and every so many of its rows.
#[derive(CubeLaunch, CubeType)]
pub struct Grid {
    pub rows: usize,
    pub columns: usize,
    /// The cubes that share a column.
    pub parts: usize,
}

#[cube]
impl Grid {
    fn column(&self) -> usize {
        CUBE_POS % self.columns.div_ceil(LANES) * LANES + lane()
    }

    fn part(&self) -> usize {
        CUBE_POS / self.columns.div_ceil(LANES)
    }

    fn is_inside(&self) -> bool {
        self.column() < self.columns && self.part() < self.parts
    }

    /// This unit's elements are from here to [`Grid::end`], in steps of [`Grid::step`].
    fn first(&self) -> usize {
        (self.part() * BANDS + band()) * self.columns + self.column()
    }

    fn end(&self) -> usize {
        self.rows * self.columns
    }

    fn step(&self) -> usize {
        self.parts * BANDS * self.columns
    }

    /// Stores this cube's share of each column's sum number `which`.
    fn store_part(&self, partial: &mut [f32], which: usize, value: f32) {
        let sum = sum_of_bands(value);
        if band() == 0 && self.is_inside() {
            partial[(which * self.parts + self.part()) * self.columns + self.column()] = sum;
        }
    }

    /// This unit's column's whole sum number `which`.
    fn total(&self, partial: &[f32], which: usize) -> f32 {
        let mut sum = 0.0f32;
        if self.is_inside() {
            for part in range_stepped(band(), self.parts, BANDS) {
                sum += partial[(which * self.parts + part) * self.columns + self.column()];
            }
        }
        sum_of_bands(sum)
    }

    /// Whether this is the one unit that writes its column's totals.
    fn leads(&self) -> bool {
        band() == 0 && self.part() == 0 && self.column() < self.columns
    }
}
