//! What every mode starts from: the resolved flags, the plan of updates and the first model.

use super::{
    batch::HostBatch,
    flags::{Mode, ModelFlags},
    int8::Int8Flags,
    parts::Parts,
    pipeline::Stage,
    plan::Plan,
    replicas,
    saved::SavedWeights,
    traits::AnyObjective,
};
use crate::{command_line::serving, run::Run};
use burn::{module::Module, tensor::Device};
use burnmark_core::{Error, Result, events::Event, record::Warning, timing::Clock, units};
use std::{path::Path, time::Duration};

const SMALLER_BATCH: &str = "lower --batch-size, and make up for it with --accumulate";
/// An update of more passes than this can look like a run that hangs.
const QUIET_PASSES: usize = 256;

/// Lower bounds on a model's size, in values.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub parameters: f64,
    /// What the backward pass keeps of one example.
    pub saved_activations: f64,
    /// What one example takes at the widest point of the forward pass.
    pub largest_activation: f64,
}

/// A model workload's flags, resolved. Make it before reading any data: time to target starts here.
pub struct Training {
    pub mode: Mode,
    /// The examples in one forward pass.
    pub batch_size: usize,
    /// The examples in one update, over all ranks.
    pub global_batch_size: usize,
    pub(super) flags: ModelFlags,
    pub(super) began: Duration,
    /// Present in an int8 run.
    pub(super) int8: Option<Int8Flags>,
}

impl Training {
    pub fn new(flags: &ModelFlags, run: &mut Run) -> Result<Self> {
        let mode = flags.resolve_mode(run)?;
        let (batch_size, global_batch_size) = flags.resolve_batch_sizes(run.timer.ranks.count)?;
        let training = Self {
            mode,
            batch_size,
            global_batch_size,
            flags: flags.clone(),
            began: run.recorder.clock.now(),
            int8: None,
        };
        match run.serving() {
            Some(_) => run.set_setting("mode", serving::MODE),
            None => run.set_setting("mode", mode),
        }
        run.set_setting("batch_size", batch_size);
        run.set_setting("global_batch_size", training.global_batch_size);
        if mode.trains() && flags.accumulate > QUIET_PASSES {
            run.tell(&format!(
                "an update takes up to {} passes, and progress shows only after each; \
                 lower --accumulate for a quicker run",
                units::count(flags.accumulate as u64)
            ));
        }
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

    /// The checkpoint that `--model` names in place of one of `presets`, or that `eval` and `infer`
    /// find in `--checkpoint-dir`.
    pub fn saved_weights(&self, presets: &[&str]) -> Result<Option<SavedWeights>> {
        let path = match (Path::new(&self.flags.model), &self.flags.checkpoint_dir) {
            (_, Some(folder)) if !self.mode.trains() => folder,
            _ if presets.contains(&self.flags.model.as_str()) => return Ok(None),
            (path, _) if path.exists() => path,
            (path, _) => {
                let presets = presets.join("`, `");
                let cause = format!(
                    "no such model; give `{presets}`, or a folder that --checkpoint-dir filled"
                );
                return Err(Error::input(path, cause));
            }
        };
        self.require_data_for_loaded_weights()?;
        SavedWeights::read(path).map(Some)
    }

    /// Refuses a model or a batch that plainly cannot fit. Call it before making either.
    pub fn require_memory(&self, footprint: Footprint, run: &Run) -> Result<()> {
        let bytes_per_value = run.flags.precision.dtype().size() as f64;
        // Training adds a gradient and at least one slot of the optimizer for each weight.
        let (copies, activations) = match self.mode {
            Mode::Train | Mode::Fit => (3.0, footprint.saved_activations),
            Mode::Infer | Mode::Eval => (1.0, footprint.largest_activation),
        };
        let stages = run.timer.ranks.count / run.timer.ranks.sharers().count;
        let weights = footprint.parameters * 4.0 * copies / stages as f64;
        run.require_device_memory(weights, "choose a smaller model")?;
        run.require_host_memory(footprint.parameters * 4.0, "choose a smaller model")?;
        let batch = self.batch_size as f64 * activations * bytes_per_value;
        run.require_device_memory(weights + batch, SMALLER_BATCH)
    }

    /// Refuses a batch whose widest tensor, of `values` for each example, a GPU cannot take.
    pub fn require_widest_tensor(&self, values: f64, run: &Run) -> Result<()> {
        run.require_tensor(self.batch_size as f64 * values, SMALLER_BATCH)
    }

    pub(super) fn plan<M: Module, B: HostBatch>(
        &self,
        parts: &Parts<M, B>,
        run: &mut Run,
    ) -> Result<Plan> {
        let (examples, ranks) = (parts.source.examples(), run.timer.ranks.sharers());
        if examples == 0 && self.mode != Mode::Eval {
            return Err(Error::usage(
                "the data has no training examples; use --mode eval, or other --data",
            ));
        }
        if examples < ranks.count && self.mode != Mode::Eval {
            return Err(Error::usage(format!(
                "the data has only {examples} training examples; use fewer ranks"
            )));
        }
        let passes = if self.mode.trains() {
            1
        } else {
            self.flags.accumulate
        };
        let update_size = (self.global_batch_size / passes).max(ranks.count);
        let mut plan = Plan::new(
            examples,
            self.batch_size,
            update_size,
            &self.flags,
            parts.decay.clone(),
            &ranks,
        );
        if matches!(self.mode, Mode::Train | Mode::Infer) {
            plan.keep_whole_updates();
            if examples < update_size {
                run.set_setting(
                    "batch_size",
                    self.batch_size.min(examples.div_ceil(ranks.count)),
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
    pub(super) fn starting_model<M: Module, B: HostBatch>(
        &self,
        objective: AnyObjective<M, B>,
        device: &Device,
        run: &mut Run,
    ) -> Result<M> {
        // A stage's device gets only its own part, once training begins.
        let stage = Stage::of(objective, &run.timer.ranks);
        stage.iter().try_for_each(Stage::require_blocks)?;
        let mut model =
            objective.model(&stage.map_or(device.clone(), |_| Device::flex().autodiff()))?;
        if let Some(folder) = self
            .flags
            .checkpoint_dir
            .as_ref()
            .filter(|_| !self.mode.trains())
        {
            model = SavedWeights::read(folder)?.load_into(model)?;
        }
        let name = run
            .record()
            .settings
            .get("model")
            .and_then(|name| name.as_str());
        let name = name.unwrap_or(&self.flags.model).to_owned();
        run.set_model(&name, burnmark_ops::parameters::count(&model));
        replicas::require_agreement(&model, run.record(), &run.timer.ranks)?;
        run.recorder.announce(|record| Event::Prepared(record))?;
        Ok(model)
    }
}
