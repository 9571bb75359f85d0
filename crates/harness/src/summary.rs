//! The summary that a run prints: its record, for people.

use burnmark_core::record::{
    Check, CheckStatus, Data, Evaluation, Measurement, Metrics, RankFigures, Record, Target,
};
use std::path::Path;

type Row = (String, String);

pub(crate) fn render(record: &Record, folder: &Path) -> String {
    let mut rows: Vec<Row> = Vec::new();
    let mut add =
        |label: &str, text: Option<String>| rows.extend(text.map(|text| (label.into(), text)));
    add("data", record.data.as_ref().map(data));
    let model = record.model.as_ref();
    add(
        "model",
        model.map(|model| format!("{}, {} parameters", model.name, grouped(model.parameters))),
    );
    add("tuned", tuned_operators(record));
    for measurement in &record.measurements {
        for (index, line) in measurement_lines(measurement).into_iter().enumerate() {
            add(if index == 0 { &measurement.name } else { "" }, Some(line));
        }
    }
    let last_update = record.evaluations.last().map(|last| last.update);
    for last in record
        .evaluations
        .iter()
        .filter(|it| Some(it.update) == last_update)
    {
        add("quality", Some(evaluation(last)));
    }
    let earlier_best = record
        .best
        .as_ref()
        .filter(|best| Some(best.update) != last_update);
    add("best", earlier_best.map(evaluation));
    add("target", record.target.as_ref().map(target));
    add("memory", memory(record));
    add("check", Some(check(&record.check)));
    add("folder", Some(folder.display().to_string()));

    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let lines = rows
        .iter()
        .map(|(label, text)| format!("  {label:<width$}  {text}\n"));
    heading(record) + &lines.collect::<String>()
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
    let counts = counts.into_iter().filter_map(|(count, label)| {
        count
            .filter(|&count| count > 0)
            .map(|count| format!(", {} {label}", grouped(count)))
    });
    data.source.clone() + &counts.collect::<String>()
}

fn tuned_operators(record: &Record) -> Option<String> {
    let names = record
        .tuned_operators
        .iter()
        .map(|operator| match operator.measured {
            true => operator.name.clone(),
            false => format!("{} (unmeasured on a GPU)", operator.name),
        });
    Some(names.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty())
}

fn measurement_lines(measurement: &Measurement) -> Vec<String> {
    let Some(throughput) = measurement.throughput else {
        return vec!["no step was timed".into()];
    };
    let mut rates = vec![match measurement.unit.as_str() {
        "flop" => flops(throughput),
        unit => format!("{} {unit}/s", figure(throughput)),
    }];
    let slowed = measurement
        .wall_throughput
        .filter(|wall| *wall < 0.99 * throughput);
    rates.extend(slowed.map(|wall| format!("{} with the wait for data", figure(wall))));
    rates.extend(
        measurement
            .rates
            .iter()
            .map(|(name, &rate)| format!("{} {name}/s", figure(rate))),
    );
    rates.extend(
        measurement
            .flops_per_s
            .filter(|_| measurement.unit != "flop")
            .map(flops),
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
            "{} ms over {} steps",
            percentiles.join("  "),
            grouped(it.count)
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
    if !measurement.last_losses.is_empty() {
        lines.push(format!(
            "last step: {}",
            metrics_in_words(&measurement.last_losses)
        ));
    }
    lines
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
            bytes_in_words(each(figures.communication_bytes as f64)),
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
        grouped(evaluation.examples),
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

fn memory(record: &Record) -> Option<String> {
    let peaks = [
        (record.memory.peak_host_bytes, "host"),
        (record.memory.peak_device_bytes, "device"),
    ];
    let peaks = peaks.into_iter().filter_map(|(bytes, place)| {
        bytes.map(|bytes| format!("{} on the {place}", bytes_in_words(bytes as f64)))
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
            "reference: this is what other settings are checked against".into()
        }
        _ => "SKIPPED: the answer was not checked".into(),
    }
}

pub(crate) fn flops(per_second: f64) -> String {
    format!("{} GFLOP/s", figure(per_second / 1e9))
}

pub(crate) fn bytes_in_words(bytes: f64) -> String {
    match bytes / f64::from(1 << 20) {
        mebibytes if mebibytes < 1024.0 => format!("{} MiB", figure(mebibytes)),
        mebibytes => format!("{} GiB", figure(mebibytes / 1024.0)),
    }
}

/// At least three significant digits, down to thousandths.
pub(crate) fn figure(value: f64) -> String {
    match value {
        100.0.. => grouped(value.round() as u64),
        10.0.. => format!("{value:.1}"),
        1.0.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}
