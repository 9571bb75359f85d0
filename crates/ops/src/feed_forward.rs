//! A transformer's feed-forward block.

use crate::{
    Ops,
    host::Values,
    int8::Side,
    linear::Epilogue,
    tape::{Tape, input},
};
use burn::tensor::Tensor;
use burnmark_cpu::linear::{Activation, Linear};

impl Ops {
    /// Two dense layers with the exact GELU between them, in the run's precision.
    pub fn feed_forward(
        &self,
        x: Tensor<2>,
        weights: [Tensor<2>; 2],
        biases: [Tensor<1>; 2],
    ) -> Tensor<2> {
        let op = self.operator("feed_forward");
        let x = op.input(x);
        let (weights, biases) = (
            weights.map(|it| op.input(it)),
            biases.map(|it| op.input(it)),
        );
        if self.tuned_on_cpu("feed_forward") {
            return op.output(fused(self, x, weights, biases));
        }
        let ([up, down], [up_bias, down_bias]) = (weights, biases);
        let hidden = self.dense(x, up, Some(up_bias), Epilogue::Gelu);
        op.output(self.linear(hidden, down, Some(down_bias)))
    }
}

fn fused(ops: &Ops, x: Tensor<2>, weights: [Tensor<2>; 2], biases: [Tensor<1>; 2]) -> Tensor<2> {
    let ([up, down], [up_bias, down_bias]) =
        (weights.each_ref().map(input), biases.each_ref().map(input));
    let tape = Tape::new([input(&x), up, up_bias, down, down_bias]);
    let rows = x.dims()[0];
    let [first, second] = weights.each_ref().map(|weight| {
        let [outputs, inputs] = weight.dims();
        Linear {
            rows,
            inputs,
            outputs,
        }
    });
    let (x, [up, down], biases) = (
        Values::of(x),
        weights.map(Values::of),
        biases.map(Values::of),
    );
    let training = tape.wanted().contains(&true);
    if let Some(output) = ops.int8_feed_forward(&x, [&up, &down], &biases) {
        return output.into_tensor();
    }
    let (hidden, slopes) = ops.with_factor(&up, rows, |factor| {
        first.forward_with_gelu_by(&x, factor, &biases[0], training)
    });
    ops.observe(&up, Side::Input, &x);
    ops.observe(&down, Side::Input, &hidden);
    let output = ops.with_factor(&down, rows, |factor| {
        second.forward_by(&hidden, factor, Some(&biases[1]), Activation::None)
    });
    tape.finish(
        Values::new(output, [rows, second.outputs]),
        move |gradient| {
            let parameter_gradients = |layer: Linear, gradient: &[f32], input: &[f32]| {
                let weight = layer.weight_gradient(gradient, input);
                [
                    Values::new(weight, [layer.outputs, layer.inputs]),
                    Values::new(layer.bias_gradient(gradient), [layer.outputs]),
                ]
            };
            let [down_weight, down_bias] = parameter_gradients(second, &gradient, &hidden);
            // Freed first, so that its memory can take the gradient of the same size.
            drop(hidden);
            let slopes = slopes.expect("kept whenever a gradient is wanted");
            let gradient = second.input_gradient_through(&gradient, &down, &slopes);
            drop(slopes);
            let [up_weight, up_bias] = parameter_gradients(first, &gradient, &x);
            let x = Values::new(first.input_gradient(&gradient, &up), x.shape());
            [x, up_weight, up_bias, down_weight, down_bias].map(Some)
        },
    )
}
