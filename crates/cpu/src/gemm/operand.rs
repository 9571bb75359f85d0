//! The factors of a product: views of slices, and matrices that are computed as they are needed.

use super::Packed;
use crate::simd::{self, Kernel, Lanes};
use std::ops::Range;

/// Writes the block `rows` x `columns` of a matrix to a slice, where its rows start `pitch` apart:
/// `fill(rows, columns, block, pitch)`. The slice comes with stale values.
pub type Fill<'a> = dyn Fn(Range<usize>, Range<usize>, &mut [f32], usize) + Sync + 'a;

/// A read-only matrix.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) storage: Storage<'a>,
    /// Whether the storage holds the transpose.
    pub(super) transposed: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Storage<'a> {
    Slice {
        values: &'a [f32],
        stride: usize,
    },
    Generated(&'a Fill<'a>),
    Packed(&'a Packed),
    /// The seven sums of its quarters.
    Strassen(&'a [Packed]),
}

impl<'a> Matrix<'a> {
    /// A row-major matrix at the start of `values`.
    pub fn new(values: &'a [f32], rows: usize, columns: usize) -> Self {
        Self::strided(values, rows, columns, columns)
    }

    /// A row-major matrix whose rows start `stride` apart, such as one attention head.
    pub fn strided(values: &'a [f32], rows: usize, columns: usize, stride: usize) -> Self {
        assert_fits(values.len(), rows, columns, stride);
        Self {
            rows,
            columns,
            storage: Storage::Slice { values, stride },
            transposed: false,
        }
    }

    /// A matrix that never exists as a whole, such as the patches of a convolution.
    ///
    /// `fill` writes straight into the packing buffers. It sees the matrix as declared here, even
    /// after [`Self::t`].
    pub fn generated(rows: usize, columns: usize, fill: &'a Fill<'a>) -> Self {
        Self {
            rows,
            columns,
            storage: Storage::Generated(fill),
            transposed: false,
        }
    }

    /// The transpose, as a view.
    #[must_use]
    pub fn t(self) -> Self {
        let is_packed = matches!(self.storage, Storage::Packed(_) | Storage::Strassen(_));
        assert!(!is_packed, "it is packed");
        Self {
            rows: self.columns,
            columns: self.rows,
            transposed: !self.transposed,
            ..self
        }
    }
}

/// Panics unless a slice of `length` holds `rows` rows that start `stride` apart.
pub(super) fn assert_fits(length: usize, rows: usize, columns: usize, stride: usize) {
    let end = || (rows - 1).checked_mul(stride)?.checked_add(columns);
    assert!(
        rows == 0 || columns == 0 || end().is_some_and(|end| end <= length),
        "{length} values cannot hold {rows} x {columns} with stride {stride}"
    );
}

/// Writes the transpose of `rows` x `columns` values, whose rows start `stride` apart, to `target`,
/// whose rows start `pitch` apart.
pub fn transpose(
    source: &[f32],
    [rows, columns]: [usize; 2],
    stride: usize,
    target: &mut [f32],
    pitch: usize,
) {
    assert_fits(source.len(), rows, columns, stride);
    assert_fits(target.len(), columns, rows, pitch);
    simd::dispatch(Transpose {
        source,
        rows,
        columns,
        stride,
        target,
        pitch,
    });
}

struct Transpose<'a> {
    source: &'a [f32],
    rows: usize,
    columns: usize,
    stride: usize,
    target: &'a mut [f32],
    pitch: usize,
}

impl Kernel for Transpose<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let Self {
            source,
            rows,
            columns,
            stride,
            target,
            pitch,
        } = self;
        if rows < 8 || columns < 8 {
            for i in 0..rows {
                for j in 0..columns {
                    target[j * pitch + i] = source[i * stride + j];
                }
            }
            return;
        }
        // The last block in each direction overlaps the one before it.
        for i in (0..rows).step_by(8).map(|i| i.min(rows - 8)) {
            for j in (0..columns).step_by(8).map(|j| j.min(columns - 8)) {
                // SAFETY: `transpose` has checked that both matrices fit, and the block is inside.
                unsafe {
                    let block = source.as_ptr().add(i * stride + j);
                    simd::prefetch(block.wrapping_add((8 + j / 8 % 8) * stride));
                    V::transpose_8x8(block, stride, target.as_mut_ptr().add(j * pitch + i), pitch);
                }
            }
        }
    }
}
