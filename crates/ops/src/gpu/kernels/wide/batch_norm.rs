//! Batch norm with its shortcut and ReLU, on maps whose channels are the columns.

use super::*;

/// The parts of each channel's first two moments. They are taken about its first value, so that
/// the variance is no difference of large numbers.
#[cube(launch)]
pub fn channel_sums<F: Float, N: Size>(
    x: &[Vector<F, N>],
    partial: &mut [Floats<N>],
    grid: &Grid,
    #[define(F)] _element: ElemType,
) {
    let mut sum = Floats::<N>::new(0.0f32);
    let mut squares = Floats::<N>::new(0.0f32);
    if grid.is_inside() {
        let origin = Floats::<N>::cast_from(x[grid.column()]);
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            let value = Floats::<N>::cast_from(x[at]) - origin;
            sum += value;
            squares += value * value;
        }
    }
    grid.store_part::<N>(partial, 0usize, sum);
    grid.store_part::<N>(partial, 1usize, squares);
}

/// Keeps a NaN, as a maximum might not.
#[cube]
fn not_negative<N: Size>(values: Floats<N>) -> Floats<N> {
    let zero = Floats::<N>::new(0.0f32);
    select_many(values.less_than(&zero), zero, values)
}

/// The batch's statistics, and the running ones after it. `unbias` scales the variance for those.
#[cube(launch)]
pub fn channel_moments<F: Float, N: Size>(
    x: &[Vector<F, N>],
    partial: &[Floats<N>],
    running_mean: &[Floats<N>],
    running_variance: &[Floats<N>],
    mean: &mut [Floats<N>],
    variance: &mut [Floats<N>],
    next_mean: &mut [Floats<N>],
    next_variance: &mut [Floats<N>],
    grid: &Grid,
    momentum: f32,
    unbias: f32,
    #[define(F)] _element: ElemType,
) {
    let count = Floats::<N>::new(f32::cast_from(grid.rows));
    let offset = grid.total::<N>(partial, 0usize) / count;
    let spread = grid.total::<N>(partial, 1usize) / count - offset * offset;
    if grid.leads() {
        let channel = grid.column();
        let own_mean = Floats::<N>::cast_from(x[channel]) + offset;
        let own_variance = not_negative::<N>(spread);
        let kept = Floats::<N>::new(1.0f32 - momentum);
        mean[channel] = own_mean;
        variance[channel] = own_variance;
        next_mean[channel] = kept * running_mean[channel] + Floats::<N>::new(momentum) * own_mean;
        next_variance[channel] =
            kept * running_variance[channel] + Floats::<N>::new(momentum * unbias) * own_variance;
    }
}

/// What the norm does to a unit's channels.
#[derive(CubeType)]
struct Norm<N: Size> {
    centre: Floats<N>,
    /// One over the deviation.
    inverse: Floats<N>,
    scale: Floats<N>,
    shift: Floats<N>,
}

#[cube]
impl<N: Size> Norm<N> {
    fn of(
        mean: &[Floats<N>],
        variance: &[Floats<N>],
        weight: &[Floats<N>],
        bias: &[Floats<N>],
        channel: usize,
        epsilon: f32,
    ) -> Norm<N> {
        let deviation = (variance[channel] + Floats::<N>::new(epsilon)).sqrt();
        let inverse = Floats::<N>::new(1.0f32) / deviation;
        Norm::<N> {
            centre: mean[channel],
            inverse,
            scale: weight[channel] * inverse,
            shift: bias[channel],
        }
    }

    /// One fused operation, so that both passes find the same sign.
    fn apply(&self, x: Floats<N>) -> Floats<N> {
        fma(x - self.centre, self.scale, self.shift)
    }
}

