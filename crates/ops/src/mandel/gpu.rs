//! Launches the kernel as an operation of Burn's GPU backends.

use super::kernel;
use burn::{
    backend::{
        Backend, Dispatch, backend_extension,
        tensor::{FloatTensor, IntTensor},
    },
    tensor::{DType, Int, Shape, Tensor},
};
use burn_cubecl::{
    CubeBackend, kernel::into_contiguous, ops::numeric::empty_device_contiguous_dtype,
    tensor::CubeTensor,
};
use cubecl::{CubeDim, calculate_cube_count_elemwise};

pub(super) fn escape_times(
    real: Tensor<1>,
    imaginary: Tensor<1>,
    iterations: u32,
) -> Tensor<2, Int> {
    let (real, imaginary) = (real.into_dispatch(), imaginary.into_dispatch());
    Tensor::from_dispatch(Dispatch::escape_times(real, imaginary, iterations))
}

#[backend_extension(Cube, Fusion)]
trait EscapeTimes: Backend {
    #[fusion(dtype = DType::I32, shape = image_shape(real, imaginary))]
    fn escape_times(
        real: FloatTensor<Self>,
        imaginary: FloatTensor<Self>,
        iterations: u32,
    ) -> IntTensor<Self>;
}

fn image_shape(real: &Shape, imaginary: &Shape) -> Shape {
    Shape::new([imaginary[0], real[0]])
}

impl EscapeTimes for CubeBackend {
    fn escape_times(real: CubeTensor, imaginary: CubeTensor, iterations: u32) -> CubeTensor {
        let client = real.client.clone();
        let shape = image_shape(real.meta.shape(), imaginary.meta.shape());
        let [height, width] = shape.dims();
        let counts =
            empty_device_contiguous_dtype(client.clone(), real.device.clone(), shape, DType::I32);
        let cube = CubeDim::new_1d(kernel::UNITS);
        kernel::escape_times::launch(
            &client,
            calculate_cube_count_elemwise(&client, width * height, cube),
            cube,
            into_contiguous(real).into_buffer_arg(),
            into_contiguous(imaginary).into_buffer_arg(),
            counts.clone().into_buffer_arg(),
            width,
            height,
            iterations,
        );
        counts
    }
}
