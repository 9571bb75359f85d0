//! A dense layer with one output, over two matrices that stand side by side.

use super::*;

/// By rows of the two together.
#[cube(launch)]
pub fn logit<F: Float, N: Size>(
    left: &[Vector<F, N>],
    right: &[Vector<F, N>],
    weight: &[Floats<N>],
    bias: &[f32],
    output: &mut [f32],
    grid: &Grid,
    left_columns: usize,
    #[define(F)] _element: ElemType,
) {
    let mut sum = 0.0f32;
    for column in range_stepped(grid.lane(), grid.width(), grid.lanes) {
        let values = if column < left_columns {
            left[grid.row() * left_columns + column]
        } else {
            right[grid.row() * (grid.columns - left_columns) + column - left_columns]
        };
        sum += (Floats::<N>::cast_from(values) * weight[column]).vector_sum();
    }
    let total = grid.sum_of_lanes(sum);
    if grid.lane() == 0 && grid.row() < grid.rows {
        output[grid.row()] = total + bias[0];
    }
}

/// By columns. The second of the sums in `partial` is the bias's gradient, in every column.
#[cube(launch)]
pub fn logit_backward<F: Float, N: Size>(
    left: &[Vector<F, N>],
    right: &[Vector<F, N>],
    weight: &[Floats<N>],
    incoming: &[f32],
    to_left: &mut [Vector<F, N>],
    to_right: &mut [Vector<F, N>],
    partial: &mut [Floats<N>],
    grid: &Grid,
    left_columns: usize,
    #[define(F)] _element: ElemType,
) {
    let mut products = Floats::<N>::new(0.0f32);
    let mut sum = 0.0f32;
    if grid.is_inside() {
        let (column, weights) = (grid.column(), weight[grid.column()]);
        for row in range_stepped(grid.first_row(), grid.rows, grid.row_step()) {
            let gradient = Floats::<N>::new(incoming[row]);
            let outgoing = Vector::<F, N>::cast_from(gradient * weights);
            if column < left_columns {
                let at = row * left_columns + column;
                products += gradient * Floats::<N>::cast_from(left[at]);
                to_left[at] = outgoing;
            } else {
                let at = row * (grid.columns - left_columns) + column - left_columns;
                products += gradient * Floats::<N>::cast_from(right[at]);
                to_right[at] = outgoing;
            }
            sum += incoming[row];
        }
    }
    grid.store_part::<N>(partial, 0usize, products);
    grid.store_part::<N>(partial, 1usize, Floats::<N>::new(sum));
}

#[cube(launch)]
pub fn logit_totals<N: Size>(
    partial: &[Floats<N>],
    to_weight: &mut [Floats<N>],
    to_bias: &mut [f32],
    grid: &Grid,
) {
    let products = grid.total::<N>(partial, 0usize);
    let sum = grid.total::<N>(partial, 1usize);
    if grid.leads() {
        to_weight[grid.column()] = products;
        if grid.column() == 0 {
            to_bias[0] = sum.extract(0usize);
        }
    }
}
