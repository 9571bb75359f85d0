//! TextCNN's convolution, with what follows it.

use crate::{
    Ops,
    host::Values,
    tape::{Tape, input},
};
use burn::tensor::{DType, Tensor, activation::relu, module, ops::ConvOptions};
use burnmark_cpu::text_conv::TextConv;

impl Ops {
    /// A convolution along `words`, [texts, length, width], then ReLU and each filter's maximum:
    /// [texts, filters], in f32. The weight is [filters, width, window]. `start_bias` is
    /// [texts, length], and is added to the windows that begin there.
    pub fn text_conv(
        &self,
        words: Tensor<3>,
        weight: Tensor<3>,
        bias: Tensor<1>,
        start_bias: Tensor<2>,
    ) -> Tensor<2> {
        let op = self.operator("text_conv");
        let (words, weight, bias) = (op.input(words), op.input(weight), op.input(bias));
        let ([texts, length, width], shape @ [filters, _, window]) = (words.dims(), weight.dims());
        if !self.tuned_on_cpu("text_conv") {
            let (words, options) = (
                self.lowered(words).swap_dims(1, 2),
                ConvOptions::new([1], [0], [1], 1),
            );
            let maps = module::conv1d(
                words,
                self.lowered(weight),
                Some(self.lowered(bias)),
                options,
            );
            let start_bias = start_bias
                .narrow(1, 0, length + 1 - window)
                .unsqueeze_dim(1);
            return op.output(relu(
                (maps.cast(DType::F32) + start_bias)
                    .max_dim(2)
                    .squeeze_dim(2),
            ));
        }
        let tape = Tape::new([input(&words), input(&weight), input(&bias)]);
        let (conv, [words_wanted, ..]) = (
            TextConv {
                texts,
                length,
                width,
                window,
                filters,
            },
            tape.wanted(),
        );
        let words = Values::of(words);
        let (output, winners) = conv.forward(
            &words,
            &Values::of(weight),
            &Values::of(bias),
            &Values::of(start_bias),
        );
        op.output(
            tape.finish(Values::new(output, [texts, filters]), move |gradient| {
                let [to_weight, to_bias] = conv.parameter_gradients(&winners, &gradient, &words);
                [
                    words_wanted.then(|| {
                        Values::new(conv.input_gradient(&winners, &gradient), words.shape())
                    }),
                    Some(Values::new(to_weight, shape)),
                    Some(Values::new(to_bias, [filters])),
                ]
            }),
        )
    }
}
