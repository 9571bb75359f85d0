//! A convolution without padding, with its bias and ReLU.

use super::{TO_CHANNELS_FIRST, TO_CHANNELS_LAST};
use crate::{
    Ops,
    host::Values,
    tape::{Tape, input},
};
use burn::tensor::{Tensor, activation::relu, module, ops::ConvOptions};
use burnmark_cpu::conv::Unpadded;

impl Ops {
    /// Takes and gives [images, height, width, channels]. The weight is [filters, channels, kernel, kernel].
    pub fn unpadded_conv_relu(
        &self,
        x: Tensor<4>,
        weight: Tensor<4>,
        bias: Tensor<1>,
        stride: usize,
    ) -> Tensor<4> {
        let op = self.operator("conv");
        let (x, weight, bias) = (op.input(x), op.input(weight), op.input(bias));
        if !(Unpadded::takes(weight.dims()[0], x.dims()[3])
            && self.tuned_on_cpu("unpadded_conv_relu"))
        {
            let (x, options) = (
                self.lowered(x).permute(TO_CHANNELS_FIRST),
                ConvOptions::new([stride; 2], [0; 2], [1; 2], 1),
            );
            let maps = module::conv2d(x, self.lowered(weight), Some(self.lowered(bias)), options);
            return op.output(relu(maps).permute(TO_CHANNELS_LAST));
        }
        let (tape, [filters, _, kernel, _]) = (
            Tape::new([input(&x), input(&weight), input(&bias)]),
            weight.dims(),
        );
        let (conv, [x_wanted, ..]) = (
            Unpadded {
                shape: x.dims(),
                filters,
                kernel,
                stride,
            },
            tape.wanted(),
        );
        let (x, weight) = (Values::of(x), Values::of(weight));
        let output = Values::new(
            conv.forward(&x, &weight, &Values::of(bias)),
            conv.output_shape(),
        );
        op.output(tape.finish(output.clone(), move |mut gradient| {
            let to_bias = conv
                .dense()
                .relu_backward(gradient.make_mut(), &output, None);
            [
                x_wanted.then(|| Values::new(conv.input_gradient(&gradient, &weight), x.shape())),
                Some(Values::new(
                    conv.weight_gradient(&gradient, &x),
                    weight.shape(),
                )),
                Some(Values::new(to_bias, [filters])),
            ]
        }))
    }
}
