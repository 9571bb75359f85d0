//! What gated residual networks do between their products. On a GPU, Burn's fusion joins these.

use crate::{
    Ops,
    host::Values,
    tape::{Tape, input},
};
use burn::tensor::{DType, Tensor, activation};
use burnmark_cpu::gates as kernel;

impl Ops {
    /// `elu(x + context)`, where each row of `context` serves as many rows of `x` in turn.
    pub(crate) fn elu(&self, x: Tensor<2>, context: Option<Tensor<2>>) -> Tensor<2> {
        let op = self.operator("elu");
        let (x, context) = (op.input(x), context.map(|it| op.input(it)));
        let (shape @ [rows, width], contexts) = (x.dims(), context.as_ref().map(|it| it.dims()[0]));
        if !self.tuned_on_cpu("elu") {
            let sum = match context.zip(contexts) {
                Some((context, count)) => (x.reshape([count, rows / count, width])
                    + context.unsqueeze_dim(1))
                .reshape(shape),
                None => x,
            };
            return op.output(activation::elu(sum, 1.0));
        }
        let tape = Tape::new([input(&x), context.as_ref().and_then(input)]);
        let mut output = Values::of(x);
        kernel::elu(output.make_mut(), width, context.map(Values::of).as_deref());
        op.output(tape.finish(output.clone(), move |mut gradient| {
            let sums = kernel::elu_backward(gradient.make_mut(), &output, width, contexts);
            [
                Some(gradient),
                contexts.map(|count| Values::new(sums, [count, width])),
            ]
        }))
    }

    /// The first half of each row, times the sigmoid of the second.
    pub(crate) fn glu(&self, x: Tensor<2>) -> Tensor<2> {
        let op = self.operator("glu");
        let x = op.input(x);
        if !self.tuned_on_cpu("glu") {
            return op.output(activation::glu(x, 1));
        }
        let (tape, [rows, both]) = (Tape::new([input(&x)]), x.dims());
        let (mut x, width) = (Values::of(x), both / 2);
        let output = Values::new(kernel::glu(&x, width), [rows, width]);
        op.output(tape.finish(output, move |gradient| {
            kernel::glu_backward(x.make_mut(), &gradient, width);
            [Some(x)]
        }))
    }

    /// `sum + x * factors`, with one factor for each row: [rows, 1].
    pub fn add_scaled(
        &self,
        sum: Option<Tensor<2>>,
        x: Tensor<2>,
        factors: Tensor<2>,
    ) -> Tensor<2> {
        let op = self.operator("add_scaled");
        let (sum, x, factors) = (sum.map(|it| op.input(it)), op.input(x), op.input(factors));
        if !self.tuned_on_cpu("add_scaled") {
            return op.output(sum.into_iter().fold(x * factors, Tensor::add));
        }
        let (tape, shape) = (
            Tape::new([sum.as_ref().and_then(input), input(&x), input(&factors)]),
            x.dims(),
        );
        let (x, factors) = (Values::of(x), Values::of(factors));
        let output = kernel::add_scaled(sum.map(Values::of).as_deref(), &x, &factors);
        op.output(tape.finish(Values::new(output, shape), move |gradient| {
            let to_x = Values::new(kernel::add_scaled(None, &gradient, &factors), shape);
            let to_factors = Values::new(
                kernel::row_products(&gradient, &x, shape[1]),
                factors.shape(),
            );
            [gradient, to_x, to_factors].map(Some)
        }))
    }

    /// Over the last dimension, in f32.
    pub fn softmax<const D: usize>(&self, x: Tensor<D>) -> Tensor<D> {
        let op = self.operator("softmax");
        let x = op.input(x).cast(DType::F32);
        if !self.tuned_on_cpu("softmax") {
            return op.output(activation::softmax(x, D - 1));
        }
        let (tape, width) = (Tape::new([input(&x)]), x.dims()[D - 1]);
        let mut shares = Values::of(x);
        kernel::softmax_rows(shares.make_mut(), width);
        op.output(tape.finish(shares.clone(), move |mut gradient| {
            kernel::softmax_rows_backward(gradient.make_mut(), &shares, width);
            [Some(gradient)]
        }))
    }
}
