//! A user's own program, latency bound and machine.

use crate::{records::steady, sandbox::Sandbox};
use serde_json::json;

#[test]
fn a_program_at_a_path_runs_from_a_suite_or_with_no_suite_at_all() {
    let sandbox = Sandbox::new();
    sandbox.stand_in("mine/own");
    sandbox
        .run("[[benchmark]]\nworkload = \"mine/own\"\nrepeats = 1", "")
        .expect(0, &["own"]);
    for (workload, out) in [("mine/own", "a"), ("alpha", "b")] {
        let arguments =
            format!("run {workload} --set batch-size=[1,2] --set repeats=1 --out {out}");
        sandbox
            .burnmark(&arguments)
            .expect(0, &["batch 1", "batch 2"]);
    }
    let namesakes = "[[benchmark]]\nworkload = [\"alpha\", \"mine/alpha\"]";
    sandbox
        .run(namesakes, "--dry-run")
        .expect(2, &["two programs are called `alpha`"]);
}

#[test]
fn several_machines_lead_with_one_table() {
    let sandbox = Sandbox::new();
    sandbox.add_runs("all", &steady(100.0), json!({"settings": {"threads": 2}}));
    sandbox
        .burnmark("report all")
        .expect(0, &[])
        .without("Machines");
    let other = json!({
        "environment": {"cpu": "Other CPU", "cores": 16}, "settings": {"threads": 8},
        "device": {"backend": "cuda", "name": "Some Card"},
    });
    sandbox.add_runs("all", &steady(900.0), other);
    let text = sandbox
        .burnmark("report all --format markdown")
        .expect(0, &[])
        .stdout;
    let lead = "## Machines\n\nEach machine's fastest setting that passed its check.\n\n\
        | Workload | Other CPU, 16 cores; 8 threads; Some Card | Some CPU, 2 cores; 2 threads; no card |\n| --- | --- | --- |\n\
        | ncf train, ml-100k | 900 samples/s (cuda tuned, batch 8) | 100 samples/s (cpu tuned, batch 8, threads 2) |\n";
    assert!(text.starts_with(lead), "{text}");
}

#[test]
fn tables_fit_a_hundred_columns_and_lose_no_figure() {
    let sandbox = Sandbox::new();
    let all = [
        "stock",
        "tuned",
        "pytorch",
        "pytorch-compile",
        "onnxruntime",
        "openvino",
    ];
    for (implementation, speed) in all.into_iter().zip(1..) {
        let settings =
            json!({"model": "a-model-with-a-long-name/and-as-long-a-name-for-its-owner"});
        sandbox.add_runs(
            "all",
            &steady(111.0 * f64::from(speed)),
            json!({"implementation": implementation, "settings": settings}),
        );
    }
    let phrases = [
        "111",
        "333",
        "666 ±1.0%",
        "pytorch-compile",
        "0.333× OpenVINO",
        "P99",
        "and-as-long-a-name-for-its-owner",
    ];
    let report = sandbox
        .burnmark("report all")
        .expect(0, &phrases)
        .without("PyTorch");
    let comparison = sandbox
        .burnmark("compare stock tuned --in all")
        .expect(0, &["P99", "108 ms*"]);
    for line in report.stdout.lines().chain(comparison.stdout.lines()) {
        assert!(line.chars().count() <= 100, "{line}");
    }
}

#[test]
fn compare_takes_only_the_cells_that_are_named() {
    let sandbox = Sandbox::new();
    for (folder, speed) in [("a", 100.0), ("b", 50.0)] {
        sandbox.add_runs(folder, &steady(speed), json!({"workload": "resnet"}));
        sandbox.add_runs(folder, &steady(100.0), json!({}));
    }
    sandbox
        .burnmark("compare a b --fail-if-slower 5%")
        .expect(1, &["resnet"]);
    sandbox
        .burnmark("compare a b --fail-if-slower 5% --only ncf")
        .expect(0, &["ncf"])
        .without("resnet");
    sandbox
        .burnmark("compare a b --only squad")
        .expect(2, &["--only squad matches no cell"]);
}

#[test]
fn only_a_server_that_held_its_bound_is_the_fastest() {
    let sandbox = Sandbox::new();
    for (batch, rate, held) in [(1, 40.0, true), (64, 90.0, false)] {
        let trials = [0.5, 1.0]
            .map(|share| json!({"rate": share * rate, "latency_ms": {"p99": 9.0 * share}}));
        let changes = json!({
            "settings": {"mode": "serve", "batch_size": batch, "latency_bound": "p99=20ms"},
            "serving": {"rate": rate, "bound_ms": 20, "held": held, "trials": trials},
            "measurement": {"name": "serve", "unit": "requests"},
        });
        sandbox.add_runs("all", &[rate], changes);
    }
    let headline = sandbox.burnmark("report all --format headline");
    headline
        .expect(0, &["p99 within 20ms", "batch 1 | 40.0 requests/s"])
        .without("batch 64");
    sandbox
        .burnmark("report all --format markdown")
        .expect(0, &["## Serving", "batch 64 (bound missed)", "0 of 1"]);
    sandbox
        .burnmark("report all --format html")
        .expect(0, &["P99, ms against requests"]);
}

#[test]
fn the_first_to_its_target_leads_whatever_its_throughput() {
    let sandbox = Sandbox::new();
    for (batch, speed, reached) in [
        (8, 100.0, Some(12.0)),
        (64, 500.0, Some(30.0)),
        (512, 900.0, None),
    ] {
        let target = json!({"metric": "hr", "value": 0.62, "reached_s": reached});
        sandbox.add_runs(
            "all",
            &[speed],
            json!({"settings": {"mode": "fit", "batch_size": batch}, "target": target}),
        );
    }
    sandbox
        .burnmark("report all --format headline")
        .expect(0, &["batch 8 | 12.0 s to hr 0.62"]);
}

#[test]
fn int8_has_a_headline_of_its_own() {
    let sandbox = Sandbox::new();
    for (precision, speed) in [("f32", 100.0), ("int8", 200.0)] {
        sandbox.add_runs(
            "all",
            &[speed],
            json!({"settings": {"precision": precision}}),
        );
    }
    sandbox
        .burnmark("report all --format headline")
        .expect(0, &["batch 8 | 100", "batch 8, int8 | 200"]);
}
