//! One or two look-ups in one kernel, and a backward pass that popular rows do not hold up.

pub use super::kernels::wide::embedding::Joining;
use super::{
    OnGpu,
    kernels::wide::{UNITS, embedding as kernels},
    launch::{arg, cube, element, queue},
    layout::{Layout, longest_vector, one_each, vector_size},
};
use crate::{
    Lookup,
    tape::{Tape, input},
};
use burn::{
    backend::fusion::custom::TensorSpec,
    tensor::{DType, Tensor},
};
use burn_cubecl::tensor::CubeTensor;
use cubecl::ir::{ElemType, FloatKind, Type, UIntKind, features::AtomicUsage};

fn width(matrix: &CubeTensor) -> usize {
    matrix.meta.shape()[1]
}

/// The result is in `dtype`. With [`Joining::None`] the second look-up only fills its place.
pub fn look_up(lookups: [Lookup; 2], joining: Joining, dtype: DType) -> Tensor<2> {
    let second = input(&lookups[1].table).filter(|_| joining != Joining::None);
    let tape = Tape::new([input(&lookups[0].table), second]);
    let (wanted, [count]) = (tape.wanted(), lookups[0].ids.dims());
    let [left_width, right_width] = lookups.each_ref().map(|it| it.table.dims()[1]);
    let (columns, starts) = match joining {
        Joining::Concatenation => (left_width + right_width, [0, left_width]),
        _ => (left_width, [0, 0]),
    };
    let sides = lookups.map(|it| [OnGpu::of(it.table), OnGpu::of_ints(it.ids)]);
    let [[left, left_ids], [right, right_ids]] = sides.clone();
    let [output] = queue(
        "look_up",
        [left, left_ids, right, right_ids],
        [TensorSpec::new([count, columns].into(), dtype)],
        move |[left, left_ids, right, right_ids], [output]| {
            let vector = vector_size(output, left_width | right_width);
            kernels::look_up::launch(
                &output.client,
                one_each(&output.client, count * columns / vector),
                cube(),
                vector,
                arg(left),
                arg(left_ids),
                arg(right),
                arg(right_ids),
                arg(output),
                count,
                columns / vector,
                left_width / vector,
                joining,
                element(output),
            );
        },
    );
    tape.finish(output, move |incoming: OnGpu| {
        [0, 1].map(|side| {
            let ([table, ids], [other, other_ids]) = (sides[side].clone(), sides[1 - side].clone());
            let inputs = [incoming.clone(), ids, other, other_ids];
            let fill = move |inputs: &_, [gradient]: &[_; 1]| {
                clear(gradient);
                scatter(inputs, gradient, starts[side], joining == Joining::Product);
            };
            wanted[side].then(|| {
                let [gradient] = queue("scatter", inputs, [table.spec()], fill);
                gradient
            })
        })
    })
}

fn clear(table: &CubeTensor) {
    let (client, size) = (&table.client, table.meta.shape().num_elements());
    let vector = vector_size(table, size);
    let count = one_each(client, size / vector);
    kernels::clear::launch(client, count, cube(), vector, arg(table), size / vector);
}

fn scatter(
    [incoming, ids, other, other_ids]: &[CubeTensor; 4],
    table: &CubeTensor,
    first_column: usize,
    is_product: bool,
) {
    const FLOAT: ElemType = ElemType::Float(FloatKind::F32);
    let (client, count) = (&table.client, ids.meta.shape()[0]);
    // Sized for the table, so that neighbouring units' atomics fall side by side.
    let vector = longest_vector(client, DType::F32, width(table) | width(incoming));
    let adds_floats = |size: &usize| {
        let atomic = Type::atomic(Type::new(FLOAT).with_vector_size(*size));
        (client.properties().atomic_type_usage(atomic)).contains(AtomicUsage::Add)
    };
    let atomic = [vector, 1].into_iter().find(adds_floats);
    let layout =
        Layout::of_columns(table, [count, width(table)], vector).in_parts(count.div_ceil(UNITS));
    kernels::scatter::launch(
        client,
        layout.count(),
        cube(),
        vector,
        atomic.unwrap_or(1),
        arg(incoming),
        arg(ids),
        arg(other),
        arg(other_ids),
        arg(table),
        layout.grid(),
        width(incoming) / vector,
        first_column / vector,
        is_product,
        atomic.is_some(),
        element(incoming),
        atomic.map_or(ElemType::UInt(UIntKind::U32), |_| FLOAT),
    );
}
