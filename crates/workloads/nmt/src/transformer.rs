//! Sockeye's transformer (Hieber et al., arXiv:1712.05690): norms before each block, ReLU, fixed
//! positions, and one table of subwords for the source, the target and the classifier.

use crate::{
    corpus::LONGEST,
    flags::WIDEST_BUCKET,
    model::{Config, Decoder, Network, Sources},
    search,
};
use burn::{
    module::{Module, Param},
    tensor::{DType, Device, Int, Tensor, TensorData},
};
use burnmark_core::random::Seed;
use burnmark_models::layers::{Embedding, Init, LayerNorm, Linear};
use burnmark_ops::{AttentionOptions, Ops, Past, Reordering};

const EPSILON: f64 = 1e-6;
const POSITIONS: usize = search::limit(LONGEST) + WIDEST_BUCKET;

/// Glorot's uniform weights.
fn dense(shape: [usize; 2], seed: Seed, device: &Device) -> Linear {
    let bound = (6.0 / (shape[0] + shape[1]) as f32).sqrt();
    Linear::new(
        shape,
        [Init::Uniform(bound), Init::Constant(0.0)],
        seed,
        device,
    )
}

fn normed(ops: &Ops, norm: &LayerNorm, x: &Tensor<2>) -> Tensor<2> {
    ops.layer_norm(x.clone(), norm.parameters(), EPSILON)
}

#[derive(Module, Debug)]
struct Attention {
    norm: LayerNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
}

impl Attention {
    fn new(width: usize, seed: Seed, device: &Device) -> Self {
        let [query, key, value, output] =
            [0, 1, 2, 3].map(|it| dense([width; 2], seed.at(it), device));
        Self {
            norm: LayerNorm::new(width, device),
            query,
            key,
            value,
            output,
        }
    }

    fn query(&self, ops: &Ops, x: &Tensor<2>) -> Tensor<2> {
        self.query.forward(ops, normed(ops, &self.norm, x))
    }

    fn keys_and_values(&self, ops: &Ops, memory: &Tensor<2>) -> [Tensor<2>; 2] {
        [&self.key, &self.value].map(|it| it.forward(ops, memory.clone()))
    }

    fn parameters(&self) -> ([Tensor<2>; 3], [Tensor<1>; 3]) {
        let layers = [&self.query, &self.key, &self.value];
        (
            layers.map(|it| it.weight.val()),
            layers.map(|it| it.bias.val()),
        )
    }

    fn own_projections(&self, ops: &Ops, x: &Tensor<2>) -> [Tensor<2>; 3] {
        let (weights, biases) = self.parameters();
        ops.projections(normed(ops, &self.norm, x), weights, biases)
    }
}

#[derive(Module, Debug)]
struct Layer {
    own: Attention,
    /// In the decoder.
    source: Option<Attention>,
    norm: LayerNorm,
    up: Linear,
    down: Linear,
}

#[derive(Module, Debug)]
pub struct Transformer {
    embedding: Embedding,
    encoder: Vec<Layer>,
    encoder_norm: LayerNorm,
    decoder: Vec<Layer>,
    decoder_norm: LayerNorm,
    output_bias: Param<Tensor<1>>,
    /// Sines and then cosines, from the host: WGSL promises too few digits of them.
    positions: Tensor<2>,
    #[module(skip)]
    config: Config,
}

impl Transformer {
    pub fn new(config: &Config, seed: Seed, device: &Device) -> Self {
        let Config {
            words,
            width,
            inner_width,
            ..
        } = *config;
        let layers = |name, has_source: bool| {
            let layer = |seed: Seed| Layer {
                own: Attention::new(width, seed.named("own"), device),
                source: has_source.then(|| Attention::new(width, seed.named("source"), device)),
                norm: LayerNorm::new(width, device),
                up: dense([width, inner_width], seed.named("up"), device),
                down: dense([inner_width, width], seed.named("down"), device),
            };
            Vec::from_iter((0..config.layers as u64).map(|index| layer(seed.named(name).at(index))))
        };
        let wave = |at: usize| {
            let (position, column, half) = (at / width, at % width, width.div_ceil(2));
            let angle = position as f64 / 1e4f64.powf((column % half) as f64 / half as f64);
            (if column < half {
                angle.sin()
            } else {
                angle.cos()
            }) as f32
        };
        let positions = TensorData::new(
            (0..POSITIONS * width).map(wave).collect(),
            [POSITIONS, width],
        );
        Self {
            embedding: Embedding::new(
                [words, width],
                Init::Normal((width as f32).sqrt().recip()),
                seed.named("embedding"),
                device,
            ),
            encoder: layers("encoder", false),
            encoder_norm: LayerNorm::new(width, device),
            decoder: layers("decoder", true),
            decoder_norm: LayerNorm::new(width, device),
            output_bias: Init::Constant(0.0).parameter([words], seed, device),
            positions: Tensor::from_data(positions, (device, DType::F32)),
            config: config.clone(),
        }
    }

