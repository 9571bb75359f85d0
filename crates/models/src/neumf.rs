//! NeuMF, from He et al., "Neural Collaborative Filtering" (arXiv:1708.05031), with the names and
//! initial values of NVIDIA's DeepLearningExamples.

use crate::layers::{Embedding, Init, Linear};
use burn::{
    module::Module,
    tensor::{Device, Int, Tensor},
};
use burnmark_core::random::Seed;
use burnmark_ops::Ops;

#[derive(Clone, Debug)]
pub struct NeuMfConfig {
    pub users: usize,
    pub items: usize,
    /// The width of the matrix-factorisation embeddings.
    pub factors: usize,
    /// The MLP's widths, from its input, which is a user's and an item's embedding side by side.
    pub layers: Vec<usize>,
    pub dropout: f64,
}

impl NeuMfConfig {
    /// The inputs and outputs of each dense layer, the last of which gives the logit.
    fn dense_shapes(&self) -> impl Iterator<Item = [usize; 2]> {
        let hidden = self.layers.windows(2).map(|pair| [pair[0], pair[1]]);
        hidden.chain(self.layers.last().map(|last| [self.factors + last, 1]))
    }

    pub fn parameters(&self) -> f64 {
        let dense = self
            .dense_shapes()
            .map(|[inputs, outputs]| (inputs + 1) as f64 * outputs as f64);
        (self.users + self.items) as f64 * (self.factors + self.layers[0] / 2) as f64
            + dense.sum::<f64>()
    }

    /// The operations in one sample's products.
    pub fn forward_flops(&self) -> f64 {
        self.dense_shapes()
            .map(|[inputs, outputs]| 2.0 * inputs as f64 * outputs as f64)
            .sum()
    }

    pub fn init(&self, seed: Seed, device: &Device) -> NeuMf {
        let table = |name, rows, width| {
            Embedding::new([rows, width], Init::Normal(0.01), seed.named(name), device)
        };
        let dense = |(index, shape @ [inputs, outputs]): (usize, [usize; 2])| {
            let is_hidden = index + 1 < self.layers.len();
            // Glorot's bound for the hidden layers, and LeCun's for the last.
            let variance = if is_hidden {
                2.0 / (inputs + outputs) as f32
            } else {
                1.0 / inputs as f32
            };
            let init = [(3.0 * variance).sqrt(), (inputs as f32).sqrt().recip()].map(Init::Uniform);
            Linear::new(shape, init, seed.named("dense").at(index as u64), device)
        };
        let mut mlp: Vec<_> = self.dense_shapes().enumerate().map(dense).collect();
        NeuMf {
            mf_user_embed: table("mf_user", self.users, self.factors),
            mf_item_embed: table("mf_item", self.items, self.factors),
            mlp_user_embed: table("mlp_user", self.users, self.layers[0] / 2),
            mlp_item_embed: table("mlp_item", self.items, self.layers[0] / 2),
            output: mlp.pop().expect("at least one layer"),
            mlp,
            dropout: self.dropout,
        }
    }
}

#[derive(Module, Debug)]
pub struct NeuMf {
    mf_user_embed: Embedding,
    mf_item_embed: Embedding,
    mlp_user_embed: Embedding,
    mlp_item_embed: Embedding,
    mlp: Vec<Linear>,
    output: Linear,
    #[module(skip)]
    dropout: f64,
}

impl NeuMf {
    /// The logit that each user likes each item: [batch, 1], in f32.
    pub fn forward(&self, ops: &Ops, users: &Tensor<1, Int>, items: &Tensor<1, Int>) -> Tensor<2> {
        let factors = ops.lowered_embedding_product([
            self.mf_user_embed.at(users),
            self.mf_item_embed.at(items),
        ]);
        let mut hidden = ops.lowered_embedding_concatenation([
            self.mlp_user_embed.at(users),
            self.mlp_item_embed.at(items),
        ]);
        hidden = ops.layer("embeddings", hidden);
        for (index, layer) in self.mlp.iter().enumerate() {
            hidden = ops.linear_relu_dropout(
                hidden,
                layer.weight.val(),
                Some(layer.bias.val()),
                self.dropout,
            );
            hidden = ops.layer(format_args!("mlp.{index}"), hidden);
        }
        let (weight, bias) = (self.output.weight.val(), self.output.bias.val());
        ops.layer("output", ops.logit([factors, hidden], weight, bias))
    }
}
