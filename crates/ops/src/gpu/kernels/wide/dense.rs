//! What follows a dense layer's product: its bias, ReLU or the exact GELU, and dropout.

use super::{
    dropout::{Draw, Mask},
    *,
};

const SQRT_HALF: f32 = std::f32::consts::FRAC_1_SQRT_2;
/// 1 / √(2π).
const NORMAL_PEAK: f32 = 0.398_942_3;

#[cube]
fn normal_share(x: f32) -> f32 {
    0.5f32 + 0.5f32 * Erf::erf(x * SQRT_HALF)
}

#[cube]
fn activation(x: f32, #[comptime] is_gelu: bool) -> f32 {
    if comptime!(is_gelu) {
        x * normal_share(x)
    } else {
        select(x < 0.0f32, 0.0f32, x)
    }
}

#[cube]
fn through_activation(gradient: f32, x: f32, #[comptime] is_gelu: bool) -> f32 {
    if comptime!(is_gelu) {
        gradient * (normal_share(x) + x * NORMAL_PEAK * (-0.5f32 * x * x).exp())
    } else {
        select(x > 0.0f32, gradient, 0.0f32)
    }
}

#[cube(launch)]
pub fn epilogue<F: Float, N: Size>(
    product: &[Vector<F, N>],
    bias: &[Floats<N>],
    output: &mut [Vector<F, N>],
    grid: &Grid,
    draw: &ComptimeOption<Draw>,
    #[comptime] is_gelu: bool,
    #[define(F)] _element: ElemType,
) {
    if grid.is_inside() {
        let (shift, mask) = (bias[grid.column()], Mask::of(draw));
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            let mut values = Floats::<N>::cast_from(product[at]) + shift;
            #[unroll]
            for index in 0..N::value() {
                let value = activation(values.extract(index), is_gelu);
                values.insert(index, value);
            }
            output[at] = Vector::cast_from(values * mask.factors::<N>(at));
        }
    }
}

/// The product's gradient, and the parts of the bias's.
#[cube(launch)]
pub fn epilogue_backward<F: Float, N: Size>(
    product: &[Vector<F, N>],
    bias: &[Floats<N>],
    incoming: &[Vector<F, N>],
    outgoing: &mut [Vector<F, N>],
    partial: &mut [Floats<N>],
    grid: &Grid,
    draw: &ComptimeOption<Draw>,
    #[comptime] is_gelu: bool,
    #[define(F)] _element: ElemType,
) {
    let mut sum = Floats::<N>::new(0.0f32);
    if grid.is_inside() {
        let (shift, mask) = (bias[grid.column()], Mask::of(draw));
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            let x = Floats::<N>::cast_from(product[at]) + shift;
            let mut gradients = Floats::<N>::cast_from(incoming[at]) * mask.factors::<N>(at);
            #[unroll]
            for index in 0..N::value() {
                let gradient =
                    through_activation(gradients.extract(index), x.extract(index), is_gelu);
                gradients.insert(index, gradient);
            }
            outgoing[at] = Vector::cast_from(gradients);
            sum += gradients;
        }
    }
    grid.store_part::<N>(partial, 0usize, sum);
}
