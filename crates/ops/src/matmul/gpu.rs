//! The product's contest, and its kernels as an operation of Burn's GPU backends.

use super::{Factor, Kernel, Variant, kernels};
use crate::{
    Ops,
    arms::{Arm, Contest},
    gpu::{cublas_lt, libraries, require_indexable},
};
use burn::{
    backend::{
        Backend, Dispatch, backend_extension, cubecl::dtype_to_storage_type, tensor::FloatTensor,
    },
    tensor::{Shape, Tensor},
};
use burn_cubecl::{
    CubeBackend, kernel::untile, ops::numeric::empty_device_contiguous_dtype, tensor::CubeTensor,
};
use cubecl::{CubeDim, calculate_cube_count_elemwise};

pub(crate) static CONTEST: Contest = Contest {
    operator: "matmul",
    arms: &[Arm::Ours, Arm::CublasLt],
    obstacle: |ops, arm, _| libraries::obstacle(ops, arm),
    call: |ops, case, inputs| {
        let [batch, m, k, n, left, right] = case.exact();
        let factors = [(m, k, left == 1), (k, n, right == 1)].map(|(rows, columns, transposed)| {
            let stored = match transposed {
                true => inputs.lowered([batch, columns, rows]),
                false => inputs.lowered([batch, rows, columns]),
            };
            Factor { stored, transposed }
        });
        ops.matmul_by(winner(ops, &factors), factors)
            .into_dispatch()
    },
};

/// Each shape has a contest of its own, since its product is all that a run times.
pub(super) fn winner(ops: &Ops, [left, right]: &[Factor; 2]) -> Kernel {
    let ([batch, m, k], [_, _, n]) = (left.dims(), right.dims());
    let exact = [
        batch,
        m,
        k,
        n,
        left.transposed.into(),
        right.transposed.into(),
    ];
    match ops.arm(&CONTEST, [], exact, false) {
        Arm::Ours => Kernel::Variant(Variant::Blocked),
        Arm::CublasLt => Kernel::CublasLt,
        _ => Kernel::Variant(Variant::Burn),
    }
}

pub(super) fn product(kernel: Kernel, left: Tensor<3>, right: Tensor<3>) -> Tensor<3> {
    let ([batches, m, k], n) = (left.dims(), right.dims()[2]);
    require_indexable(batches * (m * k).max(k * n).max(m * n));
    Tensor::from_dispatch(Dispatch::own_product(
        left.into_dispatch(),
        right.into_dispatch(),
        kernel,
    ))
}

#[backend_extension(Cube, Fusion)]
trait OwnProduct: Backend {
    #[fusion(dtype = left, shape = product_shape(left, right))]
    fn own_product(
        left: FloatTensor<Self>,
        right: FloatTensor<Self>,
        kernel: Kernel,
    ) -> FloatTensor<Self>;
}

fn product_shape(left: &Shape, right: &Shape) -> Shape {
    Shape::new([left[0], left[1], right[2]])
}

impl OwnProduct for CubeBackend {
    fn own_product(left: CubeTensor, right: CubeTensor, kernel: Kernel) -> CubeTensor {
        let (left, right) = (untile(left), untile(right));
        let (client, element) = (left.client.clone(), dtype_to_storage_type(left.dtype));
        let shape = product_shape(left.meta.shape(), right.meta.shape());
        let [batches, m, n] = shape.dims();
        let output =
            empty_device_contiguous_dtype(client.clone(), left.device.clone(), shape, left.dtype);
        let Kernel::Variant(variant) = kernel else {
            cublas_lt::multiply([left, right], &output);
            return output;
        };

        let cube = CubeDim::new_1d(kernels::UNITS);
        let cubes = |units| calculate_cube_count_elemwise(&client, units, cube);
        let tiles =
            |side| cubes(batches * m.div_ceil(side) * n.div_ceil(side) * kernels::UNITS as usize);
        let (left_run, right_run) = (run_axis(&left), run_axis(&right));
        let in_quads = holds_quads(&left) && holds_quads(&right) && n.is_multiple_of(4);
        let (left, right) = (left.into_tensor_arg(), right.into_tensor_arg());
        let result = output.clone().into_buffer_arg();
        match variant {
            Variant::Naive => kernels::naive::launch(
                &client,
                cubes(batches * m * n),
                cube,
                left,
                right,
                result,
                element,
            ),
            Variant::Tiled => kernels::tiled::launch(
                &client,
                tiles(kernels::TILE),
                cube,
                left,
                right,
                result,
                element,
            ),
            Variant::Blocked => kernels::blocked::launch(
                &client,
                tiles(kernels::BLOCK),
                cube,
                if in_quads { 4 } else { 1 },
                left,
                right,
                result,
                left_run,
                right_run,
                element,
            ),
            Variant::Burn => unreachable!("Burn launches its own"),
        }
        output
    }
}

/// The axis along which a factor's values lie closest together.
fn run_axis(factor: &CubeTensor) -> usize {
    let strides = factor.meta.strides();
    if strides[1] < strides[2] { 1 } else { 2 }
}

/// Whether a factor can be read four values at a time along its run axis.
fn holds_quads(factor: &CubeTensor) -> bool {
    let (shape, strides, run) = (factor.meta.shape(), factor.meta.strides(), run_axis(factor));
    strides[run] == 1
        && [shape[run], strides[0], strides[3 - run]]
            .iter()
            .all(|size| size.is_multiple_of(4))
}
