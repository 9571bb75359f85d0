//! BERT's masked-word and next-sentence pre-training.

mod corpora;
mod workload;

use burnmark_bert_common::{BertFlags, Encoder, InputFlags, Padding};
use burnmark_core::{Error, Result, metrics::Metric};
use burnmark_harness::{
    Run, defaults,
    training::{Decay, Parts, Training},
    values,
};
use burnmark_models::bert::Head;
use burnmark_ops::{
    Implementation,
    optimizer::{OptimizerConfig, Rule},
};
use clap::{Parser, ValueEnum};
use corpora::Corpora;
use serde::Serialize;
use std::process::ExitCode;
use workload::Pretraining;

const DEFAULTS: &[(&str, &str)] = &[
    ("model", "tiny"),
    ("seq_length", "128"),
    ("batch_size", "32"),
    ("epochs", "1"),
    ("learning_rate", "1e-4"),
    ("lr_warmup", "0.01"),
    ("checkpoint_every", "200"),
    ("keep_checkpoints", "3"),
];

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum OptimizerName {
    Adamw,
    Lamb,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum RateDecay {
    /// Along a line, to 0
    Linear,
    /// As the square root of that line
    Sqrt,
    None,
}

/// Pre-trains and times BERT on text: masked words and the next sentence
#[derive(Parser, Serialize)]
#[command(name = "bert-pretrain", mut_args = defaults(DEFAULTS))]
#[command(mut_arg("max_examples", |flag| flag.help("Use only the first N sequences to train on, and to evaluate")))]
struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    bert: BertFlags,
    #[command(flatten)]
    #[serde(flatten)]
    input: InputFlags,
    /// The most words to predict in a sequence [default: 20 for each 128 of --seq-length]
    #[arg(long, alias = "max-predictions-per-seq", value_name = "N", value_parser = values::count)]
    max_predictions: Option<usize>,
    /// LAMB scales each tensor's update to its norm, for very large batches
    #[arg(long, value_enum, default_value = "adamw")]
    optimizer: OptimizerName,
    /// What the rate does after its warm-up
    #[arg(long, value_enum, default_value = "linear")]
    lr_decay: RateDecay,
}

impl Flags {
    fn optimizer(&self) -> OptimizerConfig {
        let mut config = self.bert.optimizer();
        if let (OptimizerName::Lamb, Rule::Adam { betas, epsilon }) = (self.optimizer, config.rule)
        {
            config.rule = Rule::Lamb { betas, epsilon };
        }
        config
    }

    fn decay(&self) -> Decay {
        match self.lr_decay {
            RateDecay::Linear => Decay::Linear,
            RateDecay::Sqrt => Decay::SquareRoot,
            RateDecay::None => Decay::None,
        }
    }
}

pub fn main() -> ExitCode {
    let losses = ["total_loss", "mlm_loss", "nsp_loss"].map(Metric::loss);
    let metrics = losses.into_iter().chain([Metric::share("nsp_accuracy")]);
    burnmark_harness::main_as(burnmark_bert_common::about(metrics), bert_pretrain)
}

fn bert_pretrain(flags: Flags, run: &mut Run) -> Result<()> {
    let training = Training::new(&flags.bert.training, run)?;
    let length = flags.bert.seq_length;
    let slots = flags.max_predictions.unwrap_or((20 * length).div_ceil(128));
    if slots > length {
        let message = format!("--max-predictions {slots} is over --seq-length {length}; lower it");
        return Err(Error::usage(message));
    }
    run.set_setting("max_predictions", slots);
    let encoder = Encoder::find_as(
        None,
        &flags.bert,
        flags.input,
        Head::Pretraining,
        &training,
        run,
    )?;
    let logits = (slots * encoder.config.vocab_size) as f64;
    training.require_widest_tensor(logits, run)?;
    let mut footprint = encoder.footprint(length, run);
    // Burn's log-softmax holds the logits, them less their maximum, and the exponentials at once.
    footprint.saved_activations += match run.ops().implementation() {
        Implementation::Stock => 3.0 * logits,
        Implementation::Tuned => logits,
    };
    footprint.largest_activation = footprint.largest_activation.max(logits);
    training.require_memory(footprint, run)?;
    let corpora = Corpora::load(&flags, slots, &encoder.tokenizer, &training, run)?;
    let all = Pretraining {
        padding: Padding::new(&flags.bert, training.mode, &encoder.config, run),
        encoder,
        corpora,
        slots,
    };
    let parts = Parts::new(&all, &all, &all, flags.optimizer());
    burnmark_bert_common::run(&training, &parts.with_decay(flags.decay()), run)
}
