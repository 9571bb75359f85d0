//! What lies between attention's two products.

use super::{
    Mask, OnGpu,
    kernels::wide::softmax as kernels,
    keys::draw,
    launch::{arg, cube, element, floats, queue},
    layout::Layout,
};
use crate::tape::{Tape, input};
use burn::tensor::Tensor;

/// `dropout(softmax(scores + key_bias))` in the type of `scores`, which are [batch, heads, length,
/// length]. The backward pass works the probabilities out again.
pub fn attention_weights(scores: Tensor<4>, key_bias: Tensor<2>, mask: Option<Mask>) -> Tensor<4> {
    let tape = Tape::new([input(&scores)]);
    let [batch, heads, length, _] = scores.dims();
    let (scores, key_bias) = (OnGpu::of(scores), OnGpu::of(key_bias));
    let same_mask = mask.clone();
    let (inputs, outputs) = (
        [scores.clone(), key_bias.clone()],
        [scores.spec(), floats([batch * heads * length])],
    );
    let [output, logs] = queue(
        "softmax",
        inputs,
        outputs,
        move |[scores, key_bias], [output, logs]| {
            let layout = Layout::by_rows(scores);
            kernels::softmax::launch(
                layout.client(),
                layout.count(),
                cube(),
                layout.vector,
                arg(scores),
                arg(key_bias),
                arg(output),
                arg(logs),
                layout.grid(),
                draw(&mask),
                heads * length,
                element(scores),
            );
        },
    );
    tape.finish(output, move |incoming| {
        let (outputs, inputs) = ([scores.spec()], [scores, key_bias, logs, incoming]);
        let gradients = queue(
            "softmax_backward",
            inputs,
            outputs,
            move |[scores, key_bias, logs, incoming], [outgoing]| {
                let layout = Layout::by_rows(scores);
                kernels::softmax_backward::launch(
                    layout.client(),
                    layout.count(),
                    cube(),
                    layout.vector,
                    arg(scores),
                    arg(key_bias),
                    arg(logs),
                    arg(incoming),
                    arg(outgoing),
                    layout.grid(),
                    draw(&same_mask),
                    heads * length,
                    element(scores),
                );
            },
        );
        gradients.map(Some)
    })
}
