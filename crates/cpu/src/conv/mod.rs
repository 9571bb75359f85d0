//! What a convolutional network is made of, on channels-last maps:
//! `[images, height, width, channels]`.
//!
//! Sizes that do not fit their slices are bugs, and panic.

pub mod batch_norm;
mod depthwise;
mod direct;
mod folded;
mod gathered;
pub mod max_pool;
pub mod mean_pool;
mod planes;
mod transforms;
mod unpadded;
mod windows;
mod winograd;

#[doc(hidden)]
pub use folded::Folded;
pub use unpadded::Unpadded;
pub use windows::Windows;

use crate::{
    gemm::Epilogue,
    shares::{add, sum_of_shares},
};
use direct::Direct;
use rayon::prelude::*;
use winograd::Winograd;

/// A convolution without bias. Its weights are `[filters, channels, kernel, kernel]`, as PyTorch's.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    pub windows: Windows,
    pub filters: usize,
}

impl Convolution {
    pub fn output_shape(&self) -> [usize; 4] {
        let windows = &self.windows;
        [
            windows.images,
            windows.down(),
            windows.across(),
            self.filters,
        ]
    }

    /// The output. The epilogue's rows are its pixels, and its columns the filters.
    pub fn forward(&self, input: &[f32], weight: &[f32], epilogue: Option<&Epilogue>) -> Vec<f32> {
        assert_eq!(input.len(), self.windows.input_length());
        assert_eq!(weight.len(), self.weight_length());
        match Winograd::suited_to(self) {
            Some(winograd) => winograd.forward(input, weight, epilogue),
            None => Direct::new(self).forward(input, weight, epilogue),
        }
    }

    pub fn input_gradient(&self, output_gradient: &[f32], weight: &[f32]) -> Vec<f32> {
        assert_eq!(output_gradient.len(), self.output_length());
        assert_eq!(weight.len(), self.weight_length());
        match Winograd::suited_to(self) {
            Some(winograd) => winograd.input_gradient(output_gradient, weight),
            None => Direct::new(self).input_gradient(output_gradient, weight),
        }
    }

    /// Adds [`Self::input_gradient`] to `sums`, for an input that has a second use.
    pub fn add_input_gradient(&self, output_gradient: &[f32], weight: &[f32], sums: &mut [f32]) {
        const PIECE: usize = 1 << 14;
        assert_eq!(output_gradient.len(), self.output_length());
        assert_eq!(weight.len(), self.weight_length());
        assert_eq!(sums.len(), self.windows.input_length());
        let Some(winograd) = Winograd::suited_to(self) else {
            return Direct::new(self).add_input_gradient(output_gradient, weight, sums);
        };
        let terms = winograd.input_gradient(output_gradient, weight);
        (sums.par_chunks_mut(PIECE).zip(terms.par_chunks(PIECE)))
            .for_each(|(sums, terms)| add(sums, terms));
    }

    pub fn weight_gradient(&self, output_gradient: &[f32], input: &[f32]) -> Vec<f32> {
        assert_eq!(output_gradient.len(), self.output_length());
        assert_eq!(input.len(), self.windows.input_length());
        match Winograd::suited_to(self) {
            Some(winograd) => winograd.weight_gradient(output_gradient, input),
            None => Direct::new(self).weight_gradient(output_gradient, input),
        }
    }

    fn output_length(&self) -> usize {
        self.windows.count() * self.filters
    }

    fn weight_length(&self) -> usize {
        self.filters * self.windows.channels * self.windows.kernel.pow(2)
    }
}
