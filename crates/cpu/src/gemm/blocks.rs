//! Cuts a product into a region for each task, and each region into blocks that fit the caches.
//!
//! A packed block of the right factor stays in the second-level cache. A strip of the left factor
//! stays in the first while it meets every panel of that block.

use super::{
    Product, Shared, bf16,
    micro::{self, EMULATED_PAIRS, NATIVE_PAIRS, PLAIN, ROWS, Tile},
    operand::Storage,
    pack::{self, Buffers, Strips},
};
use crate::{
    caches,
    simd::{self, Kernel, Lanes},
};
use rayon::prelude::*;
use std::ops::Range;

/// The most terms that are summed in registers.
const BLOCK_DEPTH: usize = 768;
/// The most rows of the left factor that are packed at once.
const BLOCK_ROWS: usize = 170 * ROWS;
/// Regions start on a multiple of every level's tile width.
const REGION_COLUMNS: usize = 64;
/// The multiply-adds that repay waking a thread.
const TASK_WORK: usize = 1 << 20;

/// A product and its output, which `Product::write_raw`'s caller vouches for.
pub(super) struct Job<'a> {
    pub product: Product<'a>,
    pub output: Shared,
    pub stride: usize,
    pub accumulate: bool,
    pub is_bf16: bool,
}

impl Job<'_> {
    pub fn run(&self) {
        let Product { left, right, .. } = self.product;
        let (rows, columns) = (left.rows, right.columns);
        if rows == 0 || columns == 0 {
            return;
        }
        let work = (rows * columns.max(simd::MAX_LANES)).saturating_mul(left.columns.max(8));
        let tasks = match self.product.serial {
            true => 1,
            false => rayon::current_num_threads().min(work / TASK_WORK),
        };
        if tasks <= 1 {
            return self.region(0..rows, 0..columns);
        }
        let (down, across) = self.grid(tasks);
        (0..down * across)
            .into_par_iter()
            .with_max_len(1)
            .for_each(|task| {
                self.region(
                    part(&(0..rows), ROWS, down, task / across),
                    part(&(0..columns), REGION_COLUMNS, across, task % across),
                );
            });
    }

    /// The grid of at most `tasks` regions whose largest ends soonest.
    fn grid(&self, tasks: usize) -> (usize, usize) {
        let Product { left, right, .. } = self.product;
        let (strips, panels) = (
            left.rows.div_ceil(ROWS),
            right.columns.div_ceil(REGION_COLUMNS),
        );
        // What fetching one value of each factor costs, in multiply-adds.
        let (left_cost, right_cost) = (if pack::copies_left(&left) { 16 } else { 4 }, 12);
        (1..=tasks.min(panels))
            .map(|across| ((tasks / across).min(strips), across))
            .min_by_key(|&(down, across)| {
                let rows = strips.div_ceil(down) * ROWS;
                let columns = right.columns.min(panels.div_ceil(across) * REGION_COLUMNS);
                rows * columns + rows * left_cost + columns * right_cost
            })
            .unwrap_or((1, 1))
    }

    fn region(&self, rows: Range<usize>, columns: Range<usize>) {
        Buffers::lend(|buffers| {
            simd::dispatch(Region {
                job: self,
                rows,
                columns,
                buffers,
            })
        });
    }
}

/// Part `index` of `count` nearly equal parts, which start on multiples of `unit`.
fn part(whole: &Range<usize>, unit: usize, count: usize, index: usize) -> Range<usize> {
    let units = whole.len().div_ceil(unit);
    let edge = |index: usize| whole.end.min(whole.start + units * index / count * unit);
    edge(index)..edge(index + 1)
}

/// The fewest nearly equal parts of at most `limit`; one if the range is empty.
fn blocks(
    whole: &Range<usize>,
    unit: usize,
    limit: usize,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let whole = whole.clone();
    let count = whole.len().div_ceil(unit).div_ceil(limit / unit).max(1);
    (0..count).map(move |index| part(&whole, unit, count, index))
}

pub(super) fn depth_blocks(depth: usize) -> impl Iterator<Item = Range<usize>> {
    blocks(&(0..depth), 16, BLOCK_DEPTH)
}

struct Region<'a> {
    job: &'a Job<'a>,
    rows: Range<usize>,
    columns: Range<usize>,
    buffers: &'a mut Buffers,
}

