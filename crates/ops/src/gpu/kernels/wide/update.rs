//! Optimizer updates over many tensors at once. Weights and moments lie in one buffer each, and the
//! gradients are bound one by one. A cube takes a chunk of one tensor.

use super::*;

/// The vectors that each unit takes of a chunk.
pub const STEPS: usize = 4;
/// A table has a row for each tensor: its first cube, its first vector in the shared buffers, its
/// vectors, and whether it decays. A last row gives the number of cubes.
pub const COLUMNS: usize = 4;

// What the device keeps of the training's state, by place.
pub const SCALE: usize = 0;
pub const SINCE_OVERFLOW: usize = 1;
/// Updates applied, for the moments' corrections.
pub const NUMBER: usize = 2;
/// These two count from the last time that the host looked.
pub const APPLIED: usize = 3;
pub const LOSSES: usize = 4;
const SKIPS: usize = 5;
const RATE: usize = 6;
/// Unscales and clips the gradients.
const FACTOR: usize = 7;
const MEAN_CORRECTION: usize = 8;
const ROOT_OF_SQUARE_CORRECTION: usize = 9;
pub const STATE: usize = 12;

/// PyTorch's `GradScaler` doubles the scale after this many updates without an overflow.
pub const GROWTH_INTERVAL: u32 = 2000;
/// Keeps the clipping factor finite when the norm is zero; PyTorch's value.
const CLIP_EPSILON: f32 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Formula {
    Sgd,
    Adam,
    /// LAMB's moments, and the sums for its ratio. [`lamb_apply`] then moves the weights.
    Lamb,
}

#[derive(CubeLaunch, CubeType)]
pub struct Constants {
    /// 1 less each beta, or for SGD the momentum twice.
    pub mean_rest: f32,
    pub square_rest: f32,
    pub epsilon: f32,
    pub weight_decay: f32,
}

#[derive(CubeType)]
struct Chunk {
    tensor: usize,
    /// This unit's vectors in the tensor are from `first` to `end`, in steps of [`UNITS`].
    first: usize,
    end: usize,
    offset: usize,
    decays: bool,
}

/// A cube too many gets the last row, which has no vectors.
#[cube]
fn own_chunk(table: &[u32], #[comptime] tensors: usize) -> Chunk {
    let mut row = 0usize;
    #[unroll]
    for level in 0..comptime!(tensors.ilog2() as usize + 1) {
        let next = min(
            row + comptime!((1usize << tensors.ilog2()) >> level),
            tensors,
        );
        if table[next * COLUMNS] as usize <= CUBE_POS {
            row = next;
        }
    }
    let index = CUBE_POS - table[row * COLUMNS] as usize;
    Chunk {
        tensor: row,
        first: index * STEPS * UNITS + UNIT_POS as usize,
        end: min(
            (index + 1) * STEPS * UNITS,
            table[row * COLUMNS + 2] as usize,
        ),
        offset: table[row * COLUMNS + 1] as usize,
        decays: table[row * COLUMNS + 3] != 0u32,
    }
}

/// A binding cannot be indexed, so branches halve the `count` of them from `first` on, and the whole
/// cube goes the same way. No caller unrolls its loop, since that would multiply the time to compile.
#[cube]
fn load_among<N: Size>(
    tensors: &Sequence<Box<[Floats<N>]>>,
    tensor: usize,
    at: usize,
    #[comptime] first: usize,
    #[comptime] count: usize,
) -> Floats<N> {
    let half = comptime!(count / 2);
    if comptime!(count == 1) {
        tensors.index(first)[at]
    } else if tensor < comptime!(first + half) {
        load_among::<N>(tensors, tensor, at, first, half)
    } else {
        load_among::<N>(
            tensors,
            tensor,
            at,
            comptime!(first + half),
            comptime!(count - half),
        )
    }
}

#[cube]
fn load<N: Size>(tensors: &Sequence<Box<[Floats<N>]>>, chunk: &Chunk, at: usize) -> Floats<N> {
    load_among::<N>(tensors, chunk.tensor, at, 0usize, tensors.len())
}

#[cube]
fn square_sum<N: Size>(values: Floats<N>) -> f32 {
    let mut sum = 0.0f32;
    #[unroll]
    for lane in 0..N::value().comptime() {
        sum += values.extract(lane) * values.extract(lane);
    }
    sum
}

#[cube]
fn sum_of_cube(value: f32, #[comptime] plane: usize) -> f32 {
    across(value, UNITS, plane, false)
}

