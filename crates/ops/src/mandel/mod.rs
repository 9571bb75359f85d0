//! Escape times of the Mandelbrot set.

pub mod kernel;

use crate::{Ops, host::Values};
use burn::{
    backend::{
        Backend, Dispatch, backend_extension,
        tensor::{FloatTensor, IntTensor},
    },
    tensor::{DType, Int, Shape, Tensor, TensorData},
};
use burn_cubecl::{
    CubeBackend, kernel::into_contiguous, ops::numeric::empty_device_contiguous_dtype,
    tensor::CubeTensor,
};
use cubecl::{CubeDim, calculate_cube_count_elemwise};

pub use burnmark_cpu::mandel::MAX_ITERATIONS;

impl Ops {
    /// For each point `c`, how many iterations of `z = z * z + c` from zero leave `|z| < 2`, in f32.
    ///
    /// The result has a row for each imaginary part and a column for each real part.
    pub fn escape_times(
        &self,
        real: Tensor<1>,
        imaginary: Tensor<1>,
        iterations: u32,
    ) -> Tensor<2, Int> {
        let shape = [imaginary.dims()[0], real.dims()[0]];
        if self.tuned_on_cpu("escape_times") {
            let (real, imaginary) = (Values::of(real), Values::of(imaginary));
            let counts = burnmark_cpu::mandel::escape_times(&real, &imaginary, iterations);
            return Tensor::from_data(TensorData::new(counts, shape), (self.device(), DType::I32));
        }
        if self.tuned_on_gpu("escape_times") {
            let (real, imaginary) = (real.into_dispatch(), imaginary.into_dispatch());
            return Tensor::from_dispatch(Dispatch::escape_times(real, imaginary, iterations));
        }
        let (real, imaginary) = (real.unsqueeze_dim::<2>(0), imaginary.unsqueeze_dim::<2>(1));
        // The first iteration gives `z = c`.
        let (mut x, mut y) = (real.clone().expand(shape), imaginary.clone().expand(shape));
        let mut squares = [x.clone() * x.clone(), y.clone() * y.clone()];
        let is_inside = |[x, y]: &[Tensor<2>; 2]| (x.clone() + y.clone()).lower_elem(4.0);
        let mut inside = is_inside(&squares);
        let mut counts = inside.clone().int();
        for _ in 1..iterations {
            let [x_squared, y_squared] = squares;
            y = x * y * 2.0 + imaginary.clone();
            x = x_squared - y_squared + real.clone();
            squares = [x.clone() * x.clone(), y.clone() * y.clone()];
            inside = inside.bool_and(is_inside(&squares));
            counts = counts + inside.clone().int();
        }
        counts
    }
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
