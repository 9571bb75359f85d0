//! Losses in f32, straight from logits of any type.

use super::{
    OnGpu,
    kernels::wide::loss as kernels,
    launch::{arg, cube, element, floats, queue},
    layout::{Layout, one_each, vector_size},
};
use crate::tape::{Tape, input};
use burn::tensor::{DType, Int, Tensor};
use burn_cubecl::tensor::CubeTensor;

/// `launch` stores a share of `mean` for each of `parts` cubes.
fn in_shares(mean: &CubeTensor, parts: usize, launch: impl FnOnce(&CubeTensor)) {
    if parts == 1 {
        return launch(mean);
    }
    let layout = Layout::by_columns(mean).in_parts(parts);
    let shares = layout.partial_sums(1);
    launch(&shares);
    layout.add_parts(&shares, mean);
}

/// Each row's loss, or with `is_mean` their mean.
pub fn cross_entropy(
    logits: Tensor<2>,
    labels: Tensor<1, Int>,
    smoothing: f32,
    is_mean: bool,
) -> Tensor<1> {
    let (tape, [rows]) = (Tape::new([input(&logits)]), labels.dims());
    let (logits, labels) = (OnGpu::of(logits), OnGpu::of_ints(labels));
    let [losses, logs] = queue(
        "cross_entropy",
        [logits.clone(), labels.clone()],
        [floats([if is_mean { 1 } else { rows }]), floats([rows])],
        move |[logits, labels], [losses, logs]| {
            let mut layout = Layout::by_rows(logits);
            layout.parts = if is_mean { layout.cubes } else { 1 };
            in_shares(losses, layout.parts, |losses| {
                kernels::cross_entropy::launch(
                    layout.client(),
                    layout.count(),
                    cube(),
                    layout.vector,
                    arg(logits),
                    arg(labels),
                    arg(losses),
                    arg(logs),
                    layout.grid(),
                    smoothing,
                    is_mean,
                    element(logits),
                );
            });
        },
    );
    tape.finish(losses, move |incoming| {
        let (outputs, inputs) = ([logits.spec()], [logits, labels, logs, incoming]);
        let gradients = queue(
            "cross_entropy_backward",
            inputs,
            outputs,
            move |[logits, labels, logs, incoming], [outgoing]| {
                let layout = Layout::by_columns(logits);
                kernels::cross_entropy_backward::launch(
                    layout.client(),
                    layout.count(),
                    cube(),
                    layout.vector,
                    arg(logits),
                    arg(labels),
                    arg(logs),
                    arg(incoming),
                    arg(outgoing),
                    layout.grid(),
                    smoothing,
                    is_mean,
                    element(logits),
                );
            },
        );
        gradients.map(Some)
    })
}

/// The mean. The labels have the logits' shape, and get no gradient.
pub fn binary_cross_entropy<const D: usize>(logits: Tensor<D>, labels: Tensor<D>) -> Tensor<1> {
    let (tape, size) = (Tape::new([input(&logits)]), logits.shape().num_elements());
    let (logits, labels) = (OnGpu::of(logits), OnGpu::of(labels.cast(DType::F32)));
    let [mean] = queue(
        "binary_cross_entropy",
        [logits.clone(), labels.clone()],
        [floats([1])],
        move |[logits, labels], [mean]| {
            let vector = vector_size(logits, size);
            let layout = Layout::of_columns(logits, [size / vector, vector], vector);
            in_shares(mean, layout.parts, |shares| {
                kernels::binary_cross_entropy::launch(
                    layout.client(),
                    layout.count(),
                    cube(),
                    vector,
                    arg(logits),
                    arg(labels),
                    arg(shares),
                    layout.grid(),
                    element(logits),
                );
            });
        },
    );
    tape.finish(mean, move |incoming| {
        let (outputs, inputs) = ([logits.spec()], [logits, labels, incoming]);
        let gradients = queue(
            "binary_cross_entropy_backward",
            inputs,
            outputs,
            move |[logits, labels, incoming], [outgoing]| {
                let (client, vector) = (&logits.client, vector_size(logits, size));
                kernels::binary_cross_entropy_backward::launch(
                    client,
                    one_each(client, size / vector),
                    cube(),
                    vector,
                    arg(logits),
                    arg(labels),
                    arg(incoming),
                    arg(outgoing),
                    size / vector,
                    element(logits),
                );
            },
        );
        gradients.map(Some)
    })
}
