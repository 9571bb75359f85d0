//! "Train this": the four modes of every model workload.

mod check;
mod checkpoint;
mod compression;
mod exchange;
mod export;
mod fit;
mod flags;
mod learner;
mod phases;
mod plan;
mod predict;
mod replicas;
mod timing;
mod workload;

pub use checkpoint::SavedWeights;
pub use compression::Compression;
pub use flags::{Mode, ModelFlags};
pub use plan::{Batches, Decay};
pub use predict::Predictor;
pub use workload::{BatchIterator, Footprint, Scores, Workload};

use crate::{Run, ranks::ranks};
use burn::tensor::Device;
use burnmark_core::{
    Error, Result,
    events::Event,
    record::{self, Warning},
    timing::Clock,
};
use burnmark_ops::Precision;
use plan::Plan;
use std::time::Duration;

pub(crate) const CHECKPOINT_MEASUREMENT: &str = "checkpoint";

/// A model workload's flags, resolved. Make it before reading any data: time to target starts here.
pub struct Training {
    pub mode: Mode,
    /// The examples in one forward pass.
    pub batch_size: usize,
    /// The examples in one update, over all ranks.
    pub global_batch_size: usize,
    flags: ModelFlags,
    began: Duration,
}

impl Training {
    pub fn new(flags: &ModelFlags, run: &mut Run) -> Result<Self> {
        let mode = flags.resolve_mode(run)?;
        let (batch_size, global_batch_size) = flags.resolve_batch_sizes()?;
        let training = Self {
            mode,
            batch_size,
            global_batch_size,
            flags: flags.clone(),
            began: run.ledger.clock.now(),
        };
        run.set_setting("mode", mode);
        run.set_setting("batch_size", batch_size);
        run.set_setting("global_batch_size", training.global_batch_size);
        if flags.checkpoint_dir.is_some() {
            training.require_data_for_loaded_weights()?;
        }
        Ok(training)
    }

    /// Trained weights would get a meaningless score on synthetic data.
    pub fn require_data_for_loaded_weights(&self) -> Result<()> {
        if self.mode == Mode::Eval && self.flags.data.is_none() {
            return Err(Error::usage(
                "--mode eval of loaded weights needs data to score; give --data",
            ));
        }
        Ok(())
    }

    /// Refuses a model or a batch that plainly cannot fit. Call it before making either.
    pub fn require_memory(&self, footprint: Footprint, run: &Run) -> Result<()> {
        let bytes_per_value = if run.flags.precision == Precision::F32 {
            4.0
        } else {
            2.0
        };
        // Training adds a gradient and at least one slot of the optimizer for each weight.
        let (copies, activations) = match self.mode {
            Mode::Train | Mode::Fit => (3.0, footprint.saved_activations),
            Mode::Infer | Mode::Eval => (1.0, footprint.largest_activation),
        };
        let weights = footprint.parameters * 4.0 * copies;
        run.require_device_memory(weights, "choose a smaller model")?;
        run.require_host_memory(footprint.parameters * 4.0, "choose a smaller model")?;
        let batch = self.batch_size as f64 * activations * bytes_per_value;
        run.require_device_memory(
            weights + batch,
            "lower --batch-size, and make up for it with --accumulate",
        )
    }

    /// Runs the mode, then the check.
    pub fn run<W: Workload>(&self, workload: &W, run: &mut Run) -> Result<()> {
        run.set_data(workload.data());
        let plan = self.plan(workload, run)?;
        if run.is_export() {
            return export::write(self, workload, &plan, run);
        }
        let timed_batch = match self.mode {
            Mode::Train => timing::train(self, workload, &plan, run)?,
            Mode::Infer => timing::infer(self, workload, &plan, run)?,
            Mode::Fit => fit::fit(self, workload, &plan, run)?,
            Mode::Eval => predict::evaluate_once(self, workload, run)?,
        };
        // Some data is counted only as it is read.
        run.set_data(workload.data());
        let timed_batch = timed_batch.map_or_else(|| plan.first_batch(workload), Ok)?;
        check::check(workload, &timed_batch, self.mode.trains(), run)
    }

    fn plan(&self, workload: &impl Workload, run: &mut Run) -> Result<Plan> {
        let examples = workload.train_examples();
        if examples == 0 && self.mode != Mode::Eval {
            return Err(Error::usage(
                "the data has no training examples; use --mode eval, or other --data",
            ));
        }
        if examples < ranks().count && self.mode != Mode::Eval {
            return Err(Error::usage(format!(
                "the data has only {examples} training examples; use fewer ranks"
            )));
        }
        let passes = if self.mode.trains() {
            1
        } else {
            self.flags.accumulate
        };
        let update_size = (self.global_batch_size / passes).max(ranks().count);
        let mut plan = Plan::new(
            examples,
            self.batch_size,
            update_size,
            &self.flags,
            workload.decay(),
        );
        if matches!(self.mode, Mode::Train | Mode::Infer) {
            plan.keep_whole_updates();
            if examples < update_size {
                run.set_setting(
                    "batch_size",
                    self.batch_size.min(examples.div_ceil(ranks().count)),
                );
                run.set_setting("global_batch_size", examples);
                run.warn(Warning::new(
                    format!("a step takes {examples} examples, since the data has no more"),
                    "lower --batch-size, or leave out --data to time synthetic data",
                ));
            }
        }
        Ok(plan)
    }

    /// The model that the run starts from, which is noted in the record.
    fn starting_model<W: Workload>(
        &self,
        workload: &W,
        device: &Device,
        run: &mut Run,
    ) -> Result<W::Model> {
        let mut model = workload.model(device)?;
        if let Some(folder) = self
            .flags
            .checkpoint_dir
            .as_ref()
            .filter(|_| !self.mode.trains())
        {
            model = SavedWeights::read(folder)?.load_into(model)?;
        }
        let record = &mut run.ledger.record;
        let name = record.settings.get("model").and_then(|name| name.as_str());
        let parameters = burnmark_ops::parameters::count(&model);
        record.model = Some(record::Model {
            name: name.unwrap_or(&self.flags.model).into(),
            parameters,
            bytes: 4 * parameters,
        });
        replicas::require_agreement(&model, record)?;
        run.ledger.announce(|record| Event::Prepared(record))?;
        Ok(model)
    }
}
