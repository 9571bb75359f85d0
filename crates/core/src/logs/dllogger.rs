//! `dllogger.json`: the JSON stream of <https://github.com/NVIDIA/dllogger>.

use super::{Encoder, Moment, json_line};
use crate::{About, events::Event, metrics::Direction, record::Record};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::{
    collections::HashSet,
    io::{self, Write},
};

#[derive(Default)]
pub(super) struct Lines {
    /// The metrics whose metadata has been written.
    described: HashSet<String>,
    /// The unit of the current measurement's throughput.
    rate: String,
    about: About,
}

#[derive(Serialize)]
struct Line {
    timestamp: String,
    datetime: String,
    elapsedtime: String,
    #[serde(flatten)]
    body: Body,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "UPPERCASE")]
enum Body {
    Log { step: Value, data: Value },
    Metadata { metric: String, metadata: Value },
}

/// A value, and what its metadata line says of it.
struct Metric {
    name: String,
    value: Option<f64>,
    unit: Option<String>,
    stage: &'static str,
    direction: Direction,
}

impl Metric {
    /// `scope` is a measurement's name or a split's.
    fn new(scope: &str, name: &str, value: Option<f64>, unit: Option<&str>) -> Self {
        Self {
            name: format!("{scope}.{name}"),
            value,
            unit: unit.map(String::from),
            stage: if scope == "train" { "TRAIN" } else { "VAL" },
            direction: match unit {
                Some(unit) if unit.ends_with("/s") => Direction::Higher,
                // A time, or a step's loss.
                _ => Direction::Lower,
            },
        }
    }

    fn of_quality(scope: &str, (name, &value): (&String, &Option<f64>), about: &About) -> Self {
        Self {
            stage: "VAL",
            direction: about.metric(name).direction,
            ..Self::new(scope, name, value, None)
        }
    }

    fn metadata(&self) -> Value {
        json!({
            "unit": self.unit,
            "format": if self.unit.is_some() { ":.2f" } else { ":.4f" },
            "GOAL": if self.direction == Direction::Lower { "MINIMIZE" } else { "MAXIMIZE" },
            "STAGE": self.stage,
        })
    }
}

impl Encoder for Lines {
    fn encode(&mut self, when: Moment, event: Event<'_>, out: &mut dyn Write) -> io::Result<()> {
        let mut write = |body| json_line(out, "DLLL ", &line(when, body));
        let log = |step: Value, data| Body::Log { step, data };
        let mut data = Map::new();
        let (step, metrics) = match event {
            Event::Started(record) => {
                self.about = record.about().clone();
                return write(log("ENVIRONMENT".into(), machine(record)));
            }
            Event::Prepared(record) => {
                return write(log("PARAMETER".into(), json!(record.settings)));
            }
            Event::StepsStarted { unit, .. } => {
                self.rate = format!("{unit}/s");
                return Ok(());
            }
            Event::Step {
                measurement,
                epoch,
                sample,
            } => {
                let metric = |name, value, unit| Metric::new(measurement, name, value, unit);
                let metrics = [
                    metric("loss", sample.loss, None),
                    metric("throughput", sample.throughput(), Some(&self.rate)),
                    metric("step_time", sample.step_ms(), Some("ms")),
                ];
                let terms =
                    (sample.loss_terms.iter()).map(|&(name, it)| metric(name, Some(it), None));
                let known = (metrics.into_iter().chain(terms)).filter(|it| it.value.is_some());
                (json!([epoch.unwrap_or(0), sample.number]), known.collect())
            }
            Event::Evaluated(evaluation) => {
                let metrics = evaluation.metrics.iter();
                let metric = |entry| Metric::of_quality(&evaluation.split, entry, &self.about);
                let step = json!([evaluation.epoch, evaluation.update]);
                (step, metrics.map(metric).collect())
            }
            Event::Finished(record) => {
                data.insert("status".into(), json!(record.status));
                (json!([]), summary(record))
            }
            _ => return Ok(()),
        };
        for metric in metrics {
            if self.described.insert(metric.name.clone()) {
                write(Body::Metadata {
                    metric: metric.name.clone(),
                    metadata: metric.metadata(),
                })?;
            }
            data.insert(metric.name, json!(metric.value));
        }
        if data.is_empty() {
            return Ok(());
        }
        write(log(step, data.into()))
    }
}

fn line(when: Moment, body: Body) -> Line {
    Line {
        timestamp: format!("{:.6}", when.calendar.as_microsecond() as f64 / 1e6),
        datetime: when.calendar.strftime("%Y-%m-%d %H:%M:%S%.6f").to_string(),
        elapsedtime: format!("{:.6}", when.elapsed.as_secs_f64()),
        body,
    }
}

fn machine(record: &Record) -> Value {
    let mut machine = json!(record.environment);
    machine["workload"] = json!(record.workload);
    machine["device"] = json!(record.device);
    machine
}

fn summary(record: &Record) -> Vec<Metric> {
    let mut metrics = Vec::new();
    for measurement in &record.measurements {
        let (scope, rate) = (&measurement.name, format!("{}/s", measurement.unit));
        let throughput = measurement.throughput;
        metrics.push(Metric::new(scope, "throughput", throughput, Some(&rate)));
        if let Some(latency) = &measurement.latency_ms {
            let latencies = [
                ("latency_avg", latency.mean),
                ("latency_p90", latency.p90),
                ("latency_p95", latency.p95),
                ("latency_p99", latency.p99),
            ];
            metrics
                .extend(latencies.map(|(name, ms)| Metric::new(scope, name, Some(ms), Some("ms"))));
        }
    }
    let best = record.best.iter().flat_map(|best| &best.metrics);
    metrics.extend(best.map(|entry| Metric::of_quality("best", entry, record.about())));
    if let Some(target) = &record.target {
        metrics.push(Metric::new(
            "train",
            "time_to_target",
            target.reached_s,
            Some("s"),
        ));
    }
    metrics
}
