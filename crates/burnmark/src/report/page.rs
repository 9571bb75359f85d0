//! What the HTML page shows. The template escapes every value, and the page has no script.

use super::{
    charts::{Curve, LineChart, Scale, tick_label},
    machines, operators, serving, tables,
    tasks::{self, Entry, Scored, Task, twin_name},
};
use crate::{
    flags::{self, BATCH_SIZE},
    results::{Cell, Results, naming, status_name},
    statistics::Estimate,
    twins, units,
};
use burnmark_core::{Error, Result, record::CheckStatus};
use serde::Deserialize;
use serde_json::{Value, json};

/// A shorter run only times steps, and its loss is noise.
const FEWEST_CURVE_STEPS: usize = 20;

pub fn render(results: &Results, tasks: &[Task]) -> Result<String> {
    let panels = |content: fn(&Task) -> Option<Value>| -> Vec<Value> {
        let panel = |task: &Task| {
            let (title, shape, data) = (&task.title, &task.shape, &task.data);
            Some(json!({
                "title": title, "shape": shape, "data": data, "synthetic": task.is_synthetic,
                "content": content(task)?,
            }))
        };
        tasks.iter().filter_map(panel).collect()
    };
    let scored = results.cells.iter().filter(|cell| cell.is_ok()).count();
    let checked = results.cells.iter().filter(|cell| cell.is_passing());
    let is_reference = |cell: &&Cell| {
        cell.runs
            .iter()
            .any(|run| run.record.check.status == CheckStatus::Reference)
    };
    let context = json!({
        "hardware": tables::hardware(results),
        "runs": units::counted(results.runs().count(), "run"),
        "cells": units::counted(results.cells.len(), "cell"),
        "passing": checked.clone().filter(|cell| !is_reference(cell)).count(),
        "references": checked.filter(is_reference).count(),
        "basis": tables::basis(tasks),
        "unscored": results.cells.len() - scored,
        "machines": machines::table(tasks),
        "machines_note": machines::NOTE,
        "serving": serving::table(tasks),
        "serving_note": serving::NOTE,
        "loads": panels(serving::chart),
        "answers": panels(answer),
        "matrices": panels(matrix),
        "matrix_note": super::MATRIX_NOTE,
        "latencies": panels(latency),
        "phases": panels(phases),
        "operators": panels(operators::panel),
        "operators_note": operators::NOTE,
        "counts": operators::counts(tasks),
        "counts_note": operators::COUNTS_NOTE,
        "scaling": panels(batch_scaling),
        "losses": panels(loss),
        "scores": panels(score),
        "peaks": panels(share_of_peak),
        "ranks": super::ranks::table(tasks),
        "ranks_note": super::ranks::NOTE,
        "quality": tables::quality(tasks),
        "checks": tables::checks(tasks),
        "shortfalls": tables::shortfalls(tasks),
        "passed_over": results.passed_over,
        "warnings": tables::warnings(results),
        "environment": tables::environment(results),
    });
    let mut templates = minijinja::Environment::new();
    templates.set_trim_blocks(true);
    templates.set_lstrip_blocks(true);
    (templates.add_template("page.css", include_str!("page.css")))
        .and_then(|()| templates.render_named_str("page.html", include_str!("page.html"), context))
        .map_err(|cause| Error::internal(format!("cannot make the page: {cause}")))
}

/// A share of a length, as CSS takes it.
pub fn width(share: f64) -> String {
    format!("{:.2}%", share.clamp(0.0, 1.0) * 100.0)
}

/// The class that gives a cell its colour.
fn colour(cell: &Cell) -> &str {
    match cell.implementation() {
        known if flags::BURNS.contains(&known) || twins::is_twin(known) => known,
        _ => "n7",
    }
}

pub fn who(entry: Scored) -> Value {
    json!({"label": entry.name(), "marks": entry.cell().marks(), "colour": colour(entry.cell())})
}

pub fn non_empty(rows: impl Iterator<Item = Value>) -> Option<Value> {
    Some(Vec::from_iter(rows))
        .filter(|rows| !rows.is_empty())
        .map(Value::from)
}

