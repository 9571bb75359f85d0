//! A dense layer with one output, whose inputs are never copied side by side.

use super::{
    OnGpu,
    kernels::wide::logit as kernels,
    launch::{arg, cube, element, floats, queue},
    layout::{Layout, vector_size},
};
use crate::tape::{Tape, input};
use burn::tensor::Tensor;
use burn_cubecl::tensor::CubeTensor;

/// The shape of the two together, the size of their vectors, and those in a row of `left`.
fn sizes(left: &CubeTensor, right: &CubeTensor) -> ([usize; 2], usize, usize) {
    let ([rows, first], [_, second]) = (left.meta.shape().dims(), right.meta.shape().dims());
    let vector = vector_size(left, first | second);
    ([rows, first + second], vector, first / vector)
}

/// `left` and `right` have one type. All else is f32.
pub fn logit([left, right]: [Tensor<2>; 2], weight: Tensor<2>, bias: Tensor<1>) -> Tensor<2> {
    let tape = Tape::new([input(&left), input(&right), input(&weight), input(&bias)]);
    let outputs = [floats([left.dims()[0], 1])];
    let [left, right, weight] = [left, right, weight].map(OnGpu::of);
    let inputs = [left.clone(), right.clone(), weight.clone(), OnGpu::of(bias)];
    let gradients = inputs.each_ref().map(OnGpu::spec);
    let [output] = queue(
        "logit",
        inputs,
        outputs,
        |[left, right, weight, bias], [output]| {
            let (shape, vector, left_columns) = sizes(left, right);
            let layout = Layout::of_rows(left, shape, vector);
            kernels::logit::launch(
                layout.client(),
                layout.count(),
                cube(),
                vector,
                arg(left),
                arg(right),
                arg(weight),
                arg(bias),
                arg(output),
                layout.grid(),
                left_columns,
                element(left),
            );
        },
    );
    tape.finish(output, move |incoming| {
        let inputs = [left, right, weight, incoming];
        queue("logit_backward", inputs, gradients, backward).map(Some)
    })
}

fn backward(
    [left, right, weight, incoming]: &[CubeTensor; 4],
    [to_left, to_right, to_weight, to_bias]: &[CubeTensor; 4],
) {
    let (shape, vector, left_columns) = sizes(left, right);
    let layout = Layout::of_columns(left, shape, vector);
    let (partial, last) = (layout.partial_sums(2), layout.totals());
    kernels::logit_backward::launch(
        layout.client(),
        layout.count(),
        cube(),
        vector,
        arg(left),
        arg(right),
        arg(weight),
        arg(incoming),
        arg(to_left),
        arg(to_right),
        arg(&partial),
        layout.grid(),
        left_columns,
        element(left),
    );
    kernels::logit_totals::launch(
        last.client(),
        last.count(),
        cube(),
        last.vector,
        arg(&partial),
        arg(to_weight),
        arg(to_bias),
        last.grid(),
    );
}
