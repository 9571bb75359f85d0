//! The tables that the terminal, Markdown and the page share.

use super::tasks::{self, Entry, Scored, Task, twin_name};
use crate::{
    results::{Cell, Results, naming, status_name},
    statistics::extent,
    table::Table,
    units,
};
use burnmark_core::record::{Evaluation, Record};
use serde_json::json;
use std::collections::BTreeSet;

pub const P99_NOTE: &str = "A starred P99 rests on fewer than 662 samples.";

/// The answer: each task's fastest passing setting.
pub fn fastest<'a>(tasks: impl IntoIterator<Item = &'a Task<'a>>) -> Table {
    let mut table = Table::new([
        "Workload",
        "Fastest setting",
        "Time to target",
        ">Throughput",
        ">P99",
        ">Peak memory",
        ">To stock",
        "To the fastest twin",
    ]);
    for task in tasks {
        let Some(best) = task.fastest() else { continue };
        let ratio = |base: Scored| units::ratio(best.series.ratio_to(base.series));
        let twins = task.twins_of(best).into_iter().take(1);
        let twins = twins.map(|twin| format!("{} {}", ratio(twin), twin_name(twin)));
        table.push([
            task.name(),
            best.marked_name(),
            best.time_to_target().unwrap_or_default(),
            best.rate(),
            best.series.p99().unwrap_or_default(),
            best.memory().unwrap_or_default(),
            task.stock_of(best).map(ratio).unwrap_or_default(),
            naming::joined(twins, ", "),
        ]);
    }
    table.without_empty_columns()
}

/// What the figures of [`fastest`] rest on, the runs behind its ratios included.
pub fn basis<'a>(tasks: impl IntoIterator<Item = &'a Task<'a>>) -> String {
    let mut series = Vec::new();
    for task in tasks {
        let Some(best) = task.fastest() else { continue };
        series.push(best.series);
        series.extend(task.bases_of(best).into_iter().map(|base| base.1.series));
    }
    let span = |counts: Vec<u64>, noun: &str| {
        let (&least, &most) = (counts.iter().min()?, counts.iter().max()?);
        Some(match least == most {
            true => units::counted(most as usize, noun),
            false => format!("{} to {} {noun}s", units::count(least), units::count(most)),
        })
    };
    let runs = series.iter().map(|it| it.throughputs().len() as u64);
    let Some(runs) = span(runs.collect(), "run") else {
        return String::new();
    };
    let steps = series.iter().filter_map(|it| Some(it.latency()?.count));
    let steps = span(steps.collect(), "timed step").map(|steps| format!(", with {steps} in a run"));
    let spread = extent(series.iter().filter_map(|it| it.spread()));
    let spread =
        spread.map(|(_, most)| format!(" Runs spread by up to ±{}.", units::percent(most)));
    let mut latencies = series.iter().filter_map(|it| it.latency());
    let is_doubtful = latencies.any(|it| it.doubtful_percentile().is_some());
    format!(
        "Medians of {runs}{}.{}{}",
        steps.unwrap_or_default(),
        spread.unwrap_or_default(),
        if is_doubtful {
            format!(" {P99_NOTE}")
        } else {
            String::new()
        },
    )
}

/// Backends down, implementations across.
pub fn matrix(tasks: &[Task]) -> Table {
    let columns = tasks::implementations(tasks);
    let lead = ["Workload", "Setting", "Backend", "Unit"].map(str::to_owned);
    let mut table = Table::new(
        lead.into_iter()
            .chain(columns.iter().map(|c| format!(">{c}"))),
    );
    for task in tasks {
        let Some(first) = task.scored().next() else {
            continue;
        };
        let unit = units::rate_parts(1.0, first.series.unit()).1;
        for ((setting, backend), entries) in task.rows() {
            let figures = columns.iter().map(|column| {
                let entry = entries
                    .iter()
                    .find(|e| naming::implementation(e.cell) == *column);
                entry.map(|entry| figure(entry)).unwrap_or_default()
            });
            let lead = [task.name(), setting.to_owned(), backend, unit.clone()];
            table.push(lead.into_iter().chain(figures));
        }
    }
    table.without_empty_columns()
}

fn figure(entry: &Entry) -> String {
    let Some(series) = &entry.series else {
        return status_name(entry.cell.record());
    };
    let (digits, prefix) = units::scaled(series.throughput());
    let spread = series.spread().map(|s| format!("±{}", units::percent(s)));
    let parts = [digits, prefix.to_owned(), spread.unwrap_or_default()];
    naming::marked(naming::joined(parts, " "), &entry.cell.marks())
}

/// Each of Burn's entries against each twin on its device.
pub fn against_twins(tasks: &[Task]) -> Table {
    let mut table = Table::new(["Workload", "Run", "Twin", ">Ratio", "Range", ">Pairs"]);
    for task in tasks {
        for entry in task.scored() {
            for twin in task.twins_of(entry) {
                let pairs = entry.series.paired_ratios(twin.series);
                let range = extent(pairs.clone()).filter(|_| pairs.len() > 1);
                table.push([
                    task.name(),
                    entry.marked_name(),
                    twin_name(twin).to_owned(),
                    units::ratio(entry.series.ratio_to(twin.series)),
                    range.map(units::range).unwrap_or_default(),
                    pairs.len().to_string(),
                ]);
            }
        }
    }
    table.without_empty_columns()
}

