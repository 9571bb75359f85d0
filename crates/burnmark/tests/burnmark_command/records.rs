//! Made-up records, as a workload started by hand would leave them.

use crate::sandbox::Sandbox;
use serde_json::{Value, json};
use std::sync::atomic::{AtomicI64, Ordering};

/// Five throughputs within 1% of their middle.
pub fn steady(middle: f64) -> [f64; 5] {
    [0.99, 1.005, 1.0, 0.995, 1.01].map(|share| share * middle)
}

/// A step's operators, of which `linear` takes `linear_ms` and the rest 4 ms.
pub fn profile(linear_ms: f64) -> Value {
    let kernels =
        json!([{"name": "matmul_f32", "calls": 6, "ms": 0.5}, {"name": "sum", "calls": 3}]);
    json!([
        {"measurement": "train", "name": "adam", "phase": "update", "calls": 1, "ms": 3.0},
        {"measurement": "train", "name": "linear", "phase": "backward", "calls": 3, "ms": linear_ms, "kernels": kernels},
        {"measurement": "train", "name": "other", "phase": "step", "calls": 1, "ms": 1.0},
        {"measurement": "eval", "name": "linear", "phase": "forward", "calls": 3, "ms": 50.0},
    ])
}

fn merge(into: &mut Value, changes: &Value) {
    match changes.as_object().filter(|_| into.is_object()) {
        Some(fields) => (fields.iter()).for_each(|(name, value)| merge(&mut into[name], value)),
        None => *into = changes.clone(),
    }
}

/// Each is a second younger than the last. `changes["measurement"]` edits its one measurement.
fn record(throughput: f64, changes: &Value) -> Value {
    static SECONDS: AtomicI64 = AtomicI64::new(1_700_000_000);
    let second = SECONDS.fetch_add(1, Ordering::Relaxed);
    let ms = 8000.0 / throughput;
    let mut record = json!({
        "schema": 1, "run_id": second.to_string(), "workload": "ncf", "implementation": "tuned",
        "started_at": jiff::Timestamp::from_second(second).unwrap().to_string(), "ranks": 1,
        "status": "ok", "device": {"backend": "cpu", "name": "Some CPU"},
        "settings": {"mode": "train", "batch_size": 8, "precision": "f32", "seed": second},
        "environment": {"cpu": "Some CPU", "cores": 2},
        "data": {"source": "ml-100k", "fingerprint": "aaaa"},
        "check": {"status": "passed", "error": 1e-7, "tolerance": 1e-4, "compared": "logits"},
        "memory": {"peak_host_bytes": 64 << 20},
        "measurement": {
            "name": "train", "unit": "samples", "throughput": throughput, "share_of_peak": 0.25,
            "phases_ms": {"forward": 2.0, "backward": ms * 0.5, "update": 1.0},
            "latency_ms": {
                "count": 100, "min": ms * 0.8, "p10": ms * 0.9, "p50": ms, "p90": ms * 1.2,
                "p95": ms * 1.3, "p99": ms * 1.5, "max": ms * 2.0, "mean": ms,
            },
        },
    });
    merge(&mut record, changes);
    let measurement = record["measurement"].take();
    if record["status"] == "ok" {
        record["measurements"] = json!([measurement]);
    }
    record
}

impl Sandbox {
    /// Writes one run for each throughput under `folder`.
    pub fn add_runs(&self, folder: &str, throughputs: &[f64], changes: Value) {
        for &throughput in throughputs {
            let record = record(throughput, &changes);
            let run = format!("{folder}/{}", record["run_id"].as_str().unwrap());
            self.write(&format!("{run}/record.json"), record.to_string());
            let losses = (1..40).map(|step| {
                let loss = 0.3 + 1.0 / f64::from(step) + throughput.sin() / 30.0;
                format!("train,{step},,1,0,8,{loss},false\n")
            });
            let header = "measurement,step,epoch,step_ms,wait_ms,work,loss,cold\n".to_owned();
            self.write(
                &format!("{run}/metrics.csv"),
                header + &String::from_iter(losses),
            );
        }
    }

    /// A folder `all` with something for every section of a report.
    pub fn add_varied_runs(&self) {
        let gpu = json!({"backend": "cuda", "name": "Some GPU"});
        let software = json!({"backend": "wgpu", "name": "llvmpipe", "software": true});
        let unmeasured = json!([{"name": "embedding", "measured": false}]);
        for (batch, gain) in [(8, 1.0), (64, 2.0), (512, 3.0)] {
            let add = |speed: f64, mut changes: Value| {
                changes["settings"] = json!({"batch_size": batch});
                self.add_runs("all", &steady(speed * gain), changes);
            };
            add(100.0, json!({"implementation": "stock"}));
            add(400.0, json!({}));
            add(200.0, json!({"implementation": "pytorch"}));
            let counts = json!({"launches": 1400, "uploaded_bytes": 2 << 20, "waits": 1});
            add(
                900.0,
                json!({
                    "device": gpu, "tuned_operators": unmeasured, "operator_profile": profile(6.0),
                    "measurement": {"counts": counts},
                }),
            );
            add(
                1000.0,
                json!({"device": gpu, "implementation": "pytorch", "operator_profile": profile(3.0)}),
            );
            add(5000.0, json!({"device": software}));
        }
        let evaluations = [(1, 0.4), (2, 0.55), (3, 0.63)]
            .map(|(epoch, hr)| json!({"split": "test", "epoch": epoch, "metrics": {"hr": hr}}));
        let fit = json!({
            "settings": {"mode": "fit"}, "evaluations": evaluations, "best": evaluations[2],
            "target": {"metric": "hr", "value": 0.62, "reached_s": 12.5},
        });
        self.add_runs("all", &steady(380.0), fit);
        let mut resnet = json!({
            "workload": "resnet", "settings": {"model": "resnet50", "image_size": 224},
            "data": {"source": "synthetic"}, "measurement": {"unit": "images"},
        });
        self.add_runs("all", &steady(4.0), resnet.clone());
        let failure = json!({
            "implementation": "stock", "status": "failed",
            "error": {"kind": "out_of_memory", "message": "lower the batch size"},
        });
        merge(&mut resnet, &failure);
        self.add_runs("all", &[1.0], resnet);
    }

    /// A folder `all` whose every text is `text`.
    pub fn add_runs_named(&self, text: &str) {
        let mut changes = json!({
            "workload": text, "implementation": text, "settings": {"model": text, "precision": text},
            "device": {"backend": text, "name": text, "driver": text},
            "environment": {"cpu": text, "libraries": {text: text}}, "data": {"source": text},
            "check": {"compared": text}, "warnings": [{"message": text, "remedy": text}],
            "operator_profile": [{"measurement": text, "name": text, "phase": text, "kernels": [{"name": text}]}],
            "measurement": {"name": text, "unit": text, "phases_ms": {text: 1.0}},
        });
        self.add_runs("all", &steady(10.0), changes.clone());
        let failure = json!({
            "status": text, "error": {"message": text}, "settings": {"batch_size": 16},
        });
        merge(&mut changes, &failure);
        self.add_runs("all", &[1.0], changes);
    }
}
