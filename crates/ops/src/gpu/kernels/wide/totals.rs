//! Sums down columns, in two stages: over parts of the rows, then over the parts.

use super::*;

#[cube(launch)]
pub fn column_parts<F: Float, N: Size>(
    values: &[Vector<F, N>],
    partial: &mut [Floats<N>],
    grid: &Grid,
    #[define(F)] _element: ElemType,
) {
    let mut sum = Floats::<N>::new(0.0f32);
    if grid.is_inside() {
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            sum += Floats::<N>::cast_from(values[at]);
        }
    }
    grid.store_part::<N>(partial, 0usize, sum);
}

#[cube(launch)]
pub fn total_parts<N: Size>(partial: &[Floats<N>], total: &mut [Floats<N>], grid: &Grid) {
    let sum = grid.total::<N>(partial, 0usize);
    if grid.leads() {
        total[grid.column()] = sum;
    }
}

#[cube(launch)]
pub fn total_parts_of_two<N: Size>(
    partial: &[Floats<N>],
    first: &mut [Floats<N>],
    second: &mut [Floats<N>],
    grid: &Grid,
) {
    let first_sum = grid.total::<N>(partial, 0usize);
    let second_sum = grid.total::<N>(partial, 1usize);
    if grid.leads() {
        first[grid.column()] = first_sum;
        second[grid.column()] = second_sum;
    }
}

/// Adds up `count` arrays of `vectors` each, which lie one after another.
#[cube(launch)]
pub fn total_slices<F: Float, N: Size>(
    slices: &[Vector<F, N>],
    total: &mut [Floats<N>],
    count: usize,
    vectors: usize,
    #[define(F)] _element: ElemType,
) {
    if ABSOLUTE_POS < vectors {
        let mut sum = Floats::<N>::new(0.0f32);
        for slice in 0..count {
            sum += Floats::<N>::cast_from(slices[slice * vectors + ABSOLUTE_POS]);
        }
        total[ABSOLUTE_POS] = sum;
    }
}
