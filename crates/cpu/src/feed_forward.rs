//! The first half of a transformer's feed-forward block: a dense layer with GELU.
//!
//! GELU runs on each piece of the product while that is in cache. Training keeps its slopes
//! instead of its inputs, which takes the same memory and leaves backward one multiplication.

use crate::{
    gelu::gelu,
    gemm::{Matrix, Product},
    linear::Linear,
    simd::vectorized,
};

impl Linear {
    /// `gelu(input · weightᵀ + bias)`, and GELU's slope at each of its values if `training`.
    pub fn forward_with_gelu(
        self,
        input: &[f32],
        weight: &[f32],
        bias: &[f32],
        training: bool,
    ) -> (Vec<f32>, Option<Vec<f32>>) {
        let factor = Matrix::new(weight, self.outputs, self.inputs).t();
        self.forward_with_gelu_by(input, factor, bias, training)
    }

    /// The same, given the weight's transpose, which may be packed.
    pub fn forward_with_gelu_by(
        self,
        input: &[f32],
        factor: Matrix,
        bias: &[f32],
        training: bool,
    ) -> (Vec<f32>, Option<Vec<f32>>) {
        let product = Product::new(Matrix::new(input, self.rows, self.inputs), factor).bias(bias);
        if !training {
            let activate = |_, _, values: &mut [f32]| gelu(values, None);
            return (product.then(&activate).to_vec(), None);
        }
        let (output, slopes) =
            product.to_vec_pair(|_, _, values, slopes| gelu(values, Some(slopes)));
        (output, Some(slopes))
    }

    /// [`Linear::input_gradient`], taken back through the activation that made the input.
    pub fn input_gradient_through(
        self,
        gradient: &[f32],
        weight: &[f32],
        slopes: &[f32],
    ) -> Vec<f32> {
        assert_eq!(slopes.len(), self.rows * self.inputs);
        let through = |row: usize, column: usize, values: &mut [f32]| {
            let slopes = &slopes[row * self.inputs + column..];
            vectorized(
                #[inline(always)]
                || values.iter_mut().zip(slopes).for_each(|(a, b)| *a *= b),
            );
        };
        let weight = Matrix::new(weight, self.outputs, self.inputs);
        Product::new(Matrix::new(gradient, self.rows, self.outputs), weight)
            .then(&through)
            .to_vec()
    }
}