fn answer(task: &Task) -> Option<Value> {
    let best = task.fastest()?;
    let (digits, unit) = units::rate_parts(best.series.throughput(), best.series.unit());
    let ratios = task.bases_of(best).into_iter().map(|(name, base)| {
        let runs = [base, best].map(|side| side.series.throughputs());
        json!({
            "name": name, "ratio": units::ratio(best.series.ratio_to(base.series)),
            "verdict": Estimate::new(&runs[0], &runs[1]).verdict().name(),
            "one_run": runs.iter().any(|side| side.len() == 1),
        })
    });
    Some(json!({
        "who": who(best), "digits": digits, "unit": unit, "certainty": best.certainty(),
        "p99": best.series.p99(), "target": best.time_to_target(),
        "memory": best.memory(), "ratios": ratios.collect::<Value>(),
    }))
}

fn matrix(task: &Task) -> Option<Value> {
    let unit = units::rate_parts(1.0, task.scored().next()?.series.unit()).1;
    let top = task
        .scored()
        .map(|e| e.series.throughput())
        .fold(0.0, f64::max);
    let best = task.fastest();
    let figure = |entry: &Entry| {
        let Some(own) = entry.scored() else {
            return json!({"status": status_name(entry.cell.record())});
        };
        let (digits, prefix) = units::scaled(own.series.throughput());
        let twin = task.twins_of(own).into_iter().next().map(|twin| {
            format!(
                "{} {}",
                units::ratio(own.series.ratio_to(twin.series)),
                twin_name(twin)
            )
        });
        json!({
            "digits": format!("{digits} {prefix}"), "width": width(own.series.throughput() / top),
            "certainty": own.certainty(), "twin": twin, "who": who(own),
            "best": best.is_some_and(|best| std::ptr::eq(best.cell(), entry.cell)),
        })
    };
    let columns = tasks::implementations([task]);
    let rows = task
        .rows()
        .into_iter()
        .map(|((setting, backend), entries)| {
            let figures = columns.iter().map(|column| {
                let entry = entries
                    .iter()
                    .find(|e| naming::implementation(e.cell) == *column);
                entry.map(|entry| figure(entry))
            });
            json!({"setting": setting, "backend": backend, "figures": Vec::from_iter(figures)})
        });
    Some(json!({"unit": unit, "rows": rows.collect::<Value>(), "columns": columns}))
}

fn latency(task: &Task) -> Option<Value> {
    let timed = task
        .scored()
        .filter_map(|entry| Some((entry, entry.series.latency()?)));
    let scale = Scale::over(timed.clone().flat_map(|(_, l)| [l.min, l.max]), true, 0.06);
    let span = |from, to| {
        [
            width(scale.share(from)),
            width(scale.share(to) - scale.share(from)),
        ]
    };
    let rows = timed.map(|(entry, latency)| {
        let doubtful = latency.doubtful_percentile().map(|(name, _)| name);
        let percentiles = [
            ("P50", latency.p50, false),
            ("P90", latency.p90, doubtful == Some("P90")),
            ("P99", latency.p99, doubtful.is_some()),
        ];
        json!({
            "who": who(entry), "whisker": span(latency.min, latency.max),
            "box": span(latency.p10, latency.p90), "median": width(scale.share(latency.p50)),
            "percentiles": percentiles.map(|(name, ms, doubtful)| (name, units::milliseconds(ms), doubtful)),
        })
    });
    let ticks = scale.ticks().into_iter();
    let ticks = ticks.map(|tick| (width(scale.share(tick)), tick_label(tick)));
    Some(json!({"rows": non_empty(rows)?, "ticks": Vec::from_iter(ticks)}))
}

fn phases(task: &Task) -> Option<Value> {
    let all = task.scored().flat_map(|entry| entry.series.phases_ms());
    let names = Vec::from_iter(
        crate::group_by(all, |phase| phase.0)
            .into_iter()
            .map(|g| g.0),
    );
    let rows = task.scored().filter_map(|entry| {
        let phases = entry.series.phases_ms();
        let total: f64 = phases.iter().map(|phase| phase.1).sum();
        let largest = phases.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let parts = phases.iter().map(|(name, ms)| {
            let shade = names.iter().take_while(|known| *known != name).count() % 8;
            (
                shade,
                width(ms / total),
                format!("{name}: {}", units::milliseconds(*ms)),
            )
        });
        let share = units::percent(largest.1 / total);
        (total > 0.0).then(|| {
            json!({
                "who": who(entry), "parts": Vec::from_iter(parts),
                "summary": format!("{}, {share} {}", units::milliseconds(total), largest.0),
            })
        })
    });
    Some(json!({"rows": non_empty(rows)?, "names": names}))
}