/// `halves` has one buffer, or none in f32.
#[cube]
fn store<F: Float, N: Size>(
    weights: &mut [Floats<N>],
    halves: &mut Sequence<Box<[Vector<F, N>]>>,
    at: usize,
    value: Floats<N>,
) {
    weights[at] = value;
    #[unroll]
    for index in 0..halves.len() {
        let half = halves.index_mut(index);
        half[at] = Vector::<F, N>::cast_from(value);
    }
}

/// Copies tensors to their places.
#[cube(launch)]
pub fn place<F: Float, N: Size>(
    tensors: &Sequence<Box<[Floats<N>]>>,
    table: &[u32],
    weights: &mut [Floats<N>],
    halves: &mut Sequence<Box<[Vector<F, N>]>>,
    #[define(F)] _element: ElemType,
) {
    let chunk = own_chunk(table, tensors.len());
    for index in range_stepped(chunk.first, chunk.end, UNITS) {
        let value = load::<N>(tensors, &chunk, index);
        store::<F, N>(weights, halves, chunk.offset + index, value);
    }
}

/// Each cube stores its chunk's sum of squares, from `partial[first]` on.
#[cube(launch)]
pub fn sum_chunks<N: Size>(
    gradients: &Sequence<Box<[Floats<N>]>>,
    table: &[u32],
    partial: &mut [f32],
    first: usize,
    #[comptime] plane: usize,
) {
    let chunk = own_chunk(table, gradients.len());
    let mut sum = 0.0f32;
    for index in range_stepped(chunk.first, chunk.end, UNITS) {
        sum += square_sum::<N>(load::<N>(gradients, &chunk, index));
    }
    let total = sum_of_cube(sum, plane);
    if UNIT_POS == 0 && chunk.end > 0 {
        partial[first + CUBE_POS] = total;
    }
}

/// 1 - e^x, which near 0 would lose most of its digits.
#[cube]
fn rest_of_power(x: f32) -> f32 {
    let series =
        1.0f32 + x / 2.0f32 * (1.0f32 + x / 3.0f32 * (1.0f32 + x / 4.0f32 * (1.0f32 + x / 5.0f32)));
    select(x > -0.1f32, -x * series, 1.0f32 - x.exp())
}

/// One cube works out all that the update needs from the gradients' norm, so that the host need not
/// wait for it. `carried` is 0 if the host has looked at the state since the last update, and else 1.
#[cube(launch)]
pub fn advance(
    partial: &[f32],
    loss: &[f32],
    state: &mut [f32],
    parts: usize,
    rate: f32,
    carried: u32,
    clip: f32,
    log_of_mean_beta: f32,
    log_of_square_beta: f32,
    #[comptime] clips: bool,
    #[comptime] scales: bool,
    #[comptime] plane: usize,
) {
    let mut sum = 0.0f32;
    for part in range_stepped(UNIT_POS as usize, parts, UNITS) {
        sum += partial[part];
    }
    let squares = sum_of_cube(sum, plane);
    if UNIT_POS == 0 {
        let scale = state[SCALE];
        let mut factor = 1.0f32 / scale;
        if comptime!(clips) {
            factor *= min(clip / (squares.sqrt() / scale + CLIP_EPSILON), 1.0f32);
        }
        let mut applied = 1.0f32;
        if comptime!(scales) {
            // By its bits, since a shader may assume that floats are finite.
            if u32::reinterpret(squares) & 0x7F80_0000u32 == 0x7F80_0000u32 {
                applied = 0.0f32;
                state[SCALE] = scale / 2.0f32;
                state[SINCE_OVERFLOW] = 0.0f32;
            } else {
                state[SINCE_OVERFLOW] += 1.0f32;
                if (state[SINCE_OVERFLOW] as u32).is_multiple_of(GROWTH_INTERVAL) {
                    state[SCALE] = scale * 2.0f32;
                }
            }
        }
        let number = state[NUMBER] + applied;
        state[NUMBER] = number;
        state[APPLIED] = select(carried == 0u32, 0.0f32, state[APPLIED]) + applied;
        state[LOSSES] = select(carried == 0u32, 0.0f32, state[LOSSES]) + loss[0];
        state[SKIPS] = 1.0f32 - applied;
        state[RATE] = rate;
        state[FACTOR] = factor;
        state[MEAN_CORRECTION] = rest_of_power(number * log_of_mean_beta);
        state[ROOT_OF_SQUARE_CORRECTION] = rest_of_power(number * log_of_square_beta).sqrt();
    }
}

/// Adam's corrected mean over its corrected deviation.
#[cube]
fn ratio<N: Size>(
    mean: Floats<N>,
    square: Floats<N>,
    state: &[f32],
    constants: &Constants,
) -> Floats<N> {
    let root = state[ROOT_OF_SQUARE_CORRECTION];
    Floats::<N>::new(root / state[MEAN_CORRECTION]) * mean
        / (square.sqrt() + Floats::<N>::new(constants.epsilon * root))
}