    /// Rows of `length` words that begin at the position `first`.
    fn embedded(&self, ops: &Ops, ids: &Tensor<1, Int>, first: usize, length: usize) -> Tensor<2> {
        let ([count], width) = (ids.dims(), self.config.width);
        let words = ops
            .embedding(self.embedding.at(ids))
            .reshape([count / length, length * width]);
        let positions = self
            .positions
            .clone()
            .narrow(0, first, length)
            .reshape([1, length * width]);
        let sum = words * (width as f32).sqrt() + positions;
        ops.dropout(sum.reshape([count, width]), self.config.dropout)
    }

    /// Ends a block: its last dense layer, dropout, and the residual connection.
    fn added(&self, ops: &Ops, x: Tensor<2>, last: &Linear, hidden: Tensor<2>) -> Tensor<2> {
        ops.dropout(last.forward(ops, hidden), self.config.dropout)
            .cast(DType::F32)
            + x
    }

    fn fed_forward(&self, ops: &Ops, layer: &Layer, x: Tensor<2>) -> Tensor<2> {
        let (weight, bias) = (layer.up.weight.val(), Some(layer.up.bias.val()));
        let hidden = ops.linear_relu_dropout(normed(ops, &layer.norm, &x), weight, bias, 0.0);
        self.added(ops, x, &layer.down, hidden)
    }

    fn encode(&self, ops: &Ops, sources: &Sources) -> (Tensor<2>, AttentionOptions) {
        let options = AttentionOptions {
            key_bias: sources.key_bias(),
            heads: self.config.heads,
            dropout: 0.0,
        };
        let mut x = self.embedded(ops, &sources.ids, 0, sources.mask.dims()[1]);
        for (index, layer) in self.encoder.iter().enumerate() {
            let (weights, biases) = layer.own.parameters();
            let context =
                ops.self_attention(normed(ops, &layer.own.norm, &x), weights, biases, &options);
            x = self.added(ops, x, &layer.own.output, context);
            x = ops.layer(
                format_args!("encoder.{index}"),
                self.fed_forward(ops, layer, x),
            );
        }
        (normed(ops, &self.encoder_norm, &x), options)
    }

    /// `own` and `source` attend for the layer of an index; training and searching differ in nothing else.
    fn decode(
        &self,
        ops: &Ops,
        mut x: Tensor<2>,
        mut own: impl FnMut(usize, [Tensor<2>; 3]) -> Tensor<2>,
        source: impl Fn(usize, &Attention, Tensor<2>) -> Tensor<2>,
    ) -> Tensor<2> {
        for (index, layer) in self.decoder.iter().enumerate() {
            let context = own(index, layer.own.own_projections(ops, &x));
            x = self.added(ops, x, &layer.own.output, context);
            let attention = layer.source.as_ref().expect("a decoder's layer");
            let context = source(index, attention, attention.query(ops, &x));
            x = self.added(ops, x, &attention.output, context);
            x = ops.layer(
                format_args!("decoder.{index}"),
                self.fed_forward(ops, layer, x),
            );
        }
        normed(ops, &self.decoder_norm, &x)
    }
}

impl Network for Transformer {
    fn forward(&self, ops: &Ops, sources: &Sources, shown: Tensor<1, Int>) -> Tensor<2> {
        let (memory, options) = self.encode(ops, sources);
        // Padding comes last, so no real word sees any.
        let unmasked = AttentionOptions {
            key_bias: sources.mask.zeros_like(),
            ..options.clone()
        };
        self.decode(
            ops,
            self.embedded(ops, &shown, 0, sources.mask.dims()[1]),
            |_, projections| ops.causal_attention(projections, &unmasked),
            |_, attention, query| {
                let [key, value] = attention.keys_and_values(ops, &memory);
                ops.attention([query, key, value], &options)
            },
        )
    }

    fn classifier(&self) -> (Tensor<2>, Tensor<1>) {
        (self.embedding.weight.val(), self.output_bias.val())
    }

    fn decoder<'a>(&'a self, ops: &'a Ops, sources: &Sources) -> Box<dyn Decoder + 'a> {
        let (memory, options) = self.encode(ops, sources);
        let attentions = self.decoder.iter().flat_map(|layer| &layer.source);
        Box::new(Cached {
            model: self,
            ops,
            sources: attentions
                .map(|it| it.keys_and_values(ops, &memory))
                .collect(),
            pasts: self.decoder.iter().map(|_| Past::default()).collect(),
            options,
        })
    }
}

/// With each layer's keys and values, of the source and of the words so far.
struct Cached<'a> {
    model: &'a Transformer,
    ops: &'a Ops,
    options: AttentionOptions,
    sources: Vec<[Tensor<2>; 2]>,
    pasts: Vec<Past>,
}

impl Decoder for Cached<'_> {
    fn step(&mut self, words: Tensor<1, Int>, position: usize) -> Tensor<2> {
        let (ops, options) = (self.ops, &self.options);
        self.model.decode(
            ops,
            self.model.embedded(ops, &words, position, 1),
            |index, projections| {
                ops.attend_to_past(projections, &mut self.pasts[index], options.heads)
            },
            |index, _, query| {
                let [key, value] = self.sources[index].clone();
                ops.attend_to_source([query, key, value], options)
            },
        )
    }

    fn reorder(&mut self, reordering: &Reordering) {
        self.pasts
            .iter_mut()
            .for_each(|past| reordering.apply_to(past));
    }
}
