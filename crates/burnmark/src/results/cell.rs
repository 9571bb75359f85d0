//! A cell: the runs of one workload with one set of flags on one device.

use crate::{
    flags::{self, BACKEND, Flags, IMPLEMENTATION, Role, WORKLOAD},
    twins,
};
use burnmark_core::{
    About,
    record::{CheckStatus, Data, Record, Status},
};
use serde_json::Value;
use std::{collections::BTreeSet, path::PathBuf};

#[derive(Clone, Debug)]
pub struct Run {
    pub path: PathBuf,
    pub record: Record,
}

#[derive(Clone, Debug)]
pub struct Cell {
    /// What tells it from other cells. Always holds the workload, backend and implementation.
    pub identity: Flags,
    /// The machine, device, code and data of its runs, as far as they say.
    pub origin: Flags,
    /// The runs that ended well, oldest first. Empty if any run failed: such a cell has no score.
    pub runs: Vec<Run>,
    /// The rest, the most telling first.
    others: Vec<Run>,
}

impl Cell {
    pub fn workload(&self) -> &str {
        &self.identity[WORKLOAD]
    }

    pub fn backend(&self) -> &str {
        &self.identity[BACKEND]
    }

    pub fn implementation(&self) -> &str {
        &self.identity[IMPLEMENTATION]
    }

    pub fn is_twin(&self) -> bool {
        twins::is_twin_of(self.about(), self.implementation())
    }

    pub fn about(&self) -> &About {
        self.record().about()
    }

    pub fn role(&self, flag: &str) -> Role {
        flags::role(self.about(), flag)
    }

    pub fn all_runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().chain(&self.others)
    }

    /// A record that speaks for the cell: a good one if there is one, else the reason why not.
    pub fn record(&self) -> &Record {
        let first = self.all_runs().next();
        &first.expect("a cell is made from a run").record
    }

    pub fn is_ok(&self) -> bool {
        !self.runs.is_empty()
    }

    /// Whether it has a score whose answer was checked in every run.
    pub fn is_passing(&self) -> bool {
        self.is_ok() && self.runs.iter().all(|run| is_checked(&run.record))
    }

    pub fn is_software(&self) -> bool {
        (self.record().device.as_ref()).is_some_and(|device| device.software)
    }

    /// A flag's value: as the suite gave it, else as the workload settled it.
    pub fn value(&self, flag: &str) -> Option<String> {
        let settled = || setting_text(self.record().settings.get(flag)?);
        let value = self.identity.get(flag).cloned().or_else(settled);
        value.filter(|value| !flags::is_default(flag, value))
    }

    /// Every setting in effect that has a value.
    pub fn settings(&self) -> Flags {
        let mut settings = self.identity.clone();
        settings.extend(recorded_settings(self.record()));
        settings
    }

    /// What a reader must know wherever one of its figures appears.
    pub fn marks(&self) -> Vec<&'static str> {
        let all = self.runs.iter().flat_map(|run| marks(&run.record));
        all.collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn is_synthetic(&self) -> bool {
        (self.record().data.as_ref()).is_some_and(|data| data.source == Data::SYNTHETIC)
    }

    /// Whether both ran on one real piece of hardware, through whatever backends.
    pub fn shares_device_with(&self, other: &Self) -> bool {
        let same = |field| self.origin.get(field) == other.origin.get(field);
        let on_cpu = |cell: &Self| cell.backend() == "cpu";
        !self.is_software()
            && !other.is_software()
            && same(flags::MACHINE)
            && on_cpu(self) == on_cpu(other)
            && same(flags::DEVICE_NAME)
            // Two cards of one model have one name.
            && (on_cpu(self) || self.value(flags::DEVICE) == other.value(flags::DEVICE))
    }
}

pub fn is_checked(record: &Record) -> bool {
    matches!(
        record.check.status,
        CheckStatus::Passed | CheckStatus::Reference
    )
}

/// Whether nothing brought this run to an end of its own.
pub fn is_unfinished(record: &Record) -> bool {
    matches!(record.status, Status::Running | Status::Interrupted)
}

pub fn marks(record: &Record) -> impl Iterator<Item = &'static str> {
    let software = record.device.as_ref().is_some_and(|device| device.software);
    // On `cpu` no run times an arm, since the clock must not decide how a result is rounded.
    let on_gpu = record.device.as_ref().is_some_and(|it| it.backend != "cpu");
    let unmeasured = on_gpu && record.tuned_operators.iter().any(|op| !op.measured);
    let ran = |arm| (record.tuned_operators.iter()).any(|op| op.arm.as_deref() == Some(arm));
    let marks = [
        (software, "software adapter"),
        (ran("cublaslt"), "with cuBLASLt"),
        (ran("cudnn"), "with cuDNN"),
        (unmeasured, "unmeasured tuning"),
        (
            record
                .serving
                .as_ref()
                .is_some_and(|it| it.held == Some(false)),
            "bound missed",
        ),
        (!is_checked(record), "unchecked"),
    ];
    marks.into_iter().filter(|mark| mark.0).map(|mark| mark.1)
}

/// How a run ended, in a word or three.
pub fn status_name(record: &Record) -> String {
    let kind = record.error.as_ref().map(|error| error.kind.as_str());
    match (&record.status, kind) {
        _ if record.check.status == CheckStatus::Failed => "wrong result",
        (Status::Failed, Some("out_of_memory")) => "out of memory",
        (Status::Failed, _) => "failed",
        (Status::Ok, _) => "ok",
        (Status::Running | Status::Interrupted, _) => "unfinished",
        (Status::Timeout, _) => "timed out",
        (Status::Unavailable, _) => "unavailable",
        (Status::Other(name), _) => name,
    }
    .to_owned()
}

