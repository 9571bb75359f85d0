//! Kernels that move 16 bytes a unit, and reduce with plane (subgroup) operations where there are any.
//!
//! A matrix is contiguous, and its columns are vectors of `N` values. A cube is cut into bands of
//! lanes, and neighbouring lanes take neighbouring columns. Sums are in f32. A launch may hold a few
//! cubes too many, and every unit must reach every reduction.

pub mod batch_norm;
pub mod conv;
pub mod dense;
pub mod dropout;
pub mod embedding;
pub mod flash;
pub mod logit;
pub mod loss;
pub mod norm;
pub mod pool;
pub mod softmax;
pub mod tiles;
pub mod totals;
pub mod update;
pub mod windows;

use cubecl::prelude::*;

pub const UNITS: usize = super::UNITS as usize;
/// Below any score, and finite, because WGSL has no infinities.
pub const LOWEST: f32 = -1e30;

pub type Floats<N> = Vector<f32, N>;

#[cube]
pub fn larger(left: f32, right: f32) -> f32 {
    select(right > left, right, left)
}

#[cube]
pub fn largest<N: Size>(values: Floats<N>) -> f32 {
    let mut top = values.extract(0usize);
    #[unroll]
    for index in 1..N::value() {
        top = larger(top, values.extract(index));
    }
    top
}

#[cube]
fn joined(left: f32, right: f32, #[comptime] is_maximum: bool) -> f32 {
    if comptime!(is_maximum) {
        larger(left, right)
    } else {
        left + right
    }
}

/// The sum or the maximum over each run of `count` units. Up to `plane` of them exchange their
/// values directly, and the rest go through shared memory. Both are powers of two.
#[cube]
pub fn across(
    value: f32,
    #[comptime] count: usize,
    #[comptime] plane: usize,
    #[comptime] is_maximum: bool,
) -> f32 {
    let shuffled = comptime!(count.min(plane));
    let mut result = value;
    if comptime!(shuffled > 1) {
        // A shuffle takes in only the units that have come to it.
        sync_plane();
        #[unroll]
        for step in 0..comptime!(shuffled.ilog2()) {
            result = joined(result, plane_shuffle_xor(result, 1u32 << step), is_maximum);
        }
    }
    if comptime!(shuffled < count) {
        let mut values = Shared::<[f32]>::new_slice(UNITS);
        values[UNIT_POS as usize] = result;
        sync_cube();
        let first = UNIT_POS as usize / count * count;
        result = values[first];
        for index in 1..comptime!(count / shuffled) {
            result = joined(result, values[first + index * shuffled], is_maximum);
        }
        sync_cube();
    }
    result
}

/// Room for [`Grid::sum_of_bands`].
#[cube]
pub fn scratch<N: Size>() -> Shared<[Floats<N>]> {
    Shared::<[Floats<N>]>::new_slice(UNITS)
}

/// A matrix, and how cubes share it. A kernel that works by rows gives each band a row. One that
/// works by columns gives each unit one column, and every so many of its rows.
#[derive(CubeLaunch, CubeType)]
pub struct Grid {
    pub rows: usize,
    /// In vectors.
    pub columns: usize,
    /// The cubes that share a column.
    pub parts: usize,
    /// The units in a band: a power of two.
    #[cube(comptime)]
    pub lanes: usize,
    /// The units that can exchange values directly: 1 without plane operations.
    #[cube(comptime)]
    pub plane: usize,
}

#[cube]
impl Grid {
    pub fn lane(&self) -> usize {
        UNIT_POS as usize % self.lanes
    }

    pub fn band(&self) -> usize {
        UNIT_POS as usize / self.lanes
    }

    pub fn bands(&self) -> comptime_type!(usize) {
        comptime!(UNITS / self.lanes)
    }

    /// This band's row, which may be past the last.
    pub fn row(&self) -> usize {
        CUBE_POS * self.bands() + self.band()
    }

    /// The width of this band's row: 0 if it is past the last.
    pub fn width(&self) -> usize {
        select(self.row() < self.rows, self.columns, 0usize)
    }

    pub fn sum_of_lanes(&self, value: f32) -> f32 {
        across(value, self.lanes, self.plane, false)
    }

    pub fn maximum_of_lanes(&self, value: f32) -> f32 {
        across(value, self.lanes, self.plane, true)
    }

    pub fn column(&self) -> usize {
        CUBE_POS % self.columns.div_ceil(self.lanes) * self.lanes + self.lane()
    }

    pub fn part(&self) -> usize {
        CUBE_POS / self.columns.div_ceil(self.lanes)
    }

    pub fn is_inside(&self) -> bool {
        self.column() < self.columns && self.part() < self.parts
    }

    /// This unit's rows are from here on, in steps of [`Grid::row_step`].
    pub fn first_row(&self) -> usize {
        self.part() * self.bands() + self.band()
    }

    pub fn row_step(&self) -> usize {
        self.parts * self.bands()
    }

    /// This unit's vectors are from here to [`Grid::end`], in steps of [`Grid::step`].
    pub fn first(&self) -> usize {
        self.first_row() * self.columns + self.column()
    }

    pub fn end(&self) -> usize {
        self.rows * self.columns
    }

    pub fn step(&self) -> usize {
        self.row_step() * self.columns
    }

    /// Only the first band gets the sum.
    pub fn sum_of_bands<N: Size>(
        &self,
        scratch: &mut Shared<[Floats<N>]>,
        value: Floats<N>,
    ) -> Floats<N> {
        scratch[UNIT_POS as usize] = value;
        sync_cube();
        let mut sum = value;
        if self.band() == 0 {
            for band in 1..self.bands() {
                sum += scratch[band * self.lanes + self.lane()];
            }
        }
        sync_cube();
        sum
    }

    /// Stores this cube's share of each column's sum number `which`.
    pub fn store_part<N: Size>(&self, partial: &mut [Floats<N>], which: usize, value: Floats<N>) {
        let sum = self.sum_of_bands::<N>(&mut scratch::<N>(), value);
        if self.band() == 0 && self.is_inside() {
            partial[(which * self.parts + self.part()) * self.columns + self.column()] = sum;
        }
    }

    /// The whole sum number `which`, for the unit that [`Grid::leads`].
    pub fn total<N: Size>(&self, partial: &[Floats<N>], which: usize) -> Floats<N> {
        let mut sum = Floats::<N>::new(0.0f32);
        if self.is_inside() {
            for part in range_stepped(self.band(), self.parts, self.bands()) {
                sum += partial[(which * self.parts + part) * self.columns + self.column()];
            }
        }
        self.sum_of_bands::<N>(&mut scratch::<N>(), sum)
    }

    /// Whether this is the one unit that writes its column's totals.
    pub fn leads(&self) -> bool {
        self.band() == 0 && self.part() == 0 && self.column() < self.columns
    }
}
