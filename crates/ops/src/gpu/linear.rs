//! A dense layer: Burn's or cuBLASLt's products, with our kernels for all else.

use super::{
    Mask, OnGpu,
    cublas_lt::{self, Epilogue},
    kernels::wide::{dense as kernels, totals},
    keys::draw,
    launch::{arg, cube, element, floats, queue},
    layout::{Layout, one_each, vector_size},
};
use crate::{
    Ops,
    tape::{Tape, input},
};
use burn::tensor::{DType, Tensor};

/// The side of the tile that a cube of Burn's products takes, at most.
const TILE: usize = 128;
/// The tiles that keep a large card busy.
const TILES_WANTED: usize = 256;
const FEWEST_ROWS_IN_A_SLICE: usize = 512;

#[derive(Clone)]
pub enum Activation {
    Relu(Option<Mask>),
    Gelu,
}

impl Activation {
    fn mask(&self) -> Option<Mask> {
        match self {
            Self::Relu(mask) => mask.clone(),
            Self::Gelu => None,
        }
    }

    fn forward(self, product: OnGpu, bias: OnGpu) -> OnGpu {
        let outputs = [product.spec()];
        let [output] = queue(
            "epilogue",
            [product, bias],
            outputs,
            move |[product, bias], [output]| {
                let layout = Layout::by_columns(product);
                kernels::epilogue::launch(
                    layout.client(),
                    layout.count(),
                    cube(),
                    layout.vector,
                    arg(product),
                    arg(bias),
                    arg(output),
                    layout.grid(),
                    draw(&self.mask()),
                    matches!(self, Self::Gelu),
                    element(product),
                );
            },
        );
        output
    }

    /// From `[product, bias, gradient]` to the gradients of the first two.
    fn backward(self, inputs: [OnGpu; 3]) -> [OnGpu; 2] {
        let outputs = [inputs[0].spec(), inputs[1].spec()];
        queue(
            "epilogue_backward",
            inputs,
            outputs,
            move |[product, bias, incoming], [outgoing, to_bias]| {
                let layout = Layout::by_columns(product);
                let partial = layout.partial_sums(1);
                kernels::epilogue_backward::launch(
                    layout.client(),
                    layout.count(),
                    cube(),
                    layout.vector,
                    arg(product),
                    arg(bias),
                    arg(incoming),
                    arg(outgoing),
                    arg(&partial),
                    layout.grid(),
                    draw(&self.mask()),
                    matches!(self, Self::Gelu),
                    element(product),
                );
                layout.add_parts(&partial, to_bias);
            },
        )
    }
}

/// `activation(x · weightᵀ + bias)` in the type of `x`. The weight and the bias are f32.
pub fn linear<const D: usize>(
    ops: &Ops,
    x: Tensor<D>,
    weight: Tensor<2>,
    bias: Tensor<1>,
    activation: Option<Activation>,
) -> Tensor<D> {
    let tape = Tape::new([input(&x), input(&weight), input(&bias)]);
    let ([x_wanted, ..], [outputs, inputs], dtype) = (tape.wanted(), weight.dims(), x.dtype());
    let (x_shape, mut output_shape) = (x.dims(), x.dims());
    output_shape[D - 1] = outputs;
    let rows = x.shape().num_elements() / inputs;
    let (x, weight, bias) = (
        shaped(x.inner(), [rows, inputs]),
        ops.lowered_weight(&weight),
        bias.inner(),
    );
    let product = x.clone().matmul(weight.clone().transpose());
    let (output, kept) = match activation {
        Some(activation) => {
            let (product, bias) = (OnGpu::of(product), OnGpu::of(bias));
            let output = activation.clone().forward(product.clone(), bias.clone());
            (output.into_tensor(), Some((activation, product, bias)))
        }
        None => (product + bias.cast(dtype).unsqueeze(), None),
    };
    tape.finish(
        OnGpu::of(shaped(output, output_shape)),
        move |gradient: OnGpu| {
            let gradient = OnGpu::of(shaped(gradient.into_tensor::<D>(), [rows, outputs]));
            let [gradient, to_bias] = match kept {
                Some((activation, product, bias)) => activation.backward([product, bias, gradient]),
                None => [gradient.clone(), column_sums(gradient, outputs)],
            };
            let gradient = gradient.into_tensor::<2>();
            let to_weight = weight_gradient(gradient.clone(), x);
            let to_x = x_wanted.then(|| OnGpu::of(shaped(gradient.matmul(weight), x_shape)));
            [to_x, Some(to_weight), Some(to_bias)]
        },
    )
}