fn is_failure(record: &Record) -> bool {
    matches!(
        record.status,
        Status::Failed | Status::Timeout | Status::Other(_)
    ) || record.check.status == CheckStatus::Failed
}

fn setting_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        Value::Array(list) if list.is_empty() => None,
        Value::Array(list) => Some(Vec::from_iter(list.iter().filter_map(setting_text)).join(",")),
        // One writer's 1.0 is another's 1.
        Value::Number(number) if number.is_f64() => number.as_f64().map(|real| real.to_string()),
        other => Some(other.to_string()),
    }
}

fn recorded_settings(record: &Record) -> Flags {
    let settings = record.settings.iter();
    let mut flags: Flags =
        (settings.filter_map(|(flag, value)| Some((flag.clone(), setting_text(value)?)))).collect();
    flags.insert("ranks".into(), record.ranks.max(1).to_string());
    flags.retain(|flag, value| !flags::is_default(flag, value));
    flags.insert(IMPLEMENTATION.into(), record.implementation.clone());
    if let Some(device) = &record.device {
        flags.insert(BACKEND.into(), device.backend.clone());
    }
    flags
}

fn identity(record: &Record) -> Flags {
    let mut recorded = recorded_settings(record);
    recorded.retain(|flag, _| flags::role(record.about(), flag) != Role::Incidental);
    let mut identity = match &record.suite {
        Some(suite) => suite.cell.clone(),
        None => recorded.clone(),
    };
    identity.insert(WORKLOAD.into(), record.workload.clone());
    identity.insert(IMPLEMENTATION.into(), record.implementation.clone());
    // Suites of 0.1.0 left these out of their cells.
    identity.extend(
        flags::TRACING
            .iter()
            .filter_map(|flag| recorded.remove_entry(*flag)),
    );
    // A suite may say `auto`, where the record knows better.
    let backend = recorded.remove(BACKEND).or(identity.remove(BACKEND));
    identity.insert(BACKEND.into(), backend.unwrap_or_else(|| "auto".into()));
    identity
}

fn origin(record: &Record, machine: Option<String>) -> Flags {
    let environment = &record.environment;
    let gpu = record
        .device
        .as_ref()
        .filter(|device| device.backend != "cpu");
    let data = record.data.as_ref().map(|data| match data.source.as_str() {
        // Generated data follows from the settings and the seed.
        Data::SYNTHETIC => data.source.clone(),
        name => format!("{name} {:.8}", data.fingerprint),
    });
    let burn =
        environment
            .burn_version
            .as_ref()
            .map(|version| match environment.burn_source.as_deref() {
                None | Some("registry") => version.clone(),
                Some(source) => format!("{version} {source}"),
            });
    let fields = [
        (flags::MACHINE, machine),
        (flags::DEVICE_NAME, gpu.map(|device| device.name.clone())),
        (flags::DATA_SET, data),
        (flags::COMMIT, environment.commit.clone()),
        (flags::BURN, burn),
    ];
    let known = |(field, value): (&str, Option<String>)| Some((field.to_owned(), value?));
    fields.into_iter().filter_map(known).collect()
}

/// Runs with one identity are pooled, unless they come from different hardware, code or data.
pub fn gather(mut runs: Vec<Run>) -> Vec<Cell> {
    runs.sort_by_cached_key(|run| {
        let round = run.record.suite.as_ref().map(|s| (s.id.clone(), s.round));
        (
            run.record.status != Status::Ok,
            round,
            run.record.started_at.clone(),
        )
    });
    let records = runs.iter().map(|run| &run.record);
    let machines = records
        .clone()
        .map(|record| super::machine::describe(record, records.clone()));
    let placed = Vec::from_iter(machines).into_iter().zip(runs);
    let mut all = Vec::new();
    for (identity, runs) in crate::group_by(placed, |(_, run)| identity(&run.record)) {
        let mut cells: Vec<Cell> = Vec::new();
        for (machine, run) in runs {
            let origin = origin(&run.record, machine);
            let agrees = |cell: &&mut Cell| {
                (origin.iter())
                    .all(|(field, value)| cell.origin.get(field).is_none_or(|v| v == value))
            };
            match cells.iter_mut().find(agrees) {
                Some(cell) => {
                    cell.origin.extend(origin);
                    cell.others.push(run);
                }
                None => cells.push(Cell {
                    identity: identity.clone(),
                    origin,
                    runs: Vec::new(),
                    others: vec![run],
                }),
            }
        }
        tell_apart(&mut cells);
        all.extend(cells);
    }
    for cell in &mut all {
        cell.others.sort_by_key(|run| !is_failure(&run.record));
        if !is_failure(cell.record()) {
            let is_ok = |run: &Run| run.record.status == Status::Ok;
            (cell.runs, cell.others) = cell.others.drain(..).partition(is_ok);
        }
    }
    all.sort_by_cached_key(super::naming::order);
    all
}

/// Adds to the identity of each cell whatever sets it apart from a namesake on the same machine.
fn tell_apart(namesakes: &mut [Cell]) {
    let origins: Vec<Flags> = namesakes.iter().map(|cell| cell.origin.clone()).collect();
    for cell in namesakes {
        let machine = cell.origin.get(flags::MACHINE);
        let neighbours = origins.iter().filter(|o| o.get(flags::MACHINE) == machine);
        let differs = |(field, value): &(String, String)| {
            (neighbours.clone()).any(|other| other.get(field).is_some_and(|v| v != value))
        };
        cell.identity
            .extend(cell.origin.clone().into_iter().filter(differs));
    }
}
