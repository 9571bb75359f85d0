//! What each flag means to a table: whether it changes the task, how the task is run, or neither.

use burnmark_core::About;
use std::collections::BTreeMap;

/// Values by flag name, with underscores as in a record's settings.
pub type Flags = BTreeMap<String, String>;

pub const WORKLOAD: &str = "workload";
pub const BACKEND: &str = "backend";
pub const DEVICE: &str = "device";
pub const IMPLEMENTATION: &str = "implementation";
pub const VARIANT: &str = "variant";
pub const BUILD: &str = "build";
pub const MODE: &str = "mode";
pub const BATCH_SIZE: &str = "batch_size";
pub const PRECISION: &str = "precision";
pub const INT8: &str = "int8";
pub const RATE: &str = "rate";
pub const MAX_WAIT: &str = "max_wait";
pub const LATENCY_BOUND: &str = "latency_bound";
pub const WARMUP_STEPS: &str = "warmup_steps";
pub const PROFILE_OPS: &str = "profile_ops";
pub const THREADS: &str = "threads";
pub const SEED: &str = "seed";
pub const CHECKPOINT_DIR: &str = "checkpoint_dir";
pub const RESUME: &str = "resume";
/// These slow the timed steps themselves.
pub const TRACING: [&str; 3] = ["trace", "trace_layers", "profile_steps"];
/// No flag of a workload: the processes that mpirun starts.
pub const RANKS: &str = "ranks";

/// The backends, in the order of a table. `mps` is the twins' alone.
pub const BACKENDS: [&str; 4] = ["cpu", "wgpu", "cuda", "mps"];
/// The implementations that are no twins.
pub const BURNS: [&str; 2] = ["stock", "tuned"];

// Facts about a run that no flag gives, and that can still tell two cells apart.
pub const MACHINE: &str = "machine";
pub const DEVICE_NAME: &str = "device_name";
pub const DATA_SET: &str = "data_set";
pub const COMMIT: &str = "commit";
pub const BURN: &str = "burn";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Changes what is computed, so that speeds no longer compete.
    Task,
    /// A way to run the task that someone might choose for its speed.
    Setting,
    /// Who does the work: a column of the matrix.
    Contender,
    /// Changes how long a run lasts or what it writes. Such runs are pooled, unless it is an axis.
    Incidental,
}

/// Knows the flags that the harness gives every workload. A workload declares the rest.
pub fn role(about: &About, flag: &str) -> Role {
    let is_among = |names: &[String]| names.iter().any(|name| name == flag);
    match flag {
        BACKEND | IMPLEMENTATION | VARIANT | BUILD | DEVICE => Role::Contender,
        DEVICE_NAME | COMMIT | BURN => Role::Contender,
        BATCH_SIZE | PRECISION | THREADS | "accumulate" | "global_batch_size" | "pipelined"
        | RANKS | "compress" => Role::Setting,
        RATE | MAX_WAIT | "calibrate" | "calibrate_by" | "calibration" => Role::Setting,
        _ if TRACING.contains(&flag) => Role::Setting,
        "steps" | "seconds" | WARMUP_STEPS | SEED | "out" | "json" | "log" | PROFILE_OPS
        | "no_check" | CHECKPOINT_DIR | RESUME => Role::Incidental,
        _ if is_among(&about.speed_settings) => Role::Setting,
        _ if is_among(&about.output_settings) => Role::Incidental,
        _ => Role::Task,
    }
}

/// Whether a flag changes what a model learns, and not the work of a step.
pub fn is_recipe(about: &About, flag: &str) -> bool {
    matches!(
        flag,
        "learning_rate" | "lr_warmup" | "epochs" | "patience" | "target"
    ) || about.recipe_settings.iter().any(|name| name == flag)
}

/// Whether stating this value is the same as leaving the flag out, in every workload.
pub fn is_default(flag: &str, value: &str) -> bool {
    matches!(
        (flag, value),
        (_, "false")
            | (PRECISION, "f32")
            | (DEVICE, "0")
            | ("compress", "none")
            | (RANKS | "accumulate", "1")
    )
}

/// The name under which `--batch-size`, `batch-size` and `batch_size` are one flag.
pub fn canonical(flag: &str) -> String {
    flag.trim().trim_start_matches('-').replace('-', "_")
}

/// A flag's name as it is typed, without the leading dashes.
pub fn spelled(flag: &str) -> String {
    flag.replace('_', "-")
}
