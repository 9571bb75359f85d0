//! The end of a transformer's sub-layer: `layer_norm(dropout(input) + residual)`, in one pass.

use crate::{
    dropout::Mask,
    row_math::{each_span, sum},
    simd::{self, Kernel, Lanes},
};
use rayon::prelude::*;
use std::mem::MaybeUninit;

/// The rows of a task. It is fixed, so that sums over tasks do not depend on the threads.
const TASK_ROWS: usize = 64;

/// A norm over rows as wide as its weight.
#[derive(Clone, Copy)]
pub struct AddNorm<'a> {
    pub weight: &'a [f32],
    pub dropout: Option<Mask>,
}

/// What the backward pass needs from the forward pass.
#[derive(Clone, Debug, Default)]
pub struct Normalized {
    /// The rows before weight and bias.
    rows: Vec<f32>,
    inverse_deviations: Vec<f32>,
}

pub struct AddNormGradients {
    /// `None` without dropout, when it equals the residual's.
    pub input: Option<Vec<f32>>,
    pub residual: Vec<f32>,
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

impl AddNorm<'_> {
    /// The output, and what [`Self::backward`] needs if `training`.
    pub fn forward(
        self,
        [input, residual]: [&[f32]; 2],
        bias: &[f32],
        epsilon: f32,
        training: bool,
    ) -> (Vec<f32>, Option<Normalized>) {
        let width = self.weight.len();
        assert_eq!([residual.len(), bias.len()], [input.len(), width]);
        let mut inverse_deviations = vec![0.0; input.len() / width];
        let tasks = inverse_deviations.par_chunks_mut(TASK_ROWS);
        let (output, rows) = self.map_tasks(input, training, tasks, |inverse_deviations, task| {
            simd::dispatch(Forward {
                norm: self,
                residual: &residual[task.start..][..task.values.len()],
                bias,
                epsilon,
                inverse_deviations,
                task,
            });
        });
        let kept = rows.map(|rows| Normalized {
            rows,
            inverse_deviations,
        });
        (output, kept)
    }

    pub fn backward(self, kept: &Normalized, gradient: &[f32]) -> AddNormGradients {
        let width = self.weight.len();
        assert_eq!(gradient.len(), kept.rows.len());
        let mut sums = vec![0.0; kept.inverse_deviations.len().div_ceil(TASK_ROWS) * 2 * width];
        let tasks = sums.par_chunks_mut(2 * width);
        let (residual, input) =
            self.map_tasks(gradient, self.dropout.is_some(), tasks, |sums, task| {
                simd::dispatch(Backward {
                    norm: self,
                    kept,
                    sums,
                    task,
                });
            });
        let mut weight = vec![0.0; 2 * width];
        for sums in sums.chunks_exact(2 * width) {
            weight.iter_mut().zip(sums).for_each(|(a, b)| *a += b);
        }
        let bias = weight.split_off(width);
        AddNormGradients {
            input,
            residual,
            weight,
            bias,
        }
    }

    /// Makes one output of the shape of `source`, or two. `work` must finish every row of its task.
    fn map_tasks<'s>(
        self,
        source: &[f32],
        two: bool,
        extras: impl IndexedParallelIterator<Item = &'s mut [f32]>,
        work: impl Fn(&mut [f32], Task) + Sync,
    ) -> (Vec<f32>, Option<Vec<f32>>) {
        let (size, width) = (source.len(), self.weight.len());
        assert!(size.is_multiple_of(width), "the rows are not whole");
        let step = TASK_ROWS * width;
        let mut first = Vec::with_capacity(size);
        let mut second = two.then(|| Vec::with_capacity(size));
        let mut seconds = (second.iter_mut())
            .flat_map(|second| second.spare_capacity_mut()[..size].chunks_mut(step));
        let tasks: Vec<_> = (first.spare_capacity_mut()[..size].chunks_mut(step))
            .zip(source.chunks(step))
            .enumerate()
            .map(|(index, (first, values))| Task {
                start: index * step,
                values,
                first,
                second: seconds.next(),
            })
            .collect();
        extras
            .zip_eq(tasks)
            .for_each(|(extra, task)| work(extra, task));
        for output in second.iter_mut().chain([&mut first]) {
            // SAFETY: the tasks cover both outputs, and each has written all its rows.
            unsafe { output.set_len(size) };
        }
        (first, second)
    }
}

