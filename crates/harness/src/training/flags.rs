//! The flags of every model workload.

use super::compression::Compression;
use crate::{
    command_line::{serving, values},
    run::Run,
};
use burnmark_core::{Error, Result, record::Warning};
use clap::{
    ValueEnum,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};
use serde::Serialize;
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Time training steps
    Train,
    /// Time forward passes
    Infer,
    /// Train for quality, and evaluate after each epoch
    Fit,
    /// Score every example once
    Eval,
}

impl Mode {
    pub fn trains(self) -> bool {
        matches!(self, Self::Train | Self::Fit)
    }
}

/// To a workload, `serve` is `infer`: only the harness's loop differs.
fn mode() -> impl TypedValueParser<Value = Mode> {
    let modes = Mode::value_variants()
        .iter()
        .filter_map(Mode::to_possible_value);
    let serve = PossibleValue::new(serving::MODE).help(serving::HELP);
    PossibleValuesParser::new(modes.chain([serve]))
        .map(|name| Mode::from_str(&name, true).unwrap_or(Mode::Infer))
}

/// A binary flattens these into its own flags, and gives `model`, `batch_size`, `epochs` and
/// `learning_rate` their defaults with [`crate::defaults`].
#[derive(clap::Args, Clone, Debug, Serialize)]
#[command(about = None, long_about = None)]
pub struct ModelFlags {
    /// [default: fit if --epochs, --updates or --target is given, else train]
    #[arg(long, value_parser = mode())]
    pub mode: Option<Mode>,
    /// A file, folder or archive, a set that `burnmark fetch` got, or hf:OWNER/NAME[/CONFIG] [default: synthetic data that can be learned]
    #[arg(long, value_name = "PATH")]
    #[serde(serialize_with = "values::any_path")]
    pub data: Option<PathBuf>,
    /// A preset with random weights, or weights to load
    #[arg(long, value_name = "NAME")]
    pub model: String,
    /// Examples in one forward pass of one rank
    #[arg(long, value_name = "N", value_parser = values::count)]
    pub batch_size: usize,
    /// Forward and backward passes for each update
    #[arg(long, value_name = "N", default_value = "1", value_parser = |text: &str| values::count_up_to(text, 1 << 20))]
    pub accumulate: usize,
    /// Examples in one update, over all ranks, in place of --batch-size
    #[arg(long, value_name = "N", value_parser = values::count, conflicts_with = "batch_size")]
    pub global_batch_size: Option<usize>,
    /// How gradients travel between ranks: none, f16 or topk:RATIO
    #[arg(long, value_name = "HOW", default_value = "none")]
    pub compress: Compression,
    /// Passes over the training data
    #[arg(long, value_name = "N", value_parser = |text: &str| values::count_up_to(text, 1_000_000))]
    pub epochs: usize,
    /// Train for this many updates, in place of --epochs
    #[arg(long, value_name = "N", value_parser = values::count, conflicts_with = "epochs")]
    pub updates: Option<usize>,
    /// The rate at its peak
    #[arg(long, value_name = "RATE", value_parser = values::positive)]
    pub learning_rate: f64,
    /// The fraction of the updates over which the rate climbs
    #[arg(long, value_name = "FRACTION", default_value = "0", value_parser = values::fraction)]
    pub lr_warmup: f64,
    /// Stop after this many epochs without a better main metric
    #[arg(long, value_name = "N", value_parser = values::count)]
    pub patience: Option<usize>,
    /// Stop when the main metric reaches this; shares are on a scale to 1
    #[arg(long, value_name = "VALUE", value_parser = |text: &str| values::number(text, |_| true, "for the main metric"))]
    pub target: Option<f64>,
    /// Where fit keeps its best and last checkpoints, and eval and infer find the best
    #[arg(long, value_name = "DIR")]
    #[serde(skip)]
    pub checkpoint_dir: Option<PathBuf>,
    /// Also save the last checkpoint every N updates, and not only after each epoch
    #[arg(long, value_name = "N", value_parser = values::count, requires = "checkpoint_dir")]
    pub checkpoint_every: Option<usize>,
    /// Above 1, also keep the newest N checkpoints as update-NUMBER.safetensors
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count, requires = "checkpoint_dir")]
    pub keep_checkpoints: usize,
    /// Continue from the last checkpoint, if there is one yet
    #[arg(long, requires = "checkpoint_dir")]
    pub resume: bool,
    /// With --export: add this backend's outputs, loss, gradients and weights after N updates
    #[arg(long, value_name = "N", value_parser = |text: &str| values::count_up_to(text, 10_000), requires = "export")]
    #[serde(skip)]
    pub export_updates: Option<usize>,
}

impl ModelFlags {
    /// Lets `--model` name one of `presets` in any letter case, unless a folder has that name.
    pub fn spell_preset(&mut self, presets: &[&str], run: &mut Run) {
        if let Some(preset) = values::preset(&self.model, presets) {
            self.model = preset.into();
            run.set_setting("model", preset);
        }
    }

    pub(super) fn resolve_mode(&self, run: &mut Run) -> Result<Mode> {
        let wants_quality = run.was_given("epochs")
            || self.updates.is_some()
            || self.target.is_some()
            || self.resume;
        let mode = self.mode.unwrap_or(if wants_quality {
            Mode::Fit
        } else {
            Mode::Train
        });
        let times_steps = matches!(mode, Mode::Train | Mode::Infer);
        let bounded = run.flags.steps.is_some() || run.flags.seconds.is_some();
        let conflict = if bounded && !times_steps {
            "--steps and --seconds bound only timing runs; add --mode train or infer, or leave them out"
        } else if run.is_export() && !times_steps {
            "twins only time steps; give --export with --mode train or infer"
        } else if run.flags.compile_only && !times_steps {
            "--compile-only prepares a timing run; give it with --mode train or infer"
        } else if self.checkpoint_dir.is_some() && mode == Mode::Train {
            "--mode train only times steps and saves nothing; give --checkpoint-dir with --epochs"
        } else if run.is_export() && self.compress != Compression::None {
            "the twins do not compress gradients; leave out --compress"
        } else if self.resume && mode != Mode::Fit {
            "--resume continues --mode fit; leave out --resume or --mode"
        } else {
            ""
        };
        if !conflict.is_empty() {
            return Err(Error::usage(conflict));
        }
        // No error, since a recipe file that has them also serves the other modes.
        if mode != Mode::Fit && (self.target.is_some() || self.patience.is_some()) {
            run.warn(Warning::new(
                "--target and --patience do nothing in this mode",
                "use --mode fit",
            ));
        }
        Ok(mode)
    }

    /// The most examples in one forward pass, and the examples in one update.
    pub(super) fn resolve_batch_sizes(&self, ranks: usize) -> Result<(usize, usize)> {
        match self.global_batch_size {
            None => Ok((self.batch_size, self.batch_size * self.accumulate * ranks)),
            Some(total) if total < ranks => Err(Error::usage(format!(
                "--global-batch-size {total} leaves some of {ranks} ranks idle; raise it"
            ))),
            Some(total) if total.is_multiple_of(self.accumulate) => {
                Ok((total.div_ceil(self.accumulate * ranks), total))
            }
            Some(total) => Err(Error::usage(format!(
                "--global-batch-size {total} does not divide into {} passes; change it or --accumulate",
                self.accumulate
            ))),
        }
    }
}
