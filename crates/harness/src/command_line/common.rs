//! The flags of every benchmark binary.

use super::{serving::ServingFlags, values};
use crate::devices::Backend;
use burnmark_core::{
    host,
    logs::{Format, StepRange},
    timing::Bounds,
};
use burnmark_ops::{Implementation, Precision};
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use serde::Serialize;
use std::{path::PathBuf, time::Duration};

/// With neither `--steps` nor `--seconds`: enough steps for P99, unless they are slow.
const DEFAULT_BOUNDS: Bounds = Bounds {
    steps: Some(1000),
    time: Some(Duration::from_secs(5)),
};

#[derive(Args, Clone, Debug, Serialize)]
#[command(next_help_heading = "Device, timing and output", about = None, long_about = None)]
pub struct CommonFlags {
    /// `auto` takes a real GPU, else `cpu`; a named backend never falls back
    #[arg(long, value_enum, default_value = "auto")]
    pub backend: Backend,
    /// Which of the backend's devices, as numbered by --list-devices
    #[arg(long, value_name = "N", default_value = "0")]
    pub device: usize,
    /// List this machine's devices, and why any backend is missing
    #[arg(long)]
    #[serde(skip)]
    pub list_devices: bool,
    /// With --list-devices: measure each one's arithmetic, memory bandwidth and launch overhead
    #[arg(long, requires = "list_devices")]
    #[serde(skip)]
    pub peaks: bool,
    /// Our operators, or Burn's own
    #[arg(long, default_value = "tuned", value_parser = values::one_of(Implementation::ALL, Implementation::name))]
    pub implementation: Implementation,
    /// The type that products run in; int8 is for inference, in resnet, bert-glue and squad
    #[arg(long, default_value = "f32", value_parser = precision())]
    pub precision: Precision,
    /// Then `precision` is that of the operators which stay in floats.
    #[arg(skip)]
    #[serde(skip)]
    pub is_int8: bool,
    /// Present with `--mode serve`.
    #[arg(skip)]
    #[serde(skip)]
    pub serving: Option<ServingFlags>,
    /// Threads for work on the CPU
    #[arg(long, value_name = "N", default_value = host::cores().to_string(), value_parser = |text: &str| values::count_up_to(text, 1024))]
    pub threads: usize,
    /// Decides all that is random
    #[arg(long, value_name = "N", default_value = "0")]
    pub seed: u64,
    /// Stop after this many timed steps [default: 1000 steps or 5 seconds, whichever comes first]
    #[arg(long, value_name = "N", value_parser = values::count)]
    pub steps: Option<usize>,
    /// Stop after timing steps for this long
    #[arg(long, value_name = "S", value_parser = |text: &str| values::number(text, |value| value > 0.0 && value <= 1e7, "above 0 and at most 1e7"))]
    pub seconds: Option<f64>,
    /// Steps to run before timing, by default 6 on a GPU; the first two of each shape are never timed
    #[arg(long, value_name = "N", default_value = "2")]
    pub warmup_steps: u32,
    /// Wait for the device every ten steps, not after each; gives no percentiles
    #[arg(long)]
    pub pipelined: bool,
    /// Do not check the answer
    #[arg(long)]
    pub no_check: bool,
    /// A TOML file with flags' names as keys; flags win over it
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub config: Option<PathBuf>,
    /// The run's folder [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    #[serde(skip)]
    pub out: Option<PathBuf>,
    /// Print the record in place of the summary
    #[arg(long)]
    #[serde(skip)]
    pub json: bool,
    /// Further logs to write in the run's folder, separated by commas
    #[arg(long, value_name = "FORMATS", value_delimiter = ',', value_parser = values::one_of(Format::ALL, Format::name))]
    #[serde(skip)]
    pub log: Vec<Format>,
    /// Write each step's phases to trace.json, for Perfetto
    #[arg(long, conflicts_with = "pipelined")]
    pub trace: bool,
    /// Like --trace, with the forward and backward passes broken down by layer
    #[arg(long, conflicts_with = "pipelined")]
    pub trace_layers: bool,
    /// Run the CUDA profiler for these steps, both ends included, and trace no others
    #[arg(long, value_name = "A..B", conflicts_with = "pipelined")]
    pub profile_steps: Option<StepRange>,
    /// After the timed steps, run a few more and give each operator's time
    #[arg(long)]
    pub profile_ops: bool,
    /// Time nothing, but compile this run's GPU kernels into the cache; many may do so at once
    #[arg(long, conflicts_with_all = ["out", "export"])]
    #[serde(skip)]
    pub compile_only: bool,
    /// Time nothing, but write the settings, weights and inputs that a Python twin replays
    #[arg(long, value_name = "DIR", conflicts_with = "out")]
    #[serde(skip)]
    pub export: Option<PathBuf>,
    /// With --export: write a model's batches for N updates, and not only of enough for timing
    #[arg(long, value_name = "N", value_parser = |text: &str| values::count_up_to(text, 10_000), requires = "export")]
    #[serde(skip)]
    pub export_steps: Option<usize>,
    /// Print who this workload is, as JSON: its unit, metrics, labels and twins
    #[arg(long)]
    #[serde(skip)]
    pub describe: bool,
    /// Print a completion script for this shell
    #[arg(long, value_name = "SHELL")]
    #[serde(skip)]
    pub completions: Option<clap_complete::Shell>,
}

/// It is no [`Precision`], since no tensor has that type.
pub const INT8: &str = "int8";

fn precision() -> impl TypedValueParser<Value = Precision> {
    let names = Precision::ALL
        .map(Precision::name)
        .into_iter()
        .chain([INT8]);
    PossibleValuesParser::new(names).map(|name| {
        let named = Precision::ALL
            .into_iter()
            .find(|it| it.name().eq_ignore_ascii_case(&name));
        named.unwrap_or(Precision::F32)
    })
}

impl CommonFlags {
    pub fn is_traced(&self) -> bool {
        self.trace || self.trace_layers
    }

    pub fn leaves_record(&self) -> bool {
        self.export.is_none() && !self.compile_only
    }

    pub fn bounds(&self) -> Bounds {
        match (self.steps, self.seconds) {
            _ if self.compile_only => Bounds {
                steps: Some(1),
                time: None,
            },
            (None, None) => DEFAULT_BOUNDS,
            (steps, seconds) => Bounds {
                steps: steps.map(|steps| steps as u64),
                time: seconds.map(Duration::from_secs_f64),
            },
        }
    }
}