/// Some rows of the source, and the same rows of the outputs.
struct Task<'a> {
    start: usize,
    values: &'a [f32],
    first: &'a mut [MaybeUninit<f32>],
    second: Option<&'a mut [MaybeUninit<f32>]>,
}

struct Forward<'a> {
    norm: AddNorm<'a>,
    residual: &'a [f32],
    bias: &'a [f32],
    epsilon: f32,
    inverse_deviations: &'a mut [f32],
    task: Task<'a>,
}

impl Kernel for Forward<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let (AddNorm { weight, dropout }, mut task) = (self.norm, self.task);
        let width = weight.len();
        for (index, inverse_deviation) in self.inverse_deviations.iter_mut().enumerate() {
            let place = index * width..(index + 1) * width;
            let row = task.first[place.clone()].write_copy_of_slice(&task.values[place.clone()]);
            let residual = &self.residual[place.clone()];
            if let Some(dropout) = dropout {
                dropout.apply(task.start + place.start, row);
            }
            let total = sum(
                width,
                #[inline(always)]
                |span| {
                    let value = span.load::<V>(row) + span.load(residual);
                    span.store(value, row);
                    value
                },
            );
            let mean = V::splat(total / width as f32);
            let squares = sum(
                width,
                #[inline(always)]
                |span| {
                    let centred = span.load::<V>(row) - mean;
                    centred * centred
                },
            );
            *inverse_deviation = (squares / width as f32 + self.epsilon).sqrt().recip();
            let scale = V::splat(*inverse_deviation);
            each_span::<V>(
                width,
                #[inline(always)]
                |span| span.store((span.load::<V>(row) - mean) * scale, row),
            );
            if let Some(kept) = &mut task.second {
                kept[place].write_copy_of_slice(row);
            }
            each_span::<V>(
                width,
                #[inline(always)]
                |span| {
                    let value: V = span.load(row);
                    span.store(value.mul_add(span.load(weight), span.load(self.bias)), row);
                },
            );
        }
    }
}

struct Backward<'a> {
    norm: AddNorm<'a>,
    kept: &'a Normalized,
    /// This task's share of the weight's gradient, then of the bias's.
    sums: &'a mut [f32],
    task: Task<'a>,
}

impl Kernel for Backward<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let (AddNorm { weight, dropout }, mut task) = (self.norm, self.task);
        let width = weight.len();
        let (weight_sums, bias_sums) = self.sums.split_at_mut(width);
        for (index, gradient) in task.values.chunks_exact(width).enumerate() {
            let place = index * width..(index + 1) * width;
            let start = task.start + place.start;
            let normalized = &self.kept.rows[start..][..width];
            let row = task.first[place.clone()].write_copy_of_slice(gradient);
            let total = sum(
                width,
                #[inline(always)]
                |span| {
                    let slope: V = span.load(gradient);
                    let share = slope.mul_add(span.load(normalized), span.load(weight_sums));
                    span.store(share, weight_sums);
                    span.store(slope + span.load(bias_sums), bias_sums);
                    let weighted = slope * span.load(weight);
                    span.store(weighted, row);
                    weighted
                },
            );
            let along = sum(
                width,
                #[inline(always)]
                |span| span.load::<V>(row) * span.load(normalized),
            );
            let mean = V::splat(total / width as f32);
            let along = V::splat(along / width as f32);
            let scale = V::splat(self.kept.inverse_deviations[start / width]);
            each_span::<V>(
                width,
                #[inline(always)]
                |span| {
                    let absorbed = along.mul_add(span.load(normalized), mean);
                    span.store((span.load::<V>(row) - absorbed) * scale, row);
                },
            );
            if let (Some(dropout), Some(input)) = (dropout, &mut task.second) {
                dropout.apply(start, input[place].write_copy_of_slice(row));
            }
        }
    }
}
