//! A right factor that is laid out once and serves many products.

use super::{
    blocks::depth_blocks,
    micro,
    operand::{Matrix, Storage},
    pack::{self, Buffer},
};
use crate::simd::{self, Kernel, Lanes};
use rayon::prelude::*;
use std::ops::Range;

/// Worth making where a product has too few rows to repay packing: a recurrent step, or decoding.
pub struct Packed {
    rows: usize,
    columns: usize,
    /// In order of depth.
    blocks: Vec<Panels>,
}

struct Panels {
    depth: Range<usize>,
    width: usize,
    values: Buffer,
}

impl Packed {
    pub fn new(matrix: Matrix) -> Self {
        let depths = Vec::from_iter(depth_blocks(matrix.rows));
        let pack = |depth| simd::dispatch(Packing { matrix, depth });
        Self {
            rows: matrix.rows,
            columns: matrix.columns,
            blocks: depths.into_par_iter().map(pack).collect(),
        }
    }

    /// It serves only as a right factor, and is not to be transposed.
    pub fn matrix(&self) -> Matrix<'_> {
        Matrix {
            rows: self.rows,
            columns: self.columns,
            storage: Storage::Packed(self),
            transposed: false,
        }
    }

    /// One block's panels, from that which begins at `column`.
    pub(super) fn panels(&self, depth: &Range<usize>, column: usize, width: usize) -> &[f32] {
        let block = self.blocks.iter().find(|it| it.depth == *depth);
        let block =
            (block.filter(|it| it.width == width)).expect("packed for this instruction set");
        &block.values.as_filled()[column / width * pack::panel_step(depth.len(), width)..]
    }
}

struct Packing<'a> {
    matrix: Matrix<'a>,
    depth: Range<usize>,
}

impl Kernel for Packing<'_> {
    type Output = Panels;

    #[inline(always)]
    fn run<V: Lanes>(self) -> Panels {
        let (Self { matrix, depth }, width) = (self, micro::width::<V>());
        let (mut values, mut scratch) = Default::default();
        let buffers = (&mut values, &mut scratch);
        pack::right::<V>(&matrix, depth.clone(), 0..matrix.columns, width, buffers);
        Panels {
            depth,
            width,
            values,
        }
    }
}