impl Kernel for Region<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let Self { job, buffers, .. } = self;
        let Product { left, right, .. } = &job.product;
        let width = micro::width::<V>();
        let most_rows = if pack::copies_left(left) {
            BLOCK_ROWS
        } else {
            usize::MAX
        };
        let is_packed = matches!(right.storage, Storage::Packed(_));
        // Panels that are ready need no large block to repay packing, and leave room for the next.
        let block_values = caches::block_bytes() / size_of::<f32>() / if is_packed { 4 } else { 1 };
        let most_columns = (block_values / left.columns.clamp(64, BLOCK_DEPTH)).max(width);
        let [left_pairs, right_pairs] = &mut buffers.pairs;
        for rows in blocks(&self.rows, ROWS, most_rows) {
            for depth in depth_blocks(left.columns) {
                let strips = match depth.is_empty() {
                    true => Strips {
                        values: &[],
                        strip_step: 0,
                        row_step: 0,
                        depth_step: 0,
                    },
                    false => pack::left(
                        left,
                        rows.clone(),
                        depth.clone(),
                        (&mut buffers.left, &mut buffers.scratch),
                    ),
                };
                let is_bf16 = job.is_bf16 && !depth.is_empty();
                let strips = match is_bf16 {
                    true => bf16::left(strips, [rows.len(), depth.len()], left_pairs),
                    false => strips,
                };
                for columns in blocks(&self.columns, width, most_columns) {
                    let mut panels = match depth.is_empty() {
                        true => &[],
                        false => pack::right::<V>(
                            right,
                            depth.clone(),
                            columns.clone(),
                            width,
                            (&mut buffers.right, &mut buffers.scratch),
                        ),
                    };
                    if is_bf16 && !is_packed {
                        panels = bf16::right(panels, [depth.len(), width], right_pairs);
                    }
                    let block = Block {
                        job,
                        rows: rows.clone(),
                        depth: depth.clone(),
                        columns,
                        strips,
                        panels,
                    };
                    match is_bf16 {
                        false => simd::dispatch(Tiles::<PLAIN>(block)),
                        true if bf16::is_native() => simd::dispatch(Tiles::<NATIVE_PAIRS>(block)),
                        true => simd::dispatch(Tiles::<EMULATED_PAIRS>(block)),
                    }
                }
            }
        }
    }
}

struct Block<'a> {
    job: &'a Job<'a>,
    rows: Range<usize>,
    depth: Range<usize>,
    columns: Range<usize>,
    strips: Strips<'a>,
    panels: &'a [f32],
}

struct Tiles<'a, const STEP: u8>(Block<'a>);

impl<const STEP: u8> Kernel for Tiles<'_, STEP> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let Block {
            job,
            rows,
            depth,
            columns,
            strips,
            panels,
        } = self.0;
        // Only AVX-512 has the instruction, so no other level needs this code.
        assert!(STEP != NATIVE_PAIRS || V::LANES == simd::MAX_LANES);
        let steps = depth.len().div_ceil(if STEP == PLAIN { 1 } else { 2 });
        let product = &job.product;
        let width = micro::width::<V>();
        let bias = product.bias.filter(|_| depth.start == 0);
        let is_last = depth.end == product.left.columns;
        let epilogue = product.epilogue.filter(|_| is_last);
        let range = product.ending.map(|it| it.range).filter(|_| is_last);
        let addend = match job.accumulate || depth.start > 0 {
            true => Some(job.output.at(0).cast_const()),
            false => (product.ending).and_then(|it| Some(it.residual?.as_ptr())),
        };
        let (count, panel_step) = (
            columns.len().div_ceil(width),
            pack::panel_step(steps, width),
        );
        // Packed weights come from memory, so the first tiles ask for the next block between them.
        // The rest ask for their own panel, which costs nothing.
        let later = |strip: usize, panel: usize| {
            let ahead = count * panel_step + (strip * count + panel) * steps / 4 * pack::LINE;
            let is_next = ahead < panels.len().min(2 * count * panel_step);
            (panels.as_ptr()).wrapping_add(if is_next { ahead } else { panel * panel_step })
        };
        for (strip, row) in rows.clone().step_by(ROWS).enumerate() {
            let height = ROWS.min(rows.end - row);
            let left = strips.values[strip * strips.strip_step..].as_ptr();
            for (panel, column) in columns.clone().step_by(width).enumerate() {
                let tile = Tile::<STEP> {
                    rows: height,
                    columns: width.min(columns.end - column),
                    depth: steps,
                    left,
                    row_step: strips.row_step,
                    depth_step: strips.depth_step,
                    right: panels.as_ptr().wrapping_add(panel * panel_step),
                    output: job.output.at(row * job.stride + column),
                    stride: job.stride,
                    scale: product.scale,
                    bias: bias.map(|bias| bias[column..].as_ptr()),
                    addend: addend.map(|it| it.wrapping_add(row * job.stride + column)),
                    range,
                    later: later(strip, panel),
                    upcoming: [0, 1].map(|i| {
                        left.wrapping_add(
                            strips.strip_step + (2 * panel + i) % ROWS * (strips.strip_step / ROWS),
                        )
                    }),
                };
                // SAFETY: the factors' sizes were checked when they were made, both were laid out
                // for this block, and the tile lies in this task's own region of the output.
                // Native pairs are chosen only where the processor has them.
                unsafe { tile.compute::<V>() };
            }
            let Some(epilogue) = epilogue else { continue };
            for row in row..row + height {
                let start = job.output.at(row * job.stride + columns.start);
                // SAFETY: this task has just written these values, and no other touches them.
                let values = unsafe { std::slice::from_raw_parts_mut(start, columns.len()) };
                epilogue(row, columns.start, values);
            }
        }
    }
}
