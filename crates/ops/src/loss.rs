//! Losses, in f32 and averaged over the batch.

use crate::Ops;
#[cfg(feature = "gpu")]
use crate::{
    arms::{Arm, Contest},
    gpu,
};
use burn::{
    nn::loss::CrossEntropyLossConfig,
    tensor::{
        DType, Int, Tensor,
        activation::{log_sigmoid, log_softmax},
    },
};

#[cfg(feature = "gpu")]
pub(crate) static CROSS_ENTROPY: Contest = Contest {
    operator: "cross_entropy",
    arms: &[Arm::Ours],
    obstacle: |_, _, _| None,
    call: |ops, case, inputs| {
        let ([rows, classes], [is_mean, is_smoothed]) = (case.sizes(), case.exact());
        let (labels, smoothing) = (inputs.ids(rows, classes), 0.1 * is_smoothed as f64);
        let losses = match is_mean {
            0 => ops.cross_entropies(inputs.lowered([rows, classes]), labels, smoothing),
            _ => ops.cross_entropy(inputs.floats([rows, classes]), labels, smoothing),
        };
        losses.into_dispatch()
    },
};

#[cfg(feature = "gpu")]
pub(crate) static BINARY_CROSS_ENTROPY: Contest = Contest {
    operator: "binary_cross_entropy",
    arms: &[Arm::Ours],
    obstacle: |_, _, _| None,
    call: |ops, case, inputs| {
        let [size] = case.sizes();
        let labels = inputs.constant(|ops| {
            let coin = burn::tensor::Distribution::Bernoulli(0.2);
            Tensor::random([size], coin, (ops.device(), DType::F32))
        });
        (ops.binary_cross_entropy(inputs.floats([size]), labels)).into_dispatch()
    },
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
        let logits = op.input(logits);
        #[cfg(feature = "gpu")]
        if self.has_own_cross_entropy(&logits, [true, smoothing > 0.0]) {
            return op.output(gpu::loss::cross_entropy(
                logits,
                labels,
                smoothing as f32,
                true,
            ));
        }
        let logits = logits.cast(DType::F32);
        let loss = CrossEntropyLossConfig::new()
            .with_smoothing((smoothing > 0.0).then_some(smoothing as f32))
            .init(&logits.device());
        op.output(loss.forward(logits, labels))
    }

    /// The loss of each row.
    pub(crate) fn cross_entropies(
        &self,
        logits: Tensor<2>,
        labels: Tensor<1, Int>,
        smoothing: f64,
    ) -> Tensor<1> {
        #[cfg(feature = "gpu")]
        if self.has_own_cross_entropy(&logits, [false, smoothing > 0.0]) {
            return gpu::loss::cross_entropy(logits, labels, smoothing as f32, false);
        }
        let logs = log_softmax(logits.cast(DType::F32), 1);
        let mut kept = logs.clone().gather(1, labels.unsqueeze_dim(1));
        if smoothing > 0.0 {
            kept = kept * (1.0 - smoothing) + logs.mean_dim(1) * smoothing;
        }
        kept.squeeze_dim(1).neg()
    }

    /// `kind` says whether it is a mean, and whether it is smoothed.
    #[cfg(feature = "gpu")]
    fn has_own_cross_entropy(&self, logits: &Tensor<2>, kind: [bool; 2]) -> bool {
        let (kind, training) = (kind.map(usize::from), logits.is_autodiff());
        self.arm(&CROSS_ENTROPY, logits.dims(), kind, training) == Arm::Ours
    }

    /// The formula of Burn's `BinaryCrossEntropyLoss`, whose check of the labels would wait for
    /// the device in the middle of each step.
    pub fn binary_cross_entropy<const D: usize>(
        &self,
        logits: Tensor<D>,
        labels: Tensor<D>,
    ) -> Tensor<1> {
        let op = self.operator("loss");
        let logits = op.input(logits);
        #[cfg(feature = "gpu")]
        if labels.shape() == logits.shape() && !labels.is_tracked() {
            let (size, training) = (logits.shape().num_elements(), logits.is_autodiff());
            if self.arm(&BINARY_CROSS_ENTROPY, [size], [], training) == Arm::Ours {
                return op.output(gpu::loss::binary_cross_entropy(logits, labels));
            }
        }
        let logits = logits.cast(DType::F32);
        op.output(((labels.neg() + 1.0) * logits.clone() - log_sigmoid(logits)).mean())
    }
}
