//! Dense layers. Weights are [outputs, inputs], as in PyTorch.

#[cfg(feature = "gpu")]
use crate::gpu;
use crate::{
    Ops,
    host::Values,
    tape::{Tape, input},
};
use burn::tensor::{Tensor, activation::relu, module};
use burnmark_cpu::linear::{Activation, Linear};

impl Ops {
    /// `x · weightᵀ + bias` over the last dimension, in the run's precision.
    pub fn linear<const D: usize>(
        &self,
        x: Tensor<D>,
        weight: Tensor<2>,
        bias: Option<Tensor<1>>,
    ) -> Tensor<D> {
        let op = self.operator("linear");
        let (x, weight, bias) = (op.input(x), op.input(weight), bias.map(|it| op.input(it)));
        if self.tuned_on_cpu("linear") {
            return op.output(fused(x, weight, bias, Activation::None));
        }
        #[cfg(feature = "gpu")]
        if let Some(bias) = bias.clone().filter(|_| self.tuned_on_gpu("linear")) {
            return op.output(gpu::linear::linear(self.lowered(x), weight, bias, None));
        }
        let bias = bias.map(|bias| self.lowered(bias));
        let ([outputs, inputs], weight) = (weight.dims(), self.lowered(weight));
        // Burn 0.22's fusion misreads the gradient of a transposed row, which then spoils the update.
        let weight = match outputs {
            1 => weight.reshape([inputs, 1]),
            _ => weight.transpose(),
        };
        op.output(module::linear(self.lowered(x), weight, bias))
    }

    /// [`Ops::linear`], then ReLU, then dropout.
    pub fn linear_relu_dropout<const D: usize>(
        &self,
        x: Tensor<D>,
        weight: Tensor<2>,
        bias: Option<Tensor<1>>,
        dropout: f64,
    ) -> Tensor<D> {
        let op = self.operator("linear");
        let (x, weight, bias) = (op.input(x), op.input(weight), bias.map(|it| op.input(it)));
        if self.tuned_on_cpu("linear_relu_dropout") {
            let relu = Activation::Relu(self.next_mask(dropout));
            return op.output(fused(x, weight, bias, relu));
        }
        #[cfg(feature = "gpu")]
        if let Some(bias) = bias
            .clone()
            .filter(|_| self.tuned_on_gpu("linear_relu_dropout"))
        {
            let relu = gpu::linear::Activation::Relu(self.next_mask(dropout));
            return op.output(gpu::linear::linear(
                self.lowered(x),
                weight,
                bias,
                Some(relu),
            ));
        }
        op.output(self.stock_dropout(relu(self.linear(x, weight, bias)), dropout))
    }
}

fn fused<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<2>,
    bias: Option<Tensor<1>>,
    activation: Activation,
) -> Tensor<D> {
    let tape = Tape::new([input(&x), input(&weight), bias.as_ref().and_then(input)]);
    let [x_wanted, weight_wanted, bias_wanted] = tape.wanted();
    let [outputs, inputs] = weight.dims();
    let mut output_shape = x.dims();
    output_shape[D - 1] = outputs;
    let (x, weight, bias) = (Values::of(x), Values::of(weight), bias.map(Values::of));
    let layer = Linear {
        rows: x.len() / inputs,
        inputs,
        outputs,
    };
    let output = Values::new(
        layer.forward(&x, &weight, bias.as_deref(), activation),
        output_shape,
    );
    let relu = match activation {
        Activation::Relu(mask) => Some((output.clone(), mask)),
        Activation::None => None,
    };
    tape.finish(output, move |mut gradient| {
        let bias_gradient = match relu {
            Some((output, mask)) => Some(layer.relu_backward(gradient.make_mut(), &output, mask)),
            None => bias_wanted.then(|| layer.bias_gradient(&gradient)),
        };
        let weight_gradient = weight_wanted.then(|| layer.weight_gradient(&gradient, &x));
        let x_shape = x.shape();
        // Freed first, so that its memory can take the gradient of the same size.
        drop(x);
        [
            x_wanted.then(|| Values::new(layer.input_gradient(&gradient, &weight), x_shape)),
            weight_gradient.map(|values| Values::new(values, [outputs, inputs])),
            bias_gradient.map(|values| Values::new(values, [outputs])),
        ]
    })
}
