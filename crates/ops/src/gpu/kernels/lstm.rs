//! All that one step of an LSTM does beside its product. A unit takes one cell of one sequence.

use cubecl::prelude::*;

/// Each step keeps its four gates and the cell before it.
pub const KEPT: usize = 5;

#[derive(CubeLaunch, CubeType)]
pub struct Step {
    pub sequences: usize,
    pub length: usize,
    pub width: usize,
    /// Its place in the sequence.
    pub step: usize,
    /// The steps that this pass has done before it.
    pub done: usize,
}

/// Clamped, since WGSL has no infinities.
#[cube]
fn sigmoid(x: f32) -> f32 {
    1.0f32 / (1.0f32 + f32::exp(select(x < -80.0f32, 80.0f32, -x)))
}

#[cube]
fn tanh(x: f32) -> f32 {
    sigmoid(x + x) * 2.0f32 - 1.0f32
}

/// `product` is of the hidden values. The last step also puts `state` at the end of `output`.
#[cube(launch)]
pub fn lstm_cell(
    gates: &[f32],
    product: &[f32],
    mask: &[f32],
    state: &mut [f32],
    output: &mut [f32],
    kept: &mut [f32],
    earlier_hidden: &mut [f32],
    at: &Step,
    #[comptime] is_training: bool,
) {
    let (width, units) = (at.width, at.sequences * at.width);
    if ABSOLUTE_POS < units {
        let (sequence, column) = (ABSOLUTE_POS / width, ABSOLUTE_POS % width);
        let row = sequence * at.length + at.step;
        let (own, recurrent) = (4 * row * width + column, 4 * sequence * width + column);
        let input = sigmoid(gates[own] + product[recurrent]);
        let forget = sigmoid(gates[own + width] + product[recurrent + width]);
        let candidate = tanh(gates[own + 2 * width] + product[recurrent + 2 * width]);
        let outlet = sigmoid(gates[own + 3 * width] + product[recurrent + 3 * width]);
        let (old_hidden, old_cell) = (state[ABSOLUTE_POS], state[units + ABSOLUTE_POS]);
        if comptime!(is_training) {
            let first = KEPT * row * width + column;
            kept[first] = input;
            kept[first + width] = forget;
            kept[first + 2 * width] = candidate;
            kept[first + 3 * width] = outlet;
            kept[first + 4 * width] = old_cell;
            earlier_hidden[row * width + column] = old_hidden;
        }
        let is_real = mask[row] != 0.0;
        let cell = select(is_real, forget * old_cell + input * candidate, old_cell);
        let hidden = select(is_real, outlet * tanh(cell), old_hidden);
        state[ABSOLUTE_POS] = hidden;
        state[units + ABSOLUTE_POS] = cell;
        output[row * width + column] = select(is_real, hidden, 0.0f32);
        if at.done + 1 == at.length {
            output[at.length * units + ABSOLUTE_POS] = hidden;
            output[(at.length + 1) * units + ABSOLUTE_POS] = cell;
        }
    }
}

/// `product` is of the step before's `slopes`. `to_state` holds what bypasses that product.
#[cube(launch)]
pub fn lstm_cell_backward(
    kept: &[f32],
    incoming: &[f32],
    product: &[f32],
    mask: &[f32],
    to_state: &mut [f32],
    to_gates: &mut [f32],
    slopes: &mut [f32],
    at: &Step,
) {
    let (width, units) = (at.width, at.sequences * at.width);
    if ABSOLUTE_POS < units {
        let (sequence, column) = (ABSOLUTE_POS / width, ABSOLUTE_POS % width);
        let row = sequence * at.length + at.step;
        let mut later_hidden = incoming[at.length * units + ABSOLUTE_POS];
        let mut later_cell = incoming[(at.length + 1) * units + ABSOLUTE_POS];
        if at.done > 0 {
            later_hidden = to_state[ABSOLUTE_POS] + product[ABSOLUTE_POS];
            later_cell = to_state[units + ABSOLUTE_POS];
        }
        let first = KEPT * row * width + column;
        let (input, forget) = (kept[first], kept[first + width]);
        let (candidate, outlet) = (kept[first + 2 * width], kept[first + 3 * width]);
        let old_cell = kept[first + 4 * width];
        let squashed = tanh(forget * old_cell + input * candidate);
        let is_real = mask[row] != 0.0;
        let to_hidden = select(
            is_real,
            later_hidden + incoming[row * width + column],
            0.0f32,
        );
        let through = to_hidden * outlet * (1.0 - squashed * squashed);
        let to_cell = select(is_real, later_cell + through, 0.0f32);
        to_state[ABSOLUTE_POS] = select(is_real, 0.0f32, later_hidden);
        to_state[units + ABSOLUTE_POS] = select(is_real, to_cell * forget, later_cell);
        let mut found = Array::<f32>::new(4usize);
        found[0] = to_cell * candidate * input * (1.0 - input);
        found[1] = to_cell * old_cell * forget * (1.0 - forget);
        found[2] = to_cell * input * (1.0 - candidate * candidate);
        found[3] = to_hidden * squashed * outlet * (1.0 - outlet);
        #[unroll]
        for gate in 0..4usize {
            to_gates[(4 * row + gate) * width + column] = found[gate];
            slopes[(4 * sequence + gate) * width + column] = found[gate];
        }
    }
}
