//! `record.json`: everything that a run measured. Every table and comparison is made from it.
//!
//! Unknown values are null, never zero. Readers accept unknown fields, and keep enumeration
//! values that they do not know. docs/record.md describes each field.

use crate::{About, Error, Result, files};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{collections::BTreeMap, path::Path, sync::LazyLock};

/// The version of the record's layout that this build writes.
pub const SCHEMA: u32 = 1;
/// The record's name inside a run's folder.
pub const FILE_NAME: &str = "record.json";

/// Quality metrics by name. A value that is not finite is written as null.
pub type Metrics = BTreeMap<String, Option<f64>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub schema: u32,
    pub run_id: String,
    /// RFC 3339, in UTC.
    pub started_at: String,
    /// The binary's name.
    pub workload: String,
    /// Absent where the workload does not describe itself; [`Record::about`] serves either way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub about: Option<About>,
    /// `tuned`, `stock`, or a twin: `pytorch`, `numpy`, `numba`.
    pub implementation: String,
    pub ranks: u32,
    pub status: Status,
    pub error: Option<Failure>,
    pub device: Option<Device>,
    /// The settings in effect, keyed by flag name with underscores. Paths keep their last part only.
    pub settings: BTreeMap<String, Value>,
    pub environment: Environment,
    pub data: Option<Data>,
    /// The operators of ours that ran in place of Burn's.
    pub tuned_operators: Vec<TunedOperator>,
    pub measurements: Vec<Measurement>,
    /// From `--profile-ops`. A measurement's rows add up to its profiled step.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub operator_profile: Vec<OperatorTime>,
    pub evaluations: Vec<Evaluation>,
    pub best: Option<Evaluation>,
    pub target: Option<Target>,
    /// From `--mode serve`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving: Option<Serving>,
    /// In an int8 run, the same model in f32.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    pub check: Check,
    pub model: Option<Model>,
    pub memory: Memory,
    /// Null without an NVIDIA GPU.
    pub gpu: Option<Gpu>,
    pub warnings: Vec<Warning>,
    /// Added by `burnmark run` once the run has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suite: Option<SuiteRun>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Serving {
    /// Requests a second: the highest that held, else the last that was tried.
    pub rate: f64,
    /// These three are null without a bound.
    pub percentile: Option<f64>,
    pub bound_ms: Option<f64>,
    pub held: Option<bool>,
    /// In the order in which they ran.
    pub trials: Vec<ServingTrial>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServingTrial {
    pub rate: f64,
    pub held: Option<bool>,
    pub latency_ms: Latency,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Baseline {
    /// Of forward passes, in the same process.
    pub throughput: Option<f64>,
    pub model_bytes: u64,
    /// The relative error of the run's outputs against these, on one batch.
    pub distance: Option<f64>,
    pub evaluations: Vec<Evaluation>,
}

/// A run's place in a suite.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SuiteRun {
    pub name: String,
    /// Shared by the runs of one suite folder, which were interleaved.
    pub id: String,
    /// Which repeat of its cell this is, from 1.
    pub round: u32,
    /// The flags, and the `build` if named, that tell its cell from the others.
    pub cell: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Running,
    Ok,
    Failed,
    Interrupted,
    Timeout,
    Unavailable,
    #[serde(untagged)]
    Other(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub kind: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// `cpu`, `wgpu` or `cuda`; a twin may also say `mps`.
    pub backend: String,
    /// What does the work: `flex`, `burn-wgpu`, `burn-cuda`, or a twin's library.
    pub engine: String,
    pub name: String,
    /// A GPU emulated on the CPU, whose figures say nothing about GPUs.
    pub software: bool,
    pub driver: Option<String>,
    pub graphics_api: Option<String>,
    /// Whether f32 products may run as TF32.
    pub tf32_permitted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    pub cpu: Option<String>,
    pub cores: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub os: Option<String>,
    pub architecture: Option<String>,
    pub burnmark_version: Option<String>,
    pub commit: Option<String>,
    pub burn_version: Option<String>,
    /// `registry`, `path`, or `git` and the revision.
    pub burn_source: Option<String>,
    /// `cold` or `warm` when the run began; null on `cpu`, which compiles nothing.
    pub kernel_cache: Option<String>,
    /// A twin's libraries and their versions.
    pub libraries: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Data {
    /// `synthetic`, or the set's name.
    pub source: String,
    /// A hash of the content as read, so that the same data saved another way gives the same value.
    pub fingerprint: String,
    pub train_examples: Option<u64>,
    pub eval_examples: Option<u64>,
    /// Rows, questions or images that were read and left out.
    pub skipped: u64,
}

impl Data {
    /// The `source` of generated data.
    pub const SYNTHETIC: &str = "synthetic";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TunedOperator {
    pub name: String,
    /// Whether this run timed it against Burn's own, on its device.
    pub measured: bool,
    /// On a GPU, the arm that ran; the operator has an entry for each class of `shape`.
    pub arm: Option<String>,
    pub shape: Option<String>,
    /// The next fastest arm's time over this one's.
    pub margin: Option<f64>,
    pub passed_over: Vec<PassedOver>,
}

/// An arm that did not run, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PassedOver {
    pub arm: String,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurement {
    /// `train`, `infer`, `eval`, `checkpoint`, or a kernel's case.
    pub name: String,
    /// What `work` counts.
    pub unit: String,
    pub work: u64,
    pub timed_s: f64,
    /// `work / timed_s`.
    pub throughput: Option<f64>,
    /// Throughput with the wait for data included.
    pub wall_throughput: Option<f64>,
    /// Nominal floating-point operations a second.
    pub flops_per_s: Option<f64>,
    /// `flops_per_s` over the device's measured peak.
    pub share_of_peak: Option<f64>,
    /// A kernel's relative error against f64.
    pub error: Option<f64>,
    /// Further things done a second, such as `tokens`, `bytes` or `iterations`.
    pub rates: BTreeMap<String, f64>,
    /// Further numbers that are no rates, such as a mean `batch_size` or a stage's idle share.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub figures: BTreeMap<String, f64>,
    /// The time of the steps left out while kernels compiled and were tuned.
    pub cold_start_ms: Option<f64>,
    /// The mean time of each phase of a step.
    pub phases_ms: Option<BTreeMap<String, f64>>,
    pub latency_ms: Option<Latency>,
    /// Step times in nanoseconds: an HDR histogram, V2-deflated, in Base64.
    pub histogram: Option<String>,
    /// The last step's loss and its terms, where it has several.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub last_losses: Metrics,
    /// Each rank's own figures, where there are several. Work and rates above are their total.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_rank: Vec<RankFigures>,
    /// On a GPU only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counts: Option<Counts>,
}

/// What one step asks of a GPU. These are no speed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub launches: Option<u64>,
    pub uploaded_bytes: Option<u64>,
    pub allocated_bytes: Option<u64>,
    /// The times that the host waited for the device.
    pub waits: Option<u64>,
}

/// An operator's share of one phase of a step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OperatorTime {
    /// The name of the measurement whose step this is.
    pub measurement: String,
    /// `other` for the time outside every operator.
    pub name: String,
    pub phase: String,
    pub calls: u64,
    pub ms: f64,
    /// The GPU kernels that it launched, with their time on the device.
    pub kernels: Vec<KernelTime>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelTime {
    pub name: String,
    pub calls: u64,
    /// Null where the device gives no timestamps.
    pub ms: Option<f64>,
}

/// One rank's part in a measurement. Times and bytes are totals over its `steps`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RankFigures {
    pub steps: u64,
    pub latency_ms: Option<Latency>,
    /// Spent with its gradients ready, until the slowest rank had its own.
    pub wait_s: f64,
    /// Spent copying, compressing and exchanging gradients, without that wait.
    pub communication_s: f64,
    /// What it handed to MPI; the bytes on the wire depend on MPI's algorithm.
    pub communication_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Latency {
    pub count: u64,
    pub min: f64,
    pub p10: f64,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
    pub mean: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evaluation {
    pub split: String,
    /// Epochs completed; 0 for weights as loaded.
    pub epoch: u64,
    pub update: u64,
    pub examples: u64,
    pub metrics: Metrics,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Target {
    pub metric: String,
    pub value: f64,
    /// From the first touch of the data; null if the target was missed.
    pub reached_s: Option<f64>,
    /// From the first training step.
    pub reached_training_s: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Check {
    pub status: CheckStatus,
    /// The error of the comparison that came closest to its tolerance, or went furthest past it.
    pub error: Option<f64>,
    pub tolerance: Option<f64>,
    /// What was compared with what.
    pub compared: Option<String>,
    /// Seeded random projections of `outputs`, `loss` and `gradients`. The relative distance
    /// between two runs' lists estimates the relative error between those quantities.
    #[serde(
        skip_serializing_if = "BTreeMap::is_empty",
        deserialize_with = "read_digest"
    )]
    pub digest: Digest,
}

pub type Digest = BTreeMap<String, Vec<f64>>;

/// A value that is not finite was written as null.
fn read_digest<'de, D: serde::Deserializer<'de>>(reader: D) -> Result<Digest, D::Error> {
    let lists = BTreeMap::<String, Vec<Option<f64>>>::deserialize(reader)?;
    let numbers = |list: Vec<Option<f64>>| list.iter().map(|it| it.unwrap_or(f64::NAN)).collect();
    let lists = lists.into_iter().map(|(name, list)| (name, numbers(list)));
    Ok(lists.collect())
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Passed,
    Failed,
    /// The run is itself what others are checked against.
    Reference,
    #[default]
    Skipped,
    #[serde(untagged)]
    Other(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Model {
    pub name: String,
    pub parameters: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub peak_host_bytes: Option<u64>,
    pub peak_device_bytes: Option<u64>,
    /// The process's size once its libraries were loaded, before any data or model.
    pub idle_host_bytes: Option<u64>,
}

/// What NVML said of the whole card, other processes included, between steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub memory_bytes: Option<u64>,
    pub peak_used_bytes: Option<u64>,
    pub power_limit_w: Option<f64>,
    pub max_clock_mhz: Option<u32>,
    pub mean_clock_mhz: Option<f64>,
    pub min_clock_mhz: Option<u32>,
    pub memory_clock_mhz: Option<u32>,
    pub energy_j: Option<f64>,
    /// The time in which `energy_j` was used.
    pub energy_over_s: Option<f64>,
    /// The share of the readings in which power or heat held the clocks down.
    pub throttled_share: Option<f64>,
    pub throttle_reasons: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Warning {
    pub message: String,
    pub remedy: String,
}

impl Warning {
    pub fn new(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            remedy: remedy.into(),
        }
    }
}

impl Record {
    /// Who its workload is.
    pub fn about(&self) -> &About {
        static ASSUMED: LazyLock<About> = LazyLock::new(About::assumed);
        self.about.as_ref().unwrap_or(&ASSUMED)
    }

    /// Reads a `record.json` of this schema or an earlier one.
    pub fn read(path: &Path) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::input(path, format!("damaged record ({cause}); repeat that run"))
        };
        let bytes = std::fs::read(path).map_err(|cause| Error::input(path, cause))?;
        let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes);
        let value: Value = serde_json::from_slice(bytes).map_err(|cause| damaged(&cause))?;
        match value["schema"].as_u64() {
            None => Err(damaged(&"it has no `schema` number")),
            Some(schema) if schema > u64::from(SCHEMA) => Err(Error::input(
                path,
                format!(
                    "its schema is {schema} and this build reads up to {SCHEMA}; update Burnmark"
                ),
            )),
            Some(_) if !value["workload"].is_string() => Err(damaged(&"it names no `workload`")),
            Some(_) => serde_json::from_slice(bytes).map_err(|cause| damaged(&cause)),
        }
    }

    /// Replaces the record in a run's folder.
    pub fn write(&self, folder: &Path) -> Result<()> {
        files::write_atomically(&folder.join(FILE_NAME), self.to_json().as_bytes())
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a record's keys are all strings") + "\n"
    }
}