pub fn details(tasks: &[Task]) -> Table {
    let mut table = Table::new([
        "Workload",
        "Run",
        ">Runs",
        ">Median step",
        ">P99",
        ">Cold start",
        ">Share of peak",
        ">Peak memory",
        ">Host memory above idle",
    ]);
    for task in tasks {
        for entry in task.scored() {
            let above_idle = entry.cell().median(|record| {
                let memory = &record.memory;
                Some(
                    memory
                        .peak_host_bytes?
                        .saturating_sub(memory.idle_host_bytes?) as f64,
                )
            });
            let columns = [
                Some(task.name()),
                Some(entry.marked_name()),
                Some(entry.series.throughputs().len().to_string()),
                entry.series.latency().map(|l| units::milliseconds(l.p50)),
                entry.series.p99(),
                entry
                    .series
                    .median(|m| m.cold_start_ms)
                    .map(units::milliseconds),
                entry.series.median(|m| m.share_of_peak).map(units::percent),
                entry.memory(),
                above_idle.map(units::bytes),
            ];
            table.push(columns.map(Option::unwrap_or_default));
        }
    }
    table.without_empty_columns()
}

fn best_evaluation(record: &Record) -> Option<&Evaluation> {
    record.best.as_ref().or(record.evaluations.last())
}

/// An evaluation's metrics, the main one first: that of the target, else the first declared.
pub fn metric_names<'a>(record: &Record, evaluation: &'a Evaluation) -> Vec<&'a str> {
    let target = record.target.iter().map(|target| target.metric.as_str());
    let order = target.chain(record.about().metrics.iter().map(|metric| &*metric.name));
    let mut names = Vec::from_iter(evaluation.metrics.keys().map(String::as_str));
    names.sort_by_key(|name| order.clone().take_while(|known| known != name).count());
    names
}

pub fn quality(tasks: &[Task]) -> Table {
    let mut table = Table::new([
        "Workload",
        "Run",
        "Best evaluation",
        "Target",
        ">Reached",
        ">Time to target",
    ]);
    for task in tasks {
        for entry in task.entries.iter().filter(|entry| entry.cell.is_ok()) {
            let cell = entry.cell;
            let Some(best) = best_evaluation(cell.record()) else {
                continue;
            };
            let metrics = metric_names(cell.record(), best).into_iter();
            let metrics = metrics.filter_map(|name| {
                let value = cell.median(|record| *best_evaluation(record)?.metrics.get(name)?)?;
                Some(format!("{name} {value:.4}"))
            });
            let lead = [
                task.name(),
                entry.marked_name(),
                naming::joined(metrics, ", "),
            ];
            table.push(lead.into_iter().chain(target(cell).unwrap_or_default()));
        }
    }
    table.without_empty_columns()
}

fn target(cell: &Cell) -> Option<[String; 3]> {
    let target = cell.record().target.as_ref()?;
    let time = |record: &Record| record.target.as_ref()?.reached_s;
    let reached = cell.runs.iter().filter_map(|run| time(&run.record)).count();
    Some([
        format!("{} {}", target.metric, target.value),
        format!("{reached} of {}", cell.runs.len()),
        (cell.median(time)).map_or("missed".into(), |s| units::milliseconds(s * 1000.0)),
    ])
}

/// For each cell with a score, the run whose check came closest to its tolerance.
pub fn checks(tasks: &[Task]) -> Table {
    let mut table = Table::new([
        "Workload",
        "Run",
        "Check",
        ">Error",
        ">Tolerance",
        "Compared",
    ]);
    for task in tasks {
        for entry in task.scored() {
            let closeness = |record: &Record| match (record.check.error, record.check.tolerance) {
                _ if !crate::results::is_checked(record) => f64::INFINITY,
                (Some(error), Some(tolerance)) => error / tolerance,
                _ => 0.0,
            };
            let records = entry.series.records();
            let worst = records.max_by(|a, b| closeness(a).total_cmp(&closeness(b)));
            let check = &worst.unwrap_or(entry.cell().record()).check;
            let small = |value: Option<f64>| value.map(|v| format!("{v:.1e}")).unwrap_or_default();
            table.push([
                task.name(),
                entry.marked_name(),
                json!(check.status).as_str().unwrap_or_default().to_owned(),
                small(check.error),
                small(check.tolerance),
                check.compared.clone().unwrap_or_default(),
            ]);
        }
    }
    table.without_empty_columns()
}

/// Cells that share a status and a reason.
#[derive(serde::Serialize)]
pub struct Shortfall {
    pub status: String,
    pub reason: String,
    pub cells: Vec<String>,
}

