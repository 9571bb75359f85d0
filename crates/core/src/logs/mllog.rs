//! `mllog.txt`: the lines of <https://github.com/mlcommons/logging>. The format alone is MLPerf's;
//! no run follows its rules.

use super::{Encoder, Moment, json_line};
use crate::{
    events::Event,
    record::{Record, Status},
};
use serde::Serialize;
use serde_json::{Value, json};
use std::io::{self, Write};

#[derive(Default)]
pub(super) struct Lines {
    main_metric: String,
}

#[derive(Serialize)]
struct Line {
    namespace: &'static str,
    time_ms: i64,
    event_type: &'static str,
    key: &'static str,
    value: Value,
    metadata: Value,
}

impl Encoder for Lines {
    fn encode(&mut self, when: Moment, event: Event<'_>, out: &mut dyn Write) -> io::Result<()> {
        let line = |event_type, key, value, metadata| Line {
            namespace: "",
            time_ms: when.calendar.as_millisecond(),
            event_type,
            key,
            value,
            metadata,
        };
        let start = |key, metadata| line("INTERVAL_START", key, Value::Null, metadata);
        let end = |key, metadata| line("INTERVAL_END", key, Value::Null, metadata);
        let point = |key, value, metadata| line("POINT_IN_TIME", key, value, metadata);
        let at_epoch = |epoch: u64| json!({ "epoch_num": epoch });
        let lines = match event {
            // As in MLPerf, the run's clock starts before the data is touched.
            Event::Started(_) => vec![
                Line {
                    time_ms: (when.calendar - when.elapsed).as_millisecond(),
                    ..start("init_start", json!({}))
                },
                end("init_stop", json!({})),
                start("run_start", json!({})),
            ],
            Event::Prepared(record) => {
                let known = facts(record)
                    .into_iter()
                    .filter(|(_, value)| !value.is_null());
                known
                    .map(|(key, value)| point(key, value, json!({})))
                    .collect()
            }
            Event::EpochStarted { epoch } => vec![start("epoch_start", at_epoch(epoch))],
            Event::EpochEnded { epoch } => vec![end("epoch_stop", at_epoch(epoch))],
            Event::EvaluationStarted { epoch, metric } => {
                self.main_metric = metric.into();
                vec![start("eval_start", at_epoch(epoch))]
            }
            Event::Evaluated(evaluation) => {
                let score = evaluation.metrics.get(&self.main_metric);
                let metadata = json!({ "epoch_num": evaluation.epoch, "split": evaluation.split, "metric": self.main_metric });
                let accuracy = score.map(|score| point("eval_accuracy", json!(score), metadata));
                let stop = end("eval_stop", at_epoch(evaluation.epoch));
                accuracy.into_iter().chain([stop]).collect()
            }
            Event::Finished(record) => {
                let missed = record
                    .target
                    .as_ref()
                    .is_some_and(|t| t.reached_s.is_none());
                let succeeded = record.status == Status::Ok && !missed;
                let status = if succeeded { "success" } else { "aborted" };
                vec![end("run_stop", json!({ "status": status }))]
            }
            _ => return Ok(()),
        };
        lines
            .iter()
            .try_for_each(|line| json_line(out, ":::MLLOG ", line))
    }
}

/// What is known before the first step, under MLPerf's keys.
fn facts(record: &Record) -> [(&'static str, Value); 6] {
    let setting = |name| record.settings.get(name).cloned().unwrap_or_default();
    let data = record.data.as_ref();
    [
        ("seed", setting("seed")),
        ("global_batch_size", setting("global_batch_size")),
        ("gradient_accumulation_steps", setting("accumulate")),
        ("opt_base_learning_rate", setting("learning_rate")),
        (
            "train_samples",
            json!(data.and_then(|data| data.train_examples)),
        ),
        (
            "eval_samples",
            json!(data.and_then(|data| data.eval_examples)),
        ),
    ]
}
