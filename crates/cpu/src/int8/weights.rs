//! Weights as integers, with a step for each filter.
//!
//! Without VNNI, x86 adds products of bytes in 16 bits, and saturates silently. A filter's step is
//! therefore the smallest at which no such sum can overflow, whatever the activations. That costs
//! about half a bit, where the usual remedy of 7-bit weights costs one, and it lets two of those
//! sums be added before they are widened.

use rayon::prelude::*;

/// The terms that a kernel takes at once.
pub(super) const STEP: usize = 8;
/// The terms of a step that meet in one 16-bit sum.
const SHARING_A_SUM: [[usize; 4]; 2] = [[0, 1, 4, 5], [2, 3, 6, 7]];
/// The most that the weights of one sign in such a sum may add up to: 128 × 255 fits 16 bits.
const SUM_LIMIT: f32 = 128.0;

pub struct Weights {
    pub(super) filters: usize,
    pub(super) channels: usize,
    pub(super) kernel: usize,
    /// For each filter and each row of its window, the taps with their channels, and then zeros
    /// up to a whole step.
    pub(super) values: Vec<i8>,
    pub(super) steps: Vec<f32>,
}

impl Weights {
    /// From `[filters, channels, kernel, kernel]`. Each channel is multiplied by its factor.
    pub fn new(floats: &[f32], kernel: usize, factors: &[f32]) -> Self {
        let (channels, taps) = (factors.len(), kernel * kernel);
        let run = (kernel * channels).next_multiple_of(STEP);
        // Past this, a sum could overflow its 32 bits.
        assert!(kernel * run < 1 << 18 && floats.len().is_multiple_of(channels * taps));
        let filters = floats.len() / (channels * taps);
        let mut values = vec![0; filters * kernel * run];
        let pairs = (values.par_chunks_mut(kernel * run)).zip(floats.par_chunks(channels * taps));
        let steps = pairs.map(|(integers, filter)| {
            let mut ordered = vec![0.0; integers.len()];
            for (channel, (weights, factor)) in filter.chunks(taps).zip(factors).enumerate() {
                for (tap, weight) in weights.iter().enumerate() {
                    let place = tap / kernel * run + tap % kernel * channels + channel;
                    ordered[place] = weight * factor;
                }
            }
            round(&ordered, integers)
        });
        Self {
            steps: steps.collect(),
            filters,
            channels,
            kernel,
            values,
        }
    }

    /// The steps in one row of a window.
    pub(super) fn steps_in_a_run(&self) -> usize {
        (self.kernel * self.channels).div_ceil(STEP)
    }

    pub(super) fn filter(&self, index: usize) -> &[i8] {
        let length = self.values.len() / self.filters;
        &self.values[index * length..][..length]
    }
}

/// Gives the step.
fn round(weights: &[f32], integers: &mut [i8]) -> f32 {
    let largest = weights.iter().fold(0.0f32, |most, it| most.max(it.abs()));
    let mut step = (largest / 127.0).max(largest_sum(weights, |it| it) / SUM_LIMIT);
    if !step.is_normal() {
        return 0.0;
    }
    loop {
        for (integer, weight) in integers.iter_mut().zip(weights) {
            *integer = (weight / step + 0.5f32.copysign(*weight)) as i8;
        }
        if largest_sum(integers, f32::from) <= SUM_LIMIT {
            return step;
        }
        step *= 1.01;
    }
}

fn largest_sum<T: Copy>(weights: &[T], value: impl Fn(T) -> f32) -> f32 {
    let mut largest = 0.0f32;
    for step in weights.as_chunks::<STEP>().0 {
        for places in SHARING_A_SUM {
            let terms = places.map(|place| value(step[place]));
            let (total, size): (f32, f32) = (terms.iter().sum(), terms.map(f32::abs).iter().sum());
            largest = largest.max((size + total.abs()) / 2.0);
        }
    }
    largest
}