pub fn shortfalls(tasks: &[Task]) -> Vec<Shortfall> {
    let entries = (tasks.iter()).flat_map(|task| task.entries.iter().map(move |e| (task, e)));
    let unscored = entries.filter(|(_, entry)| !entry.cell.is_ok());
    let groups = crate::group_by(unscored, |(_, entry)| {
        let record = entry.cell.record();
        let reason = record.error.as_ref().map(|error| error.message.as_str());
        (
            status_name(record),
            reason.unwrap_or("its record gives no reason; repeat the run"),
        )
    });
    let name = |(task, entry): (&Task, &Entry)| {
        let work = naming::joined([task.title.clone(), task.shape.clone()], ", ");
        format!("{work}: {}", entry.name())
    };
    let shortfall = |((status, reason), cells): ((String, &str), Vec<_>)| Shortfall {
        status,
        reason: reason.to_owned(),
        cells: cells.into_iter().map(name).collect(),
    };
    groups.into_iter().map(shortfall).collect()
}

/// The workloads' own warnings, each once.
pub fn warnings(results: &Results) -> Table {
    let all = results.cells.iter().flat_map(|cell| {
        let warnings = cell.record().warnings.iter();
        warnings.map(move |warning| (warning, cell))
    });
    let mut table = Table::new(["Warning", "Remedy", "From"]);
    for ((message, remedy), cells) in crate::group_by(all, |(w, _)| (&w.message, &w.remedy)) {
        let workloads: BTreeSet<_> = cells.iter().map(|(_, c)| c.workload().to_owned()).collect();
        table.push([
            message.clone(),
            remedy.clone(),
            naming::joined(workloads, ", "),
        ]);
    }
    table
}

fn distinct(results: &Results, read: impl Fn(&Record) -> Option<String>) -> Vec<String> {
    let values: BTreeSet<_> = results.runs().filter_map(|run| read(&run.record)).collect();
    values
        .into_iter()
        .filter(|value| !value.is_empty())
        .collect()
}

pub fn gpu(record: &Record) -> Option<String> {
    let device = record.device.as_ref().filter(|d| d.backend != "cpu")?;
    let marks: &[_] = if device.software {
        &["software adapter"]
    } else {
        &[]
    };
    Some(naming::marked(device.name.clone(), marks))
}

fn threads(record: &Record) -> Option<String> {
    Some(record.settings.get("threads")?.as_u64()?.to_string())
}

/// The hardware in one line.
pub fn hardware(results: &Results) -> String {
    let cpus = distinct(results, |record| record.environment.cpu.clone());
    let threads = match distinct(results, threads).as_slice() {
        [only] => format!("{only} thread{}", if only == "1" { "" } else { "s" }),
        _ => String::new(),
    };
    naming::joined(
        cpus.into_iter()
            .chain([threads])
            .chain(distinct(results, gpu)),
        ", ",
    )
}

pub fn environment(results: &Results) -> Table {
    type Fact = fn(&Record) -> Option<String>;
    let facts: [(&str, Fact); 14] = [
        ("CPU", |r| r.environment.cpu.clone()),
        ("Cores", |r| Some(r.environment.cores?.to_string())),
        ("Threads used", threads),
        ("Memory", |r| {
            Some(units::bytes(r.environment.memory_bytes? as f64))
        }),
        ("GPU", gpu),
        ("Driver", |r| r.device.as_ref()?.driver.clone()),
        ("Graphics API", |r| r.device.as_ref()?.graphics_api.clone()),
        ("f32 may run as TF32 on", |r| {
            Some(
                r.device
                    .as_ref()
                    .filter(|d| d.tf32_permitted)?
                    .backend
                    .clone(),
            )
        }),
        ("System", |r| r.environment.os.clone()),
        ("Architecture", |r| r.environment.architecture.clone()),
        ("Burnmark", |r| {
            let (version, commit) = (&r.environment.burnmark_version, &r.environment.commit);
            Some(format!("{} at {}", version.as_ref()?, commit.as_ref()?))
        }),
        ("Burn", |r| {
            let (version, source) = (&r.environment.burn_version, &r.environment.burn_source);
            Some(naming::marked(
                version.clone()?,
                source.as_deref().as_slice(),
            ))
        }),
        ("Suite", |r| Some(r.suite.as_ref()?.name.clone())),
        ("Date", |r| Some(r.started_at.get(..10)?.to_owned())),
    ];
    let libraries = results
        .runs()
        .flat_map(|run| &run.record.environment.libraries);
    let libraries: BTreeSet<_> = libraries.map(|(name, v)| format!("{name} {v}")).collect();
    let facts = facts
        .into_iter()
        .map(|(name, read)| (name, distinct(results, read)));
    let mut table = Table::new(["Item", "Value"]);
    for (name, values) in facts.chain([("Twins' libraries", Vec::from_iter(libraries))]) {
        if !values.is_empty() {
            table.push([name.to_owned(), values.join("; ")]);
        }
    }
    table
}
