//! Operators' times from `--profile-ops`, and the counts of a GPU's step.

use super::{
    page::{non_empty, who, width},
    tasks::{Scored, Task},
};
use crate::{results::naming, table::Table, units};
use burnmark_core::record::{KernelTime, OperatorTime};
use serde_json::{Value, json};

pub const NOTE: &str = "From extra steps after the timed ones. Profiling waits for the device, so \
                        these add up to a longer step than the timed one.";
pub const COUNTS_NOTE: &str =
    "What one step asks of the GPU. These are counts, and no measure of speed.";

/// The page folds the rest away.
const SHOWN_ON_PAGE: usize = 10;
const SHOWN_IN_TABLE: usize = 5;

fn total(operators: &[OperatorTime]) -> f64 {
    operators.iter().map(|operator| operator.ms).sum()
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// Each run's slowest operators.
pub fn table(tasks: &[Task]) -> Table {
    let mut table = Table::new([
        "Workload", "Run", "Operator", "Phase", ">Calls", ">Time", ">Share",
    ]);
    for task in tasks {
        for entry in task.scored() {
            let operators = entry.series.operators();
            for operator in operators.iter().take(SHOWN_IN_TABLE) {
                table.push([
                    task.name(),
                    entry.marked_name(),
                    operator.name.clone(),
                    operator.phase.clone(),
                    units::count(operator.calls),
                    units::milliseconds(operator.ms),
                    units::percent(share(operator.ms, total(&operators))),
                ]);
            }
        }
    }
    table
}

pub fn counts(tasks: &[Task]) -> Table {
    let mut table = Table::new([
        "Workload",
        "Run",
        ">Launches",
        ">Uploaded",
        ">Allocated",
        ">Waits",
    ]);
    let whole = |count: f64| units::count(count.round() as u64);
    for task in tasks {
        for entry in task.scored() {
            let figures = [
                entry.series.count(|it| it.launches).map(whole),
                entry.series.count(|it| it.uploaded_bytes).map(units::bytes),
                entry
                    .series
                    .count(|it| it.allocated_bytes)
                    .map(units::bytes),
                entry.series.count(|it| it.waits).map(whole),
            ];
            if figures.iter().any(Option::is_some) {
                let lead = [task.name(), entry.marked_name()].into_iter();
                table.push(lead.chain(figures.map(Option::unwrap_or_default)));
            }
        }
    }
    table.without_empty_columns()
}

/// For each row of the matrix, a column for each implementation. A row's bars share one scale.
pub fn panel(task: &Task) -> Option<Value> {
    non_empty(task.rows().into_iter().filter_map(|(_, entries)| {
        let scored = entries.iter().filter_map(|entry| entry.scored());
        let mut profiles = Vec::from_iter(scored.map(|entry| (entry, entry.series.operators())));
        profiles.retain(|(_, operators)| !operators.is_empty());
        let longest = profiles
            .iter()
            .map(|(_, operators)| operators[0].ms)
            .fold(0.0, f64::max);
        non_empty(
            profiles
                .iter()
                .map(|(entry, operators)| column(*entry, operators, longest)),
        )
    }))
}

fn column(entry: Scored, operators: &[OperatorTime], longest: f64) -> Value {
    let summary = |calls: u64, ms: Option<f64>| {
        let calls = units::counted(calls as usize, "call");
        naming::joined(
            [calls, ms.map(units::milliseconds).unwrap_or_default()],
            ", ",
        )
    };
    let kernel = |kernel: &KernelTime| json!([kernel.name, summary(kernel.calls, kernel.ms)]);
    let row = |operator: &OperatorTime| {
        json!({
            "name": operator.name, "phase": operator.phase,
            "summary": summary(operator.calls, Some(operator.ms)),
            "width": width(share(operator.ms, longest)),
            "kernels": Value::from_iter(operator.kernels.iter().map(kernel)),
        })
    };
    let (shown, rest) = operators.split_at(operators.len().min(SHOWN_ON_PAGE));
    json!({
        "who": who(entry), "total": units::milliseconds(total(operators)),
        "shown": Value::from_iter(shown.iter().map(row)),
        "rest": Value::from_iter(rest.iter().map(row)),
        "rest_total": units::milliseconds(total(rest)),
    })
}
