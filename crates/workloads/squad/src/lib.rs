//! BERT on SQuAD 1.1 and 2.0.

mod questions;

use burnmark_bert_common::{BertFlags, Encoder, FineTuning, InputFlags};
use burnmark_core::{Result, metrics::Metric};
use burnmark_data::squad::Version;
use burnmark_harness::{
    Run, defaults,
    training::{Int8Flags, Training},
    values,
};
use burnmark_models::bert::Head;
use clap::Parser;
use serde::Serialize;
use std::process::ExitCode;

const DEFAULTS: &[(&str, &str)] = &[
    ("model", "tiny"),
    ("seq_length", "384"),
    ("batch_size", "16"),
    ("epochs", "2"),
    ("learning_rate", "3e-5"),
    ("lr_warmup", "0.1"),
];

/// Fine-tunes, scores and times BERT on SQuAD's questions
#[derive(Parser, Serialize)]
#[command(name = "squad", mut_args = defaults(DEFAULTS))]
struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    bert: BertFlags,
    #[command(flatten)]
    #[serde(flatten)]
    input: InputFlags,
    #[command(flatten)]
    #[serde(flatten)]
    int8: Int8Flags,
    /// 1.1 or 2.0: which files of a folder to take, or what to generate [default: 1.1; a file says its own]
    #[arg(long, value_name = "VERSION")]
    #[serde(skip)]
    squad_version: Option<Version>,
    /// Tokens from the start of one window to the next [default: 128, or half of --seq-length if less]
    #[arg(long, value_name = "N", value_parser = values::count)]
    doc_stride: Option<usize>,
    /// The most tokens of a question [default: 64, or half of --seq-length if less]
    #[arg(long, value_name = "N", value_parser = values::count)]
    max_query_length: Option<usize>,
    /// The most tokens of an answer
    #[arg(long, value_name = "N", default_value = "30", value_parser = values::count)]
    max_answer_length: usize,
    /// The starts and ends that are paired in each window, and the answers listed for each question
    #[arg(long, value_name = "N", default_value = "20", value_parser = |text: &str| values::count_up_to(text, 1000))]
    n_best_size: usize,
    /// In 2.0, how far "no answer" must outscore the best span to be chosen
    #[arg(long, value_name = "LOGITS", default_value = "0", value_parser = |text: &str| values::number(text, |_| true, "of logits"))]
    null_score_diff_threshold: f64,
}

pub fn main() -> ExitCode {
    let shares = [
        "f1",
        "exact_match",
        "has_answer_f1",
        "has_answer_exact_match",
        "no_answer_exact_match",
    ];
    let metrics = shares
        .map(Metric::share)
        .into_iter()
        .chain([Metric::loss("loss")]);
    burnmark_harness::main_as(burnmark_bert_common::about(metrics), squad)
}

fn squad(flags: Flags, run: &mut Run) -> Result<()> {
    let training = Training::new(&flags.bert.training, run)?.with_int8(&flags.int8, run)?;
    let encoder = Encoder::find_as(None, &flags.bert, flags.input, Head::Span, &training, run)?;
    let data = questions::load(&flags, &encoder.tokenizer, &training, run)?;
    let workload = FineTuning::new(&flags.bert, encoder, data, &training, run);
    burnmark_bert_common::run(&training, &workload.parts(), run)
}
