//! The summary that a run prints: its record, for people.

use burnmark_core::{
    record::{
        Check, CheckStatus, Counts, Data, Evaluation, Measurement, Metrics, OperatorTime,
        RankFigures, Record, Serving, Target,
    },
    terminal,
    units::{self, count, figure},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

type Row = (String, String);

pub(crate) fn render(record: &Record, folder: &Path) -> String {
    let mut rows: Vec<Row> = Vec::new();
    let mut add =
        |label: &str, text: Option<String>| rows.extend(text.map(|text| (label.into(), text)));
    add(
        "data",
        record
            .data
            .as_ref()
            .map(|it| data(it) + &classes(record, it)),
    );
    let model = record.model.as_ref();
    add(
        "model",
        model.map(|model| format!("{}, {} parameters", model.name, count(model.parameters))),
    );
    add("tuned", tuned_operators(record));
    for measurement in &record.measurements {
        for (index, line) in measurement_lines(measurement).into_iter().enumerate() {
            add(if index == 0 { &measurement.name } else { "" }, Some(line));
        }
    }
    let last_update = record.evaluations.last().map(|last| last.update);
    for (place, one) in record.evaluations.iter().enumerate() {
        let is_last_of_split = record.evaluations[place + 1..]
            .iter()
            .all(|it| it.split != one.split);
        add("quality", is_last_of_split.then(|| evaluation(one)));
    }
    let earlier_best = record
        .best
        .as_ref()
        .filter(|best| Some(best.update) != last_update);
    add("best", earlier_best.map(evaluation));
    add("target", record.target.as_ref().map(target));
    add("load", record.serving.as_ref().map(load));
    for (index, line) in beside_f32(record).into_iter().flatten().enumerate() {
        add(if index == 0 { "int8" } else { "" }, Some(line));
    }
    add("memory", memory(record));
    add("check", Some(check(&record.check)));
    add("folder", Some(folder.display().to_string()));

    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let lines = rows
        .iter()
        .map(|(label, text)| format!("  {label:<width$}  {text}\n"));
    let profiles = record
        .measurements
        .iter()
        .map(|it| profile(it, &record.operator_profile));
    terminal::printable(&(heading(record) + &lines.chain(profiles).collect::<String>()))
}

fn heading(record: &Record) -> String {
    let device = record.device.clone().unwrap_or_default();
    let precision = record.settings["precision"].as_str().unwrap_or_default();
    let ranks = if record.ranks > 1 {
        format!(", {} ranks", record.ranks)
    } else {
        String::new()
    };
    let software = if device.software {
        ", a SOFTWARE adapter"
    } else {
        ""
    };
    let tf32 = if device.tf32_permitted && precision == "f32" {
        " (TF32 permitted)"
    } else {
        ""
    };
    format!(
        "{} on {} ({}{software}), {}, {precision}{tf32}{ranks}\n",
        record.workload, device.backend, device.name, record.implementation
    )
}

fn data(data: &Data) -> String {
    let counts = [
        (data.train_examples, "training examples"),
        (data.eval_examples, "evaluation examples"),
        (Some(data.skipped), "left out"),
    ];
    let counts = counts.into_iter().filter_map(|(number, label)| {
        let number = number.filter(|&number| number > 0)?;
        Some(format!(", {} {label}", count(number)))
    });
    data.source.clone() + &counts.collect::<String>()
}

/// A classifier has an output for each class of real data, unless it only infers.
fn classes(record: &Record, data: &Data) -> String {
    let reads_labels = record
        .settings
        .get("mode")
        .is_some_and(|mode| mode != "infer");
    let outputs = record.settings.get("outputs").and_then(|it| it.as_u64());
    let classes = outputs.filter(|_| reads_labels && data.source != Data::SYNTHETIC);
    classes.map_or(String::new(), |classes| {
        format!(", {} classes", count(classes))
    })
}

fn tuned_operators(record: &Record) -> Option<String> {
    let mut arms = BTreeMap::<&str, BTreeSet<&str>>::new();
    for operator in &record.tuned_operators {
        (arms.entry(&operator.name).or_default()).extend(operator.arm.as_deref());
    }
    let names = Vec::from_iter(arms.into_iter().map(|(name, arms)| match arms.is_empty() {
        true => name.into(),
        false => format!("{name} ({})", Vec::from_iter(arms).join(", ")),
    }));
    (!names.is_empty()).then(|| names.join(", "))
}

fn measurement_lines(measurement: &Measurement) -> Vec<String> {
    let Some(throughput) = measurement.throughput else {
        return vec!["no step was timed".into()];
    };
    let mut rates = vec![units::rate(throughput, &measurement.unit)];
    let slowed = measurement
        .wall_throughput
        .filter(|wall| *wall < 0.99 * throughput);
    rates.extend(slowed.map(|wall| format!("{} with the wait for data", figure(wall))));
    rates.extend(
        measurement
            .rates
            .iter()
            .map(|(name, &rate)| units::rate(rate, name)),
    );
    rates.extend(
        measurement
            .flops_per_s
            .filter(|_| measurement.unit != "flop")
            .map(|rate| units::rate(rate, "flop")),
    );
    rates.extend(
        measurement
            .share_of_peak
            .map(|share| format!("{:.0}% of peak", 100.0 * share)),
    );
    rates.extend(measurement.error.map(|error| format!("error {error:.1e}")));
    let mut lines = vec![rates.join(", ")];

    let cold = measurement
        .cold_start_ms
        .map(|ms| format!("cold start {} ms", figure(ms)));
    let latency = measurement.latency_ms.as_ref().map(|it| {
        let percentiles = [
            (10, it.p10),
            (50, it.p50),
            (90, it.p90),
            (95, it.p95),
            (99, it.p99),
        ];
        let percentiles = percentiles.map(|(percent, ms)| format!("P{percent} {}", figure(ms)));
        format!(
            "{} ms over {} {}",
            percentiles.join("  "),
            count(it.count),
            samples(measurement)
        )
    });
    lines.push(
        [latency, cold]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("; "),
    );

    lines.extend(measurement.by_rank.iter().enumerate().map(rank_line));
    if let Some(phases) = &measurement.phases_ms {
        let total: f64 = phases.values().sum();
        let mut phases: Vec<_> = phases.iter().collect();
        phases.sort_by(|one, other| other.1.total_cmp(one.1));
        let phases: Vec<_> = phases
            .iter()
            .map(|&(name, &ms)| format!("{name} {} ms ({:.0}%)", figure(ms), 100.0 * ms / total))
            .collect();
        lines.push(format!("phases, largest first: {}", phases.join(", ")));
    }
    let figures = Vec::from_iter(
        measurement
            .figures
            .iter()
            .map(|(name, value)| format!("{name} {}", (*value as f32))),
    );
    lines.extend((!figures.is_empty()).then(|| figures.join(", ")));
    lines.extend(measurement.counts.map(counts));
    if !measurement.last_losses.is_empty() {
        lines.push(format!(
            "last step: {}",
            metrics_in_words(&measurement.last_losses)
        ));
    }
    lines
}

fn counts(counts: Counts) -> String {
    let bytes = |number: u64| format!("{} bytes", count(number));
    let parts = [
        counts.launches.map(|it| format!("{} launches", count(it))),
        counts.uploaded_bytes.map(|it| bytes(it) + " uploaded"),
        counts.allocated_bytes.map(|it| bytes(it) + " allocated"),
        counts.waits.map(|it| units::counted(it as usize, "wait")),
    ];
    format!(
        "a step: {}",
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    )
}

/// A table of the measurement's operators, the slowest first, with its kernels under each.
fn profile(measurement: &Measurement, all: &[OperatorTime]) -> String {
    let mut rows = Vec::from_iter(all.iter().filter(|row| row.measurement == measurement.name));
    rows.sort_by(|one, other| other.ms.total_cmp(&one.ms));
    let total: f64 = rows.iter().map(|row| row.ms).sum();
    let Some(slowest) = rows.iter().find(|row| row.name != "other").or(rows.first()) else {
        return String::new();
    };
    let timed = (measurement.latency_ms.as_ref())
        .map(|it| format!(", against {} when timed", units::milliseconds(it.mean)));
    let mut table = format!(
        "{} by operator: the slowest is {} ({}); all add up to {}{}\n",
        measurement.name,
        slowest.name,
        slowest.phase,
        units::milliseconds(total),
        timed.unwrap_or_default(),
    );
    let line = |name: &str, phase: &str, calls: u64, ms: Option<f64>| {
        format!(
            "  {name:<36}{phase:<10}{calls:>6} ×{:>12}",
            ms.map_or("".into(), units::milliseconds)
        )
    };
    for row in rows {
        let share = units::percent(row.ms / total);
        table += &format!(
            "{}{share:>7}\n",
            line(&row.name, &row.phase, row.calls, Some(row.ms))
        );
        let mut kernels = Vec::from_iter(&row.kernels);
        kernels.sort_by(|one, other| other.ms.unwrap_or(0.0).total_cmp(&one.ms.unwrap_or(0.0)));
        for kernel in kernels {
            table += &(line(&format!("  {}", kernel.name), "", kernel.calls, kernel.ms) + "\n");
        }
    }
    table
}

fn rank_line((rank, figures): (usize, &RankFigures)) -> String {
    let each = |total: f64| total / figures.steps.max(1) as f64;
    let median = figures
        .latency_ms
        .as_ref()
        .map(|it| format!("P50 {} ms", figure(it.p50)));
    let traffic = (figures.communication_bytes > 0).then(|| {
        format!(
            "a step exchanges {} in {} ms, after a wait of {} ms",
            units::bytes(each(figures.communication_bytes as f64)),
            figure(each(1e3 * figures.communication_s)),
            figure(each(1e3 * figures.wait_s)),
        )
    });
    format!(
        "rank {rank}: {}",
        [median, traffic]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("; ")
    )
}

fn evaluation(evaluation: &Evaluation) -> String {
    format!(
        "{} ({}, {} examples, epoch {})",
        metrics_in_words(&evaluation.metrics),
        evaluation.split,
        count(evaluation.examples),
        evaluation.epoch
    )
}

pub(crate) fn metrics_in_words(metrics: &Metrics) -> String {
    let each = metrics.iter().map(|(name, value)| match value {
        Some(value) => format!("{name} {value:.4}"),
        None => format!("{name} undefined"),
    });
    each.collect::<Vec<_>>().join(", ")
}

fn target(target: &Target) -> String {
    let outcome = match (target.reached_s, target.reached_training_s) {
        (Some(total), Some(training)) => {
            format!(
                "reached after {} s ({} s from the first step)",
                figure(total),
                figure(training)
            )
        }
        _ => "not reached".into(),
    };
    format!("{} {} {outcome}", target.metric, target.value)
}

/// What a measurement's latencies are those of.
pub(crate) fn samples(measurement: &Measurement) -> &'static str {
    if measurement.name == "serve" {
        "requests"
    } else {
        "steps"
    }
}

