//! What lies between attention's two products.

use super::{
    OnGpu,
    kernels::rows as kernels,
    launch::{Matrix, arg, cube, dropout, element, floats, queue},
};
use crate::tape::{Tape, input};
use burn::tensor::Tensor;
use burnmark_cpu::dropout::Mask;

/// `dropout(softmax(scores + key_bias))` in the type of `scores`, which are [batch, heads, length,
/// length]. The backward pass works the probabilities out again.
pub fn attention_weights(scores: Tensor<4>, key_bias: Tensor<2>, mask: Option<Mask>) -> Tensor<4> {
    let tape = Tape::new([input(&scores)]);
    let [batch, heads, length, _] = scores.dims();
    let (scores, key_bias) = (OnGpu::of(scores), OnGpu::of(key_bias));
    let (inputs, outputs) = (
        [scores.clone(), key_bias.clone()],
        [scores.spec(), floats([batch * heads * length])],
    );
    let [output, logs] = queue(
        "attend",
        inputs,
        outputs,
        move |[scores, key_bias], [output, logs]| {
            let matrix = Matrix::of(scores);
            kernels::attend::launch(
                matrix.client(),
                matrix.by_rows(),
                cube(),
                arg(scores),
                arg(key_bias),
                arg(output),
                arg(logs),
                matrix.grid(),
                dropout(mask),
                heads * length,
                element(scores),
            );
        },
    );
    tape.finish(output, move |incoming| {
        let (outputs, inputs) = ([scores.spec()], [scores, key_bias, logs, incoming]);
        let gradients = queue(
            "attend_backward",
            inputs,
            outputs,
            move |[scores, key_bias, logs, incoming], [outgoing]| {
                let matrix = Matrix::of(scores);
                kernels::attend_backward::launch(
                    matrix.client(),
                    matrix.by_rows(),
                    cube(),
                    arg(scores),
                    arg(key_bias),
                    arg(logs),
                    arg(incoming),
                    arg(outgoing),
                    matrix.grid(),
                    dropout(mask),
                    heads * length,
                    element(scores),
                );
            },
        );
        gradients.map(Some)
    })
}