fn share_of_peak(task: &Task) -> Option<Value> {
    non_empty(task.scored().filter_map(|entry| {
        let share = entry.series.median(|m| m.share_of_peak)?;
        let rate = entry
            .series
            .median(|m| m.flops_per_s)
            .map(|f| units::rate(f, "flop"));
        let summary = naming::joined([units::percent(share), rate.unwrap_or_default()], ", ");
        Some(json!({"who": who(entry), "width": width(share), "summary": summary}))
    }))
}

pub fn curve(entry: Scored, points: Vec<(f64, f64)>) -> Curve {
    Curve {
        label: entry.name(),
        marks: entry.cell().marks(),
        colour: colour(entry.cell()).to_owned(),
        points,
    }
}

fn batch_scaling(task: &Task) -> Option<Value> {
    let sized = task.scored().filter_map(|entry| {
        let size = entry.cell().value(BATCH_SIZE)?;
        let own = format!("batch {size}");
        let name = entry.name();
        let rest = name
            .split(", ")
            .filter(|part| *part != own)
            .map(str::to_owned);
        Some((naming::joined(rest, ", "), size.parse::<f64>().ok()?, entry))
    });
    let curves = crate::group_by(sized, |point| point.0.clone())
        .into_iter()
        .map(|(label, points)| {
            let speeds = points
                .iter()
                .map(|(_, size, entry)| (*size, entry.series.throughput()));
            Curve {
                label,
                ..curve(points[0].2, speeds.collect())
            }
        });
    let unit = units::rate_parts(1.0, task.scored().next()?.series.unit()).1;
    Some(json!(LineChart::new(
        curves.collect(),
        ["batch size", &unit],
        true
    )?))
}

fn loss(task: &Task) -> Option<Value> {
    let curves = task.scored().map(|entry| curve(entry, losses(entry)));
    let curves = curves.filter(|curve| curve.points.len() >= FEWEST_CURVE_STEPS);
    Some(json!(LineChart::new(
        curves.collect(),
        ["step", "loss"],
        false
    )?))
}

/// The first run's losses from its `metrics.csv`, which a record may have travelled without.
fn losses(entry: Scored) -> Vec<(f64, f64)> {
    #[derive(Deserialize)]
    struct Step {
        measurement: String,
        step: f64,
        loss: Option<f64>,
    }
    let path = entry.cell().runs[0].path.with_file_name("metrics.csv");
    let Ok(reader) = csv::Reader::from_path(&path) else {
        return Vec::new();
    };
    let steps: Result<Vec<Step>, _> = reader.into_deserialize().collect();
    let steps = steps.unwrap_or_else(|cause| {
        crate::tell(&format!(
            "warning: no loss curve from {}: {cause}",
            path.display()
        ));
        Vec::new()
    });
    let own = steps
        .into_iter()
        .filter(|step| step.measurement == entry.series.name());
    own.filter_map(|step| Some((step.step, step.loss?)))
        .collect()
}

fn score(task: &Task) -> Option<Value> {
    let mut records = task.scored().map(|entry| entry.cell().record());
    let metric = records.find_map(|record| {
        tables::metric_names(record, record.evaluations.first()?)
            .into_iter()
            .next()
    })?;
    let curves = task.scored().flat_map(|entry| {
        let splits = crate::group_by(&entry.cell().record().evaluations, |e| &e.split);
        let several = splits.len() > 1;
        splits.into_iter().map(move |(split, evaluations)| {
            let points = evaluations.iter();
            let points = points.filter_map(|e| Some((e.epoch as f64, (*e.metrics.get(metric)?)?)));
            let mut curve = curve(entry, points.collect());
            if several {
                curve.label += &format!(", {split}");
            }
            curve
        })
    });
    Some(json!(LineChart::new(
        curves.collect(),
        ["epoch", metric],
        false
    )?))
}