#[cube(launch)]
pub fn norm_relu<F: Float, N: Size>(
    x: &[Vector<F, N>],
    shortcut: &[Vector<F, N>],
    mean: &[Floats<N>],
    variance: &[Floats<N>],
    weight: &[Floats<N>],
    bias: &[Floats<N>],
    output: &mut [Vector<F, N>],
    grid: &Grid,
    epsilon: f32,
    #[comptime] has_shortcut: bool,
    #[comptime] has_relu: bool,
    #[define(F)] _element: ElemType,
) {
    if grid.is_inside() {
        let norm = Norm::<N>::of(mean, variance, weight, bias, grid.column(), epsilon);
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            let mut value = norm.apply(Floats::<N>::cast_from(x[at]));
            if comptime!(has_shortcut) {
                value += Floats::<N>::cast_from(shortcut[at]);
            }
            if comptime!(has_relu) {
                value = not_negative::<N>(value);
            }
            output[at] = Vector::<F, N>::cast_from(value);
        }
    }
}

#[cube]
fn through_relu<N: Size>(gradient: Floats<N>, output: Floats<N>) -> Floats<N> {
    let zero = Floats::<N>::new(0.0f32);
    select_many(output.greater_than(&zero), gradient, zero)
}

/// The parts of the gradients of the weight and the bias. With a shortcut, it also writes that
/// one's gradient. Without, the ReLU's sign follows from `x`, and `output` is not read.
#[cube(launch)]
pub fn norm_relu_sums<F: Float, N: Size>(
    x: &[Vector<F, N>],
    output: &[Vector<F, N>],
    incoming: &[Vector<F, N>],
    mean: &[Floats<N>],
    variance: &[Floats<N>],
    weight: &[Floats<N>],
    bias: &[Floats<N>],
    to_shortcut: &mut [Vector<F, N>],
    partial: &mut [Floats<N>],
    grid: &Grid,
    epsilon: f32,
    #[comptime] has_shortcut: bool,
    #[comptime] has_relu: bool,
    #[define(F)] _element: ElemType,
) {
    let mut products = Floats::<N>::new(0.0f32);
    let mut sum = Floats::<N>::new(0.0f32);
    if grid.is_inside() {
        let norm = Norm::<N>::of(mean, variance, weight, bias, grid.column(), epsilon);
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            let value = Floats::<N>::cast_from(x[at]);
            let mut gradient = Floats::<N>::cast_from(incoming[at]);
            if comptime!(has_relu && has_shortcut) {
                gradient = through_relu::<N>(gradient, Floats::<N>::cast_from(output[at]));
            } else if comptime!(has_relu) {
                gradient = through_relu::<N>(gradient, norm.apply(value));
            }
            if comptime!(has_shortcut) {
                to_shortcut[at] = Vector::<F, N>::cast_from(gradient);
            }
            products += gradient * (value - norm.centre);
            sum += gradient;
        }
        products *= norm.inverse;
    }
    grid.store_part::<N>(partial, 0usize, products);
    grid.store_part::<N>(partial, 1usize, sum);
}

/// `incoming` has already passed any ReLU that follows a shortcut.
#[cube(launch)]
pub fn norm_relu_backward<F: Float, N: Size>(
    x: &[Vector<F, N>],
    incoming: &[Vector<F, N>],
    mean: &[Floats<N>],
    variance: &[Floats<N>],
    weight: &[Floats<N>],
    bias: &[Floats<N>],
    to_weight: &[Floats<N>],
    to_bias: &[Floats<N>],
    to_x: &mut [Vector<F, N>],
    grid: &Grid,
    epsilon: f32,
    #[comptime] has_relu: bool,
    #[define(F)] _element: ElemType,
) {
    if grid.is_inside() {
        let (channel, count) = (grid.column(), Floats::<N>::new(f32::cast_from(grid.rows)));
        let norm = Norm::<N>::of(mean, variance, weight, bias, channel, epsilon);
        let level = to_bias[channel] / count;
        let slope = to_weight[channel] * norm.inverse / count;
        for at in range_stepped(grid.first(), grid.end(), grid.step()) {
            let value = Floats::<N>::cast_from(x[at]);
            let mut gradient = Floats::<N>::cast_from(incoming[at]);
            if comptime!(has_relu) {
                gradient = through_relu::<N>(gradient, norm.apply(value));
            }
            let centred = gradient - level - slope * (value - norm.centre);
            to_x[at] = Vector::<F, N>::cast_from(norm.scale * centred);
        }
    }
}
