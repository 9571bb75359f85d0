//! A classifier over a vocabulary, together with its loss.

use crate::{
    Ops,
    host::Values,
    tape::{Tape, input},
};
use burn::tensor::{Int, Tensor};
use burnmark_cpu::{
    cross_entropy::smoothed_losses_and_slopes,
    gemm::{Matrix, Product},
    linear::{Activation, Linear},
};

impl Ops {
    /// The cross-entropy of each row of `x · weightᵀ + bias` against its label, in f32.
    pub fn linear_cross_entropy(
        &self,
        x: Tensor<2>,
        weight: Tensor<2>,
        bias: Tensor<1>,
        labels: Tensor<1, Int>,
    ) -> Tensor<1> {
        self.smoothed_linear_cross_entropy(x, weight, bias, labels, 0.0)
    }

    /// The same, with the share `smoothing` of each label spread over all classes.
    pub fn smoothed_linear_cross_entropy(
        &self,
        x: Tensor<2>,
        weight: Tensor<2>,
        bias: Tensor<1>,
        labels: Tensor<1, Int>,
        smoothing: f64,
    ) -> Tensor<1> {
        let op = self.operator("linear_cross_entropy");
        let (x, weight, bias) = (op.input(x), op.input(weight), op.input(bias));
        if !self.tuned_on_cpu("linear_cross_entropy") {
            return op.output(self.cross_entropies(
                self.linear(x, weight, Some(bias)),
                labels,
                smoothing,
            ));
        }
        let tape = Tape::new([input(&x), input(&weight), input(&bias)]);
        let ([rows, inputs], [outputs]) = (x.dims(), bias.dims());
        let layer = Linear {
            rows,
            inputs,
            outputs,
        };
        let (x, weight) = (Values::of(x), Values::of(weight));
        // The logits become their own gradient, so there is only ever one matrix of this size.
        let mut slopes = layer.forward(&x, &weight, Some(&Values::of(bias)), Activation::None);
        let losses = smoothed_losses_and_slopes(
            &mut slopes,
            outputs,
            &Values::of_ints(labels),
            smoothing as f32,
        );
        op.output(tape.finish(Values::new(losses, [rows]), move |gradient| {
            // Each row's factor goes on the narrow side of the products.
            let scaled = |mut values: Vec<f32>| {
                for (row, factor) in values.chunks_exact_mut(inputs).zip(gradient.iter()) {
                    row.iter_mut().for_each(|value| *value *= factor);
                }
                values
            };
            let sums = Product::new(
                Matrix::new(&gradient, 1, rows),
                Matrix::new(&slopes, rows, outputs),
            );
            [
                Values::new(scaled(layer.input_gradient(&slopes, &weight)), x.shape()),
                Values::new(
                    layer.weight_gradient(&slopes, &scaled(x.to_vec())),
                    weight.shape(),
                ),
                Values::new(sums.to_vec(), [outputs]),
            ]
            .map(Some)
        }))
    }
}
