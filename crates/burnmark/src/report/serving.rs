//! `--mode serve`: the rate that held, and latency against rate.

use super::{
    charts::{Curve, LineChart},
    page::curve,
    tasks::{Scored, Task},
};
use crate::{flags, results::naming, table::Table, units};
use serde_json::{Value, json};

pub const NOTE: &str = "Latency runs from a request's scheduled arrival to its answer.";

pub fn table(tasks: &[Task]) -> Table {
    let mut table = Table::new([
        "Workload",
        "Run",
        ">Rate",
        ">Held",
        ">P50",
        ">P99",
        ">Mean batch",
    ]);
    for task in tasks {
        for entry in task.scored() {
            let servings =
                Vec::from_iter(entry.series.records().filter_map(|it| it.serving.as_ref()));
            let Some(rate) = entry
                .cell()
                .median(|record| Some(record.serving.as_ref()?.rate))
            else {
                continue;
            };
            let held = servings.iter().filter(|it| it.held == Some(true)).count();
            let is_bounded = servings.iter().any(|it| it.held.is_some());
            let columns = [
                Some(task.name()),
                Some(entry.marked_name()),
                Some(units::rate(rate, "requests")),
                is_bounded.then(|| format!("{held} of {}", servings.len())),
                entry.series.latency().map(|it| units::milliseconds(it.p50)),
                entry.series.p99(),
                (entry
                    .series
                    .median(|it| it.figures.get("batch_size").copied()))
                .map(units::figure),
            ];
            table.push(columns.map(Option::unwrap_or_default));
        }
    }
    table.without_empty_columns()
}

/// A line for each setting, through the rates of its cells' first runs.
pub fn chart(task: &Task) -> Option<Value> {
    let name = |entry: &Scored| {
        let own = entry
            .cell()
            .value(flags::RATE)
            .map(|rate| format!("rate {rate}"));
        let name = entry.name();
        let rest = name
            .split(", ")
            .filter(|part| Some(*part) != own.as_deref());
        naming::joined(rest.map(str::to_owned), ", ")
    };
    let curves = crate::group_by(task.scored(), name)
        .into_iter()
        .map(|(label, entries)| {
            let servings = entries
                .iter()
                .filter_map(|entry| entry.cell().record().serving.as_ref());
            let trials = servings.flat_map(|serving| &serving.trials);
            let mut points = Vec::from_iter(trials.map(|trial| (trial.rate, trial.latency_ms.p99)));
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            Curve {
                label,
                ..curve(entries[0], points)
            }
        });
    Some(json!(LineChart::new(
        curves.collect(),
        ["requests/s", "P99, ms"],
        true
    )?))
}
