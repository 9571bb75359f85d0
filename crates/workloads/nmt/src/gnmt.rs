//! GNMT (Wu et al., arXiv:1609.08144), as in NVIDIA's version 2: the first decoder layer's output
//! attends to the source, and every layer above gets that context. So each layer runs over all
//! steps at once in training.

use crate::model::{Config, Decoder, Network, Sources};
use burn::{
    module::{Module, Param},
    tensor::{DType, Device, Int, Tensor},
};
use burnmark_core::random::Seed;
use burnmark_models::layers::{Embedding, Init, Linear, Lstm};
use burnmark_ops::{LstmOptions, Ops, Reordering};

const INIT: Init = Init::Uniform(0.1);
/// Layers from this one on have a residual connection.
const FIRST_RESIDUAL: usize = 2;

#[derive(Module, Debug)]
pub struct Gnmt {
    embedding: Embedding,
    /// Beside the encoder's first layer, from the last word to the first.
    reversed: Lstm,
    encoder: Vec<Lstm>,
    decoder: Vec<Lstm>,
    query: Linear,
    key: Linear,
    score: Param<Tensor<1>>,
    classifier: Linear,
    #[module(skip)]
    dropout: f64,
}

/// The encoded sources: [sentences, length, width] twice, and [sentences, 1, length].
struct Memory {
    values: Tensor<3>,
    keys: Tensor<3>,
    bias: Tensor<3>,
}

impl Gnmt {
    pub fn new(config: &Config, seed: Seed, device: &Device) -> Self {
        let Config {
            words,
            width,
            layers,
            dropout,
            ..
        } = *config;
        let lstm = |name, index: usize, is_wide| {
            let inputs = if is_wide { 2 * width } else { width };
            Lstm::new(
                [inputs, width],
                INIT,
                seed.named(name).at(index as u64),
                device,
            )
        };
        let dense =
            |name, outputs| Linear::new([width, outputs], [INIT; 2], seed.named(name), device);
        Self {
            embedding: Embedding::new([words, width], INIT, seed.named("embedding"), device),
            reversed: lstm("reversed", 0, false),
            encoder: (0..layers).map(|it| lstm("encoder", it, it == 1)).collect(),
            decoder: (0..layers).map(|it| lstm("decoder", it, it > 0)).collect(),
            query: dense("query", width),
            key: dense("key", width),
            score: INIT.parameter([width], seed.named("score"), device),
            classifier: dense("classifier", words),
            dropout,
        }
    }

    fn embedded(&self, ops: &Ops, ids: &Tensor<1, Int>, length: usize) -> Tensor<3> {
        let words = ops.dropout(ops.embedding(self.embedding.at(ids)), self.dropout);
        let [count, width] = words.dims();
        words.reshape([count / length, length, width])
    }

    fn encode(&self, ops: &Ops, sources: &Sources) -> Memory {
        let masked = |is_reversed| LstmOptions {
            state: None,
            mask: Some(sources.mask.clone()),
            is_reversed,
        };
        let words = self.embedded(ops, &sources.ids, sources.mask.dims()[1]);
        let both = [(&self.encoder[0], false), (&self.reversed, true)];
        let both = both
            .map(|(layer, is_reversed)| layer.forward(ops, words.clone(), masked(is_reversed)).0);
        let mut x = ops.layer("encoder.0", Tensor::cat(both.into(), 2));
        for (index, layer) in self.encoder.iter().enumerate().skip(1) {
            let (output, _) =
                layer.forward(ops, ops.dropout(x.clone(), self.dropout), masked(false));
            x = ops.layer(
                format_args!("encoder.{index}"),
                if index < FIRST_RESIDUAL {
                    output
                } else {
                    output + x
                },
            );
        }
        Memory {
            keys: self.key.forward(ops, x.clone()),
            values: x,
            bias: sources.key_bias().unsqueeze_dim(1),
        }
    }

    /// Takes each layer's state on through `words`: [rows, steps, width].
    fn decode(
        &self,
        ops: &Ops,
        memory: &Memory,
        words: Tensor<3>,
        states: &mut [Option<Tensor<2>>],
    ) -> Tensor<2> {
        let mut layer = |index: usize, x| {
            let options = LstmOptions {
                state: states[index].take(),
                ..LstmOptions::default()
            };
            let (output, state) = self.decoder[index].forward(ops, x, options);
            states[index] = Some(state);
            ops.layer(format_args!("decoder.{index}"), output)
        };
        let (mut x, sentences) = (layer(0, words), memory.keys.dims()[0]);
        let shape @ [rows, steps, width] = x.dims();
        let queries = self.query.forward(ops, x.clone()).reshape([
            sentences,
            rows / sentences * steps,
            width,
        ]);
        let scores = ops.additive_scores(queries, memory.keys.clone(), self.score.val());
        let context = ops
            .softmax(scores + memory.bias.clone())
            .matmul(memory.values.clone())
            .reshape(shape);
        for index in 1..self.decoder.len() {
            let dropped = ops.dropout(x.clone(), self.dropout).cast(DType::F32);
            let output = layer(index, Tensor::cat(vec![dropped, context.clone()], 2));
            x = if index < FIRST_RESIDUAL {
                output
            } else {
                output + x
            };
        }
        x.flatten(0, 1)
    }
}

impl Network for Gnmt {
    fn forward(&self, ops: &Ops, sources: &Sources, shown: Tensor<1, Int>) -> Tensor<2> {
        let memory = self.encode(ops, sources);
        let words = self.embedded(ops, &shown, sources.mask.dims()[1]);
        self.decode(ops, &memory, words, &mut vec![None; self.decoder.len()])
    }

    fn classifier(&self) -> (Tensor<2>, Tensor<1>) {
        (self.classifier.weight.val(), self.classifier.bias.val())
    }

    fn decoder<'a>(&'a self, ops: &'a Ops, sources: &Sources) -> Box<dyn Decoder + 'a> {
        Box::new(Stepping {
            model: self,
            ops,
            memory: self.encode(ops, sources),
            states: vec![None; self.decoder.len()],
        })
    }
}

struct Stepping<'a> {
    model: &'a Gnmt,
    ops: &'a Ops,
    memory: Memory,
    states: Vec<Option<Tensor<2>>>,
}

impl Decoder for Stepping<'_> {
    fn step(&mut self, words: Tensor<1, Int>, _: usize) -> Tensor<2> {
        let words = self.model.embedded(self.ops, &words, 1);
        self.model
            .decode(self.ops, &self.memory, words, &mut self.states)
    }

    fn reorder(&mut self, reordering: &Reordering) {
        for state in self.states.iter_mut().flatten() {
            let halves = state.clone().chunk(2, 0).into_iter();
            *state = Tensor::cat(halves.map(|it| reordering.of_rows(it)).collect(), 0);
        }
    }
}