fn load(serving: &Serving) -> String {
    let rate = units::rate(serving.rate, "requests");
    let Some((percentile, ms)) = serving.percentile.zip(serving.bound_ms) else {
        return format!("{rate} offered, with no bound");
    };
    let bound = format!("P{percentile} within {}", units::milliseconds(ms));
    match (serving.held, serving.trials.len()) {
        (Some(true), 1) => format!("{bound} holds at {rate}"),
        (Some(true), _) => format!("{bound} holds up to {rate}"),
        (_, 1) => format!("{bound} does NOT hold at {rate}"),
        _ => format!("{bound} holds at NO rate, down to {rate}"),
    }
}

/// Speed, size and score, each beside f32's.
fn beside_f32(record: &Record) -> Option<Vec<String>> {
    let (baseline, measurement) = (record.baseline.as_ref()?, record.measurements.first()?);
    let speeds =
        (measurement.throughput.zip(baseline.throughput)).filter(|_| record.serving.is_none());
    let speed = speeds.map(|(own, base)| {
        let (ratio, base) = (
            units::ratio(own / base),
            units::rate(base, &measurement.unit),
        );
        format!("speed {ratio} that of f32, {base}")
    });
    let sizes =
        [record.model.as_ref()?.bytes, baseline.model_bytes].map(|it| units::bytes(it as f64));
    let size = format!("size {}, against {} in f32", sizes[0], sizes[1]);
    let scores = record
        .evaluations
        .iter()
        .zip(&baseline.evaluations)
        .map(|(own, base)| {
            let [own, base] = [own, base].map(|it| metrics_in_words(&it.metrics));
            format!("{own}, against {base} in f32")
        });
    let hint = if baseline.evaluations.is_empty() {
        "; --mode eval gives both scores"
    } else {
        ""
    };
    let distance =
        (baseline.distance).map(|it| format!("outputs {} from f32's{hint}", units::percent(it)));
    Some(
        speed
            .into_iter()
            .chain([size])
            .chain(scores)
            .chain(distance)
            .collect(),
    )
}

fn memory(record: &Record) -> Option<String> {
    let peaks = [
        (record.memory.peak_host_bytes, "host"),
        (record.memory.peak_device_bytes, "device"),
    ];
    let peaks = peaks.into_iter().filter_map(|(bytes, place)| {
        bytes.map(|bytes| format!("{} on the {place}", units::bytes(bytes as f64)))
    });
    Some(peaks.collect::<Vec<_>>().join(", ")).filter(|peaks| !peaks.is_empty())
}

fn check(check: &Check) -> String {
    match (&check.status, check.error, check.tolerance) {
        (CheckStatus::Passed, Some(error), Some(tolerance)) => format!(
            "passed: error {error:.1e}, {tolerance:.1e} allowed ({})",
            check.compared.as_deref().unwrap_or_default()
        ),
        (CheckStatus::Reference, ..) => {
            "reference: none of our operators is in this model to hold Burn's to".into()
        }
        _ => format!(
            "SKIPPED: {}",
            (check.compared.as_deref()).unwrap_or("the answer was not checked")
        ),
    }
}
