//! BERT's operators, at the sizes of `tiny` with batch 32 and `base` with batch 8.

use super::{both_arms, leaf};
use burn::tensor::{Device, Tensor};
use burnmark_ops::AttentionOptions;
use criterion::Criterion;

const LENGTH: usize = 128;
const DROPOUT: f64 = 0.1;

pub fn all(criterion: &mut Criterion) {
    for (model, batch, width) in [("tiny", 32, 128), ("base", 8, 768)] {
        let [x, y, z] = [(); 3].map(|()| leaf([batch * LENGTH, width]));
        let options = AttentionOptions {
            key_bias: Tensor::zeros([batch, LENGTH], &Device::flex()),
            heads: width / 64,
            dropout: DROPOUT,
        };
        both_arms(criterion, &format!("attention/{model}"), |ops| {
            ops.attention([x.clone(), y.clone(), z.clone()], &options)
        });

        let norm = [leaf([width]), leaf([width])];
        both_arms(criterion, &format!("add_norm/{model}"), |ops| {
            ops.add_norm([x.clone(), y.clone()], norm.clone(), 1e-12, DROPOUT)
        });

        let weights = [leaf([4 * width, width]), leaf([width, 4 * width])];
        let biases = [leaf([4 * width]), leaf([width])];
        both_arms(criterion, &format!("feed_forward/{model}"), |ops| {
            ops.feed_forward(x.clone(), weights.clone(), biases.clone())
        });

        both_arms(criterion, &format!("dropout/{model}"), |ops| {
            ops.dropout(x.clone(), DROPOUT)
        });
    }
}
