//! What gated residual networks do between their products, each in one threaded pass.

use crate::{
    pieces::filled,
    row_math::{each_span, exp2, sigmoid, softmax, sum},
    shares::add,
    simd::{self, Kernel, Lanes, vectorized},
};
use rayon::prelude::*;
use std::f32::consts::LOG2_E;

const VALUES_PER_TASK: usize = 1 << 14;

/// The values of a task that takes whole rows.
fn task_length(width: usize) -> usize {
    VALUES_PER_TASK.div_ceil(width) * width
}

/// Declares a kernel whose fields are the named arguments of its body.
macro_rules! kernel {
    ($name:ident<$vector:ident>($($field:ident: $type:ty),*) $body:block) => {
        struct $name<'a> { $($field: $type),* }

        impl Kernel for $name<'_> {
            type Output = ();

            #[inline(always)]
            fn run<$vector: Lanes>(self) {
                let Self { $($field),* } = self;
                $body
            }
        }
    };
}

/// Replaces rows with `elu(row + context)`. Each of `contexts` serves as many rows in turn.
pub fn elu(values: &mut [f32], width: usize, contexts: Option<&[f32]>) {
    let zeros = vec![0.0; width];
    let length = contexts.map_or(task_length(width), |it| values.len() / it.len() * width);
    let tasks = values.par_chunks_mut(length).enumerate();
    tasks.for_each(|(task, values)| {
        let context = contexts.map_or(&zeros[..], |it| &it[task * width..][..width]);
        elu_row(values, context);
    });
}

/// The same for rows that share one `context`, on this thread.
pub(crate) fn elu_row(values: &mut [f32], context: &[f32]) {
    simd::dispatch(Elu { values, context });
}

kernel!(Elu<V>(values: &'a mut [f32], context: &'a [f32]) {
    let (zero, one) = (V::splat(0.0), V::splat(1.0));
    for row in values.chunks_exact_mut(context.len()) {
        each_span::<V>(context.len(), #[inline(always)] |span| {
            let x = span.load::<V>(row) + span.load(context);
            let below = exp2(x.select_less(zero, x, zero) * V::splat(LOG2_E)) - one;
            span.store(x.select_less(zero, below, x), row);
        });
    }
});

/// Takes `gradient` back through [`elu`] in place, and gives that of so many `contexts`.
pub fn elu_backward(
    gradient: &mut [f32],
    output: &[f32],
    width: usize,
    contexts: Option<usize>,
) -> Vec<f32> {
    let length = contexts.map_or(task_length(width), |count| output.len() / count);
    let tasks = gradient
        .par_chunks_mut(length)
        .zip(output.par_chunks(length));
    let sums = tasks.map(|(gradient, output)| {
        let mut sums = vec![0.0; width];
        elu_backward_row(gradient, output);
        (gradient.chunks_exact(width)).for_each(|row| add(&mut sums, row));
        sums
    });
    sums.collect::<Vec<_>>().concat()
}

pub(crate) fn elu_backward_row(gradient: &mut [f32], output: &[f32]) {
    vectorized(
        #[inline(always)]
        || {
            for (slope, &output) in gradient.iter_mut().zip(output) {
                *slope *= if output < 0.0 { output + 1.0 } else { 1.0 };
            }
        },
    );
}

/// The first half of each row of `2 * width`, times the sigmoid of the second.
pub fn glu(values: &[f32], width: usize) -> Vec<f32> {
    let length = task_length(width);
    filled(values.len() / 2, length, |task, output| {
        let values = &values[2 * task * length..];
        simd::dispatch(Glu {
            values,
            output,
            width,
        });
    })
}

kernel!(Glu<V>(values: &'a [f32], output: &'a mut [f32], width: usize) {
    for (output, row) in output.chunks_exact_mut(width).zip(values.chunks_exact(2 * width)) {
        let (linear, gates) = row.split_at(width);
        each_span::<V>(width, #[inline(always)] |span| {
            span.store(span.load::<V>(linear) * sigmoid(span.load(gates)), output);
        });
    }
});

