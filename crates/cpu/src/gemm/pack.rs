//! Copies blocks of the factors into the order in which the micro-kernel reads them.

use super::{
    micro::ROWS,
    operand::{Matrix, Storage, transpose},
};
use crate::simd::{self, Lanes};
use std::{cell::Cell, ops::Range};

/// The values in a cache line.
pub(super) const LINE: usize = 16;

/// A thread's packing memory, kept from one product to the next.
#[derive(Default)]
pub(super) struct Buffers {
    pub left: Buffer,
    pub right: Buffer,
    pub scratch: Buffer,
    /// The left and the right block in bf16.
    pub pairs: [Buffer; 2],
}

impl Buffers {
    /// Takes the buffers out of their slot, so that a callback may start a product of its own.
    pub fn lend(body: impl FnOnce(&mut Self)) {
        thread_local!(static SPARE: Cell<Buffers> = Cell::default());
        let mut buffers = SPARE.take();
        body(&mut buffers);
        SPARE.set(buffers);
    }
}

#[derive(Default)]
pub(super) struct Buffer(Vec<f32>);

impl Buffer {
    /// `length` stale values, starting on a cache line.
    pub fn aligned(&mut self, length: usize) -> &mut [f32] {
        if self.0.len() < length + LINE {
            self.0 = vec![0.0; length + LINE];
        }
        let start = self.start();
        &mut self.0[start..start + length]
    }

    /// What was last written to [`Self::aligned`], and some more.
    pub fn as_filled(&self) -> &[f32] {
        &self.0[self.start()..]
    }

    fn start(&self) -> usize {
        self.0.as_ptr().align_offset(LINE * size_of::<f32>())
    }
}

/// A block of the left factor, as strips of `ROWS` rows.
#[derive(Clone, Copy)]
pub(super) struct Strips<'a> {
    pub values: &'a [f32],
    pub strip_step: usize,
    pub row_step: usize,
    pub depth_step: usize,
}

/// Whether the left factor is packed, or read where it lies.
pub(super) fn copies_left(matrix: &Matrix) -> bool {
    /// Past this stride, the steps of a transposed strip crowd each other out of the caches.
    const NEAR: usize = 256;
    /// Rows that lie a multiple of 4 KiB apart share a set of the first-level cache.
    const PAGE: usize = 1024;
    match matrix.storage {
        Storage::Slice { stride, .. } if matrix.transposed => stride > NEAR,
        Storage::Slice { stride, .. } => stride.is_multiple_of(PAGE),
        _ => true,
    }
}

/// Lays out `rows` x `depth` of the left factor.
#[inline(always)]
pub(super) fn left<'a>(
    matrix: &Matrix<'a>,
    rows: Range<usize>,
    depth: Range<usize>,
    buffers: (&'a mut Buffer, &mut Buffer),
) -> Strips<'a> {
    let (buffer, scratch) = buffers;
    let by_rows = |values, stride| Strips {
        values,
        strip_step: ROWS * stride,
        row_step: stride,
        depth_step: 1,
    };
    match (matrix.storage, matrix.transposed) {
        (Storage::Slice { values, stride }, false) if copies_left(matrix) => {
            let step = depth.len() + LINE;
            let block = buffer.aligned(rows.len() * step);
            for (row, to) in rows.zip(block.chunks_exact_mut(step)) {
                to[..depth.len()].copy_from_slice(&values[row * stride..][depth.clone()]);
            }
            by_rows(block, step)
        }
        (Storage::Slice { values, stride }, false) => {
            by_rows(&values[rows.start * stride + depth.start..], stride)
        }
        (Storage::Generated(fill), false) => {
            let block = buffer.aligned(rows.len() * depth.len());
            fill(rows, depth.clone(), block, depth.len());
            by_rows(block, depth.len())
        }
        (Storage::Slice { values, stride }, true) if !copies_left(matrix) => Strips {
            values: &values[depth.start * stride + rows.start..],
            strip_step: ROWS,
            row_step: 1,
            depth_step: stride,
        },
        (Storage::Slice { values, stride }, true) => {
            let source = &values[depth.start * stride + rows.start..];
            interleave(source, stride, rows.len(), depth.len(), buffer)
        }
        (Storage::Packed(_) | Storage::Strassen(_), _) => {
            panic!("only a right factor can be packed")
        }
        (Storage::Generated(fill), true) => {
            let block = scratch.aligned(rows.len() * depth.len());
            fill(depth.clone(), rows.clone(), block, rows.len());
            interleave(block, rows.len(), rows.len(), depth.len(), buffer)
        }
    }
}

