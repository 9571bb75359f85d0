//! Sums down columns, in two stages: over parts of the rows, then over the parts.

use super::*;

#[cube(launch)]
pub fn sum_columns<F: Float>(
    values: &[F],
    partial: &mut [f32],
    grid: &Grid,
    #[define(F)] _element: ElemType,
) {
    let mut sum = 0.0f32;
    if grid.is_inside() {
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            sum += f32::cast_from(values[at]);
        }
    }
    grid.store_part(partial, 0usize, sum);
}

#[cube(launch)]
pub fn add_parts(partial: &[f32], total: &mut [f32], grid: &Grid) {
    let sum = grid.total(partial, 0usize);
    if grid.leads() {
        total[grid.column()] = sum;
    }
}

#[cube(launch)]
pub fn add_parts_of_two(partial: &[f32], first: &mut [f32], second: &mut [f32], grid: &Grid) {
    let first_sum = grid.total(partial, 0usize);
    let second_sum = grid.total(partial, 1usize);
    if grid.leads() {
        first[grid.column()] = first_sum;
        second[grid.column()] = second_sum;
    }
}

/// Adds up `count` arrays of `size` values that lie one after another.
#[cube(launch)]
pub fn add_slices<F: Float>(
    slices: &[F],
    total: &mut [f32],
    count: usize,
    size: usize,
    #[define(F)] _element: ElemType,
) {
    if ABSOLUTE_POS < size {
        let mut sum = 0.0f32;
        for slice in 0..count {
            sum += f32::cast_from(slices[slice * size + ABSOLUTE_POS]);
        }
        total[ABSOLUTE_POS] = sum;
    }
}
