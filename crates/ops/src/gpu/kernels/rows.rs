//! Layer norm and softmax. Each band of a cube takes one row.

use super::*;

/// Below any score, and finite, because WGSL has no infinities.
const LOWEST: f32 = -1e30;

#[cube]
fn own_row() -> usize {
    CUBE_POS * BANDS + band()
}

/// The width of this band's row: 0 if it is past the last.
#[cube]
fn own_width(grid: &Grid) -> usize {
    select(own_row() < grid.rows, grid.columns, 0usize)
}

/// `layer_norm(dropout(x) + residual)`. The backward pass needs `normalized` and each row's scale.
#[cube(launch)]
pub fn add_norm<F: Float>(
    x: &[F],
    residual: &[f32],
    weight: &[f32],
    bias: &[f32],
    output: &mut [f32],
    normalized: &mut [f32],
    scales: &mut [f32],
    grid: &Grid,
    dropout: &Dropout,
    epsilon: f32,
    #[define(F)] _element: ElemType,
) {
    let (start, width) = (own_row() * grid.columns, own_width(grid));
    let mut sum = 0.0f32;
    for at in range_stepped(start + lane(), start + width, LANES) {
        let value = f32::cast_from(x[at]) * dropout.factor(at) + residual[at];
        normalized[at] = value;
        sum += value;
    }
    let mean = sum_of_lanes(sum) / f32::cast_from(grid.columns);
    let mut squares = 0.0f32;
    for at in range_stepped(start + lane(), start + width, LANES) {
        let centred = normalized[at] - mean;
        squares += centred * centred;
    }
    let scale = 1.0f32 / (sum_of_lanes(squares) / f32::cast_from(grid.columns) + epsilon).sqrt();
    for column in range_stepped(lane(), width, LANES) {
        let value = (normalized[start + column] - mean) * scale;
        normalized[start + column] = value;
        output[start + column] = value * weight[column] + bias[column];
    }
    if lane() == 0 && width > 0 {
        scales[own_row()] = scale;
    }
}

#[cube(launch)]
pub fn add_norm_backward<F: Float>(
    incoming: &[f32],
    normalized: &[f32],
    scales: &[f32],
    weight: &[f32],
    to_x: &mut [F],
    to_residual: &mut [f32],
    grid: &Grid,
    dropout: &Dropout,
    #[define(F)] _element: ElemType,
) {
    let (start, width) = (own_row() * grid.columns, own_width(grid));
    let mut sum = 0.0f32;
    let mut products = 0.0f32;
    for column in range_stepped(lane(), width, LANES) {
        let gradient = incoming[start + column] * weight[column];
        sum += gradient;
        products += gradient * normalized[start + column];
    }
    let mean = sum_of_lanes(sum) / f32::cast_from(grid.columns);
    let along = sum_of_lanes(products) / f32::cast_from(grid.columns);
    for column in range_stepped(lane(), width, LANES) {
        let at = start + column;
        let gradient =
            (incoming[at] * weight[column] - mean - normalized[at] * along) * scales[own_row()];
        to_residual[at] = gradient;
        to_x[at] = F::cast_from(gradient * dropout.factor(at));
    }
}

/// The parts of the gradients of a layer norm's weight and bias. It works by columns.
#[cube(launch)]
pub fn add_norm_sums(incoming: &[f32], normalized: &[f32], partial: &mut [f32], grid: &Grid) {
    let mut products = 0.0f32;
    let mut sum = 0.0f32;
    if grid.is_inside() {
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            products += incoming[at] * normalized[at];
            sum += incoming[at];
        }
    }
    grid.store_part(partial, 0usize, products);
    grid.store_part(partial, 1usize, sum);
}

/// `dropout(softmax(scores + key_bias))`, and the logarithm of each row's denominator.
#[cube(launch)]
pub fn attend<F: Float>(
    scores: &[F],
    key_bias: &[f32],
    output: &mut [F],
    logs: &mut [f32],
    grid: &Grid,
    dropout: &Dropout,
    rows_per_sequence: usize,
    #[define(F)] _element: ElemType,
) {
    let (start, width) = (own_row() * grid.columns, own_width(grid));
    let keys = own_row() / rows_per_sequence * grid.columns;
    let mut top = f32::new(LOWEST);
    for column in range_stepped(lane(), width, LANES) {
        let score = f32::cast_from(scores[start + column]) + key_bias[keys + column];
        top = select(score > top, score, top);
    }
    let highest = gather(top, band() * LANES, 1usize, LANES, true);
    let mut sum = 0.0f32;
    for column in range_stepped(lane(), width, LANES) {
        sum += (f32::cast_from(scores[start + column]) + key_bias[keys + column] - highest).exp();
    }
    let log = highest + sum_of_lanes(sum).ln();
    for column in range_stepped(lane(), width, LANES) {
        let at = start + column;
        let share = (f32::cast_from(scores[at]) + key_bias[keys + column] - log).exp();
        output[at] = F::cast_from(share * dropout.factor(at));
    }
    if lane() == 0 && width > 0 {
        logs[own_row()] = log;
    }
}

#[cube(launch)]
pub fn attend_backward<F: Float>(
    scores: &[F],
    key_bias: &[f32],
    logs: &[f32],
    incoming: &[F],
    outgoing: &mut [F],
    grid: &Grid,
    dropout: &Dropout,
    rows_per_sequence: usize,
    #[define(F)] _element: ElemType,
) {
    let (start, width) = (own_row() * grid.columns, own_width(grid));
    let keys = own_row() / rows_per_sequence * grid.columns;
    let mut sum = 0.0f32;
    let mut shares = 0.0f32;
    for column in range_stepped(lane(), width, LANES) {
        let at = start + column;
        let share = (f32::cast_from(scores[at]) + key_bias[keys + column] - logs[own_row()]).exp();
        sum += share * f32::cast_from(incoming[at]) * dropout.factor(at);
        shares += share;
    }
    // The shares add up to 1 only within the logarithm's rounding, and the gradients must add up to 0.
    let mean = sum_of_lanes(sum) / sum_of_lanes(shares);
    for column in range_stepped(lane(), width, LANES) {
        let at = start + column;
        let share = (f32::cast_from(scores[at]) + key_bias[keys + column] - logs[own_row()]).exp();
        outgoing[at] =
            F::cast_from(share * (f32::cast_from(incoming[at]) * dropout.factor(at) - mean));
    }
}