/// Cuts a transposed block into strips that hold `ROWS` values for each step in depth.
#[inline(always)]
fn interleave<'a>(
    source: &[f32],
    stride: usize,
    rows: usize,
    depth: usize,
    buffer: &'a mut Buffer,
) -> Strips<'a> {
    /// Steps copied together, so that whole cache lines are written.
    const GROUP: usize = 8;
    let strip_step = ROWS * depth + LINE;
    let values = buffer.aligned(rows.div_ceil(ROWS) * strip_step);
    for first in (0..depth).step_by(GROUP) {
        let steps = GROUP.min(depth - first);
        for (strip, row) in values
            .chunks_exact_mut(strip_step)
            .zip((0..rows).step_by(ROWS))
        {
            let height = ROWS.min(rows - row);
            let from = &source[first * stride + row..][..(steps - 1) * stride + height];
            let to = &mut strip[first * ROWS..][..steps * ROWS];
            if (steps, height) != (GROUP, ROWS) {
                for (step, to) in to.chunks_exact_mut(ROWS).enumerate() {
                    to[..height].copy_from_slice(&from[step * stride..][..height]);
                }
                continue;
            }
            for (step, to) in to.chunks_exact_mut(ROWS).enumerate() {
                let from = from.as_ptr().wrapping_add(step * stride);
                if row % (2 * ROWS) == 0 {
                    simd::prefetch(from.wrapping_add(GROUP * stride));
                }
                // SAFETY: the slicing above has checked that every step has `ROWS` values.
                unsafe { to.as_mut_ptr().copy_from_nonoverlapping(from, ROWS) };
            }
        }
    }
    Strips {
        values,
        strip_step,
        row_step: 1,
        depth_step: ROWS,
    }
}

/// From one panel to the next. The spare line keeps their rows in different cache sets.
#[inline(always)]
pub(super) fn panel_step(depth: usize, width: usize) -> usize {
    depth * width + LINE
}

/// Lays out `depth` x `columns` of the right factor as row-major panels, each `width` wide.
/// The last vector of a ragged panel is padded with zeros.
#[inline(always)]
pub(super) fn right<'a, V: Lanes>(
    matrix: &Matrix<'a>,
    depth: Range<usize>,
    columns: Range<usize>,
    width: usize,
    buffers: (&'a mut Buffer, &mut Buffer),
) -> &'a [f32] {
    if let Storage::Packed(packed) = matrix.storage {
        return packed.panels(&depth, columns.start, width);
    }
    let (buffer, scratch) = buffers;
    let panel_length = panel_step(depth.len(), width);
    let panels = buffer.aligned(columns.len().div_ceil(width) * panel_length);
    if let (Storage::Slice { values, stride }, false) = (matrix.storage, matrix.transposed) {
        let source = &values[depth.start * stride + columns.start..];
        spread::<V>(source, stride, depth.len(), columns.len(), width, panels);
        return panels;
    }
    for (panel, first) in panels
        .chunks_exact_mut(panel_length)
        .zip(columns.clone().step_by(width))
    {
        let part = first..columns.end.min(first + width);
        let shape = [part.len(), depth.len()];
        match (matrix.storage, matrix.transposed) {
            (Storage::Slice { values, stride }, _) => {
                transpose(
                    &values[first * stride + depth.start..],
                    shape,
                    stride,
                    panel,
                    width,
                );
            }
            (Storage::Packed(_) | Storage::Strassen(_), _) => unreachable!("its panels are ready"),
            (Storage::Generated(fill), false) => fill(depth.clone(), part.clone(), panel, width),
            (Storage::Generated(fill), true) => {
                let block = scratch.aligned(part.len() * depth.len());
                fill(part.clone(), depth.clone(), block, depth.len());
                transpose(block, shape, depth.len(), panel, width);
            }
        }
        // Stale values would be discarded too, but a subnormal among them is slow.
        if !part.len().is_multiple_of(V::LANES) {
            let padding = part.len()..part.len().next_multiple_of(V::LANES);
            panel
                .chunks_exact_mut(width)
                .for_each(|row| row[padding.clone()].fill(0.0));
        }
    }
    panels
}

/// Deals each row of a row-major block out to the panels.
#[inline(always)]
fn spread<V: Lanes>(
    source: &[f32],
    stride: usize,
    depth: usize,
    columns: usize,
    width: usize,
    panels: &mut [f32],
) {
    /// Rows between a prefetch and its use.
    const AHEAD: usize = 6;
    let whole = columns / width;
    for step in 0..depth {
        let (row, rest) = source[step * stride..][..columns].split_at(whole * width);
        let at = |panel: usize| panel * panel_step(depth, width) + step * width;
        for (panel, part) in row.chunks_exact(width).enumerate() {
            for line in (0..width).step_by(LINE) {
                simd::prefetch(part.as_ptr().wrapping_add(AHEAD * stride + line));
            }
            panels[at(panel)..][..width].copy_from_slice(part);
        }
        for (vector, part) in rest.chunks(V::LANES).enumerate() {
            // SAFETY: exactly the slice is read.
            let lanes = unsafe { V::read_first(part.as_ptr(), part.len()) };
            lanes.store(&mut panels[at(whole) + vector * V::LANES..]);
        }
    }
}
