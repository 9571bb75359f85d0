//! Dropout by itself.

use super::{
    Mask, OnGpu,
    kernels::wide::dropout as kernels,
    keys::draw,
    launch::{arg, cube, element, queue},
    layout::{one_each, vector_size},
};
use crate::tape::{Tape, input};
use burn::tensor::Tensor;

pub fn dropout<const D: usize>(x: Tensor<D>, mask: Mask) -> Tensor<D> {
    let tape = Tape::new([input(&x)]);
    tape.finish(masked(OnGpu::of(x), mask.clone()), |gradient| {
        [Some(masked(gradient, mask))]
    })
}

fn masked(values: OnGpu, mask: Mask) -> OnGpu {
    let (outputs, mask) = ([values.spec()], Some(mask));
    let [output] = queue("dropout", [values], outputs, move |[values], [output]| {
        let (client, size) = (&values.client, values.meta.shape().num_elements());
        let vector = vector_size(values, size);
        kernels::drop_out::launch(
            client,
            one_each(client, size / vector),
            cube(),
            vector,
            arg(values),
            arg(output),
            size / vector,
            draw(&mask),
            element(values),
        );
    });
    output
}
