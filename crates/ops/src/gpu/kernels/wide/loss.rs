//! Losses and their gradients. For a mean, each of `grid.parts` cubes stores its share.

use super::*;

/// What a row's label asks of the classes in vector number `column`.
#[cube]
fn targets<N: Size>(label: i32, column: usize, smoothing: f32, grid: &Grid) -> Floats<N> {
    let rest = smoothing / f32::cast_from(grid.columns * N::value());
    let mut targets = Floats::<N>::empty();
    #[unroll]
    for index in 0..N::value() {
        let is_label = column * N::value() + index == label as usize;
        targets.insert(index, select(is_label, 1.0f32 - smoothing + rest, rest));
    }
    targets
}

#[cube]
fn store_share(value: f32, shares: &mut [f32], grid: &Grid) {
    let sum = across(value, UNITS, comptime!(grid.plane), false);
    if UNIT_POS == 0 && CUBE_POS < grid.parts {
        shares[CUBE_POS] = sum;
    }
}

/// By rows. Gives the logarithm of each row's denominator too.
#[cube(launch)]
pub fn cross_entropy<F: Float, N: Size>(
    logits: &[Vector<F, N>],
    labels: &[i32],
    losses: &mut [f32],
    logs: &mut [f32],
    grid: &Grid,
    smoothing: f32,
    #[comptime] is_mean: bool,
    #[define(F)] _element: ElemType,
) {
    let (start, width) = (grid.row() * grid.columns, grid.width());
    let label = labels[grid.row().min(grid.rows - 1)];
    let mut top = f32::new(LOWEST);
    for column in range_stepped(grid.lane(), width, grid.lanes) {
        top = larger(
            top,
            largest::<N>(Floats::<N>::cast_from(logits[start + column])),
        );
    }
    let highest = grid.maximum_of_lanes(top);
    let mut sum = 0.0f32;
    let mut wanted = 0.0f32;
    for column in range_stepped(grid.lane(), width, grid.lanes) {
        let shifted = Floats::<N>::cast_from(logits[start + column]) - Floats::<N>::new(highest);
        sum += shifted.exp().vector_sum();
        wanted += (shifted * targets::<N>(label, column, smoothing, grid)).vector_sum();
    }
    let log = grid.sum_of_lanes(sum).ln();
    let loss = log - grid.sum_of_lanes(wanted);
    let leads = grid.lane() == 0 && width > 0;
    if leads {
        logs[grid.row()] = highest + log;
    }
    if comptime!(is_mean) {
        store_share(
            select(leads, loss / f32::cast_from(grid.rows), 0.0f32),
            losses,
            grid,
        );
    } else if leads {
        losses[grid.row()] = loss;
    }
}

/// By columns.
#[cube(launch)]
pub fn cross_entropy_backward<F: Float, N: Size>(
    logits: &[Vector<F, N>],
    labels: &[i32],
    logs: &[f32],
    incoming: &[f32],
    outgoing: &mut [Vector<F, N>],
    grid: &Grid,
    smoothing: f32,
    #[comptime] is_mean: bool,
    #[define(F)] _element: ElemType,
) {
    if grid.is_inside() {
        for row in range_stepped(grid.first_row(), grid.rows, grid.row_step()) {
            let factor = if comptime!(is_mean) {
                incoming[0] / f32::cast_from(grid.rows)
            } else {
                incoming[row]
            };
            let at = row * grid.columns + grid.column();
            let shares = (Floats::<N>::cast_from(logits[at]) - Floats::<N>::new(logs[row])).exp();
            let slopes = shares - targets::<N>(labels[row], grid.column(), smoothing, grid);
            outgoing[at] = Vector::cast_from(slopes * Floats::<N>::new(factor));
        }
    }
}

/// By columns, of which there is one.
#[cube(launch)]
pub fn binary_cross_entropy<F: Float, N: Size>(
    logits: &[Vector<F, N>],
    labels: &[Floats<N>],
    shares: &mut [f32],
    grid: &Grid,
    #[define(F)] _element: ElemType,
) {
    let mut sum = 0.0f32;
    for at in range_stepped(grid.first(), grid.end(), grid.step()) {
        let (values, wanted) = (Floats::<N>::cast_from(logits[at]), labels[at]);
        #[unroll]
        for index in 0..N::value() {
            let x = values.extract(index);
            sum += larger(x, 0.0f32) - x * wanted.extract(index) + (-x.abs()).exp().log1p();
        }
    }
    store_share(sum / f32::cast_from(grid.rows * N::value()), shares, grid);
}

#[cube(launch)]
pub fn binary_cross_entropy_backward<F: Float, N: Size>(
    logits: &[Vector<F, N>],
    labels: &[Floats<N>],
    incoming: &[f32],
    outgoing: &mut [Vector<F, N>],
    vectors: usize,
    #[define(F)] _element: ElemType,
) {
    let at = ABSOLUTE_POS;
    if at < vectors {
        let mut shares = Floats::<N>::cast_from(logits[at]);
        #[unroll]
        for index in 0..N::value() {
            let x = shares.extract(index);
            let small = (-x.abs()).exp();
            shares.insert(index, select(x < 0.0f32, small, 1.0f32) / (1.0f32 + small));
        }
        let factor = incoming[0] / f32::cast_from(vectors * N::value());
        outgoing[at] = Vector::cast_from((shares - labels[at]) * Floats::<N>::new(factor));
    }
}
