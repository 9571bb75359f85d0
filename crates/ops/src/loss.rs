//! Losses, in f32 and averaged over the batch.

use crate::Ops;
use burn::{
    nn::loss::CrossEntropyLossConfig,
    tensor::{DType, Int, Tensor, activation::log_sigmoid},
};

impl Ops {
    /// For logits of [batch, classes]. `smoothing` spreads that share of each label over all classes.
    pub fn cross_entropy(
        &self,
        logits: Tensor<2>,
        labels: Tensor<1, Int>,
        smoothing: f64,
    ) -> Tensor<1> {
        let op = self.operator("loss");
        let logits = op.input(logits).cast(DType::F32);
        let loss = CrossEntropyLossConfig::new()
            .with_smoothing((smoothing > 0.0).then_some(smoothing as f32))
            .init(&logits.device());
        op.output(loss.forward(logits, labels))
    }

    /// The formula of Burn's `BinaryCrossEntropyLoss`, whose check of the labels would wait for
    /// the device in the middle of each step.
    pub fn binary_cross_entropy<const D: usize>(
        &self,
        logits: Tensor<D>,
        labels: Tensor<D>,
    ) -> Tensor<1> {
        let op = self.operator("loss");
        let logits = op.input(logits).cast(DType::F32);
        op.output(((labels.neg() + 1.0) * logits.clone() - log_sigmoid(logits)).mean())
    }
}
