//! What lies between attention's two products, by rows.

use super::{
    dropout::{Draw, Mask},
    *,
};

/// `dropout(softmax(scores + key_bias))`, and the logarithm of each row's denominator.
#[cube(launch)]
pub fn softmax<F: Float, N: Size>(
    scores: &[Vector<F, N>],
    key_bias: &[Floats<N>],
    output: &mut [Vector<F, N>],
    logs: &mut [f32],
    grid: &Grid,
    draw: &ComptimeOption<Draw>,
    rows_per_sequence: usize,
    #[define(F)] _element: ElemType,
) {
    let (start, width, mask) = (grid.row() * grid.columns, grid.width(), Mask::of(draw));
    let keys = grid.row() / rows_per_sequence * grid.columns;
    let mut top = f32::new(LOWEST);
    for column in range_stepped(grid.lane(), width, grid.lanes) {
        let score = Floats::<N>::cast_from(scores[start + column]) + key_bias[keys + column];
        top = larger(top, largest::<N>(score));
    }
    let highest = grid.maximum_of_lanes(top);
    let mut sum = 0.0f32;
    for column in range_stepped(grid.lane(), width, grid.lanes) {
        let score = Floats::<N>::cast_from(scores[start + column]) + key_bias[keys + column];
        sum += (score - Floats::<N>::new(highest)).exp().vector_sum();
    }
    let log = highest + grid.sum_of_lanes(sum).ln();
    for column in range_stepped(grid.lane(), width, grid.lanes) {
        let at = start + column;
        let shares = shares::<F, N>(scores[at], key_bias[keys + column], log);
        output[at] = Vector::cast_from(shares * mask.factors::<N>(at));
    }
    if grid.lane() == 0 && width > 0 {
        logs[grid.row()] = log;
    }
}

#[cube]
fn shares<F: Float, N: Size>(scores: Vector<F, N>, bias: Floats<N>, log: f32) -> Floats<N> {
    (Floats::<N>::cast_from(scores) + bias - Floats::<N>::new(log)).exp()
}

#[cube(launch)]
pub fn softmax_backward<F: Float, N: Size>(
    scores: &[Vector<F, N>],
    key_bias: &[Floats<N>],
    logs: &[f32],
    incoming: &[Vector<F, N>],
    outgoing: &mut [Vector<F, N>],
    grid: &Grid,
    draw: &ComptimeOption<Draw>,
    rows_per_sequence: usize,
    #[define(F)] _element: ElemType,
) {
    let (start, width, mask) = (grid.row() * grid.columns, grid.width(), Mask::of(draw));
    let keys = grid.row() / rows_per_sequence * grid.columns;
    let log = logs[grid.row().min(grid.rows - 1)];
    let mut sum = 0.0f32;
    let mut whole = 0.0f32;
    for column in range_stepped(grid.lane(), width, grid.lanes) {
        let at = start + column;
        let shares = shares::<F, N>(scores[at], key_bias[keys + column], log);
        sum += (shares * Floats::<N>::cast_from(incoming[at]) * mask.factors::<N>(at)).vector_sum();
        whole += shares.vector_sum();
    }
    // The shares add up to 1 only within the logarithm's rounding, and the gradients must add up to 0.
    let mean = Floats::<N>::new(grid.sum_of_lanes(sum) / grid.sum_of_lanes(whole));
    for column in range_stepped(grid.lane(), width, grid.lanes) {
        let at = start + column;
        let shares = shares::<F, N>(scores[at], key_bias[keys + column], log);
        let gradient = Floats::<N>::cast_from(incoming[at]) * mask.factors::<N>(at);
        outgoing[at] = Vector::cast_from(shares * (gradient - mean));
    }
}
