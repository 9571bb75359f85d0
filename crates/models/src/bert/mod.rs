//! BERT (Devlin et al., arXiv:1810.04805), DistilBERT (Sanh et al., arXiv:1910.01108) and RoBERTa,
//! as Hugging Face's `transformers` defines them.
//!
//! One encoder serves all, so its weights have names of their own; `checkpoint` translates them.
//! Activations are [batch * length, width] throughout.

mod checkpoint;
mod config;
pub mod distill;
mod encoder;
mod pretraining;
mod roberta;
mod source;

pub use checkpoint::{Loaded, WEIGHTS_FILE};
pub use config::{Architecture, CONFIG_FILE, Config};
pub use encoder::Input;
pub use pretraining::Masked;

use crate::layers::Linear;
use burn::{
    module::Module,
    tensor::{DType, Device, Tensor, activation::relu},
};
use burnmark_core::random::Seed;
use burnmark_ops::Ops;
use encoder::{Embeddings, Layer};
use pretraining::WordHead;
use roberta::Roberta;
use serde::Serialize;
use source::{Fault, Source};
use std::ops::Range;

/// What is put on top of the encoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Head {
    /// Logits for a whole sequence, from its first token; one output is a regression.
    Sequence { outputs: usize },
    /// Each token's logits for starting and for ending the answer.
    Span,
    /// Masked words and the next sentence. DistilBERT has no such heads.
    Pretraining,
}

#[derive(Module, Debug)]
pub struct Bert {
    embeddings: Embeddings,
    layers: Vec<Layer>,
    /// Absent under the span head.
    pooler: Option<Linear>,
    head: Linear,
    word_head: Option<WordHead>,
    #[module(skip)]
    config: Config,
    #[module(skip)]
    kind: Head,
    #[module(skip)]
    roberta: Option<Roberta>,
}

impl Bert {
    /// With random weights.
    pub fn new(config: &Config, head: Head, seed: Seed, device: &Device) -> Self {
        Self::build(config, head, &mut Source::random(seed, device))
            .expect("only a checkpoint can lack a weight")
    }

    fn build(config: &Config, kind: Head, source: &mut Source) -> Result<Self, Fault> {
        let width = config.hidden_size;
        let embeddings = Embeddings::new(config, source)?;
        let layers = (0..config.layers)
            .map(|index| Layer::new(config, index, source))
            .collect::<Result<_, _>>()?;
        let pooler = (kind != Head::Span).then(|| source.linear("pooler", [width; 2]));
        let outputs = match kind {
            Head::Sequence { outputs } => outputs,
            Head::Span | Head::Pretraining => 2,
        };
        Ok(Self {
            embeddings,
            layers,
            pooler: pooler.transpose()?,
            head: source.linear("head", [width, outputs])?,
            word_head: (kind == Head::Pretraining)
                .then(|| WordHead::new(config, source))
                .transpose()?,
            config: config.clone(),
            kind,
            roberta: None,
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Before the first layer of the sequence head; only RoBERTa has it.
    pub fn pooler_dropout(&self) -> f64 {
        self.roberta.map_or(0.0, |_| self.config.head_dropout)
    }

    /// The logits of [`Head::Sequence`]: [batch, outputs], in f32.
    pub fn classify(&self, ops: &Ops, input: &Input) -> Tensor<2> {
        let hidden = self.encode(ops, input);
        self.sequence_logits(ops, input, hidden, self.config.head_dropout)
    }

    fn sequence_logits(
        &self,
        ops: &Ops,
        input: &Input,
        hidden: Tensor<2>,
        dropout: f64,
    ) -> Tensor<2> {
        let pooler = self.pooler.as_ref().expect("a sequence head");
        let [batch, length] = input.shape();
        let width = self.config.hidden_size;
        let hidden = hidden.reshape([batch, length * width]);
        let mut first = hidden.narrow(1, 0, width);
        if self.roberta.is_some() {
            first = ops.dropout(first, dropout);
        }
        let pooled = pooler.forward(ops, first);
        let pooled = match self.config.architecture {
            Architecture::Bert => pooled.tanh(),
            Architecture::DistilBert => relu(pooled),
        };
        let pooled = ops.dropout(pooled, dropout);
        ops.layer("head", self.head.forward(ops, pooled).cast(DType::F32))
    }

    /// The start and end logits of [`Head::Span`]: [batch, length] each, in f32.
    /// Padding gets logits too, as in `transformers`.
    pub fn span(&self, ops: &Ops, input: &Input) -> [Tensor<2>; 2] {
        assert_eq!(self.kind, Head::Span);
        let hidden = ops.dropout(self.encode(ops, input), self.config.span_dropout);
        let logits = ops.layer("head", self.head.forward(ops, hidden).cast(DType::F32));
        [0, 1].map(|column| logits.clone().narrow(1, column, 1).reshape(input.shape()))
    }

    fn encode(&self, ops: &Ops, input: &Input) -> Tensor<2> {
        self.encode_layers(ops, input, 0..self.layers.len(), None)
    }

    fn encode_layers(
        &self,
        ops: &Ops,
        input: &Input,
        layers: Range<usize>,
        incoming: Option<Tensor<2>>,
    ) -> Tensor<2> {
        let embedded = || {
            ops.layer(
                "embeddings",
                self.embeddings.forward(ops, &self.config, input),
            )
        };
        layers.fold(incoming.unwrap_or_else(embedded), |hidden, index| {
            let hidden = self.layers[index].forward(ops, &self.config, input, hidden, None);
            ops.layer(format_args!("layer.{index}"), hidden)
        })
    }

    /// Some layers of [`Bert::classify`]. The embeddings go with the first, and the head with the last.
    pub fn classify_layers(
        &self,
        ops: &Ops,
        input: &Input,
        layers: Range<usize>,
        incoming: Option<Tensor<2>>,
    ) -> Tensor<2> {
        let (is_last, hidden) = (
            layers.end == self.layers.len(),
            self.encode_layers(ops, input, layers, incoming),
        );
        if is_last {
            self.sequence_logits(ops, input, hidden, self.config.head_dropout)
        } else {
            hidden
        }
    }

    /// The layer that a weight goes with, in [`Bert::classify_layers`].
    pub fn layer_of(config: &Config, weight: &str) -> usize {
        let mut parts = weight.split('.');
        match (parts.next(), parts.next().and_then(|it| it.parse().ok())) {
            (Some("embeddings"), _) => 0,
            (Some("layers"), Some(index)) => index,
            _ => config.layers - 1,
        }
    }
}

/// The same values as a view with gaps. On `cpu` Burn sums such a view in order, and a whole tensor
/// in vector lanes, and reported losses are promised bit for bit in the first of those orders.
fn summed_in_order(losses: Tensor<2>) -> Tensor<2> {
    let width = losses.dims()[1];
    Tensor::cat(vec![losses.clone(), losses], 1).narrow(1, 0, width)
}
