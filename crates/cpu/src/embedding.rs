//! Embedding look-ups and their dense gradients.

use crate::simd::vectorized;
use rayon::prelude::*;
use std::mem::MaybeUninit;

const VALUES_PER_TASK: usize = 1 << 14;

/// The rows `ids` of a row-major table.
#[derive(Clone, Copy, Debug)]
pub struct Lookup<'a> {
    pub table: &'a [f32],
    pub width: usize,
    pub ids: &'a [i32],
}

impl Lookup<'_> {
    #[inline(always)]
    fn row(&self, example: usize) -> &[f32] {
        &self.table[self.ids[example] as usize * self.width..][..self.width]
    }

    /// The table's gradient, when this look-up filled the columns from `first_column` on in a
    /// matrix with the given gradient.
    pub fn gradient(self, gradient: &[f32], first_column: usize) -> Vec<f32> {
        let stride = gradient.len() / self.ids.len();
        self.scatter(
            #[inline(always)]
            |example, sums| {
                let row = &gradient[example * stride + first_column..];
                for (sum, value) in sums.iter_mut().zip(row) {
                    *sum += value;
                }
            },
        )
    }

    /// The table's gradient, when this look-up was multiplied by `other`.
    pub fn product_gradient(self, other: Self, gradient: &[f32]) -> Vec<f32> {
        self.scatter(
            #[inline(always)]
            |example, sums| {
                let factors = gradient[example * self.width..]
                    .iter()
                    .zip(other.row(example));
                for (sum, (gradient, other)) in sums.iter_mut().zip(factors) {
                    *sum += gradient * other;
                }
            },
        )
    }

    /// Each thread owns a band of the table and scans all ids for its rows, so that a row's sum
    /// is always taken in the batch's order.
    fn scatter(self, add: impl Fn(usize, &mut [f32]) + Sync) -> Vec<f32> {
        let rows = (self.table.len() / self.width).div_ceil(rayon::current_num_threads());
        let fill_band = |band: usize, values: &mut [MaybeUninit<f32>]| {
            values.fill(MaybeUninit::new(0.0));
            // SAFETY: every value was just written.
            let sums = unsafe { values.assume_init_mut() };
            vectorized(
                #[inline(always)]
                || {
                    for (example, &id) in self.ids.iter().enumerate() {
                        let row = (id as usize).wrapping_sub(band * rows);
                        if row < rows {
                            add(example, &mut sums[row * self.width..][..self.width]);
                        }
                    }
                },
            );
        };
        // SAFETY: `fill_band` writes its whole band.
        unsafe { filled(self.table.len(), rows * self.width, fill_band) }
    }
}

/// The looked-up rows side by side: [examples, sum of widths].
pub fn concatenate(lookups: &[Lookup<'_>]) -> Vec<f32> {
    let width = lookups.iter().map(|lookup| lookup.width).sum();
    let fill_row = |example: usize, mut row: &mut [MaybeUninit<f32>]| {
        for lookup in lookups {
            let part;
            (part, row) = row.split_at_mut(lookup.width);
            part.write_copy_of_slice(lookup.row(example));
        }
    };
    // SAFETY: the parts' widths add up to the row's.
    unsafe { filled_rows(lookups[0].ids.len(), width, fill_row) }
}

/// The element-wise product of two look-ups of one width.
pub fn multiply(left: Lookup<'_>, right: Lookup<'_>) -> Vec<f32> {
    assert_eq!(left.width, right.width, "the widths differ");
    let fill_row = |example: usize, row: &mut [MaybeUninit<f32>]| {
        let factors = left.row(example).iter().zip(right.row(example));
        for (value, (left, right)) in row.iter_mut().zip(factors) {
            value.write(left * right);
        }
    };
    // SAFETY: both factors are as wide as the row.
    unsafe { filled_rows(left.ids.len(), left.width, fill_row) }
}

/// # Safety
/// `fill(row_index, row)` must write every value of `row`.
unsafe fn filled_rows(
    rows: usize,
    width: usize,
    fill: impl Fn(usize, &mut [MaybeUninit<f32>]) + Sync,
) -> Vec<f32> {
    let rows_per_task = VALUES_PER_TASK.div_ceil(width);
    let fill_block = |block: usize, values: &mut [MaybeUninit<f32>]| {
        for (offset, row) in values.chunks_mut(width).enumerate() {
            fill(block * rows_per_task + offset, row);
        }
    };
    // SAFETY: a block is whole rows, and the caller writes each of them.
    unsafe { filled(rows * width, rows_per_task * width, fill_block) }
}

/// A vector whose blocks are first touched by the threads that go on to use them.
///
/// # Safety
/// `fill(block_index, block)` must write every value of `block`.
unsafe fn filled(
    length: usize,
    block: usize,
    fill: impl Fn(usize, &mut [MaybeUninit<f32>]) + Sync,
) -> Vec<f32> {
    let mut values = Vec::with_capacity(length);
    let blocks = values.spare_capacity_mut()[..length].par_chunks_mut(block);
    blocks
        .enumerate()
        .for_each(|(index, block)| fill(index, block));
    // SAFETY: the blocks cover `length` values, and the caller writes each of them.
    unsafe { values.set_len(length) };
    values
}
