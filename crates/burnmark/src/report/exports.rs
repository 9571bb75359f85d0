//! Figures for other programs: CSV, and the files of github-action-benchmark.

use super::tasks::{Entry, Scored, Task};
use crate::{
    flags,
    results::{Series, naming, status_name},
    statistics::extent,
    table::Table,
    units,
};
use burnmark_core::record::Measurement;
use serde_json::{Value, json};

/// One row for each cell and measurement, with unrounded figures.
pub fn csv(tasks: &[Task]) -> String {
    let rows = (tasks.iter()).flat_map(|task| task.entries.iter().map(|entry| row(task, entry)));
    let rows: Vec<_> = rows.collect();
    let mut table = Table::new(rows.iter().take(1).flatten().map(|column| column.0));
    for row in rows {
        table.push(row.into_iter().map(|column| column.1));
    }
    table.csv()
}

fn row(task: &Task, entry: &Entry) -> Vec<(&'static str, String)> {
    let (cell, series) = (entry.cell, entry.series.as_ref());
    let record = cell.record();
    let text = |text: Option<&str>| text.unwrap_or_default().to_owned();
    let number = |value: Option<f64>| value.map(|v| v.to_string()).unwrap_or_default();
    let typical =
        |read: fn(&Measurement) -> Option<f64>| number(series.and_then(|s| s.median(read)));
    let extent = series.and_then(|series| extent(series.throughputs()));
    let latency = series.and_then(Series::latency);
    let twin = entry
        .scored()
        .and_then(|own| task.twins_of(own).into_iter().next());
    let has_mark = |mark| cell.marks().contains(&mark).to_string();
    let origin = |field| text(cell.origin.get(field).map(String::as_str));
    vec![
        ("workload", cell.workload().to_owned()),
        ("measurement", text(series.map(Series::name))),
        ("mode", text(cell.value(flags::MODE).as_deref())),
        ("shape", task.shape.clone()),
        (
            "data",
            text(record.data.as_ref().map(|data| data.source.as_str())),
        ),
        ("setting", entry.setting.clone()),
        ("batch_size", text(cell.value(flags::BATCH_SIZE).as_deref())),
        (
            "precision",
            cell.value(flags::PRECISION).unwrap_or("f32".into()),
        ),
        ("backend", naming::backend(cell)),
        ("implementation", naming::implementation(cell)),
        ("status", status_name(record)),
        ("runs", cell.runs.len().to_string()),
        ("unit", text(series.map(Series::unit))),
        ("throughput", typical(|m| m.throughput)),
        ("throughput_min", number(extent.map(|extent| extent.0))),
        ("throughput_max", number(extent.map(|extent| extent.1))),
        ("wall_throughput", typical(|m| m.wall_throughput)),
        ("twin", text(twin.map(|twin| twin.cell().implementation()))),
        (
            "ratio_to_twin",
            number(series.zip(twin).map(|(own, t)| own.ratio_to(t.series))),
        ),
        (
            "steps",
            number(latency.as_ref().map(|latency| latency.count as f64)),
        ),
        (
            "p50_ms",
            number(latency.as_ref().map(|latency| latency.p50)),
        ),
        (
            "p90_ms",
            number(latency.as_ref().map(|latency| latency.p90)),
        ),
        (
            "p99_ms",
            number(latency.as_ref().map(|latency| latency.p99)),
        ),
        ("cold_start_ms", typical(|m| m.cold_start_ms)),
        ("share_of_peak", typical(|m| m.share_of_peak)),
        (
            "peak_host_bytes",
            number(cell.median(|r| Some(r.memory.peak_host_bytes? as f64))),
        ),
        (
            "peak_device_bytes",
            number(cell.median(|r| Some(r.memory.peak_device_bytes? as f64))),
        ),
        (
            "time_to_target_s",
            number(cell.median(|r| r.target.as_ref()?.reached_s)),
        ),
        ("checked", cell.is_passing().to_string()),
        ("software", cell.is_software().to_string()),
        ("unmeasured_tuning", has_mark("unmeasured tuning")),
        ("cpu", text(record.environment.cpu.as_deref())),
        ("gpu", origin(flags::DEVICE_NAME)),
        (
            "error",
            text(record.error.as_ref().map(|error| error.message.as_str())),
        ),
        (
            "too_few_steps_for_p99",
            latency
                .map(|it| it.doubtful_percentile().is_some().to_string())
                .unwrap_or_default(),
        ),
        ("with_cublaslt", has_mark("with cuBLASLt")),
        ("with_cudnn", has_mark("with cuDNN")),
    ]
}

/// For `tool: customBiggerIsBetter`.
pub fn github_throughput(tasks: &[Task]) -> String {
    github(tasks, |series| {
        (
            units::rate_parts(1.0, series.unit()).1,
            series.throughputs(),
        )
    })
}

/// For `tool: customSmallerIsBetter`: the median step.
pub fn github_latency(tasks: &[Task]) -> String {
    github(tasks, |series| {
        let of_series = series.records().flat_map(|record| &record.measurements);
        let of_series = of_series.filter(|measurement| measurement.name == series.name());
        let medians = of_series.filter_map(|m| Some(m.latency_ms.as_ref()?.p50));
        ("ms".to_owned(), medians.collect())
    })
}

fn github(tasks: &[Task], figures: impl Fn(&Series) -> (String, Vec<f64>)) -> String {
    let item = |task: &Task, entry: Scored| {
        let (unit, values) = figures(entry.series);
        let (low, high) = extent(values.clone())?;
        Some(json!({
            "name": format!("{} / {}", task.name(), entry.marked_name()),
            "unit": unit,
            "value": crate::statistics::median(values)?,
            "range": format!("± {}", units::figure((high - low) / 2.0)),
            "extra": entry.certainty(),
        }))
    };
    let items = (tasks.iter()).flat_map(|task| task.scored().filter_map(|entry| item(task, entry)));
    format!("{:#}\n", items.collect::<Value>())
}
