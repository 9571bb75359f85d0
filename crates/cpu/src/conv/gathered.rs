//! A product whose left factor is read where it lies, by two tables of offsets.
//!
//! With few filters, copying a convolution's patches takes as long as multiplying them, and a value
//! that is loaded meets too few vectors. So each load brings four values, which take turns in the lanes.

use crate::simd::{self, Kernel, Lanes, MAX_LANES};
use std::array::from_fn;

pub(super) type Quad = [f32; 4];

const TILE_ROWS: usize = 6;

/// `sums[row][column][i] += Σ values[rows[row] + terms[term] + i] * right[term][column][i]`, on
/// this thread. The columns are a multiple of [`MAX_LANES`].
pub(super) struct Gathered<'a> {
    pub values: &'a [f32],
    pub rows: &'a [usize],
    pub terms: &'a [usize],
    pub right: &'a [Quad],
    pub sums: &'a mut [Quad],
}

impl Gathered<'_> {
    pub fn add(self) {
        let (last_row, last_term) = (self.rows.iter().max(), self.terms.iter().max());
        let Some((last_row, last_term)) = last_row.zip(last_term) else {
            return;
        };
        assert!(last_row + last_term + 4 <= self.values.len());
        assert!(self.columns().is_multiple_of(MAX_LANES));
        assert_eq!(self.right.len(), self.terms.len() * self.columns());
        simd::dispatch(self);
    }

    fn columns(&self) -> usize {
        self.sums.len() / self.rows.len()
    }

    /// In tiles of `N` vectors. A ragged tile repeats its last row, and discards that.
    #[inline(always)]
    fn in_tiles<V: Lanes, const N: usize>(self) {
        let width = 4 * self.columns();
        let sums = self.sums.as_flattened_mut().chunks_mut(TILE_ROWS * width);
        for (rows, sums) in self.rows.chunks(TILE_ROWS).zip(sums) {
            let starts: [_; TILE_ROWS] =
                from_fn(|at| self.values[rows[at.min(rows.len() - 1)]..].as_ptr());
            for first in (0..width).step_by(N * V::LANES) {
                let mut tile = [[V::splat(0.0); N]; TILE_ROWS];
                let mut right = self.right.as_flattened()[first..].as_ptr();
                for &term in self.terms {
                    let mut vectors = [V::splat(0.0); N];
                    for (part, vector) in vectors.iter_mut().enumerate() {
                        // SAFETY: `add` has checked that `right` has a whole row for each term.
                        *vector = unsafe { V::read(right.add(part * V::LANES)) };
                    }
                    for (sums, start) in tile.iter_mut().zip(starts) {
                        // SAFETY: `add` has checked the largest sum of offsets.
                        let values = V::repeat(unsafe { &*start.add(term).cast() });
                        for (sum, vector) in sums.iter_mut().zip(vectors) {
                            *sum = values.mul_add(vector, *sum);
                        }
                    }
                    right = right.wrapping_add(width);
                }
                for (row, vectors) in tile.into_iter().enumerate() {
                    for (part, vector) in vectors.into_iter().enumerate() {
                        if row < rows.len() {
                            let sums = &mut sums[row * width + first + part * V::LANES..];
                            (V::load(sums) + vector).store(sums);
                        }
                    }
                }
            }
        }
    }
}

impl Kernel for Gathered<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        match V::REGISTERS {
            32 => self.in_tiles::<V, 4>(),
            _ => self.in_tiles::<V, 2>(),
        }
    }
}

/// `length` zeros that begin on a cache line, so that no vector lies across two.
pub(super) fn aligned_zeros(room: &mut Vec<Quad>, length: usize) -> &mut [Quad] {
    *room = vec![[0.0; 4]; length + 4];
    let start = room.as_ptr().align_offset(64) % 4;
    &mut room[start..][..length]
}