/// Replaces the input of [`glu`] with its gradient.
pub fn glu_backward(values: &mut [f32], gradient: &[f32], width: usize) {
    let length = task_length(width);
    let tasks = values
        .par_chunks_mut(2 * length)
        .zip(gradient.par_chunks(length));
    tasks.for_each(|(values, gradient)| {
        simd::dispatch(GluBackward {
            values,
            gradient,
            width,
        })
    });
}

kernel!(GluBackward<V>(values: &'a mut [f32], gradient: &'a [f32], width: usize) {
    for (row, gradient) in values.chunks_exact_mut(2 * width).zip(gradient.chunks_exact(width)) {
        let (linear, gates) = row.split_at_mut(width);
        each_span::<V>(width, #[inline(always)] |span| {
            let gate = sigmoid(span.load::<V>(gates));
            let passed = gate * span.load(gradient);
            span.store(passed * span.load(linear) * (V::splat(1.0) - gate), gates);
            span.store(passed, linear);
        });
    }
});

/// Each row of `values` times its one of `factors`, plus that row of `sums`.
pub fn add_scaled(sums: Option<&[f32]>, values: &[f32], factors: &[f32]) -> Vec<f32> {
    let width = values.len() / factors.len();
    let length = task_length(width);
    filled(values.len(), length, |task, output| {
        let first = task * length;
        if let Some(sums) = sums {
            output.copy_from_slice(&sums[first..][..output.len()]);
        }
        let rows = values[first..]
            .chunks_exact(width)
            .zip(&factors[first / width..]);
        vectorized(
            #[inline(always)]
            || {
                for (output, (row, factor)) in output.chunks_exact_mut(width).zip(rows) {
                    (output.iter_mut().zip(row)).for_each(|(sum, value)| *sum += value * factor);
                }
            },
        );
    })
}

/// The dot product of each pair of rows.
pub fn row_products(left: &[f32], right: &[f32], width: usize) -> Vec<f32> {
    let rows = task_length(width) / width;
    filled(left.len() / width, rows, |task, output| {
        let [left, right] = [left, right].map(|it| &it[task * rows * width..]);
        simd::dispatch(RowProducts {
            left,
            right,
            output,
            width,
        });
    })
}

kernel!(RowProducts<V>(left: &'a [f32], right: &'a [f32], output: &'a mut [f32], width: usize) {
    let pairs = left.chunks_exact(width).zip(right.chunks_exact(width));
    for (output, (left, right)) in output.iter_mut().zip(pairs) {
        *output = sum(width, #[inline(always)] |span| span.load::<V>(left) * span.load(right));
    }
});

pub fn softmax_rows(values: &mut [f32], width: usize) {
    (values.par_chunks_mut(task_length(width)))
        .for_each(|values| simd::dispatch(Softmax { values, width }));
}

kernel!(Softmax<V>(values: &'a mut [f32], width: usize) {
    for row in values.chunks_exact_mut(width) {
        softmax::<V>(row);
    }
});

/// Takes `gradient` back through [`softmax_rows`] in place.
pub fn softmax_rows_backward(gradient: &mut [f32], shares: &[f32], width: usize) {
    let length = task_length(width);
    let tasks = gradient
        .par_chunks_mut(length)
        .zip(shares.par_chunks(length));
    tasks.for_each(|(gradient, shares)| {
        simd::dispatch(SoftmaxBackward {
            gradient,
            shares,
            width,
        })
    });
}

kernel!(SoftmaxBackward<V>(gradient: &'a mut [f32], shares: &'a [f32], width: usize) {
    for (row, shares) in gradient.chunks_exact_mut(width).zip(shares.chunks_exact(width)) {
        let mean = sum(width, #[inline(always)] |span| span.load::<V>(row) * span.load(shares));
        each_span::<V>(width, #[inline(always)] |span| {
            span.store((span.load::<V>(row) - V::splat(mean)) * span.load(shares), row);
        });
    }
});
