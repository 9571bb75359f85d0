//! `io_test.csv`: the run in one row, so that the files of a sweep can be stacked.

use crate::Flags;
use burnmark_core::{Result, files, record::Measurement};
use std::path::Path;

pub fn write(
    folder: &Path,
    flags: &Flags,
    workers: usize,
    measurement: &Measurement,
) -> Result<()> {
    let latency = measurement.latency_ms.as_ref();
    let phases = measurement.phases_ms.clone().unwrap_or_default();
    let share = |stage: &str| Some(phases.get(stage)? / phases.values().sum::<f64>());
    let columns = [
        ("workers", Some(workers as f64)),
        ("batch_size", Some(flags.batch_size as f64)),
        ("image_size", Some(flags.image_size.into())),
        ("images", Some(measurement.work as f64)),
        ("seconds", Some(measurement.timed_s)),
        ("images_per_s", measurement.throughput),
        ("bytes_per_s", measurement.rates.get("bytes").copied()),
        ("p50_ms", latency.map(|latency| latency.p50)),
        ("p90_ms", latency.map(|latency| latency.p90)),
        ("p95_ms", latency.map(|latency| latency.p95)),
        ("p99_ms", latency.map(|latency| latency.p99)),
        ("read_share", share("read")),
        ("decode_share", share("decode")),
        ("transform_share", share("transform")),
        ("upload_share", share("upload")),
    ];
    let names = columns.map(|(name, _)| name).join(",");
    let values = columns.map(|(_, value)| value.map(|value| value.to_string()).unwrap_or_default());
    let text = format!("{names}\n{}\n", values.join(","));
    files::write_atomically(&folder.join("io_test.csv"), text.as_bytes())
}
