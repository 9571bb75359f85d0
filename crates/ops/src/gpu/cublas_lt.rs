//! Products by cuBLASLt: of any two batches of matrices, and the three of a dense layer.

use super::{
    OnGpu,
    launch::{floats, queue_many, reshaped},
    libraries::{self, Call, float},
};
use burn::{backend::fusion::custom::TensorSpec, tensor::Shape};
use burn_cubecl::{kernel::into_contiguous, ops::permute, tensor::CubeTensor};
pub(crate) use burnmark_core::nvidia::libraries::Epilogue;
use burnmark_core::nvidia::libraries::{Factor, Product, Task};

fn factor(tensor: &CubeTensor) -> Option<Factor> {
    let strides = tensor.meta.strides();
    Factor::new(
        tensor.meta.shape().dims(),
        [0, 1, 2].map(|axis| strides[axis]),
    )
}

/// The tensors are the two factors, of rank 3, a contiguous output, and any bias.
fn call(tensors: Vec<&CubeTensor>, epilogue: Epilogue) -> Call<'_> {
    let (left, right) = (tensors[0], tensors[1]);
    let ([batch, m, k], [_, _, n]) = (left.meta.shape().dims(), right.meta.shape().dims());
    let [left_factor, right_factor] =
        [left, right].map(|it| factor(it).expect("whole rows or columns"));
    assert_eq!(
        (right.meta.shape().dims(), right.dtype),
        ([batch, k, n], left.dtype)
    );
    assert_eq!(tensors[2].meta.shape().num_elements(), batch * m * n);
    let product = Product {
        batch,
        m,
        k,
        n,
        left: left_factor,
        right: right_factor,
        factors: float(left.dtype),
        output: float(tensors[2].dtype),
        epilogue,
    };
    (Task::Product(product), tensors)
}

/// Factors that are transposed, or whose rows are padded, are read where they lie.
pub(crate) fn multiply(factors: [CubeTensor; 2], output: &CubeTensor) {
    let [left, right] = factors.map(|it| {
        if factor(&it).is_some() {
            it
        } else {
            into_contiguous(it)
        }
    });
    libraries::run(&[call(vec![&left, &right, output], Epilogue::None)]);
}

/// A contiguous tensor as one matrix of this many columns.
fn matrix(tensor: &CubeTensor, columns: usize) -> CubeTensor {
    reshaped(
        tensor,
        [1, tensor.meta.shape().num_elements() / columns, columns],
    )
}

fn transposed(matrix: CubeTensor) -> CubeTensor {
    permute(matrix, &[0, 2, 1])
}

/// The weight's first axis is its outputs, and the rest are its inputs.
fn inputs_and_outputs(weight: &OnGpu) -> [usize; 2] {
    let shape = weight.spec().shape;
    [shape.num_elements() / shape[0], shape[0]]
}

/// `x · weightᵀ` over the last axis of `x`, and then an epilogue with its bias. All are of one type.
pub(super) fn dense(x: OnGpu, weight: OnGpu, bias: Option<(OnGpu, Epilogue)>) -> OnGpu {
    let ([inputs, outputs], x_spec) = (inputs_and_outputs(&weight), x.spec());
    let mut shape = x_spec.shape.to_vec();
    *shape.last_mut().expect("an axis") = outputs;
    let output = TensorSpec::new(Shape::from(shape), x_spec.dtype);
    let (bias, epilogue) = bias.unzip();
    let fill = move |read: &[CubeTensor], written: &[CubeTensor]| {
        let (x, weight) = (
            matrix(&read[0], inputs),
            transposed(matrix(&read[1], inputs)),
        );
        let tensors = [&x, &weight, &written[0]].into_iter().chain(read.get(2));
        libraries::run(&[call(tensors.collect(), epilogue.unwrap_or(Epilogue::None))]);
    };
    let read = [x, weight].into_iter().chain(bias).collect();
    queue_many("cublas_lt", read, vec![output], Box::new(fill)).remove(0)
}

/// From the gradient of [`dense`]'s product to those of `x`, if wanted, and of the weight, in f32.
pub(super) fn dense_backward(
    [gradient, x, weight]: [OnGpu; 3],
    x_wanted: bool,
) -> [Option<OnGpu>; 2] {
    let [inputs, outputs] = inputs_and_outputs(&weight);
    let specs = [floats(weight.spec().shape)]
        .into_iter()
        .chain(x_wanted.then(|| x.spec()));
    let fill = move |read: &[CubeTensor], written: &[CubeTensor]| {
        let gradient = matrix(&read[0], outputs);
        let [x, weight] = [&read[1], &read[2]].map(|it| matrix(it, inputs));
        let across = transposed(gradient.clone());
        let products = [[&across, &x], [&gradient, &weight]]
            .into_iter()
            .zip(written);
        let calls =
            products.map(|([left, right], output)| call(vec![left, right, output], Epilogue::None));
        libraries::run(&Vec::from_iter(calls));
    };
    let read = vec![gradient, x, weight];
    let mut written =
        queue_many("cublas_lt_backward", read, specs.collect(), Box::new(fill)).into_iter();
    let to_weight = written.next();
    [written.next(), to_weight]
}
