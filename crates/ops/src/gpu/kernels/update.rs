//! Optimizer updates, with a unit for each weight. `factor[0]` scales the gradient, for clipping.

use super::*;

/// Each of `parts` cubes stores its share of the sum of squares, from `partial[first]` on.
#[cube(launch)]
pub fn sum_squares(values: &[f32], partial: &mut [f32], size: usize, first: usize, parts: usize) {
    let mut sum = 0.0f32;
    for at in range_stepped(
        CUBE_POS * LANES * BANDS + UNIT_POS as usize,
        size,
        parts * LANES * BANDS,
    ) {
        sum += values[at] * values[at];
    }
    let total = sum_of_bands(sum_of_lanes(sum));
    if UNIT_POS == 0 && CUBE_POS < parts {
        partial[first + CUBE_POS] = total;
    }
}

/// `rests` are 1 less each beta. `step` and `epsilon` have the bias correction in them.
#[cube(launch)]
pub fn adam(
    weights: &[f32],
    gradients: &[f32],
    factor: &[f32],
    means: &[f32],
    squares: &[f32],
    next_weights: &mut [f32],
    next_means: &mut [f32],
    next_squares: &mut [f32],
    size: usize,
    mean_rest: f32,
    square_rest: f32,
    kept: f32,
    step: f32,
    epsilon: f32,
) {
    let at = ABSOLUTE_POS;
    if at < size {
        let gradient = gradients[at] * factor[0];
        let mean = means[at] + mean_rest * (gradient - means[at]);
        let square = squares[at] + square_rest * (gradient * gradient - squares[at]);
        next_weights[at] = kept * weights[at] - step * mean / (square.sqrt() + epsilon);
        next_means[at] = mean;
        next_squares[at] = square;
    }
}

#[cube(launch)]
pub fn sgd(
    weights: &[f32],
    gradients: &[f32],
    factor: &[f32],
    velocities: &[f32],
    next_weights: &mut [f32],
    next_velocities: &mut [f32],
    size: usize,
    momentum: f32,
    weight_decay: f32,
    rate: f32,
) {
    let at = ABSOLUTE_POS;
    if at < size {
        let velocity =
            momentum * velocities[at] + gradients[at] * factor[0] + weight_decay * weights[at];
        next_weights[at] = weights[at] - rate * velocity;
        next_velocities[at] = velocity;
    }
}
