//! TensorBoard's event file: scalars, and the settings as hyper-parameters.

use super::{Encoder, Moment};
use crate::{
    events::Event,
    record::{Record, Status},
};
use messages::{Hyperparameter, Kind, Metadata, PluginData, Session, SessionEnd, SessionStart};
use prost::Message;
use serde_json::Value;
use std::io::{self, Write};

pub(super) struct Records;

impl Encoder for Records {
    fn encode(&mut self, when: Moment, event: Event<'_>, out: &mut dyn Write) -> io::Result<()> {
        let wall_time = when.calendar.as_microsecond() as f64 / 1e6;
        let mut entry = messages::Event {
            wall_time,
            ..messages::Event::default()
        };
        let (step, values) = match event {
            Event::Started(_) => {
                entry.file_version = Some("brain.Event:2".into());
                return write_record(out, &entry.encode_to_vec());
            }
            Event::Prepared(record) => (0, vec![session_start(record, wall_time)]),
            Event::Step {
                measurement,
                sample,
                ..
            } => {
                let values = [
                    ("loss", sample.loss),
                    ("throughput", sample.throughput()),
                    ("step_ms", sample.step_ms()),
                ];
                let terms = sample.loss_terms.iter().map(|&(name, it)| (name, Some(it)));
                (
                    sample.number,
                    scalars(measurement, values.into_iter().chain(terms)),
                )
            }
            Event::Evaluated(evaluation) => {
                // The training split is evaluated too, and its loss is not the steps' loss.
                let scope = format!("eval_{}", evaluation.split);
                let values = evaluation.metrics.iter();
                let values = values.map(|(name, &value)| (name.as_str(), value));
                (evaluation.update, scalars(&scope, values))
            }
            Event::Finished(record) => {
                let throughputs = record.measurements.iter();
                let mut values =
                    scalars("throughput", throughputs.map(|m| (&*m.name, m.throughput)));
                values.push(session_end(record, wall_time));
                (0, values)
            }
            _ => return Ok(()),
        };
        if values.is_empty() {
            return Ok(());
        }
        entry.step = step;
        entry.summary = Some(messages::Summary { values });
        write_record(out, &entry.encode_to_vec())
    }
}

fn scalars<'a>(
    scope: &str,
    values: impl IntoIterator<Item = (&'a str, Option<f64>)>,
) -> Vec<messages::Value> {
    let scalar = |(name, value): (&str, Option<f64>)| {
        Some(messages::Value {
            tag: format!("{scope}/{name}"),
            simple_value: Some(value? as f32),
            metadata: None,
        })
    };
    values.into_iter().filter_map(scalar).collect()
}

fn session_start(record: &Record, start_time_secs: f64) -> messages::Value {
    let mut settings = record.settings.clone();
    settings.insert("workload".into(), record.workload.as_str().into());
    if let Some(device) = &record.device {
        let label = if device.software { " (software)" } else { "" };
        settings.insert(
            "device_name".into(),
            format!("{}{label}", device.name).into(),
        );
    }
    let hyperparameter = |(name, value)| {
        let kind = match value {
            Value::Null => return None,
            Value::Bool(flag) => Kind::Flag(flag),
            Value::Number(number) => Kind::Number(number.as_f64()?),
            Value::String(text) => Kind::Text(text),
            list => Kind::Text(list.to_string()),
        };
        Some((name, Hyperparameter { kind: Some(kind) }))
    };
    let start = SessionStart {
        hparams: settings.into_iter().filter_map(hyperparameter).collect(),
        start_time_secs,
    };
    let session = Session {
        start: Some(start),
        end: None,
    };
    session_value("session_start_info", &session)
}

fn session_end(record: &Record, end_time_secs: f64) -> messages::Value {
    let (success, failure) = (1, 2);
    let end = SessionEnd {
        status: if record.status == Status::Ok {
            success
        } else {
            failure
        },
        end_time_secs,
    };
    let session = Session {
        start: None,
        end: Some(end),
    };
    session_value("session_end_info", &session)
}

fn session_value(tag: &str, session: &Session) -> messages::Value {
    let plugin_data = Some(PluginData {
        plugin_name: "hparams".into(),
        content: session.encode_to_vec(),
    });
    messages::Value {
        tag: format!("_hparams_/{tag}"),
        simple_value: None,
        metadata: Some(Metadata { plugin_data }),
    }
}

/// TFRecord's framing: the length and the payload, each followed by its masked CRC-32C.
fn write_record(out: &mut dyn Write, payload: &[u8]) -> io::Result<()> {
    for part in [&(payload.len() as u64).to_le_bytes(), payload] {
        let masked = crc32c::crc32c(part)
            .rotate_right(15)
            .wrapping_add(0xA282_EAD8);
        out.write_all(part)?;
        out.write_all(&masked.to_le_bytes())?;
    }
    Ok(())
}

/// The fields that are written of TensorBoard's event.proto, summary.proto and plugin_data.proto.
mod messages {
    use prost::{Message, Oneof};
    use std::collections::BTreeMap;

    #[derive(Message)]
    pub struct Event {
        #[prost(double, tag = "1")]
        pub wall_time: f64,
        #[prost(uint64, tag = "2")]
        pub step: u64,
        #[prost(string, optional, tag = "3")]
        pub file_version: Option<String>,
        #[prost(message, optional, tag = "5")]
        pub summary: Option<Summary>,
    }

    #[derive(Message)]
    pub struct Summary {
        #[prost(message, repeated, tag = "1")]
        pub values: Vec<Value>,
    }

    #[derive(Message)]
    pub struct Value {
        #[prost(string, tag = "1")]
        pub tag: String,
        #[prost(float, optional, tag = "2")]
        pub simple_value: Option<f32>,
        #[prost(message, optional, tag = "9")]
        pub metadata: Option<Metadata>,
    }

    #[derive(Message)]
    pub struct Metadata {
        #[prost(message, optional, tag = "1")]
        pub plugin_data: Option<PluginData>,
    }

    #[derive(Message)]
    pub struct PluginData {
        #[prost(string, tag = "1")]
        pub plugin_name: String,
        #[prost(bytes = "vec", tag = "2")]
        pub content: Vec<u8>,
    }

    /// `HParamsPluginData`.
    #[derive(Message)]
    pub struct Session {
        #[prost(message, optional, tag = "3")]
        pub start: Option<SessionStart>,
        #[prost(message, optional, tag = "4")]
        pub end: Option<SessionEnd>,
    }

    #[derive(Message)]
    pub struct SessionStart {
        #[prost(btree_map = "string, message", tag = "1")]
        pub hparams: BTreeMap<String, Hyperparameter>,
        #[prost(double, tag = "5")]
        pub start_time_secs: f64,
    }

    #[derive(Message)]
    pub struct SessionEnd {
        #[prost(int32, tag = "1")]
        pub status: i32,
        #[prost(double, tag = "2")]
        pub end_time_secs: f64,
    }

    /// `google.protobuf.Value`.
    #[derive(Message, PartialEq)]
    pub struct Hyperparameter {
        #[prost(oneof = "Kind", tags = "2, 3, 4")]
        pub kind: Option<Kind>,
    }

    #[derive(Oneof, PartialEq)]
    pub enum Kind {
        #[prost(double, tag = "2")]
        Number(f64),
        #[prost(string, tag = "3")]
        Text(String),
        #[prost(bool, tag = "4")]
        Flag(bool),
    }
}
