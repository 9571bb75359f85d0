//! Dense layers. Weights are [outputs, inputs], as in PyTorch.

use crate::{
    Ops,
    host::Values,
    int8::Side,
    tape::{Tape, input},
};
#[cfg(feature = "gpu")]
use crate::{
    arms::{Arm, Contest},
    gpu,
};
use burn::tensor::{
    Tensor,
    activation::{gelu, relu},
    module,
};
use burnmark_cpu::linear::{Activation, Linear};

/// What follows a dense layer's product and bias.
#[derive(Clone, Copy)]
pub(crate) enum Epilogue {
    None,
    /// And then dropout, with this probability.
    Relu(f64),
    Gelu,
}

#[cfg(feature = "gpu")]
pub(crate) static CONTEST: Contest = Contest {
    operator: "linear",
    arms: &[Arm::Ours, Arm::CublasLt],
    obstacle: |ops, arm, _| gpu::libraries::obstacle(ops, arm),
    call: |ops, case, inputs| {
        let ([rows], [width, outputs, epilogue]) = (case.sizes(), case.exact());
        let epilogue = [
            Epilogue::None,
            Epilogue::Relu(case.dropout()),
            Epilogue::Gelu,
        ][epilogue];
        let (x, weight) = (
            inputs.lowered([rows, width]),
            inputs.weights([outputs, width]),
        );
        let bias = Some(inputs.floats([outputs]));
        ops.dense(x, weight, bias, epilogue).into_dispatch()
    },
};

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
        op.output(match self.tuned_on_cpu("linear") {
            true => fused(self, x, weight, bias, Activation::None),
            false => self.dense(x, weight, bias, Epilogue::None),
        })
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
        op.output(match self.tuned_on_cpu("linear_relu_dropout") {
            true => fused(
                self,
                x,
                weight,
                bias,
                Activation::Relu(self.next_mask(dropout)),
            ),
            false => self.dense(x, weight, bias, Epilogue::Relu(dropout)),
        })
    }

    /// A dense layer on any arm but that for `cpu`.
    pub(crate) fn dense<const D: usize>(
        &self,
        x: Tensor<D>,
        weight: Tensor<2>,
        bias: Option<Tensor<1>>,
        epilogue: Epilogue,
    ) -> Tensor<D> {
        let [outputs, inputs] = weight.dims();
        #[cfg(feature = "gpu")]
        if let Some(bias) = bias.clone() {
            let kind = match epilogue {
                Epilogue::None => 0,
                Epilogue::Relu(_) => 1,
                Epilogue::Gelu => 2,
            };
            let (rows, training) = (x.shape().num_elements() / inputs, weight.is_autodiff());
            let arm = self.arm(&CONTEST, [rows], [inputs, outputs, kind], training);
            if arm != Arm::Stock {
                let activation = match epilogue {
                    Epilogue::None => None,
                    Epilogue::Relu(dropout) => {
                        Some(gpu::linear::Activation::Relu(self.next_gpu_mask(dropout)))
                    }
                    Epilogue::Gelu => Some(gpu::linear::Activation::Gelu),
                };
                let linear = match arm {
                    Arm::CublasLt => gpu::linear::linear_by_library,
                    _ => gpu::linear::linear,
                };
                return linear(self, self.lowered(x), weight, bias, activation);
            }
        }
        let (bias, weight) = (bias.map(|bias| self.lowered(bias)), self.lowered(weight));
        // Burn 0.22's fusion misreads the gradient of a transposed row, which then spoils the update.
        let weight = match outputs {
            1 => weight.reshape([inputs, 1]),
            _ => weight.transpose(),
        };
        let output = module::linear(self.lowered(x), weight, bias);
        match epilogue {
            Epilogue::None => output,
            Epilogue::Relu(dropout) => self.stock_dropout(relu(output), dropout),
            Epilogue::Gelu => gelu(output),
        }
    }
}

fn fused<const D: usize>(
    ops: &Ops,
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
    if let Activation::None = activation {
        if let Some(output) = ops.int8_linear(&x, &weight, bias.as_deref()) {
            return output.into_tensor::<2>().reshape(output_shape);
        }
        ops.observe(&weight, Side::Input, &x);
    }
    let output = ops.with_factor(&weight, layer.rows, |factor| {
        layer.forward_by(&x, factor, bias.as_deref(), activation)
    });
    let output = Values::new(output, output_shape);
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