/// [`linear`], with cuBLASLt's products.
pub fn linear_by_library<const D: usize>(
    ops: &Ops,
    x: Tensor<D>,
    weight: Tensor<2>,
    bias: Tensor<1>,
    activation: Option<Activation>,
) -> Tensor<D> {
    let tape = Tape::new([input(&x), input(&weight), input(&bias)]);
    let (wanted @ [x_wanted, ..], [outputs]) = (tape.wanted(), bias.dims());
    let (x, weight) = (OnGpu::of(x), OnGpu::of(ops.lowered_weight(&weight)));
    let product = |epilogue: Option<Epilogue>| {
        let bias = epilogue.map(|it| (OnGpu::of(ops.lowered_weight(&bias)), it));
        cublas_lt::dense(x.clone(), weight.clone(), bias)
    };
    let (output, kept) = match activation {
        None => (product(Some(Epilogue::Bias)), None),
        // A backward pass would need the product from before the ReLU.
        Some(Activation::Relu(None)) if wanted == [false; 3] => {
            (product(Some(Epilogue::BiasRelu)), None)
        }
        Some(activation) => {
            let (product, bias) = (product(None), OnGpu::of(bias));
            let output = activation.clone().forward(product.clone(), bias.clone());
            (output, Some((activation, product, bias)))
        }
    };
    tape.finish(output, move |gradient: OnGpu| {
        let [gradient, to_bias] = match kept {
            Some((activation, product, bias)) => activation.backward([product, bias, gradient]),
            None => [gradient.clone(), column_sums(gradient, outputs)],
        };
        let [to_x, to_weight] = cublas_lt::dense_backward([gradient, x, weight], x_wanted);
        [to_x, to_weight, Some(to_bias)]
    })
}

/// `reshape`, which queues nothing where the shape stays.
fn shaped<const D: usize, const E: usize>(tensor: Tensor<D>, shape: [usize; E]) -> Tensor<E> {
    match tensor.dims()[..] == shape[..] {
        true => OnGpu::of(tensor).into_tensor(),
        false => tensor.reshape(shape),
    }
}

fn column_sums(values: OnGpu, columns: usize) -> OnGpu {
    let [total] = queue(
        "sum_columns",
        [values],
        [floats([columns])],
        |[values], [total]| {
            let layout = Layout::by_columns(values);
            let partial = layout.partial_sums(1);
            let (client, count) = (layout.client(), layout.count());
            totals::column_parts::launch(
                client,
                count,
                cube(),
                layout.vector,
                arg(values),
                arg(&partial),
                layout.grid(),
                element(values),
            );
            layout.add_parts(&partial, total);
        },
    );
    total
}

/// A small result of a long sum would leave most of a card idle, so this many equal slices of the
/// rows are multiplied side by side and then added.
pub(super) fn slice_count(rows: usize, [outputs, inputs]: [usize; 2]) -> usize {
    let tiles = outputs.div_ceil(TILE) * inputs.div_ceil(TILE);
    let most = (TILES_WANTED / tiles)
        .min(rows / FEWEST_ROWS_IN_A_SLICE)
        .max(1);
    1 << most.ilog2().min(rows.trailing_zeros())
}

/// `gradientᵀ · x` in f32.
pub(super) fn weight_gradient(gradient: Tensor<2>, x: Tensor<2>) -> OnGpu {
    let ([rows, outputs], [_, inputs]) = (gradient.dims(), x.dims());
    let count = slice_count(rows, [outputs, inputs]);
    if count == 1 {
        return OnGpu::of(gradient.transpose().matmul(x).cast(DType::F32));
    }
    let gradient = gradient
        .reshape([count, rows / count, outputs])
        .swap_dims(1, 2);
    let slices = OnGpu::of(gradient.matmul(x.reshape([count, rows / count, inputs])));
    let [total] = queue(
        "add_slices",
        [slices],
        [floats([outputs, inputs])],
        move |[slices], [total]| {
            let (client, size) = (&slices.client, outputs * inputs);
            let vector = vector_size(slices, size);
            totals::total_slices::launch(
                client,
                one_each(client, size / vector),
                cube(),
                vector,
                arg(slices),
                arg(total),
                count,
                size / vector,
                element(slices),
            );
        },
    );
    total
}
