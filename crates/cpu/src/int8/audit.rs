//! Holds a layer to its definition, computed term by term on some of its pixels.

use super::{Bytes, Ending, Layer, Quantizer, Weights, weights::STEP};
use crate::gelu::gelu;
use rayon::prelude::*;

/// A prime, so that the pixels fall on every row of a strip.
const PIXELS: usize = 23;

/// What a layer gave.
#[derive(Clone, Copy)]
pub enum Answer<'a> {
    Floats(&'a [f32]),
    Bytes(&'a Bytes, Ending<'a>, &'a Quantizer),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Audit {
    pub sums: u64,
    pub wrong_sums: u64,
    /// Bytes that are not the nearest to their value.
    pub wrong_bytes: u64,
    /// The largest relative error of a pixel's floats.
    pub float_error: f64,
}

impl Audit {
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self {
            sums: self.sums + other.sums,
            wrong_sums: self.wrong_sums + other.wrong_sums,
            wrong_bytes: self.wrong_bytes + other.wrong_bytes,
            float_error: self.float_error.max(other.float_error),
        }
    }
}

impl Layer {
    /// `weights` and `[gains, biases]` are those that the layer was made from.
    pub fn audit(
        &self,
        weights: &Weights,
        [gains, biases]: [&[f32]; 2],
        input: &Bytes,
        answer: Answer,
    ) -> Audit {
        let (sums, rows) = (self.sums(input), self.windows(input).count());
        let count = PIXELS.min(rows);
        let pixel = |index: usize| {
            let row = index * (rows - 1) / (count - 1).max(1);
            let (patch, first) = (self.patch(weights, input, row), row * self.filters);
            let (mut audit, mut values) = (Audit::default(), Vec::new());
            for filter in 0..self.filters {
                let dot = |zero: u8| -> i64 {
                    let terms = patch.iter().zip(weights.filter(filter));
                    (terms.map(|(&x, &w)| (i64::from(x) - i64::from(zero)) * i64::from(w))).sum()
                };
                audit.sums += 1;
                audit.wrong_sums += u64::from(dot(0) != i64::from(sums[first + filter]));
                let factors = [input.scale.step, weights.steps[filter], gains[filter]];
                let factor: f64 = factors.map(f64::from).iter().product();
                values.push(dot(input.scale.zero) as f64 * factor + f64::from(biases[filter]));
            }
            audit.and(answer.against(first, &values))
        };
        ((0..count).into_par_iter().map(pixel)).reduce(Audit::default, Audit::and)
    }

    /// The bytes under one window, in the order of a filter's weights.
    fn patch(&self, weights: &Weights, input: &Bytes, row: usize) -> Vec<u8> {
        let (windows, [_, height, width, channels]) = (self.windows(input), input.shape);
        let (down, across) = (windows.down(), windows.across());
        let (image, y, x) = (row / (down * across), row / across % down, row % across);
        let run = weights.steps_in_a_run() * STEP;
        let mut patch = vec![input.scale.zero; self.kernel * run];
        for tap_down in windows.taps_inside(y, height) {
            for tap_across in windows.taps_inside(x, width) {
                let line = image * height + windows.pixel(y, tap_down);
                let pixel = line * width + windows.pixel(x, tap_across);
                patch[tap_down * run + tap_across * channels..][..channels]
                    .copy_from_slice(&input.values[pixel * channels..][..channels]);
            }
        }
        patch
    }
}

impl Answer<'_> {
    fn against(self, first: usize, values: &[f64]) -> Audit {
        /// Half a step, and room for the rounding of `f32` at a tie.
        const FARTHEST: f64 = 0.55;
        let mut audit = Audit::default();
        match self {
            Self::Floats(floats) => {
                let errors = (values.iter().zip(&floats[first..])).map(|(a, &b)| a - f64::from(b));
                let size: f64 = values.iter().map(|it| it * it).sum();
                let error = (errors.map(|it| it * it).sum::<f64>() / size.max(1e-12)).sqrt();
                audit.float_error = if error.is_nan() { f64::INFINITY } else { error };
            }
            Self::Bytes(bytes, ending, quantizer) => {
                let mut values = Vec::from_iter(values.iter().map(|&it| it as f32));
                match ending {
                    Ending::Plain => {}
                    Ending::Gelu => gelu(&mut values, None),
                    Ending::Plus(other) => (values.iter_mut().zip(&other.values[first..]))
                        .for_each(|(value, &byte)| *value += other.scale.value(byte)),
                }
                let terms = values.iter().zip(&quantizer.inverses);
                for ((value, inverse), &byte) in terms.zip(&bytes.values[first..]) {
                    let steps = f64::from(value * inverse) + f64::from(quantizer.scale.zero);
                    let is_near = (steps.clamp(0.0, 255.0) - f64::from(byte)).abs() <= FARTHEST;
                    audit.wrong_bytes += u64::from(!is_near);
                }
            }
        }
        audit
    }
}
