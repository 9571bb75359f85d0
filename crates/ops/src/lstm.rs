//! The recurrence of an LSTM layer, with its four gates in one product. It runs in f32.

use crate::{
    Ops,
    host::Values,
    tape::{Tape, input},
};
#[cfg(feature = "gpu")]
use crate::{
    arms::{Arm, Contest},
    gpu,
};
use burn::tensor::{DType, Tensor, activation::sigmoid};
use burnmark_cpu::lstm::Lstm;

#[derive(Clone, Debug, Default)]
pub struct LstmOptions {
    /// [2 * sequences, width]: the hidden values above the cells. By default, zeros.
    pub state: Option<Tensor<2>>,
    /// [sequences, length], of ones and zeros. A step with a zero keeps the state, and gives zeros.
    pub mask: Option<Tensor<2>>,
    /// Whether it runs from the last step to the first.
    pub is_reversed: bool,
}

#[cfg(feature = "gpu")]
pub(crate) static CONTEST: Contest = Contest {
    operator: "lstm",
    arms: &[Arm::Ours],
    obstacle: |_, _, _| None,
    call: |ops, case, inputs| {
        let ([sequences, length], [width]) = (case.sizes(), case.exact());
        let gates = inputs.lowered([sequences, length, 4 * width]);
        let weight = inputs.weights([4 * width, width]);
        let mask = inputs.constant(|ops| {
            let coin = burn::tensor::Distribution::Bernoulli(0.8);
            Tensor::random([sequences, length], coin, (ops.device(), DType::F32))
        });
        let options = LstmOptions {
            state: Some(inputs.floats([2 * sequences, width])),
            mask: Some(mask),
            is_reversed: false,
        };
        let (outputs, state) = ops.lstm(gates, weight, options);
        Tensor::cat(vec![outputs.flatten(0, 1), state], 0).into_dispatch()
    },
};

impl Ops {
    /// From the projected inputs, [sequences, length, 4 * width], and the weight for the hidden
    /// values, to each step's output and the last state. The gates are in PyTorch's order.
    pub fn lstm(
        &self,
        gates: Tensor<3>,
        weight: Tensor<2>,
        options: LstmOptions,
    ) -> (Tensor<3>, Tensor<2>) {
        let ([sequences, length, _], [_, width]) = (gates.dims(), weight.dims());
        let zeros = || Tensor::zeros([2 * sequences, width], (&gates.device(), DType::F32));
        let state = options.state.unwrap_or_else(zeros);
        let op = self.operator("lstm");
        let (gates, weight, state) = (
            op.input(gates).cast(DType::F32),
            op.input(weight),
            op.input(state),
        );
        let (mask, is_reversed) = (options.mask, options.is_reversed);
        let both = match () {
            () if self.tuned_on_cpu("lstm") => {
                self.lstm_on_cpu(gates, weight, state, mask, is_reversed)
            }
            #[cfg(feature = "gpu")]
            () if self.arm(&CONTEST, [sequences, length], [width], weight.is_autodiff())
                == Arm::Ours =>
            {
                gpu::lstm::lstm(gates, weight, state, mask, is_reversed)
            }
            () => stock(gates, weight, state, mask, is_reversed),
        };
        let (both, steps) = (op.output(both), sequences * length);
        let outputs = both
            .clone()
            .narrow(0, 0, steps)
            .reshape([sequences, length, width]);
        (outputs, both.narrow(0, steps, 2 * sequences))
    }

    fn lstm_on_cpu(
        &self,
        gates: Tensor<3>,
        weight: Tensor<2>,
        state: Tensor<2>,
        mask: Option<Tensor<2>>,
        is_reversed: bool,
    ) -> Tensor<2> {
        let tape = Tape::new([input(&gates), input(&weight), input(&state)]);
        let ([sequences, length, _], [_, width]) = (gates.dims(), weight.dims());
        let (mut gates, weight, mask) =
            (Values::of(gates), Values::of(weight), mask.map(Values::of));
        let sizes = Lstm {
            sequences,
            length,
            width,
            mask: None,
            is_reversed,
        };
        let (output, history) = Lstm {
            mask: mask.as_deref(),
            ..sizes
        }
        .forward(
            gates.make_mut(),
            &self.packed(&weight),
            &Values::of(state),
            tape.wanted().contains(&true),
        );
        let output = Values::new(output, [sequences * (length + 2), width]);
        tape.finish(output, move |gradient| {
            let history = history.expect("kept whenever a gradient is wanted");
            let lstm = Lstm {
                mask: mask.as_deref(),
                ..sizes
            };
            let [to_weight, to_state] =
                lstm.backward(gates.make_mut(), &weight, &history, &gradient);
            let to_state = Values::new(to_state, [2 * sequences, width]);
            [gates, Values::new(to_weight, weight.shape()), to_state].map(Some)
        })
    }
}

/// Burn's own `Lstm` has no masks, and makes eight products a step.
fn stock(
    gates: Tensor<3>,
    weight: Tensor<2>,
    state: Tensor<2>,
    mask: Option<Tensor<2>>,
    is_reversed: bool,
) -> Tensor<2> {
    let ([sequences, _, _], [_, width]) = (gates.dims(), weight.dims());
    let [mut hidden, mut cells] =
        [0, 1].map(|half| state.clone().narrow(0, half * sequences, sequences));
    let (mut steps, weight) = (
        Vec::from_iter(steps_of(gates).into_iter().enumerate()),
        weight.transpose(),
    );
    if is_reversed {
        steps.reverse();
    }
    let mut outputs = Vec::from_iter(steps.into_iter().map(|(step, gates)| {
        let gates = gates + hidden.clone().matmul(weight.clone());
        let [input, forget, candidate, output] =
            [0, 1, 2, 3].map(|it| gates.clone().narrow(1, it * width, width));
        let new_cells = sigmoid(forget) * cells.clone() + sigmoid(input) * candidate.tanh();
        let output = sigmoid(output) * new_cells.clone().tanh();
        let Some(real) = mask.clone().map(|it| it.narrow(1, step, 1)) else {
            (hidden, cells) = (output.clone(), new_cells);
            return output;
        };
        let (output, kept) = (output * real.clone(), real.clone().neg() + 1.0);
        hidden = output.clone() + hidden.clone() * kept.clone();
        cells = new_cells * real + cells.clone() * kept;
        output
    }));
    if is_reversed {
        outputs.reverse();
    }
    Tensor::cat(
        vec![Tensor::stack::<3>(outputs, 1).flatten(0, 1), hidden, cells],
        0,
    )
}

/// By halves: a slice's gradient is as large as its whole, so slicing step by step is quadratic.
fn steps_of(gates: Tensor<3>) -> Vec<Tensor<2>> {
    let length = gates.dims()[1];
    if length == 1 {
        return vec![gates.squeeze_dim(1)];
    }
    let halves = [(0, length / 2), (length / 2, length - length / 2)];
    let steps = |(first, count)| steps_of(gates.clone().narrow(1, first, count));
    halves.into_iter().flat_map(steps).collect()
}
