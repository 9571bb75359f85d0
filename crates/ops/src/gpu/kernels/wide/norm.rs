//! Layer norm, by rows. A band reads its row once, and each lane keeps `steps` vectors of it.
//!
//! A lane past the row's end reads the last vector and counts it as zeros. Without branches, all its
//! loads are under way at once.

use super::{
    dropout::{Draw, Mask},
    *,
};

/// This lane's column number `step`, and whether there is one.
#[cube]
fn own_column(grid: &Grid, step: usize) -> (usize, bool) {
    let column = step * grid.lanes + grid.lane();
    (column.min(grid.columns - 1), column < grid.columns)
}

/// `layer_norm(dropout(x) + residual)`. The backward pass needs `normalized` and each row's scale.
#[cube(launch)]
pub fn residual_norm<F: Float, N: Size>(
    x: &[Vector<F, N>],
    residual: &[Floats<N>],
    weight: &[Floats<N>],
    bias: &[Floats<N>],
    output: &mut [Floats<N>],
    normalized: &mut [Floats<N>],
    scales: &mut [f32],
    grid: &Grid,
    draw: &ComptimeOption<Draw>,
    epsilon: f32,
    #[comptime] steps: usize,
    #[comptime] is_training: bool,
    #[define(F)] _element: ElemType,
) {
    let (zeros, mask) = (Floats::<N>::new(0.0f32), Mask::of(draw));
    let start = grid.row().min(grid.rows - 1) * grid.columns;
    let count = f32::cast_from(grid.columns * N::value());
    let mut values = Array::<Floats<N>>::new(steps);
    let mut sum = 0.0f32;
    #[unroll]
    for step in 0..steps {
        let (column, is_inside) = own_column(grid, step);
        let at = start + column;
        let value = Floats::<N>::cast_from(x[at]) * mask.factors::<N>(at) + residual[at];
        values[step] = value;
        sum += select(is_inside, value, zeros).vector_sum();
    }
    let mean = Floats::<N>::new(grid.sum_of_lanes(sum) / count);
    let mut squares = 0.0f32;
    #[unroll]
    for step in 0..steps {
        let (_, is_inside) = own_column(grid, step);
        let centred = select(is_inside, values[step] - mean, zeros);
        values[step] = centred;
        squares += (centred * centred).vector_sum();
    }
    let scale = 1.0f32 / (grid.sum_of_lanes(squares) / count + epsilon).sqrt();
    if grid.row() < grid.rows {
        #[unroll]
        for step in 0..steps {
            let (column, is_inside) = own_column(grid, step);
            let value = values[step] * Floats::<N>::new(scale);
            let result = value * weight[column] + bias[column];
            if is_inside {
                output[start + column] = result;
                if comptime!(is_training) {
                    normalized[start + column] = value;
                }
            }
        }
        if grid.lane() == 0 {
            scales[grid.row()] = scale;
        }
    }
}

/// Each of exactly `grid.parts` cubes goes through its share of the rows, and stores its parts of
/// the gradients of the weight and the bias.
#[cube(launch)]
pub fn residual_norm_backward<F: Float, N: Size>(
    incoming: &[Floats<N>],
    normalized: &[Floats<N>],
    scales: &[f32],
    weight: &[Floats<N>],
    to_x: &mut [Vector<F, N>],
    to_residual: &mut [Floats<N>],
    partial: &mut [Floats<N>],
    grid: &Grid,
    draw: &ComptimeOption<Draw>,
    #[comptime] steps: usize,
    #[define(F)] _element: ElemType,
) {
    let (zeros, mask) = (Floats::<N>::new(0.0f32), Mask::of(draw));
    let count = f32::cast_from(grid.columns * N::value());
    // The weight's and then the bias's.
    let mut sums = Array::<Floats<N>>::new(comptime!(2 * steps));
    let mut gradients = Array::<Floats<N>>::new(steps);
    let mut values = Array::<Floats<N>>::new(steps);
    for first in range_stepped(CUBE_POS * grid.bands(), grid.rows, grid.row_step()) {
        let has_row = first + grid.band() < grid.rows;
        let row = (first + grid.band()).min(grid.rows - 1);
        let mut sum = 0.0f32;
        let mut products = 0.0f32;
        #[unroll]
        for step in 0..steps {
            let (column, is_inside) = own_column(grid, step);
            let at = row * grid.columns + column;
            let (arrived, value) = (
                select(has_row && is_inside, incoming[at], zeros),
                normalized[at],
            );
            sums[step] += arrived * value;
            sums[steps + step] += arrived;
            let gradient = arrived * weight[column];
            sum += gradient.vector_sum();
            products += (gradient * value).vector_sum();
            gradients[step] = gradient;
            values[step] = value;
        }
        let scale = Floats::<N>::new(scales[row]);
        let mean = Floats::<N>::new(grid.sum_of_lanes(sum) / count);
        let along = Floats::<N>::new(grid.sum_of_lanes(products) / count);
        #[unroll]
        for step in 0..steps {
            let (column, is_inside) = own_column(grid, step);
            if has_row && is_inside {
                let at = row * grid.columns + column;
                let gradient = (gradients[step] - mean - values[step] * along) * scale;
                to_residual[at] = gradient;
                to_x[at] = Vector::cast_from(gradient * mask.factors::<N>(at));
            }
        }
    }
    let mut scratch = scratch::<N>();
    #[unroll]
    for index in 0..comptime!(2 * steps) {
        let sum = grid.sum_of_bands::<N>(&mut scratch, sums[index]);
        let (column, is_inside) = own_column(grid, index % steps);
        if grid.band() == 0 && is_inside {
            partial[(index / steps * grid.parts + CUBE_POS) * grid.columns + column] = sum;
        }
    }
}
