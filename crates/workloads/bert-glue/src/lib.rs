//! BERT on the nine GLUE tasks.

use burnmark_bert_common::{
    BertFlags, Encoder, FineTuning,
    glue::{self, GlueFlags, TableFlags},
};
use burnmark_core::Result;
use burnmark_harness::{
    Run, defaults,
    training::{Int8Flags, PipelineFlags, Training},
};
use clap::Parser;
use serde::Serialize;
use std::process::ExitCode;

/// Fine-tunes, scores and times BERT on a GLUE task, or on your own table of texts and labels
#[derive(Parser, Serialize)]
#[command(name = "bert-glue", mut_args = defaults(glue::DEFAULTS))]
struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    glue: GlueFlags,
    #[command(flatten)]
    #[serde(flatten)]
    table: TableFlags,
    #[command(flatten)]
    #[serde(flatten)]
    bert: BertFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pipeline: PipelineFlags,
    #[command(flatten)]
    #[serde(flatten)]
    int8: Int8Flags,
}

pub fn main() -> ExitCode {
    burnmark_harness::main_as(burnmark_bert_common::about(glue::METRICS), bert_glue)
}

fn bert_glue(flags: Flags, run: &mut Run) -> Result<()> {
    let training = Training::with_pipeline(&flags.bert.training, &flags.pipeline, run)?;
    let training = training.with_int8(&flags.int8, run)?;
    let (bert, table) = (&flags.bert, &flags.table);
    let task = table.find_task(&flags.glue, None, bert, &training, run)?;
    let mut encoder = Encoder::find_as(None, bert, table.input, glue::head(task), &training, run)?;
    let data = glue::load_as(
        task,
        (&flags.glue, table),
        bert,
        &mut encoder,
        &training,
        run,
    )?;
    let workload = FineTuning::new(bert, encoder, data, &training, run);
    burnmark_bert_common::run(&training, &workload.parts(), run)
}
