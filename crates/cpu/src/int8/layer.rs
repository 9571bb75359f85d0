//! A convolution on bytes, of which a dense layer is the case of one pixel.
//!
//! Each strip's sums are turned into the output while they are in the first-level cache.

use super::{
    Bytes, Instructions, Quantizer, Scale, Weights,
    dots::{Line, PANEL, ROWS, Strip, WIDEST_TILE},
    narrow::Narrow,
    weights::STEP,
};
use crate::{
    caches,
    conv::Windows,
    gelu::gelu,
    simd::{self, vectorized},
};
use rayon::prelude::*;
use std::{array::from_fn, borrow::Cow, mem::MaybeUninit};

/// The most filters whose sums a strip holds at once.
const MOST_COLUMNS: usize = 512;
/// Enough for a thread that was held up to hand work on.
const TASKS_PER_THREAD: usize = 8;

pub struct Layer {
    pub(super) filters: usize,
    pub(super) kernel: usize,
    pub(super) stride: usize,
    channels: usize,
    steps: usize,
    panels: Vec<Line>,
    input: Scale,
    /// A filter's value is its sum times its multiplier, plus its offset.
    multipliers: Vec<f32>,
    offsets: Vec<f32>,
    pub instructions: Instructions,
}

/// What becomes of a layer's values on their way to bytes. A range from 0 makes a ReLU.
#[derive(Clone, Copy)]
pub enum Ending<'a> {
    Plain,
    Gelu,
    Plus(&'a Bytes),
}

impl Layer {
    /// Computes `gains * convolution(input) + biases`, padded by half the kernel.
    pub fn new(
        weights: &Weights,
        stride: usize,
        input: Scale,
        [gains, biases]: [&[f32]; 2],
    ) -> Self {
        let (filters, steps) = (weights.filters, weights.steps_in_a_run());
        assert!(gains.len() == filters && biases.len() == filters);
        let panel_lines = 2 * weights.kernel * steps;
        let length = filters.next_multiple_of(WIDEST_TILE) / PANEL * panel_lines;
        let mut panels = vec![Line([[0; 4]; PANEL]); length];
        let (mut multipliers, mut offsets) = (Vec::new(), Vec::new());
        for filter in 0..filters {
            let integers = weights.filter(filter);
            let lines = &mut panels[filter / PANEL * panel_lines..];
            for (line, terms) in lines.iter_mut().zip(integers.as_chunks().0) {
                line.0[filter % PANEL] = *terms;
            }
            let total: i32 = integers.iter().map(|&it| i32::from(it)).sum();
            let multiplier = input.step * weights.steps[filter] * gains[filter];
            multipliers.push(multiplier);
            offsets.push(biases[filter] - multiplier * (total * i32::from(input.zero)) as f32);
        }
        Self {
            filters,
            kernel: weights.kernel,
            channels: weights.channels,
            stride,
            steps,
            panels,
            input,
            multipliers,
            offsets,
            instructions: Instructions::best(),
        }
    }

    pub fn floats(&self, input: &Bytes) -> Vec<f32> {
        self.output(
            input,
            0,
            #[inline(always)]
            |_, column, sums, _, output| {
                for (target, value) in output.iter_mut().zip(self.values(column, sums)) {
                    target.write(value);
                }
            },
        )
    }

    pub fn bytes(&self, input: &Bytes, ending: Ending, quantizer: &Quantizer) -> Bytes {
        let windows = self.windows(input);
        let shape = [
            windows.images,
            windows.down(),
            windows.across(),
            self.filters,
        ];
        assert_eq!(quantizer.inverses.len(), self.filters);
        assert!(!matches!(ending, Ending::Plus(residual) if residual.shape != shape));
        let (scale, inverses) = (quantizer.scale, &quantizer.inverses);
        let (residual, other) = match ending {
            Ending::Plus(residual) => (Some(&residual.values), residual.scale),
            _ => (None, Scale { step: 0.0, zero: 0 }),
        };
        let in_steps = |value: &dyn Fn(usize) -> f32, zero: u8| {
            Vec::from_iter((0..self.filters).map(|at| value(at) * inverses[at] + f32::from(zero)))
        };
        let factors = in_steps(&|at| self.multipliers[at], 0);
        let offsets = in_steps(&|at| self.offsets[at] + other.value(0), scale.zero);
        let (residual_factors, zeros) =
            (in_steps(&|_| other.step, 0), in_steps(&|_| 0.0, scale.zero));
        let mut values = self.output(
            input,
            STEP,
            #[inline(always)]
            |row, column, sums, scratch, output| {
                if let Ending::Gelu = ending {
                    let values = &mut scratch[..sums.len()];
                    (values.iter_mut().zip(self.values(column, sums)))
                        .for_each(|(to, value)| *to = value);
                    gelu(values, None);
                    return simd::dispatch(Narrow {
                        source: values,
                        factors: &inverses[column..],
                        offsets: &zeros,
                        residual: None,
                        output,
                    });
                }
                simd::dispatch(Narrow {
                    source: sums,
                    factors: &factors[column..],
                    offsets: &offsets[column..],
                    residual: residual.map(|it| {
                        (
                            &it[row * self.filters + column..],
                            &residual_factors[column..],
                        )
                    }),
                    output,
                });
            },
        );
        values.extend([0; STEP]);
        Bytes {
            values,
            shape,
            scale,
        }
    }

