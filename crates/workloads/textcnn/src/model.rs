//! Word vectors, filters of a few widths, each one's maximum over the text, and a classifier.

use burn::{
    module::{Module, Param},
    tensor::{DType, Device, Int, Tensor, TensorData},
};
use burnmark_core::random::Seed;
use burnmark_data::vectors::Vectors;
use burnmark_models::layers::{Embedding, Init, Linear};
use burnmark_ops::Ops;
use rand::RngExt;
use serde::Serialize;

/// Kim's, which gives about the variance of word2vec's vectors.
const VECTOR_BOUND: f32 = 0.25;

#[derive(Clone, Debug, Serialize)]
pub struct Config {
    pub words: usize,
    pub width: usize,
    pub windows: Vec<usize>,
    pub filters: usize,
    pub classes: usize,
    pub dropout: f64,
    pub is_frozen: bool,
}

impl Config {
    pub fn widest_window(&self) -> usize {
        self.windows.iter().copied().max().unwrap_or(1)
    }

    pub fn filter_weights(&self) -> f64 {
        self.windows.iter().sum::<usize>() as f64 * self.width as f64 * self.filters as f64
    }

    pub fn parameters(&self) -> f64 {
        self.words as f64 * self.width as f64 + self.filter_weights()
    }

    pub fn init(&self, given: Option<&Vectors>, seed: Seed, device: &Device) -> TextCnn {
        let mut random = seed.named("vectors").generator();
        let mut table = Vec::from_iter(
            (0..self.words * self.width).map(|_| random.random_range(-VECTOR_BOUND..VECTOR_BOUND)),
        );
        for (row, vector) in table
            .chunks_mut(self.width)
            .zip(given.iter().flat_map(|it| &it.rows))
        {
            vector.iter().for_each(|vector| row.copy_from_slice(vector));
        }
        let table = Tensor::from_data(
            TensorData::new(table, [self.words, self.width]),
            (device, DType::F32),
        );
        let conv = |(&window, index): (&usize, u64)| {
            let (init, seed) = (
                Init::Uniform(((window * self.width) as f32).sqrt().recip()),
                seed.named("convs").at(index),
            );
            Conv {
                weight: init.parameter(
                    [self.filters, self.width, window],
                    seed.named("weight"),
                    device,
                ),
                bias: init.parameter([self.filters], seed.named("bias"), device),
            }
        };
        TextCnn {
            embedding: Embedding {
                weight: Param::from_tensor(table),
            },
            convs: self.windows.iter().zip(0..).map(conv).collect(),
            output: Linear::usual(
                [self.windows.len() * self.filters, self.classes],
                seed.named("output"),
                device,
            ),
            dropout: self.dropout,
            is_frozen: self.is_frozen,
        }
    }
}

#[derive(Module, Debug)]
struct Conv {
    weight: Param<Tensor<3>>,
    bias: Param<Tensor<1>>,
}

#[derive(Module, Debug)]
pub struct TextCnn {
    embedding: Embedding,
    convs: Vec<Conv>,
    output: Linear,
    #[module(skip)]
    dropout: f64,
    #[module(skip)]
    is_frozen: bool,
}

impl TextCnn {
    /// `ids` are flat. `start_bias` is [texts, length], and rules out the windows that begin in padding.
    pub fn forward(&self, ops: &Ops, ids: Tensor<1, Int>, start_bias: Tensor<2>) -> Tensor<2> {
        let ([texts, length], mut lookup) = (start_bias.dims(), self.embedding.at(&ids));
        if self.is_frozen {
            lookup.table = lookup.table.set_require_grad(false);
        }
        let width = lookup.table.dims()[1];
        let words = ops.layer(
            "embedding",
            ops.embedding(lookup).reshape([texts, length, width]),
        );
        let features = |it: &Conv| {
            ops.text_conv(
                words.clone(),
                it.weight.val(),
                it.bias.val(),
                start_bias.clone(),
            )
        };
        let features = ops.layer(
            "convs",
            Tensor::cat(self.convs.iter().map(features).collect(), 1),
        );
        let logits = self
            .output
            .forward(ops, ops.dropout(features, self.dropout));
        ops.layer("output", logits.cast(DType::F32))
    }
}