/// `slots` are the velocities, or the means and squares. For LAMB, `sums` has one buffer, in which
/// each cube stores two sums.
#[cube(launch)]
pub fn update<F: Float, N: Size>(
    gradients: &Sequence<Box<[Floats<N>]>>,
    table: &[u32],
    state: &[f32],
    weights: &mut [Floats<N>],
    halves: &mut Sequence<Box<[Vector<F, N>]>>,
    slots: &mut Sequence<Box<[Floats<N>]>>,
    sums: &mut Sequence<Box<[f32]>>,
    constants: &Constants,
    #[comptime] formula: Formula,
    #[comptime] plane: usize,
    #[define(F)] _element: ElemType,
) {
    let chunk = own_chunk(table, gradients.len());
    let decay = Floats::<N>::new(select(chunk.decays, constants.weight_decay, 0.0f32));
    let rate = Floats::<N>::new(state[RATE]);
    let mut own = 0.0f32;
    let mut wanted = 0.0f32;
    if state[SKIPS] == 0.0f32 {
        for index in range_stepped(chunk.first, chunk.end, UNITS) {
            let at = chunk.offset + index;
            let gradient = load::<N>(gradients, &chunk, index) * Floats::<N>::new(state[FACTOR]);
            let weight = weights[at];
            let mean_rest = Floats::<N>::new(constants.mean_rest);
            let means = slots.index_mut(0usize);
            if comptime!(formula == Formula::Sgd) {
                let velocity = mean_rest * means[at] + gradient + decay * weight;
                means[at] = velocity;
                store::<F, N>(weights, halves, at, weight - rate * velocity);
            } else {
                let mean = means[at] + mean_rest * (gradient - means[at]);
                means[at] = mean;
                let square_rest = Floats::<N>::new(constants.square_rest);
                let squares = slots.index_mut(1usize);
                let square = squares[at] + square_rest * (gradient * gradient - squares[at]);
                squares[at] = square;
                let direction = ratio::<N>(mean, square, state, constants) + decay * weight;
                if comptime!(formula == Formula::Adam) {
                    store::<F, N>(weights, halves, at, weight - rate * direction);
                } else {
                    own += square_sum::<N>(weight);
                    wanted += square_sum::<N>(direction);
                }
            }
        }
    }
    if comptime!(formula == Formula::Lamb) {
        let own = sum_of_cube(own, plane);
        let wanted = sum_of_cube(wanted, plane);
        if UNIT_POS == 0 && chunk.end > 0 {
            let sums = sums.index_mut(0usize);
            sums[2 * CUBE_POS] = own;
            sums[2 * CUBE_POS + 1] = wanted;
        }
    }
}

/// A cube for each tensor, which adds up its chunks' sums.
#[cube(launch)]
pub fn lamb_trust(table: &[u32], sums: &[f32], trusts: &mut [f32], #[comptime] plane: usize) {
    let first = table[CUBE_POS * COLUMNS] as usize;
    let end = table[(CUBE_POS + 1) * COLUMNS] as usize;
    let mut own = 0.0f32;
    let mut wanted = 0.0f32;
    for chunk in range_stepped(first + UNIT_POS as usize, end, UNITS) {
        own += sums[2 * chunk];
        wanted += sums[2 * chunk + 1];
    }
    let own = sum_of_cube(own, plane);
    let wanted = sum_of_cube(wanted, plane);
    if UNIT_POS == 0 {
        trusts[CUBE_POS] = select(
            own > 0.0f32 && wanted > 0.0f32,
            (own / wanted).sqrt(),
            1.0f32,
        );
    }
}

#[cube(launch)]
pub fn lamb_apply<F: Float, N: Size>(
    table: &[u32],
    state: &[f32],
    trusts: &[f32],
    means: &[Floats<N>],
    squares: &[Floats<N>],
    weights: &mut [Floats<N>],
    halves: &mut Sequence<Box<[Vector<F, N>]>>,
    constants: &Constants,
    #[comptime] tensors: usize,
    #[define(F)] _element: ElemType,
) {
    let chunk = own_chunk(table, tensors);
    let decay = Floats::<N>::new(select(chunk.decays, constants.weight_decay, 0.0f32));
    if state[SKIPS] == 0.0f32 {
        for index in range_stepped(chunk.first, chunk.end, UNITS) {
            let at = chunk.offset + index;
            let rate = Floats::<N>::new(state[RATE] * trusts[chunk.tensor]);
            let weight = weights[at];
            let direction = ratio::<N>(means[at], squares[at], state, constants) + decay * weight;
            store::<F, N>(weights, halves, at, weight - rate * direction);
        }
    }
}
