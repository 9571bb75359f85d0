//! The flags of a workload that infers in int8.

use crate::{command_line::values, run::Run, training::Training};
use burnmark_core::{Error, Result};
use burnmark_ops::int8::Method;
use serde::Serialize;
use std::path::PathBuf;

const BATCHES: usize = 10;
const PERCENTILE: f64 = 99.999;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Criterion {
    /// Hold 99.999% of the values
    Percentile,
    /// Lose the least information, as TensorRT does
    Entropy,
}

#[derive(clap::Args, Clone, Debug, Serialize)]
#[command(about = None, long_about = None)]
pub struct Int8Flags {
    /// With --precision int8: find the activations' scales on N training batches [default: 10]
    #[arg(long, value_name = "N", value_parser = |text: &str| values::count_up_to(text, 10_000))]
    #[serde(skip_serializing_if = "Option::is_none")]
    calibrate: Option<usize>,
    /// How a scale is chosen [default: percentile]
    #[arg(long, value_enum, value_name = "METHOD")]
    #[serde(skip_serializing_if = "Option::is_none")]
    calibrate_by: Option<Criterion>,
    /// Load the scales from this file; if it is missing, or with --calibrate, save them there
    #[arg(long, value_name = "FILE")]
    #[serde(
        skip_serializing_if = "Option::is_none",
        serialize_with = "values::any_path"
    )]
    pub(super) calibration: Option<PathBuf>,
}

impl Int8Flags {
    fn asks_to_calibrate(&self) -> bool {
        self.calibrate.is_some() || self.calibrate_by.is_some()
    }

    /// The file to take the scales from, in place of calibrating.
    pub(super) fn stored(&self) -> Option<&PathBuf> {
        (self.calibration.as_ref()).filter(|file| !self.asks_to_calibrate() && file.exists())
    }

    pub(super) fn batches(&self) -> usize {
        self.calibrate.unwrap_or(BATCHES)
    }

    pub(super) fn method(&self) -> Method {
        match self.calibrate_by {
            Some(Criterion::Entropy) => Method::Entropy,
            _ => Method::Percentile(PERCENTILE),
        }
    }
}

impl Training {
    /// Lets `--precision int8` run this workload's `infer` and `eval`.
    pub fn with_int8(self, flags: &Int8Flags, run: &Run) -> Result<Self> {
        let conflict = match run.flags.is_int8 {
            false if flags.asks_to_calibrate() || flags.calibration.is_some() => {
                "only int8 is calibrated; add --precision int8, or leave out --calibrate and --calibration"
            }
            false => return Ok(self),
            true if self.mode.trains() => "int8 is for inference; give --mode infer, serve or eval",
            true if run.timer.ranks.are_several() => {
                "int8 runs in one process; start it without mpirun"
            }
            true => {
                let int8 = Some(flags.clone());
                return Ok(Self { int8, ..self });
            }
        };
        Err(Error::usage(conflict))
    }

    /// Whether the run finds scales for int8, and so needs training examples in any mode.
    pub fn calibrates(&self) -> bool {
        self.int8
            .as_ref()
            .is_some_and(|flags| flags.stored().is_none())
    }
}
