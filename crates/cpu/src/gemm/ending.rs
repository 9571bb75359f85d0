//! What follows a convolution in inference.

/// Adds a matrix of the output's shape, and then clamps. A NaN stays one.
#[derive(Clone, Copy)]
pub(crate) struct Ending<'a> {
    pub residual: Option<&'a [f32]>,
    pub range: [f32; 2],
}

impl Ending<'_> {
    /// Adds the bias to one whole row and ends it, where no micro-kernel has.
    #[inline(always)]
    pub fn finish(self, row: usize, bias: &[f32], values: &mut [f32]) {
        let [low, high] = self.range;
        let clamp = |value: f32| {
            let value = if value < low { low } else { value };
            if high < value { high } else { value }
        };
        let places = values.iter_mut().zip(bias);
        match self.residual {
            Some(residual) => (places.zip(&residual[row * bias.len()..]))
                .for_each(|((value, bias), other)| *value = clamp(*value + bias + other)),
            None => places.for_each(|(value, bias)| *value = clamp(*value + bias)),
        }
    }
}
