//! What follows a dense layer's product: its bias, ReLU or the exact GELU, and dropout.

use super::*;

const SQRT_HALF: f32 = std::f32::consts::FRAC_1_SQRT_2;
/// 1 / √(2π).
const NORMAL_PEAK: f32 = 0.398_942_3;

#[cube]
fn normal_share(x: f32) -> f32 {
    0.5f32 + 0.5f32 * Erf::erf(x * SQRT_HALF)
}

#[cube(launch)]
pub fn activate<F: Float>(
    product: &[F],
    bias: &[f32],
    output: &mut [F],
    grid: &Grid,
    dropout: &Dropout,
    #[comptime] is_gelu: bool,
    #[define(F)] _element: ElemType,
) {
    if grid.is_inside() {
        let shift = bias[grid.column()];
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            let mut value = f32::cast_from(product[at]) + shift;
            if comptime!(is_gelu) {
                value *= normal_share(value);
            } else {
                value = select(value < 0.0f32, 0.0f32, value) * dropout.factor(at);
            }
            output[at] = F::cast_from(value);
        }
    }
}

/// The product's gradient, and the parts of the bias's.
#[cube(launch)]
pub fn activate_backward<F: Float>(
    product: &[F],
    bias: &[f32],
    incoming: &[F],
    outgoing: &mut [F],
    partial: &mut [f32],
    grid: &Grid,
    dropout: &Dropout,
    #[comptime] is_gelu: bool,
    #[define(F)] _element: ElemType,
) {
    let mut sum = 0.0f32;
    if grid.is_inside() {
        let shift = bias[grid.column()];
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            let x = f32::cast_from(product[at]) + shift;
            let mut gradient = f32::cast_from(incoming[at]);
            if comptime!(is_gelu) {
                gradient *= normal_share(x) + x * NORMAL_PEAK * (-0.5f32 * x * x).exp();
            } else {
                gradient *= select(x > 0.0f32, dropout.factor(at), 0.0f32);
            }
            outgoing[at] = F::cast_from(gradient);
            sum += gradient;
        }
    }
    grid.store_part(partial, 0usize, sum);
}
