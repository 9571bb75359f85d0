//! Working memory for [`super::winograd`]: one row-major matrix for each of its 36 coefficients.

use crate::{
    gemm::{Matrix, Shared},
    simd::MAX_LANES,
};
use rayon::prelude::*;
use std::cell::RefCell;

pub(super) const COEFFICIENTS: usize = 36;

thread_local! {
    /// Memory that is kept for the next planes, so that it is zeroed only once.
    static SPARE: RefCell<Vec<Vec<f32>>> = RefCell::default();
}

pub(super) struct Planes {
    memory: Vec<f32>,
    start: usize,
    step: usize,
    rows: usize,
    pub columns: usize,
}

impl Planes {
    /// Planes with whatever values the last ones held.
    pub fn stale(rows: usize, columns: usize) -> Self {
        // A cache line between planes keeps their rows out of each other's cache sets.
        let step = rows * columns + MAX_LANES;
        let length = COEFFICIENTS * step + MAX_LANES;
        let memory = SPARE.with_borrow_mut(Vec::pop);
        let memory = (memory.filter(|it| it.len() >= length)).unwrap_or_else(|| vec![0.0; length]);
        Self {
            start: memory.as_ptr().align_offset(size_of::<[f32; MAX_LANES]>()),
            memory,
            step,
            rows,
            columns,
        }
    }

    /// Where a row of coefficient `(i, j)` begins, from [`Self::shared`].
    #[inline(always)]
    pub fn offset(&self, i: usize, j: usize, row: usize) -> usize {
        self.start + (6 * i + j) * self.step + row * self.columns
    }

    #[inline(always)]
    pub fn row(&self, i: usize, j: usize, row: usize) -> *const f32 {
        self.memory.as_ptr().wrapping_add(self.offset(i, j, row))
    }

    pub fn shared(&mut self) -> Shared {
        Shared(self.memory.as_mut_ptr())
    }

    pub fn matrix(&self, index: usize) -> Matrix<'_> {
        let values = &self.memory[self.start + index * self.step..];
        Matrix::new(values, self.rows, self.columns)
    }

    pub fn each_mut(&mut self) -> impl ParallelIterator<Item = (usize, &mut [f32])> {
        let values = &mut self.memory[self.start..][..COEFFICIENTS * self.step];
        values.par_chunks_mut(self.step).enumerate()
    }
}

impl Drop for Planes {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|kept| kept.push(std::mem::take(&mut self.memory)));
    }
}
