//! Multi-head self-attention over a padded batch.

use crate::{
    Ops,
    host::Values,
    tape::{Tape, input},
};
#[cfg(feature = "gpu")]
use crate::{
    arms::{Arm, Contest},
    gpu, runtime,
};
#[cfg(feature = "gpu")]
use burn::tensor::TensorData;
use burn::tensor::{DType, Device, FloatDType, Int, Tensor, activation::softmax, module};
use burnmark_cpu::{
    attention::{Attention, Sight},
    dropout::Mask,
};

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

    /// What hides later keys from each of the last `queries` positions: [queries, keys].
    pub fn causal_bias([queries, keys]: [usize; 2], device: &Device) -> Tensor<2> {
        let positions = counting(keys, device).cast(FloatDType::F32);
        let own = positions.clone().narrow(0, keys - queries, queries);
        (positions.unsqueeze_dim::<2>(0) - own.unsqueeze_dim(1)).clamp(0.0, 1.0) * Self::PADDING
    }

    /// The scores before softmax, bias included: [batch, heads, length, length], in f32.
    pub fn scores(&self, query: Tensor<2>, key: Tensor<2>) -> Tensor<4> {
        self.products(query, key).cast(DType::F32) + self.bias_for_scores()
    }

    fn products_within(&self, sight: Sight, query: Tensor<2>, key: Tensor<2>) -> Tensor<4> {
        let products = self.products(query, key);
        if sight == Sight::All {
            return products;
        }
        let bias = Self::causal_bias([self.key_bias.dims()[1]; 2], &products.device());
        bias.cast(products.dtype()).unsqueeze() + products
    }

    fn products(&self, query: Tensor<2>, key: Tensor<2>) -> Tensor<4> {
        // Scaled first, so that the product cannot overflow f16.
        let scale = ((query.dims()[1] / self.heads) as f32).sqrt();
        self.split(query / scale)
            .matmul(self.split(key).transpose())
    }

    fn split(&self, rows: Tensor<2>) -> Tensor<4> {
        split(rows, self.key_bias.dims()[0], self.heads)
    }

    fn bias_for_scores(&self) -> Tensor<4> {
        self.key_bias.clone().unsqueeze_dims(&[1, 2])
    }
}

/// 0, 1, 2 and so on, made on the device. Burn's `arange` uploads them, which a recorded step cannot.
#[doc(hidden)]
pub fn counting(count: usize, device: &Device) -> Tensor<1, Int> {
    Tensor::<1, Int>::ones([count], (device, DType::I32)).cumsum(0) - 1
}

/// From [batch * length, width] to [batch, heads, length, head width].
pub(crate) fn split(rows: Tensor<2>, batch: usize, heads: usize) -> Tensor<4> {
    let [count, width] = rows.dims();
    (rows.reshape([batch, count / batch, heads, width / heads])).swap_dims(1, 2)
}

pub(crate) fn merge(heads: Tensor<4>) -> Tensor<2> {
    let [batch, count, length, head_width] = heads.dims();
    heads
        .swap_dims(1, 2)
        .reshape([batch * length, count * head_width])
}

/// The query, the key and the value, from side by side.
fn unpacked(packed: Tensor<2>) -> [Tensor<2>; 3] {
    let width = packed.dims()[1] / 3;
    [0, 1, 2].map(|part| packed.clone().narrow(1, part * width, width))
}

#[cfg(feature = "gpu")]
pub(crate) static CONTEST: Contest = Contest {
    operator: "attention",
    arms: &[Arm::Flash, Arm::Ours],
    obstacle: |ops, arm, case| {
        let [heads, width] = case.exact();
        let client = runtime::client(ops.device()).filter(|_| arm == Arm::Flash)?;
        gpu::flash::obstacle(&client, ops.precision().dtype(), width / heads)
    },
    call: |ops, case, inputs| {
        let ([batch, length], [heads, width]) = (case.sizes(), case.exact());
        let key_bias = inputs.constant(|ops| {
            // Every other sequence ends a third early.
            let is_padding = |at| at / length % 2 == 0 && 3 * (at % length) > 2 * length;
            let bias = |at| {
                if is_padding(at) {
                    AttentionOptions::PADDING
                } else {
                    0.0
                }
            };
            let bias = TensorData::new((0..batch * length).map(bias).collect(), [batch, length]);
            Tensor::from_data(bias, (ops.device(), DType::F32))
        });
        let options = AttentionOptions {
            key_bias,
            heads,
            dropout: case.dropout(),
        };
        let packed = inputs.lowered([batch * length, 3 * width]);
        ops.packed_attention(packed, &options).into_dispatch()
    },
};

impl Ops {
    /// Projects `x` by the weights and biases for query, key and value, and attends.
    pub fn self_attention(
        &self,
        x: Tensor<2>,
        weights: [Tensor<2>; 3],
        biases: [Tensor<1>; 3],
        options: &AttentionOptions,
    ) -> Tensor<2> {
        #[cfg(feature = "gpu")]
        if self.is_tuned_on_gpu() {
            let packed = self.linear(x, self.joined(weights), Some(self.joined(biases)));
            return self.packed_attention(packed, options);
        }
        self.attention(self.projections(x, weights, biases), options)
    }

