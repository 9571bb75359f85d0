//! Batch norm with its shortcut and ReLU, on maps whose channels are the columns.

use super::*;

/// The parts of each channel's first two moments. They are taken about its first value, so that
/// the variance is no difference of large numbers.
#[cube(launch)]
pub fn moment_sums<F: Float>(
    x: &[F],
    partial: &mut [f32],
    grid: &Grid,
    #[define(F)] _element: ElemType,
) {
    let mut sum = 0.0f32;
    let mut squares = 0.0f32;
    if grid.is_inside() {
        let origin = f32::cast_from(x[grid.column()]);
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            let value = f32::cast_from(x[at]) - origin;
            sum += value;
            squares += value * value;
        }
    }
    grid.store_part(partial, 0usize, sum);
    grid.store_part(partial, 1usize, squares);
}

/// The batch's statistics, and the running ones after it. `unbias` scales the variance for those.
#[cube(launch)]
pub fn moments<F: Float>(
    x: &[F],
    partial: &[f32],
    running_mean: &[f32],
    running_variance: &[f32],
    mean: &mut [f32],
    variance: &mut [f32],
    next_mean: &mut [f32],
    next_variance: &mut [f32],
    grid: &Grid,
    momentum: f32,
    unbias: f32,
    #[define(F)] _element: ElemType,
) {
    let offset = grid.total(partial, 0usize) / f32::cast_from(grid.rows);
    let spread = grid.total(partial, 1usize) / f32::cast_from(grid.rows) - offset * offset;
    if grid.leads() {
        let channel = grid.column();
        let own_mean = f32::cast_from(x[channel]) + offset;
        let own_variance = select(spread < 0.0f32, 0.0f32, spread);
        mean[channel] = own_mean;
        variance[channel] = own_variance;
        next_mean[channel] = (1.0f32 - momentum) * running_mean[channel] + momentum * own_mean;
        next_variance[channel] =
            (1.0f32 - momentum) * running_variance[channel] + momentum * unbias * own_variance;
    }
}

#[cube(launch)]
pub fn normalize<F: Float>(
    x: &[F],
    shortcut: &[F],
    mean: &[f32],
    variance: &[f32],
    weight: &[f32],
    bias: &[f32],
    output: &mut [F],
    grid: &Grid,
    epsilon: f32,
    #[comptime] has_shortcut: bool,
    #[comptime] has_relu: bool,
    #[define(F)] _element: ElemType,
) {
    if grid.is_inside() {
        let channel = grid.column();
        let (centre, shift) = (mean[channel], bias[channel]);
        let scale = weight[channel] / (variance[channel] + epsilon).sqrt();
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            let mut value = (f32::cast_from(x[at]) - centre) * scale + shift;
            if comptime!(has_shortcut) {
                value += f32::cast_from(shortcut[at]);
            }
            if comptime!(has_relu) {
                value = select(value < 0.0f32, 0.0f32, value);
            }
            output[at] = F::cast_from(value);
        }
    }
}

#[cube]
fn through_relu<F: Float>(
    incoming: &[F],
    output: &[F],
    at: usize,
    #[comptime] has_relu: bool,
) -> f32 {
    let mut gradient = f32::cast_from(incoming[at]);
    if comptime!(has_relu) {
        gradient = select(f32::cast_from(output[at]) > 0.0f32, gradient, 0.0f32);
    }
    gradient
}

/// The parts of the gradients of the weight and the bias.
#[cube(launch)]
pub fn normalize_sums<F: Float>(
    x: &[F],
    output: &[F],
    incoming: &[F],
    mean: &[f32],
    variance: &[f32],
    partial: &mut [f32],
    grid: &Grid,
    epsilon: f32,
    #[comptime] has_relu: bool,
    #[define(F)] _element: ElemType,
) {
    let mut products = 0.0f32;
    let mut sum = 0.0f32;
    if grid.is_inside() {
        let centre = mean[grid.column()];
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            let gradient = through_relu::<F>(incoming, output, at, has_relu);
            products += gradient * (f32::cast_from(x[at]) - centre);
            sum += gradient;
        }
        products /= (variance[grid.column()] + epsilon).sqrt();
    }
    grid.store_part(partial, 0usize, products);
    grid.store_part(partial, 1usize, sum);
}

#[cube(launch)]
pub fn normalize_backward<F: Float>(
    x: &[F],
    output: &[F],
    incoming: &[F],
    mean: &[f32],
    variance: &[f32],
    weight: &[f32],
    to_weight: &[f32],
    to_bias: &[f32],
    to_x: &mut [F],
    to_shortcut: &mut [F],
    grid: &Grid,
    epsilon: f32,
    #[comptime] has_shortcut: bool,
    #[comptime] has_relu: bool,
    #[define(F)] _element: ElemType,
) {
    if grid.is_inside() {
        let (channel, count) = (grid.column(), f32::cast_from(grid.rows));
        let inverse = 1.0f32 / (variance[channel] + epsilon).sqrt();
        let (centre, scale) = (mean[channel], weight[channel] * inverse);
        let (level, slope) = (
            to_bias[channel] / count,
            to_weight[channel] * inverse / count,
        );
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            let gradient = through_relu::<F>(incoming, output, at, has_relu);
            to_x[at] =
                F::cast_from(scale * (gradient - level - slope * (f32::cast_from(x[at]) - centre)));
            if comptime!(has_shortcut) {
                to_shortcut[at] = F::cast_from(gradient);
            }
        }
    }
}
