//! What the two architectures have in common.

use crate::{gnmt::Gnmt, transformer::Transformer};
use burn::{
    module::Module,
    tensor::{Device, Int, Tensor},
};
use burnmark_core::random::Seed;
use burnmark_ops::{AttentionOptions, Ops, Reordering};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    Transformer,
    Gnmt,
}

impl Architecture {
    pub const NAMES: [&str; 2] = ["transformer", "gnmt"];
}

#[derive(Clone, Debug, Serialize)]
pub struct Config {
    pub architecture: Architecture,
    pub words: usize,
    pub width: usize,
    pub layers: usize,
    pub heads: usize,
    pub inner_width: usize,
    pub dropout: f64,
}

impl Config {
    /// Those of the matrices, with one table of subwords.
    pub fn parameters(&self) -> f64 {
        let [words, width, layers, inner] =
            [self.words, self.width, self.layers, self.inner_width].map(|it| it as f64);
        words * width
            + match self.architecture {
                Architecture::Transformer => layers * width * (12.0 * width + 4.0 * inner),
                Architecture::Gnmt => width * width * (20.0 * layers + 10.0),
            }
    }

    pub fn init(&self, seed: Seed, device: &Device) -> Model {
        let is_gnmt = self.architecture == Architecture::Gnmt;
        Model {
            transformer: (!is_gnmt).then(|| Transformer::new(self, seed, device)),
            gnmt: is_gnmt.then(|| Gnmt::new(self, seed, device)),
        }
    }
}

/// A batch of source sentences on the device.
pub struct Sources {
    /// Flat.
    pub ids: Tensor<1, Int>,
    /// [sentences, length], with ones for real tokens.
    pub mask: Tensor<2>,
}

impl Sources {
    pub fn key_bias(&self) -> Tensor<2> {
        (self.mask.clone().neg() + 1.0) * AttentionOptions::PADDING
    }
}

pub trait Network {
    /// What the classifier gets at each position of `shown`, which is as long as the sources:
    /// [sentences * length, width].
    fn forward(&self, ops: &Ops, sources: &Sources, shown: Tensor<1, Int>) -> Tensor<2>;

    /// The weight and the bias that make logits of that.
    fn classifier(&self) -> (Tensor<2>, Tensor<1>);

    /// Encodes the sources, for a search.
    fn decoder<'a>(&'a self, ops: &'a Ops, sources: &Sources) -> Box<dyn Decoder + 'a>;
}

/// [`Network::forward`] a position at a time. Each sentence's hypotheses are consecutive rows.
pub trait Decoder {
    fn step(&mut self, words: Tensor<1, Int>, position: usize) -> Tensor<2>;

    fn reorder(&mut self, reordering: &Reordering);
}

/// One of the two. A single type, so that the harness is compiled for it only once.
#[derive(Module, Debug)]
pub struct Model {
    transformer: Option<Transformer>,
    gnmt: Option<Gnmt>,
}

impl Model {
    pub fn network(&self) -> &dyn Network {
        match &self.transformer {
            Some(transformer) => transformer,
            None => self.gnmt.as_ref().expect("one of the two"),
        }
    }
}
