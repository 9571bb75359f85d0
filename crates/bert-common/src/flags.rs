//! The flags of every BERT workload, and the optimizer that they describe.

use crate::batch::Pad;
use burnmark_harness::{training::ModelFlags, values};
use burnmark_ops::optimizer::{OptimizerConfig, Rule};
use serde::Serialize;

/// Room for the special tokens and a word or two of each text.
const SHORTEST_SEQUENCE: usize = 8;

/// A binary gives `seq_length` its default, along with those of [`ModelFlags`].
#[derive(clap::Args, Clone, Debug, Serialize)]
#[command(about = None, long_about = None)]
#[command(mut_arg("model", |flag| flag.help("tiny, base, large or tinybert with random weights, a folder, or a Hugging Face id")))]
pub struct BertFlags {
    #[command(flatten)]
    #[serde(flatten)]
    pub training: ModelFlags,
    /// A folder or Hugging Face id to take the tokenizer from [default: the model's own]
    #[arg(long, value_name = "NAME")]
    pub tokenizer: Option<String>,
    /// The most tokens in a sequence
    #[arg(long, alias = "max-seq-length", value_name = "N", value_parser = sequence_length)]
    pub seq_length: usize,
    /// What a batch is padded to [default: fixed for train and infer, else bucket]
    #[arg(long, value_enum)]
    pub pad: Option<Pad>,
    /// The probability of every dropout [default: the model's own]
    #[arg(long, value_name = "P", value_parser = values::below_one)]
    pub dropout: Option<f64>,
    /// AdamW's decay of all weights but biases and norms
    #[arg(long, value_name = "RATE", default_value = "0.01", value_parser = values::non_negative)]
    pub weight_decay: f64,
    /// The global norm that gradients are clipped to; 0 for no clipping
    #[arg(long, value_name = "NORM", default_value = "1", value_parser = values::non_negative)]
    pub clip_norm: f64,
    /// Use only the first N examples of each file
    #[arg(long, value_name = "N", value_parser = values::count)]
    pub max_examples: Option<usize>,
}

/// How a BERT workload takes a model and data that are not quite what it needs.
#[derive(clap::Args, Clone, Copy, Debug, Default, Serialize)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct InputFlags {
    /// Train a new head in place of the loaded model's
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fresh_head: bool,
    /// Count and pass over rows that cannot be read, instead of stopping
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_bad: bool,
}

impl BertFlags {
    /// AdamW with the constants of Google's BERT.
    pub fn optimizer(&self) -> OptimizerConfig {
        OptimizerConfig {
            rule: Rule::Adam {
                betas: [0.9, 0.999],
                epsilon: 1e-6,
            },
            weight_decay: self.weight_decay,
            decay_vectors: false,
            clip_norm: Some(self.clip_norm).filter(|&norm| norm > 0.0),
        }
    }
}

fn sequence_length(text: &str) -> Result<usize, String> {
    let length = values::count(text).ok().filter(|&n| n >= SHORTEST_SEQUENCE);
    length.ok_or_else(|| format!("give a whole number from {SHORTEST_SEQUENCE}"))
}
