//! Losses, in f32 and averaged over the batch.

use crate::Ops;
use burn::tensor::{DType, Tensor, activation::log_sigmoid};

impl Ops {
    /// The formula of Burn's `BinaryCrossEntropyLoss`, whose check of the labels would wait for
    /// the device in the middle of each step.
    pub fn binary_cross_entropy<const D: usize>(
        &self,
        logits: Tensor<D>,
        labels: Tensor<D>,
    ) -> Tensor<1> {
        let logits = logits.cast(DType::F32);
        ((labels.neg() + 1.0) * logits.clone() - log_sigmoid(logits)).mean()
    }
}
