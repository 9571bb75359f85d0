//! Multi-head self-attention over a padded batch.

#[cfg(feature = "gpu")]
use crate::gpu;
use crate::{
    Ops,
    host::Values,
    tape::{Tape, input},
};
use burn::tensor::{DType, Tensor, activation::softmax, module};
use burnmark_cpu::{attention::Attention, dropout::Mask};

/// What attention needs besides its queries, keys and values.
#[derive(Clone, Debug)]
pub struct AttentionOptions {
    /// [batch, length], added to the scores: 0 for a token, [`Self::PADDING`] for padding.
    pub key_bias: Tensor<2>,
    pub heads: usize,
    /// On the probabilities.
    pub dropout: f64,
}

impl AttentionOptions {
    /// Finite, because WGSL has no infinities; its exponential is zero all the same.
    pub const PADDING: f32 = -1e4;

    /// The scores before softmax, bias included: [batch, heads, length, length], in f32.
    pub fn scores(&self, query: Tensor<2>, key: Tensor<2>) -> Tensor<4> {
        self.products(query, key).cast(DType::F32) + self.bias_for_scores()
    }

    fn products(&self, query: Tensor<2>, key: Tensor<2>) -> Tensor<4> {
        // Scaled first, so that the product cannot overflow f16.
        let scale = ((query.dims()[1] / self.heads) as f32).sqrt();
        self.split(query / scale)
            .matmul(self.split(key).transpose())
    }

    /// From [batch * length, width] to [batch, heads, length, head width].
    fn split(&self, rows: Tensor<2>) -> Tensor<4> {
        let [batch, length] = self.key_bias.dims();
        let head_width = rows.dims()[1] / self.heads;
        rows.reshape([batch, length, self.heads, head_width])
            .swap_dims(1, 2)
    }

    fn bias_for_scores(&self) -> Tensor<4> {
        self.key_bias.clone().unsqueeze_dims(&[1, 2])
    }
}

fn merge(heads: Tensor<4>) -> Tensor<2> {
    let [batch, count, length, head_width] = heads.dims();
    heads
        .swap_dims(1, 2)
        .reshape([batch * length, count * head_width])
}

impl Ops {
    /// Takes `[query, key, value]`, each [batch * length, width], and gives a tensor like them.
    pub fn attention(&self, inputs: [Tensor<2>; 3], options: &AttentionOptions) -> Tensor<2> {
        let op = self.operator("attention");
        let inputs = inputs.map(|it| op.input(it));
        if self.tuned_on_cpu("attention") {
            return op.output(fused(inputs, options, self.next_mask(options.dropout)));
        }
        #[cfg(feature = "gpu")]
        if inputs[0].is_autodiff() && self.tuned_on_gpu("attention") {
            let ([query, key, value], mask) = (inputs, self.next_mask(options.dropout));
            let weights = gpu::softmax::attention_weights(
                options.products(query, key),
                options.key_bias.clone(),
                mask,
            );
            return op.output(merge(weights.matmul(options.split(value))));
        }
        if !inputs[0].is_autodiff() {
            // Burn's fused kernels take a mask but no bias, and have no dropout or backward pass.
            let [query, key, value] = inputs.map(|rows| options.split(rows));
            let [batch, heads, length, _] = query.dims();
            let padding = options.bias_for_scores().lower_scalar(0.0);
            let mask = Some(padding.expand([batch, heads, length, length]));
            let context = module::attention(query, key, value, mask, None, Default::default());
            return op.output(merge(context));
        }
        let [query, key, value] = inputs;
        let probabilities = softmax(options.scores(query, key), 3);
        let weights = self.lowered(self.stock_dropout(probabilities, options.dropout));
        op.output(merge(weights.matmul(options.split(value))))
    }
}

fn fused(inputs: [Tensor<2>; 3], options: &AttentionOptions, dropout: Option<Mask>) -> Tensor<2> {
    let tape = Tape::new(inputs.each_ref().map(input));
    let shape = inputs[0].dims();
    let held = Held {
        inputs: inputs.map(Values::of),
        key_bias: Values::of(options.key_bias.clone()),
        heads: options.heads,
        dropout,
    };
    let output = Values::new(held.kernel().forward(), shape);
    tape.finish(output, move |gradient| {
        let gradients = held.kernel().backward(&gradient);
        gradients.map(|values| Some(Values::new(values, shape)))
    })
}

struct Held {
    inputs: [Values; 3],
    key_bias: Values,
    heads: usize,
    dropout: Option<Mask>,
}

impl Held {
    fn kernel(&self) -> Attention<'_> {
        let [query, key, value] = &self.inputs;
        Attention {
            query,
            key,
            value,
            key_bias: &self.key_bias,
            length: self.key_bias.shape()[1],
            heads: self.heads,
            head_width: query.shape()[1] / self.heads,
            dropout: self.dropout,
        }
    }
}
