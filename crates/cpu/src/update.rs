//! Optimizer updates in one pass over the weights, with PyTorch's formulas.

use crate::simd::vectorized;
use rayon::prelude::*;

/// Fixed, so that sums add up in the same order on any number of threads.
const VALUES_PER_TASK: usize = 1 << 14;

/// One update of Adam with decoupled weight decay.
#[derive(Clone, Copy, Debug)]
pub struct Adam {
    pub rate: f64,
    pub betas: [f64; 2],
    pub epsilon: f64,
    pub weight_decay: f64,
    /// This update's number, from 1.
    pub number: u64,
    /// Applied to the gradient first, for clipping.
    pub gradient_scale: f32,
}

impl Adam {
    pub fn apply(self, weights: &mut [f32], gradient: &[f32], moments: [&mut [f32]; 2]) {
        let kept = 1.0 - self.rate * self.weight_decay;
        self.advance(kept as f32, -self.rate, weights, gradient, moments);
    }

    /// LAMB (You et al., arXiv:1904.00962): the same direction, scaled to the weights' norm.
    pub fn apply_as_lamb(self, weights: &mut [f32], gradient: &[f32], moments: [&mut [f32]; 2]) {
        let mut direction = weights.to_vec();
        self.advance(
            self.weight_decay as f32,
            1.0,
            &mut direction,
            gradient,
            moments,
        );
        let [own, wanted] = [weights, &direction[..]].map(|values| sum_of_squares(values).sqrt());
        let trust = if own > 0.0 && wanted > 0.0 {
            own / wanted
        } else {
            1.0
        };
        let step = (self.rate * trust) as f32;
        (weights.par_chunks_mut(VALUES_PER_TASK))
            .zip(direction.par_chunks(VALUES_PER_TASK))
            .for_each(|(weights, direction)| {
                (weights.iter_mut().zip(direction)).for_each(|(weight, by)| *weight -= step * by);
            });
    }

    /// Updates the moments, and makes each weight `kept * weight + rate * Adam's ratio`.
    fn advance(
        self,
        kept: f32,
        rate: f64,
        weights: &mut [f32],
        gradient: &[f32],
        [means, squares]: [&mut [f32]; 2],
    ) {
        let [correction1, correction2] = self.betas.map(|beta| 1.0 - beta.powf(self.number as f64));
        let step = (rate * correction2.sqrt() / correction1) as f32;
        let epsilon = (self.epsilon * correction2.sqrt()) as f32;
        let [beta1, beta2] = self.betas.map(|beta| beta as f32);
        let [rest1, rest2] = self.betas.map(|beta| (1.0 - beta) as f32);
        let scale = self.gradient_scale;
        let blocks = (
            weights.par_chunks_mut(VALUES_PER_TASK),
            gradient.par_chunks(VALUES_PER_TASK),
            means.par_chunks_mut(VALUES_PER_TASK),
            squares.par_chunks_mut(VALUES_PER_TASK),
        );
        blocks
            .into_par_iter()
            .for_each(|(weights, gradient, means, squares)| {
                vectorized(
                    #[inline(always)]
                    move || {
                        let moments = means.iter_mut().zip(squares);
                        for ((weight, &gradient), (mean, square)) in
                            weights.iter_mut().zip(gradient).zip(moments)
                        {
                            let gradient = gradient * scale;
                            let new_mean = flushed(beta1 * *mean + rest1 * gradient);
                            let new_square = flushed(beta2 * *square + rest2 * gradient * gradient);
                            *weight =
                                kept * *weight + step * (new_mean / (new_square.sqrt() + epsilon));
                            (*mean, *square) = (new_mean, new_square);
                        }
                    },
                );
            });
    }
}

/// One update of SGD with momentum and L2 weight decay.
#[derive(Clone, Copy, Debug)]
pub struct Sgd {
    pub rate: f32,
    pub momentum: f32,
    pub weight_decay: f32,
    /// Applied to the gradient first, for clipping.
    pub gradient_scale: f32,
}

impl Sgd {
    pub fn apply(self, weights: &mut [f32], gradient: &[f32], velocities: &mut [f32]) {
        let blocks = (
            weights.par_chunks_mut(VALUES_PER_TASK),
            gradient.par_chunks(VALUES_PER_TASK),
            velocities.par_chunks_mut(VALUES_PER_TASK),
        );
        blocks
            .into_par_iter()
            .for_each(|(weights, gradient, velocities)| {
                vectorized(
                    #[inline(always)]
                    move || {
                        for ((weight, &gradient), velocity) in
                            weights.iter_mut().zip(gradient).zip(velocities)
                        {
                            let gradient =
                                gradient * self.gradient_scale + self.weight_decay * *weight;
                            let new_velocity = flushed(self.momentum * *velocity + gradient);
                            *weight -= self.rate * new_velocity;
                            *velocity = new_velocity;
                        }
                    },
                );
            });
    }
}

/// The moments of rarely used rows decay into subnormal numbers, which are slow on many CPUs.
#[inline(always)]
fn flushed(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE {
        0.0
    } else {
        value
    }
}

pub fn sum_of_squares(values: &[f32]) -> f64 {
    let partial_sums = values.par_chunks(VALUES_PER_TASK).map(|block| {
        vectorized(
            #[inline(always)]
            || {
                // Separate running sums, since the compiler may not reorder a single one.
                let mut sums = [0.0f32; 64];
                let (whole, rest) = block.as_chunks::<64>();
                for values in whole {
                    for (sum, value) in sums.iter_mut().zip(values) {
                        *sum += value * value;
                    }
                }
                let rest = rest.iter().map(|value| value * value);
                sums.into_iter().chain(rest).map(f64::from).sum::<f64>()
            },
        )
    });
    partial_sums.collect::<Vec<_>>().iter().sum()
}
