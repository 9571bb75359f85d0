//! Escape times of the Mandelbrot set.

#[cfg(feature = "gpu")]
mod gpu;
#[cfg(feature = "gpu")]
pub mod kernel;

use crate::{Ops, host::Values};
use burn::tensor::{DType, Int, Tensor, TensorData};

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
        let _op = self.operator("mandel");
        let shape = [imaginary.dims()[0], real.dims()[0]];
        if self.tuned_on_cpu("escape_times") {
            let (real, imaginary) = (Values::of(real), Values::of(imaginary));
            let mut counts = burnmark_cpu::mandel::escape_times(&real, &imaginary, iterations);
            crate::faults::in_counts(&mut counts, shape[1]);
            return Tensor::from_data(TensorData::new(counts, shape), (self.device(), DType::I32));
        }
        #[cfg(feature = "gpu")]
        if self.tuned_on_gpu("escape_times") {
            return gpu::escape_times(real, imaginary, iterations);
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
