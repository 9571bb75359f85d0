//! The flags of a workload whose model can be cut into stages.

use crate::{
    command_line::values,
    run::Run,
    training::{Compression, ModelFlags, Training},
};
use burnmark_core::{Error, Result};
use burnmark_ops::Precision;
use serde::Serialize;

#[derive(clap::Args, Clone, Debug, Serialize)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct PipelineFlags {
    /// Cut the model into this many stages, one for each rank of mpirun
    #[arg(long, value_name = "N", value_parser = values::count, conflicts_with_all = ["accumulate", "global_batch_size", "pipelined"])]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipeline_stages: Option<usize>,
    /// The parts of a batch that follow each other through the stages [default: four for each stage]
    #[arg(long, value_name = "M", value_parser = values::count, requires = "pipeline_stages")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub micro_batches: Option<usize>,
}

impl Training {
    /// [`Self::new`], where the ranks may be the stages of one model, and not copies of it.
    pub fn with_pipeline(
        flags: &ModelFlags,
        pipeline: &PipelineFlags,
        run: &mut Run,
    ) -> Result<Self> {
        let (mut training, ranks) = (Self::new(flags, run)?, run.timer.ranks.count);
        let Some(stages) = pipeline.pipeline_stages else {
            return Ok(training);
        };
        let (batch, parts) = (
            flags.batch_size,
            pipeline
                .micro_batches
                .unwrap_or(flags.batch_size.min(4 * stages)),
        );
        let refusals = [
            (
                stages != ranks,
                format!(
                    "{stages} stages need as many ranks, and there are {ranks}; start it with `mpirun -np {stages}`"
                ),
            ),
            (
                !training.mode.trains(),
                "a pipeline is for training; leave out --pipeline-stages".into(),
            ),
            (
                !batch.is_multiple_of(parts),
                format!(
                    "--batch-size {batch} does not divide into {parts} parts; change it or --micro-batches"
                ),
            ),
            (
                flags.compress != Compression::None,
                "stages exchange no weights' gradients; leave out --compress".into(),
            ),
            (
                run.flags.precision == Precision::F16,
                "stages do not share a loss scale; use --precision bf16 or f32".into(),
            ),
            (
                run.is_export(),
                "a pipeline has no twin; leave out --pipeline-stages".into(),
            ),
        ];
        if let Some((_, message)) = refusals.into_iter().find(|it| it.0) {
            return Err(Error::usage(message));
        }
        (training.batch_size, training.global_batch_size) = (batch / parts, batch);
        for (name, value) in [
            ("batch_size", batch),
            ("global_batch_size", batch),
            ("micro_batches", parts),
        ] {
            run.set_setting(name, value);
        }
        run.timer.ranks.is_pipeline = stages > 1;
        Ok(training)
    }
}
