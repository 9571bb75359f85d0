//! Dropout, the residual connection and layer norm.

use super::{
    Mask, OnGpu,
    kernels::wide::norm as kernels,
    keys::draw,
    launch::{arg, cube, element, floats, queue},
    layout::Layout,
};
use crate::tape::{Tape, input};
use burn::tensor::Tensor;
use burn_cubecl::tensor::CubeTensor;
use cubecl::CubeCount;

/// A cube keeps a whole row in its registers.
pub const WIDEST: usize = 8192;

/// All but `x` are f32, and so is the result.
pub fn add_norm(
    [x, residual]: [Tensor<2>; 2],
    [weight, bias]: [Tensor<1>; 2],
    epsilon: f32,
    mask: Option<Mask>,
) -> Tensor<2> {
    let tape = Tape::new([input(&x), input(&residual), input(&weight), input(&bias)]);
    let ([rows, width], x, weight) = (x.dims(), OnGpu::of(x), OnGpu::of(weight));
    let (is_training, matrix) = (tape.wanted().contains(&true), floats([rows, width]));
    let gradients = [x.spec(), matrix.clone(), floats([width]), floats([width])];
    let kept = floats([if is_training { rows } else { 1 }, width]);
    let (inputs, same_mask) = (
        [x, OnGpu::of(residual), weight.clone(), OnGpu::of(bias)],
        mask.clone(),
    );
    let [output, normalized, scales] = queue(
        "add_norm",
        inputs,
        [matrix, kept, floats([rows])],
        move |[x, residual, weight, bias], [output, normalized, scales]| {
            let layout = Layout::by_rows(x);
            kernels::residual_norm::launch(
                layout.client(),
                layout.count(),
                cube(),
                layout.vector,
                arg(x),
                arg(residual),
                arg(weight),
                arg(bias),
                arg(output),
                arg(normalized),
                arg(scales),
                layout.grid(),
                draw(&mask),
                epsilon,
                layout.steps(),
                is_training,
                element(x),
            );
        },
    );
    tape.finish(output, move |incoming| {
        let inputs = [incoming, normalized, scales, weight];
        let fill = move |inputs: &_, outputs: &_| backward(inputs, outputs, &same_mask);
        queue("add_norm_backward", inputs, gradients, fill).map(Some)
    })
}

fn backward(
    [incoming, normalized, scales, weight]: &[CubeTensor; 4],
    [to_x, to_residual, to_weight, to_bias]: &[CubeTensor; 4],
    mask: &Option<Mask>,
) {
    let layout = Layout::by_rows(to_x);
    let partial = layout.partial_sums(2);
    kernels::residual_norm_backward::launch(
        layout.client(),
        CubeCount::new_1d(layout.parts as u32),
        cube(),
        layout.vector,
        arg(incoming),
        arg(normalized),
        arg(scales),
        arg(weight),
        arg(to_x),
        arg(to_residual),
        arg(&partial),
        layout.grid(),
        draw(mask),
        layout.steps(),
        element(to_x),
    );
    layout.add_parts_of_two(&partial, [to_weight, to_bias]);
}
