//! The `f32` matrix product.
//!
//! ```
//! use burnmark_cpu::gemm::{Matrix, Product};
//!
//! let (input, weight) = ([1.0, 2.0], [3.0, 4.0, -5.0, -6.0]);
//! let output = Product::new(Matrix::new(&input, 1, 2), Matrix::new(&weight, 2, 2).t())
//!     .bias(&[0.5, 0.5])
//!     .then(&|_row, _column, values| values.iter_mut().for_each(|v| *v = v.max(0.0)))
//!     .to_vec();
//! assert_eq!(output, [11.5, 0.0]);
//! ```
//!
//! The blocking follows Goto and van de Geijn, "Anatomy of High-Performance Matrix
//! Multiplication" (2008). Threads share the output, never a sum, so the result's bits depend on
//! the instruction set but not on the number of threads or their timing.

#[doc(hidden)]
pub mod bf16;
mod blocks;
mod ending;
mod micro;
mod operand;
mod pack;
mod packed;
mod strassen;

pub use operand::{Fill, Matrix, transpose};
pub use packed::Packed;
#[doc(hidden)]
pub use packed::PackedLayer;

use blocks::Job;
pub(crate) use ending::Ending;
use operand::{Storage, assert_fits};
use std::mem::MaybeUninit;

/// Finishes part of one row of the output while it is in cache: `epilogue(row, column, values)`.
/// Each value is handed over once. Wrap its loop in [`crate::simd::vectorized`].
pub type Epilogue<'a> = dyn Fn(usize, usize, &mut [f32]) + Sync + 'a;

/// `epilogue(scale * left * right + bias)`, computed by the method that names its output.
///
/// Shapes that do not fit each other or their slices are bugs, and panic.
#[derive(Clone, Copy)]
#[must_use]
pub struct Product<'a> {
    left: Matrix<'a>,
    right: Matrix<'a>,
    scale: f32,
    bias: Option<&'a [f32]>,
    epilogue: Option<&'a Epilogue<'a>>,
    ending: Option<Ending<'a>>,
    serial: bool,
    may_round: bool,
}

impl<'a> Product<'a> {
    pub fn new(left: Matrix<'a>, right: Matrix<'a>) -> Self {
        assert_eq!(left.columns, right.rows, "the inner sizes differ");
        Self {
            left,
            right,
            scale: 1.0,
            bias: None,
            epilogue: None,
            ending: None,
            serial: false,
            may_round: true,
        }
    }

    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Adds one value to each column.
    pub fn bias(self, bias: &'a [f32]) -> Self {
        assert_eq!(bias.len(), self.right.columns, "one bias for each column");
        Self {
            bias: Some(bias),
            ..self
        }
    }

    pub fn then(self, epilogue: &'a Epilogue<'a>) -> Self {
        Self {
            epilogue: Some(epilogue),
            ..self
        }
    }

    /// Comes after the bias, and in place of `accumulate`.
    pub(crate) fn ending(self, ending: Ending<'a>) -> Self {
        let length = self.left.rows * self.right.columns;
        assert!(ending.residual.is_none_or(|it| it.len() == length));
        Self {
            ending: Some(ending),
            ..self
        }
    }

    /// Stays on the calling thread, for use inside a parallel loop.
    pub fn serial(self) -> Self {
        Self {
            serial: true,
            ..self
        }
    }

    /// Stays in `f32` where other products round their factors to bf16.
    pub(crate) fn unrounded(self) -> Self {
        Self {
            may_round: false,
            ..self
        }
    }

    /// The row-major result.
    pub fn to_vec(self) -> Vec<f32> {
        if let Storage::Strassen(sums) = self.right.storage {
            return strassen::multiply(self, sums);
        }
        let length = self.left.rows.saturating_mul(self.right.columns);
        let mut output = Vec::with_capacity(length);
        self.write_uninit(output.spare_capacity_mut(), self.right.columns);
        // SAFETY: the rows have no gaps between them, so all `length` values were written.
        unsafe { output.set_len(length) };
        output
    }

    /// The row-major result, and a second matrix of its shape that `derive` fills from it in cache:
    /// `derive(row, column, values, derived)`. It takes the place of the epilogue, and `derived`
    /// comes zeroed.
    pub fn to_vec_pair(
        self,
        derive: impl Fn(usize, usize, &mut [f32], &mut [f32]) + Sync,
    ) -> (Vec<f32>, Vec<f32>) {
        let columns = self.right.columns;
        let length = self.left.rows.saturating_mul(columns);
        let mut second = Vec::with_capacity(length);
        let shared = Shared(second.as_mut_ptr());
        let epilogue = |row: usize, column: usize, values: &mut [f32]| {
            // SAFETY: each place is handed over once, so this part of `second` is ours alone.
            let derived = unsafe {
                let start = shared.at(row * columns + column);
                start.write_bytes(0, values.len());
                std::slice::from_raw_parts_mut(start, values.len())
            };
            derive(row, column, values, derived);
        };
        let first = Product {
            epilogue: Some(&epilogue),
            ..self
        }
        .to_vec();
        // SAFETY: the epilogue has seen every place.
        unsafe { second.set_len(length) };
        (first, second)
    }

    /// Overwrites the rows of `output`, which start `stride` apart.
    pub fn write(self, output: &mut [f32], stride: usize) {
        self.assert_holds(output.len(), stride);
        // SAFETY: the slice holds the rows, and is borrowed exclusively.
        unsafe { self.write_raw(output.as_mut_ptr(), stride, false) }
    }

    /// Like [`Self::write`], for memory that holds nothing yet.
    pub fn write_uninit(self, output: &mut [MaybeUninit<f32>], stride: usize) {
        self.assert_holds(output.len(), stride);
        // SAFETY: as in `write`; nothing is read before it is written.
        unsafe { self.write_raw(output.as_mut_ptr().cast(), stride, false) }
    }

    /// Adds to the rows of `output`, which start `stride` apart. The epilogue sees the sums.
    pub fn add_to(self, output: &mut [f32], stride: usize) {
        self.assert_holds(output.len(), stride);
        // SAFETY: as in `write`.
        unsafe { self.write_raw(output.as_mut_ptr(), stride, true) }
    }

    /// Writes or adds to rows that interleave with another thread's, which slices cannot express.
    ///
    /// # Safety
    /// The rows, `stride` apart, must not overlap, must be writable (and initialised, to
    /// `accumulate`), and nothing else may touch them during the call.
    pub unsafe fn write_raw(self, output: *mut f32, stride: usize, accumulate: bool) {
        Job {
            product: self,
            output: Shared(output),
            stride,
            accumulate,
            is_bf16: match self.right.storage {
                Storage::Packed(packed) => packed.is_bf16,
                _ => self.may_round && bf16::is_on(),
            },
        }
        .run();
    }

    fn assert_holds(&self, length: usize, stride: usize) {
        let (rows, columns) = (self.left.rows, self.right.columns);
        assert!(rows <= 1 || stride >= columns, "the output's rows overlap");
        assert_fits(length, rows, columns, stride);
    }
}

/// An output that threads write disjoint parts of.
#[derive(Clone, Copy)]
pub(crate) struct Shared(pub *mut f32);

// SAFETY: this is only an address; each use says why its part is not another thread's.
unsafe impl Sync for Shared {}

impl Shared {
    pub fn at(&self, offset: usize) -> *mut f32 {
        self.0.wrapping_add(offset)
    }
}
