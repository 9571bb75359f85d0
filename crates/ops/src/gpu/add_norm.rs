//! Dropout, the residual connection and layer norm.

use super::{
    OnGpu,
    kernels::rows as kernels,
    launch::{Matrix, arg, cube, dropout, element, floats, queue},
};
use crate::tape::{Tape, input};
use burn::tensor::Tensor;
use burnmark_cpu::dropout::Mask;

/// All but `x` are f32, and so is the result.
pub fn add_norm(
    [x, residual]: [Tensor<2>; 2],
    [weight, bias]: [Tensor<1>; 2],
    epsilon: f32,
    mask: Option<Mask>,
) -> Tensor<2> {
    let tape = Tape::new([input(&x), input(&residual), input(&weight), input(&bias)]);
    let ([rows, width], x, weight) = (x.dims(), OnGpu::of(x), OnGpu::of(weight));
    let gradients = [
        x.spec(),
        floats([rows, width]),
        floats([width]),
        floats([width]),
    ];
    let inputs = [x, OnGpu::of(residual), weight.clone(), OnGpu::of(bias)];
    let outputs = [floats([rows, width]), floats([rows, width]), floats([rows])];
    let [output, normalized, scales] = queue(
        "add_norm",
        inputs,
        outputs,
        move |[x, residual, weight, bias], [output, normalized, scales]| {
            let matrix = Matrix::of(x);
            kernels::add_norm::launch(
                matrix.client(),
                matrix.by_rows(),
                cube(),
                arg(x),
                arg(residual),
                arg(weight),
                arg(bias),
                arg(output),
                arg(normalized),
                arg(scales),
                matrix.grid(),
                dropout(mask),
                epsilon,
                element(x),
            );
        },
    );
    tape.finish(output, move |incoming| {
        let inputs = [incoming, normalized, scales, weight];
        let gradients = queue(
            "add_norm_backward",
            inputs,
            gradients,
            move |inputs, outputs| {
                let (
                    [incoming, normalized, scales, weight],
                    [to_x, to_residual, to_weight, to_bias],
                ) = (inputs, outputs);
                let matrix = Matrix::of(incoming);
                kernels::add_norm_backward::launch(
                    matrix.client(),
                    matrix.by_rows(),
                    cube(),
                    arg(incoming),
                    arg(normalized),
                    arg(scales),
                    arg(weight),
                    arg(to_x),
                    arg(to_residual),
                    matrix.grid(),
                    dropout(mask),
                    element(to_x),
                );
                let (client, count, partial) =
                    (matrix.client(), matrix.by_parts(), matrix.partial_sums(2));
                kernels::add_norm_sums::launch(
                    client,
                    count,
                    cube(),
                    arg(incoming),
                    arg(normalized),
                    arg(&partial),
                    matrix.grid(),
                );
                matrix.add_parts_of_two(&partial, [to_weight, to_bias]);
            },
        );
        gradients.map(Some)
    })
}
