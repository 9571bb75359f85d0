//! The blocks of the Temporal Fusion Transformer. Activations are [rows, width].

use crate::{
    Ops,
    host::Values,
    tape::{Tape, input},
};
use burn::tensor::{DType, Tensor};
use burnmark_cpu::gated_residual::GatedResidual;

/// A dense layer's weight and bias.
type Layer = (Tensor<2>, Tensor<1>);

/// `layer_norm(residual + glu(linear(dropout(x))))`.
pub struct Gate {
    pub linear: Layer,
    pub norm: [Tensor<1>; 2],
    pub epsilon: f64,
    pub dropout: f64,
}

impl Ops {
    pub fn gate(&self, x: Tensor<2>, residual: Tensor<2>, gate: Gate) -> Tensor<2> {
        let (weight, bias) = gate.linear;
        let gated = self.glu(self.linear(self.dropout(x, gate.dropout), weight, Some(bias)));
        let terms = [gated, residual.cast(DType::F32)];
        self.add_norm(terms, gate.norm, gate.epsilon, 0.0)
    }

    /// `gate` over `second(elu(first(x) + context))`. Each row of `context` serves as many rows of
    /// `x` in turn. The residual is `skip`, or else `x`.
    pub fn gated_residual(
        &self,
        x: Tensor<2>,
        context: Option<Tensor<2>>,
        skip: Option<Tensor<2>>,
        [first, second]: [Layer; 2],
        gate: Gate,
    ) -> Tensor<2> {
        let is_square = first.0.dims() == second.0.dims();
        if skip.is_none() && is_square && self.tuned_on_cpu("gated_residual") {
            let op = self.operator("gated_residual");
            let (x, context) = (op.input(x), context.map(|it| op.input(it)));
            let layers = [first, second, gate.linear];
            let layers = layers.map(|(weight, bias)| (op.input(weight), op.input(bias)));
            let norm = gate.norm.map(|it| op.input(it));
            return op.output(self.in_blocks(x, context, layers, norm, gate.epsilon, gate.dropout));
        }
        let hidden = self.elu(self.linear(x.clone(), first.0, Some(first.1)), context);
        let hidden = self.linear(hidden, second.0, Some(second.1));
        self.gate(hidden, skip.unwrap_or(x), gate)
    }

    fn in_blocks(
        &self,
        x: Tensor<2>,
        context: Option<Tensor<2>>,
        layers: [Layer; 3],
        [scale, shift]: [Tensor<1>; 2],
        epsilon: f64,
        dropout: f64,
    ) -> Tensor<2> {
        let [first, second, gate] = layers;
        let tape = Tape::new([
            input(&x),
            context.as_ref().and_then(input),
            input(&first.0),
            input(&second.0),
            input(&gate.0),
            input(&scale),
            input(&first.1),
            input(&second.1),
            input(&gate.1),
            input(&shift),
        ]);
        let (shape @ [_, width], dropout) = (x.dims(), self.next_mask(dropout));
        let context = context.map_or_else(|| Values::new(vec![0.0; width], [1, width]), Values::of);
        let (x, contexts) = (Values::of(x), context.len() / width);
        let [a, b, c] = [first.0, second.0, gate.0].map(Values::of);
        let weights = [a, b, c, Values::of(scale)];
        let biases = [first.1, second.1, gate.1, shift].map(Values::of);
        let network = GatedResidual {
            input: &x,
            weights: slices(&weights),
            contexts,
            dropout,
        };
        let training = tape.wanted().contains(&true);
        let (output, kept) = network.forward(&context, slices(&biases), epsilon as f32, training);
        tape.finish(Values::new(output, shape), move |mut gradient| {
            let network = GatedResidual {
                input: &x,
                weights: slices(&weights),
                contexts,
                dropout,
            };
            let found = network.backward(kept, gradient.make_mut());
            let values = [found.contexts].into_iter().chain(found.weights);
            let shapes = [&context].into_iter().chain(&weights).chain(&biases);
            let others = (values.chain(found.biases).zip(shapes))
                .map(|(values, like)| Values::new(values, like.shape()));
            let mut all = [gradient].into_iter().chain(others);
            [(); 10].map(|()| all.next())
        })
    }
}

fn slices(values: &[Values; 4]) -> [&[f32]; 4] {
    values.each_ref().map(|it| &**it)
}