    /// The query, key and value of [`Ops::self_attention`].
    pub fn projections(
        &self,
        x: Tensor<2>,
        weights: [Tensor<2>; 3],
        biases: [Tensor<1>; 3],
    ) -> [Tensor<2>; 3] {
        let (x, mut biases) = (self.lowered(x), biases.into_iter());
        weights.map(|weight| self.linear(x.clone(), weight, biases.next()))
    }

    /// Takes `[query, key, value]`, each [batch * length, width], and gives a tensor like them.
    pub fn attention(&self, inputs: [Tensor<2>; 3], options: &AttentionOptions) -> Tensor<2> {
        self.attention_within(Sight::All, inputs, options)
    }

    /// [`Ops::attention`] in which no query sees a later key.
    pub fn causal_attention(
        &self,
        inputs: [Tensor<2>; 3],
        options: &AttentionOptions,
    ) -> Tensor<2> {
        self.attention_within(Sight::Causal, inputs, options)
    }

    fn attention_within(
        &self,
        sight: Sight,
        inputs: [Tensor<2>; 3],
        options: &AttentionOptions,
    ) -> Tensor<2> {
        let op = self.operator("attention");
        let inputs = inputs.map(|it| op.input(it));
        if self.tuned_on_cpu("attention") {
            return op.output(fused(
                sight,
                inputs,
                options,
                self.next_mask(options.dropout),
            ));
        }
        #[cfg(feature = "gpu")]
        match self.attention_arm(inputs[0].dims()[1], inputs[0].is_autodiff(), options) {
            Arm::Flash if sight == Sight::All => {
                return op.output(self.flash(Tensor::cat(inputs.into(), 1), options));
            }
            Arm::Flash | Arm::Ours => {
                return op.output(self.products_and_softmax(sight, inputs, options));
            }
            _ => {}
        }
        op.output(self.stock_attention(sight, inputs, options))
    }

    /// [`Ops::attention`] of a query, a key and a value that stand side by side: [batch * length, 3 * width].
    pub fn packed_attention(&self, packed: Tensor<2>, options: &AttentionOptions) -> Tensor<2> {
        let op = self.operator("attention");
        let packed = op.input(packed);
        #[cfg(feature = "gpu")]
        if self.attention_arm(packed.dims()[1] / 3, packed.is_autodiff(), options) == Arm::Flash {
            return op.output(self.flash(packed, options));
        }
        op.output(self.attention(unpacked(packed), options))
    }

    #[cfg(feature = "gpu")]
    fn attention_arm(&self, width: usize, training: bool, options: &AttentionOptions) -> Arm {
        let sizes = options.key_bias.dims();
        self.arm(&CONTEST, sizes, [options.heads, width], training)
    }

    #[cfg(feature = "gpu")]
    fn flash(&self, packed: Tensor<2>, options: &AttentionOptions) -> Tensor<2> {
        let (key_bias, mask) = (
            options.key_bias.clone(),
            self.next_gpu_mask(options.dropout),
        );
        gpu::flash::attention(self.lowered(packed), key_bias, options.heads, mask)
    }

    #[cfg(feature = "gpu")]
    fn products_and_softmax(
        &self,
        sight: Sight,
        inputs: [Tensor<2>; 3],
        options: &AttentionOptions,
    ) -> Tensor<2> {
        let ([query, key, value], mask) = (inputs, self.next_gpu_mask(options.dropout));
        let (scores, key_bias) = (
            options.products_within(sight, query, key),
            options.key_bias.clone(),
        );
        let weights = gpu::softmax::attention_weights(scores, key_bias, mask);
        merge(weights.matmul(options.split(value)))
    }

    fn stock_attention(
        &self,
        sight: Sight,
        inputs: [Tensor<2>; 3],
        options: &AttentionOptions,
    ) -> Tensor<2> {
        if !inputs[0].is_autodiff() {
            // Burn's fused kernels take a mask but no bias, and have no dropout or backward pass.
            let [query, key, value] = inputs.map(|rows| options.split(rows));
            let [batch, heads, length, _] = query.dims();
            let mut bias = options.bias_for_scores();
            if sight == Sight::Causal {
                bias = bias + AttentionOptions::causal_bias([length; 2], self.device()).unsqueeze();
            }
            let mask = Some(
                bias.lower_scalar(0.0)
                    .expand([batch, heads, length, length]),
            );
            let context = module::attention(query, key, value, mask, None, Default::default());
            return merge(context);
        }
        let [query, key, value] = inputs;
        let products = options.products_within(sight, query, key).cast(DType::F32);
        let probabilities = softmax(products + options.bias_for_scores(), 3);
        let weights = self.lowered(self.stock_dropout(probabilities, options.dropout));
        merge(weights.matmul(options.split(value)))
    }
}

fn fused(
    sight: Sight,
    inputs: [Tensor<2>; 3],
    options: &AttentionOptions,
    dropout: Option<Mask>,
) -> Tensor<2> {
    let tape = Tape::new(inputs.each_ref().map(input));
    let shape = inputs[0].dims();
    let held = Held {
        inputs: inputs.map(Values::of),
        key_bias: Values::of(options.key_bias.clone()),
        heads: options.heads,
        dropout,
    };
    let output = Values::new(held.kernel().forward_with(sight), shape);
    tape.finish(output, move |gradient| {
        let gradients = held.kernel().backward_with(sight, &gradient);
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
