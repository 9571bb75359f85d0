//! Launches the product's kernels as an operation of Burn's GPU backends.

use super::{Variant, kernels};
use crate::gpu::require_indexable;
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

pub(super) fn product(variant: Variant, left: Tensor<3>, right: Tensor<3>) -> Tensor<3> {
    let ([batches, m, k], n) = (left.dims(), right.dims()[2]);
    require_indexable(batches * (m * k).max(k * n).max(m * n));
    Tensor::from_dispatch(Dispatch::own_product(
        left.into_dispatch(),
        right.into_dispatch(),
        variant,
    ))
}

#[backend_extension(Cube, Fusion)]
trait OwnProduct: Backend {
    #[fusion(dtype = left, shape = product_shape(left, right))]
    fn own_product(
        left: FloatTensor<Self>,
        right: FloatTensor<Self>,
        variant: Variant,
    ) -> FloatTensor<Self>;
}

fn product_shape(left: &Shape, right: &Shape) -> Shape {
    Shape::new([left[0], left[1], right[2]])
}

impl OwnProduct for CubeBackend {
    fn own_product(left: CubeTensor, right: CubeTensor, variant: Variant) -> CubeTensor {
        let (left, right) = (untile(left), untile(right));
        let (client, element) = (left.client.clone(), dtype_to_storage_type(left.dtype));
        let shape = product_shape(left.meta.shape(), right.meta.shape());
        let [batches, m, n] = shape.dims();
        let output =
            empty_device_contiguous_dtype(client.clone(), left.device.clone(), shape, left.dtype);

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
