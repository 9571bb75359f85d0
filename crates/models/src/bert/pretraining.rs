//! BERT's two pre-training tasks: masked words and the next sentence.

use super::{
    Bert, Config, Input,
    encoder::Norm,
    source::{Fault, Source},
    summed_in_order,
};
use crate::layers::Linear;
use burn::{
    module::{Module, Param},
    tensor::{DType, Device, Int, Tensor, TensorData, activation::gelu},
};
use burnmark_ops::{Lookup, Ops, counting};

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
        let shape = [words.len() / slots, slots];
        let whole = |values: &[i32]| {
            Tensor::from_data(
                TensorData::new(values.to_vec(), shape),
                (device, DType::I32),
            )
        };
        Self::on_device(whole(positions), whole(words), length, Self::count(words))
    }

    /// The same from tensors that are on the device, of which `count` slots are in use.
    pub fn on_device(
        positions: Tensor<2, Int>,
        words: Tensor<2, Int>,
        length: usize,
        count: usize,
    ) -> Self {
        let [rows, slots] = words.dims();
        let starts = counting(rows, &words.device()) * length as i32;
        Self {
            tokens: (positions + starts.unsqueeze_dim(1)).reshape([rows * slots]),
            used: words
                .clone()
                .not_equal_elem(Self::UNUSED)
                .float()
                .cast(DType::F32),
            words: words.clamp_min(0).reshape([rows * slots]),
            count,
        }
    }

    /// The slots in use.
    pub fn count(words: &[i32]) -> usize {
        words.iter().filter(|&&word| word != Self::UNUSED).count()
    }

    /// The mean masked-word and next-sentence losses of [`Bert::pretraining_outputs`], with `count`
    /// slots in use.
    /// `next` is 0 where the second part follows the first, and 1 where it is random.
    pub fn mean_losses(
        ops: &Ops,
        [words, logits]: [Tensor<2>; 2],
        count: usize,
        next: Tensor<1, Int>,
    ) -> [Tensor<1>; 2] {
        [
            summed_in_order(words).sum() / count.max(1) as f32,
            ops.cross_entropy(logits, next, 0.0),
        ]
    }

    /// [`Self::mean_losses`] of [`Bert::pretrain`]'s `outputs`.
    pub fn losses(&self, ops: &Ops, outputs: Tensor<2>, next: Tensor<1, Int>) -> [Tensor<1>; 2] {
        let slots = self.used.dims()[1];
        let parts = [
            outputs.clone().narrow(1, 0, slots),
            outputs.narrow(1, slots, 2),
        ];
        Self::mean_losses(ops, parts, self.count, next)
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
    /// [`Self::pretraining_outputs`] side by side.
    pub fn pretrain(&self, ops: &Ops, input: &Input, masked: &Masked) -> Tensor<2> {
        Tensor::cat(self.pretraining_outputs(ops, input, masked).into(), 1)
    }

    /// The outputs of [`super::Head::Pretraining`], in f32: each slot's loss, 0 if it is unused,
    /// and the two next-sentence logits.
    pub fn pretraining_outputs(&self, ops: &Ops, input: &Input, masked: &Masked) -> [Tensor<2>; 2] {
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
        [losses, self.sequence_logits(ops, input, hidden, 0.0)]
    }
}
