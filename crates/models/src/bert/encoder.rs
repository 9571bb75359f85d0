//! The embeddings and the layers, each of which ends in a norm.

use super::{
    Config,
    source::{Fault, Source},
};
use crate::layers::{Embedding, Linear};
use burn::{
    module::{Module, Param},
    tensor::{DType, Device, Int, Tensor, TensorData},
};
use burnmark_ops::{AttentionOptions, Ops, counting};

/// A batch of sequences on the device, each padded on the right.
#[derive(Clone, Debug)]
pub struct Input {
    ids: Tensor<1, Int>,
    segments: Tensor<1, Int>,
    key_bias: Tensor<2>,
}

impl Input {
    /// `ids` and `segments` are [batch, `length`], and `lengths` counts each row's real tokens.
    /// The caller keeps ids, segments and `length` within the model's [`Config`].
    pub fn new(
        ids: &[i32],
        segments: &[i32],
        lengths: &[i32],
        length: usize,
        device: &Device,
    ) -> Self {
        let bias_of_row = |&real: &i32| {
            (0..length).map(move |position| match position < real as usize {
                true => 0.0,
                false => AttentionOptions::PADDING,
            })
        };
        let key_bias: Vec<f32> = lengths.iter().flat_map(bias_of_row).collect();
        let [ids, segments] = [ids, segments].map(|values| {
            let values = TensorData::new(values.to_vec(), [key_bias.len()]);
            Tensor::from_data(values, (device, DType::I32))
        });
        let key_bias = TensorData::new(key_bias, [lengths.len(), length]);
        Self {
            ids,
            segments,
            key_bias: Tensor::from_data(key_bias, (device, DType::F32)),
        }
    }

    /// The same from tensors that are on the device, where `ids` and `segments` are flat.
    pub fn on_device(
        ids: Tensor<1, Int>,
        segments: Tensor<1, Int>,
        lengths: Tensor<1, Int>,
    ) -> Self {
        let ([rows], device) = (lengths.dims(), lengths.device());
        let shape = [rows, ids.dims()[0] / rows];
        let positions = counting(shape[1], &device);
        let padding = (positions.unsqueeze_dim::<2>(0).expand(shape))
            .greater_equal(lengths.unsqueeze_dim::<2>(1).expand(shape));
        let zeros = Tensor::zeros(shape, (&device, DType::F32));
        Self {
            ids,
            segments,
            key_bias: zeros.mask_fill(padding, AttentionOptions::PADDING),
        }
    }

    /// The same batch outside autodiff.
    pub(super) fn inner(&self) -> Self {
        Self {
            ids: self.ids.clone().inner(),
            segments: self.segments.clone().inner(),
            key_bias: self.key_bias.clone().inner(),
        }
    }

    /// [batch, length].
    pub fn shape(&self) -> [usize; 2] {
        self.key_bias.dims()
    }
}

#[derive(Module, Debug)]
pub(super) struct Norm {
    pub weight: Param<Tensor<1>>,
    pub bias: Param<Tensor<1>>,
}

impl Norm {
    /// `layer_norm(dropout(terms[0]) + terms[1])`.
    pub fn of_sum(
        &self,
        ops: &Ops,
        config: &Config,
        terms: [Tensor<2>; 2],
        dropout: f64,
    ) -> Tensor<2> {
        let parameters = [self.weight.val(), self.bias.val()];
        ops.add_norm(terms, parameters, config.layer_norm_eps, dropout)
    }
}

#[derive(Module, Debug)]
pub(super) struct Embeddings {
    pub words: Embedding,
    positions: Embedding,
    segments: Option<Embedding>,
    norm: Norm,
}

impl Embeddings {
    pub fn new(config: &Config, source: &mut Source) -> Result<Self, Fault> {
        let width = config.hidden_size;
        let mut table = |name, rows| source.embedding(&format!("embeddings.{name}"), [rows, width]);
        Ok(Self {
            words: table("words", config.vocab_size)?,
            positions: table("positions", config.max_positions)?,
            segments: (config.segment_types > 0)
                .then(|| table("segments", config.segment_types))
                .transpose()?,
            norm: source.norm("embeddings.norm", width)?,
        })
    }

    pub fn forward(&self, ops: &Ops, config: &Config, input: &Input) -> Tensor<2> {
        let ([batch, length], width) = (input.shape(), config.hidden_size);
        let words = ops.embedding(self.words.at(&input.ids));
        let positions = self.positions.weight.val().narrow(0, 0, length);
        let positions = positions.reshape([1, length * width]);
        let by_sequence = [batch, length * width];
        let places = match &self.segments {
            Some(table) => {
                ops.embedding(table.at(&input.segments))
                    .reshape(by_sequence)
                    + positions
            }
            None => positions.expand(by_sequence),
        };
        let terms = [words, places.reshape([batch * length, width])];
        let embedded = self.norm.of_sum(ops, config, terms, 0.0);
        ops.dropout(embedded, config.hidden_dropout)
    }
}

#[derive(Module, Debug)]
pub(super) struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    attention_output: Linear,
    attention_norm: Norm,
    intermediate: Linear,
    output: Linear,
    output_norm: Norm,
}

impl Layer {
    pub fn new(config: &Config, index: usize, source: &mut Source) -> Result<Self, Fault> {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let name = |part| format!("layers.{index}.{part}");
        Ok(Self {
            query: source.linear(&name("query"), [width; 2])?,
            key: source.linear(&name("key"), [width; 2])?,
            value: source.linear(&name("value"), [width; 2])?,
            attention_output: source.linear(&name("attention_output"), [width; 2])?,
            attention_norm: source.norm(&name("attention_norm"), width)?,
            intermediate: source.linear(&name("intermediate"), [width, inner])?,
            output: source.linear(&name("output"), [inner, width])?,
            output_norm: source.norm(&name("output_norm"), width)?,
        })
    }

    /// Adds its attention scores to `scores`, if given; fused attention never holds them all.
    pub fn forward(
        &self,
        ops: &Ops,
        config: &Config,
        input: &Input,
        x: Tensor<2>,
        scores: Option<&mut Vec<Tensor<4>>>,
    ) -> Tensor<2> {
        let options = AttentionOptions {
            key_bias: input.key_bias.clone(),
            heads: config.heads,
            dropout: config.attention_dropout,
        };
        let projections = [&self.query, &self.key, &self.value];
        let weights = projections.map(|it| it.weight.val());
        let biases = projections.map(|it| it.bias.val());
        let context = match scores {
            Some(scores) => {
                let projected = ops.projections(x.clone(), weights, biases);
                scores.push(options.scores(projected[0].clone(), projected[1].clone()));
                ops.attention(projected, &options)
            }
            None => ops.self_attention(x.clone(), weights, biases, &options),
        };
        let attended = self.attention_output.forward(ops, context);
        let dropout = config.architecture.pick(config.hidden_dropout, 0.0);
        let x = (self.attention_norm).of_sum(ops, config, [attended, x], dropout);

        let dense = [&self.intermediate, &self.output];
        let weights = dense.map(|layer| layer.weight.val());
        let fed = ops.feed_forward(x.clone(), weights, dense.map(|layer| layer.bias.val()));
        (self.output_norm).of_sum(ops, config, [fed, x], config.hidden_dropout)
    }
}
