//! What the sweeps must give, in f64.

use crate::RESCATTERED;
use burnmark_ops::transport::{DIRECTIONS, GROUPS, LIT_DIRECTION, Medium};
use rayon::prelude::*;

/// An intensity below this is held to it, since f32 runs out of exponent far from the pulse.
pub const FLOOR: f64 = 1e-20;

/// Each cell counts alike, or the few near the pulse would hide the rest.
pub fn worst_error(actual: &[f32], expected: &[f64]) -> f64 {
    let errors = actual
        .iter()
        .zip(expected)
        .map(|(&own, it)| (f64::from(own) - it).abs() / it.max(FLOOR));
    errors
        .map(|it| if it.is_nan() { f64::INFINITY } else { it })
        .fold(0.0, f64::max)
}

/// The rule is linear and the same in every group, so their sum can be swept as one.
pub fn flux(medium: &Medium, iterations: usize) -> Vec<f64> {
    let dark = || vec![0.0; medium.size.pow(3)];
    (0..iterations).fold(dark(), |before, _| {
        let directions = (0..DIRECTIONS).into_par_iter().with_min_len(DIRECTIONS / 8);
        let parts = directions.fold(dark, |sums, direction| {
            add_direction(medium, direction, &before, sums)
        });
        parts.reduce(dark, |one, other| {
            one.iter()
                .zip(other)
                .map(|(one, other)| one + other)
                .collect()
        })
    })
}

fn add_direction(
    medium: &Medium,
    direction: usize,
    before: &[f64],
    mut sums: Vec<f64>,
) -> Vec<f64> {
    let (size, stencil) = (medium.size, medium.stencil(direction));
    let along = |axis: usize| {
        (0..size).map(move |step| {
            if stencil.is_backwards[axis] {
                size - 1 - step
            } else {
                step
            }
        })
    };
    let mut from_x = vec![0.0; size * size];
    if direction == LIT_DIRECTION {
        from_x[size / 2 * size + size / 2] = f64::from(medium.pulse);
    }
    for x in along(0) {
        let mut from_y = vec![0.0; size];
        for y in along(1) {
            let mut intensity = 0.0;
            for z in along(2) {
                let cell = (x * size + y) * size + z;
                intensity = GROUPS as f64 * RESCATTERED * stencil.share * before[cell]
                    + stencil.shares[0] * from_x[y * size + z]
                    + stencil.shares[1] * from_y[z]
                    + stencil.shares[2] * intensity;
                (from_x[y * size + z], from_y[z]) = (intensity, intensity);
                sums[cell] += intensity;
            }
        }
    }
    sums
}

/// The first sweep's total. A cell that is i, j and k steps downwind of the pulse is reached by
/// (i + j + k)! / (i! j! k!) paths, and each step takes its axis's share.
pub fn closed_form(medium: &Medium) -> f64 {
    let (size, stencil) = (medium.size, medium.stencil(LIT_DIRECTION));
    let [ys, zs] = [1, 2].map(|axis| {
        if stencil.is_backwards[axis] {
            size / 2 + 1
        } else {
            size - size / 2
        }
    });
    let mut log_factorials = vec![0.0];
    (1..3 * size).for_each(|it| log_factorials.push(log_factorials[it - 1] + (it as f64).ln()));
    let cell = |index: usize| {
        let steps = [index / (ys * zs), index / zs % ys, index % zs];
        let each = steps
            .iter()
            .zip(stencil.shares)
            .map(|(&count, share)| count as f64 * share.ln() - log_factorials[count]);
        (log_factorials[steps.iter().sum::<usize>()] + each.sum::<f64>()).exp()
    };
    stencil.shares[0] * (0..size * ys * zs).map(cell).sum::<f64>()
}
