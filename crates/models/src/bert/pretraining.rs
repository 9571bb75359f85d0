//! BERT's two pre-training tasks: masked words and the next sentence.

use super::{
    Bert, Config, Input,
    encoder::Norm,
    source::{Fault, Source},
};
use crate::layers::Linear;
use burn::{
    module::{Module, Param},
    tensor::{DType, Device, Int, Tensor, TensorData, activation::gelu},
};
use burnmark_ops::{Lookup, Ops};

/// The words to predict, on the device. Each sequence has the same number of slots for them.
#[derive(Clone, Debug)]
pub struct Masked {
    /// Each slot's token, counted through the whole batch.
    tokens: Tensor<1, Int>,
    words: Tensor<1, Int>,
    /// [batch, slots]: 1 for a slot in use, else 0.
    used: Tensor<2>,
    count: usize,
}

impl Masked {
    /// The word of a slot that is not in use.
    pub const UNUSED: i32 = -1;

    /// `positions` and `words` are [batch, `slots`], for sequences padded to `length`.
    pub fn new(
        positions: &[i32],
        words: &[i32],
        slots: usize,
        length: usize,
        device: &Device,
    ) -> Self {
        let whole = |values: Vec<i32>| {
            Tensor::from_data(TensorData::new(values, [words.len()]), (device, DType::I32))
        };
        let token = |(slot, position): (usize, &i32)| (slot / slots * length) as i32 + position;
        let used = words.iter().map(|&word| f32::from(word != Self::UNUSED));
        let used = TensorData::new(used.collect(), [words.len() / slots, slots]);
        Self {
            tokens: whole(positions.iter().enumerate().map(token).collect()),
            words: whole(words.iter().map(|&word| word.max(0)).collect()),
            used: Tensor::from_data(used, (device, DType::F32)),
            count: words.iter().filter(|&&word| word != Self::UNUSED).count(),
        }
    }

    /// The mean masked-word and next-sentence losses of [`Bert::pretrain`]'s `outputs`.
    /// `next` is 0 where the second part follows the first, and 1 where it is random.
    pub fn losses(&self, ops: &Ops, outputs: Tensor<2>, next: Tensor<1, Int>) -> [Tensor<1>; 2] {
        let slots = self.used.dims()[1];
        [
            outputs.clone().narrow(1, 0, slots).sum() / self.count.max(1) as f32,
            ops.cross_entropy(outputs.narrow(1, slots, 2), next, 0.0),
        ]
    }
}

/// Its last layer's weight is the table of word embeddings.
#[derive(Module, Debug)]
pub(super) struct WordHead {
    dense: Linear,
    norm: Norm,
    bias: Param<Tensor<1>>,
}

impl WordHead {
    pub fn new(config: &Config, source: &mut Source) -> Result<Self, Fault> {
        Ok(Self {
            dense: source.linear("word_head.dense", [config.hidden_size; 2])?,
            norm: source.norm("word_head.norm", config.hidden_size)?,
            bias: source.bias("word_head", config.vocab_size)?,
        })
    }
}

impl Config {
    /// The operations in the word head's products for one slot.
    pub fn word_head_flops(&self) -> f64 {
        2.0 * self.hidden_size as f64 * (self.hidden_size + self.vocab_size) as f64
    }
}

impl Bert {
    /// The outputs of [`super::Head::Pretraining`]: [batch, slots + 2], in f32. A row is each
    /// slot's loss, 0 if unused, then the two next-sentence logits.
    pub fn pretrain(&self, ops: &Ops, input: &Input, masked: &Masked) -> Tensor<2> {
        let head = self.word_head.as_ref().expect("the pre-training heads");
        let hidden = self.encode(ops, input);
        let picked = ops.embedding(Lookup {
            table: hidden.clone(),
            ids: masked.tokens.clone(),
        });
        let no_residual = picked.zeros_like();
        let terms = [gelu(head.dense.forward(ops, picked)), no_residual];
        let losses = ops.linear_cross_entropy(
            head.norm.of_sum(ops, &self.config, terms, 0.0),
            self.embeddings.words.weight.val(),
            head.bias.val(),
            masked.words.clone(),
        );
        let losses = losses.reshape(masked.used.dims()) * masked.used.clone();
        Tensor::cat(
            vec![losses, self.sequence_logits(ops, input, hidden, 0.0)],
            1,
        )
    }
}
