//! A right factor that is laid out once and serves many products.

use super::{
    bf16,
    blocks::depth_blocks,
    micro,
    operand::{Matrix, Storage},
    pack::{self, Buffer},
    strassen,
};
use crate::simd::{self, Kernel, Lanes};
use rayon::prelude::*;
use std::ops::Range;

/// Worth making where the same weights meet many inputs: in inference, or a recurrent step.
pub struct Packed {
    rows: usize,
    columns: usize,
    /// In order of depth.
    blocks: Vec<Panels>,
    pub(super) is_bf16: bool,
}

struct Panels {
    depth: Range<usize>,
    width: usize,
    /// From one panel to the next.
    step: usize,
    values: Buffer,
}

impl Packed {
    pub fn new(matrix: Matrix) -> Self {
        Self::laid_out(matrix, bf16::is_on())
    }

    /// Stays in `f32` where other factors are rounded to bf16.
    pub(crate) fn unrounded(matrix: Matrix) -> Self {
        Self::laid_out(matrix, false)
    }

    fn laid_out(matrix: Matrix, is_bf16: bool) -> Self {
        let depths = Vec::from_iter(depth_blocks(matrix.rows));
        let pack = |depth| {
            simd::dispatch(Packing {
                matrix,
                depth,
                is_bf16,
            })
        };
        Self {
            rows: matrix.rows,
            columns: matrix.columns,
            blocks: depths.into_par_iter().map(pack).collect(),
            is_bf16,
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
        &block.values.as_filled()[column / width * block.step..]
    }
}

/// A layer's weights in the form that is fastest for inference. It serves [`super::Product::to_vec`].
pub struct PackedLayer {
    shape: [usize; 2],
    /// The whole, or Strassen's seven sums.
    parts: Vec<Packed>,
}

impl PackedLayer {
    /// Which of two forms serves `rows` inputs. Weights that meet both need packing twice.
    pub fn form(matrix: Matrix, rows: usize) -> usize {
        strassen::suits([rows, matrix.rows, matrix.columns]).into()
    }

    /// `matrix` must be a slice.
    pub fn new(matrix: Matrix, rows: usize) -> Self {
        Self {
            shape: [matrix.rows, matrix.columns],
            parts: match Self::form(matrix, rows) {
                0 => vec![Packed::new(matrix)],
                _ => strassen::pack(matrix),
            },
        }
    }

    pub fn matrix(&self) -> Matrix<'_> {
        match &self.parts[..] {
            [whole] => whole.matrix(),
            sums => Matrix {
                rows: self.shape[0],
                columns: self.shape[1],
                storage: Storage::Strassen(sums),
                transposed: false,
            },
        }
    }
}

struct Packing<'a> {
    matrix: Matrix<'a>,
    depth: Range<usize>,
    is_bf16: bool,
}

impl Kernel for Packing<'_> {
    type Output = Panels;

    #[inline(always)]
    fn run<V: Lanes>(self) -> Panels {
        let (matrix, depth, width) = (self.matrix, self.depth, micro::width::<V>());
        let (mut values, mut scratch) = Default::default();
        let buffers = (&mut values, &mut scratch);
        let panels = pack::right::<V>(&matrix, depth.clone(), 0..matrix.columns, width, buffers);
        let mut steps = depth.len();
        if self.is_bf16 {
            let mut pairs = Buffer::default();
            bf16::right(panels, [steps, width], &mut pairs);
            (values, steps) = (pairs, steps.div_ceil(2));
        }
        Panels {
            depth,
            width,
            step: pack::panel_step(steps, width),
            values,
        }
    }
}