    /// Each pixel's sums, as the kernel gives them.
    pub fn sums(&self, input: &Bytes) -> Vec<i32> {
        self.output(input, 0, |_, _, sums, _, output| {
            output.write_copy_of_slice(sums);
        })
    }

    pub(super) fn windows(&self, input: &Bytes) -> Windows {
        assert!(input.shape[3] == self.channels && input.scale == self.input);
        Windows::new(input.shape, self.kernel, self.stride)
    }

    #[inline(always)]
    fn values(&self, column: usize, sums: &[i32]) -> impl Iterator<Item = f32> {
        let factors = self.multipliers[column..]
            .iter()
            .zip(&self.offsets[column..]);
        (sums.iter().zip(factors))
            .map(|(&sum, (multiplier, offset))| sum as f32 * multiplier + offset)
    }

    /// `finish(row, column, sums, scratch, output)` must write all of `output`, a value for each sum.
    fn output<T: Send>(
        &self,
        input: &Bytes,
        spare: usize,
        finish: impl Fn(usize, usize, &[i32], &mut [f32], &mut [MaybeUninit<T>]) + Sync,
    ) -> Vec<T> {
        let windows = self.windows(input);
        let maps = match self.kernel {
            1 => Cow::Borrowed(input),
            _ => Cow::Owned(input.padded(self.kernel / 2)),
        };
        let (rows, down, across) = (windows.count(), windows.down(), windows.across());
        let line = maps.shape[2] * self.channels;
        let start = |row: usize| match self.kernel * self.stride {
            1 => row * self.channels,
            _ => {
                let (image, y, x) = (row / (down * across), row / across % down, row % across);
                (image * maps.shape[1] + y * self.stride) * line + x * self.stride * self.channels
            }
        };
        let panel_lines = 2 * self.kernel * self.steps;
        let (columns, height) = self.task_shape(rows);
        let row_blocks = rows.div_ceil(height);
        let mut output = Vec::<T>::with_capacity(rows * self.filters + spare);
        let address = output.as_mut_ptr().expose_provenance();
        let tasks = 0..self.filters.div_ceil(columns) * row_blocks;
        tasks.into_par_iter().for_each(|task| {
            let (column, first) = (task / row_blocks * columns, task % row_blocks * height);
            let width = columns.min(self.filters - column);
            let pitch = width.next_multiple_of(WIDEST_TILE);
            let panels = &self.panels[column / PANEL * panel_lines..];
            let (mut sums, mut scratch) = ([0; ROWS * MOST_COLUMNS], [0.0; MOST_COLUMNS]);
            let sums = &mut sums[..ROWS * pitch];
            for top in (first..rows.min(first + height)).step_by(ROWS) {
                let strip = Strip {
                    values: &maps.values,
                    // A ragged strip repeats the last row, and discards that.
                    starts: from_fn(|index| start((top + index).min(rows - 1))),
                    runs: self.kernel,
                    run_stride: line,
                    steps: self.steps,
                    panels,
                };
                self.instructions.multiply(&strip, sums);
                vectorized(
                    #[inline(always)]
                    || {
                        for (row, sums) in (top..rows).zip(sums.chunks_exact(pitch)) {
                            let all =
                                std::ptr::with_exposed_provenance_mut::<MaybeUninit<T>>(address);
                            // SAFETY: these places lie inside the output, and are this task's alone.
                            let target = unsafe {
                                std::slice::from_raw_parts_mut(
                                    all.add(row * self.filters + column),
                                    width,
                                )
                            };
                            finish(row, column, &sums[..width], &mut scratch, target);
                        }
                    },
                );
            }
        });
        // SAFETY: the tasks cover every place, and `finish` has written each.
        unsafe { output.set_len(rows * self.filters) };
        output
    }

    /// The columns and rows of a task. Its weights stay in the second-level cache.
    fn task_shape(&self, rows: usize) -> (usize, usize) {
        let fitting = caches::block_bytes() / 2 / (self.kernel * self.steps * STEP);
        let tiles = (fitting.min(MOST_COLUMNS) / WIDEST_TILE).max(1);
        let blocks = self.filters.div_ceil(tiles * WIDEST_TILE);
        let columns = (self.filters.div_ceil(blocks)).next_multiple_of(WIDEST_TILE);
        let row_blocks = (TASKS_PER_THREAD * rayon::current_num_threads()).div_ceil(blocks);
        (columns, rows.div_ceil(row_blocks).next_multiple_of(ROWS))
    }
}
