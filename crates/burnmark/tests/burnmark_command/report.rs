//! `burnmark report`: the answer, the marks, the exports, and records that cannot be read.

use crate::{records::steady, sandbox::Sandbox};
use serde_json::{Value, json};
use std::collections::HashMap;

fn csv_rows(sandbox: &Sandbox) -> Vec<HashMap<String, String>> {
    let text = sandbox
        .burnmark("report all --format csv")
        .expect(0, &[])
        .stdout;
    let reader = csv::Reader::from_reader(text.as_bytes());
    reader.into_deserialize().map(Result::unwrap).collect()
}

#[test]
fn the_answer_is_the_fastest_passing_setting_on_a_real_device() {
    let sandbox = Sandbox::new();
    sandbox.add_varied_runs();
    let unchecked = json!({"settings": {"precision": "f16"}, "check": {"status": "skipped"}});
    sandbox.add_runs("all", &steady(9000.0), unchecked);
    sandbox.burnmark("report all --format markdown").expect(
        0,
        &[
            "| ncf train, ml-100k | cuda tuned, batch 512 (unmeasured tuning) | | 2,700 samples/s \
             | 4.44 ms\\* | 64.0 MiB on the host | 0.900× PyTorch |",
            "| batch 64 | cpu | samples/s | 200 ±1.0% | 800 ±1.0% | 400 ±1.0% |",
            "15,000 ±1.0% (software adapter)",
            "9,000 ±1.0% (unchecked)",
            "| resnet train, resnet50, 224 px, synthetic data | batch 8 | cpu | images/s \
             | out of memory | 4.00 ±1.0% |",
            "| hr 0.6300 | hr 0.62 | 5 of 5 | 12.5 s |",
            "| out of memory | lower the batch size |",
        ],
    );
}

#[test]
fn a_figure_that_leans_on_a_vendor_is_marked_beside_burn_s_own() {
    let sandbox = Sandbox::new();
    let gpu = json!({"backend": "cuda", "name": "GPU"});
    let arms = json!([
        {"name": "conv", "measured": true, "arm": "cudnn"},
        {"name": "linear", "measured": true, "arm": "ours", "passed_over": [{"arm": "cublaslt"}]},
    ]);
    let tuned = json!({"device": gpu, "tuned_operators": arms});
    sandbox.add_runs("all/tuned", &steady(900.0), tuned);
    let stock = json!({"device": gpu, "implementation": "stock"});
    sandbox.add_runs("all/stock", &steady(300.0), stock);

    let report = sandbox.burnmark("report all --format markdown");
    let wanted = [
        "(with cuDNN) | 900 samples/s",
        "| 300 ±1.0% | 900 ±1.0% (with cuDNN) |",
    ];
    report.expect(0, &wanted).without("cuBLASLt");
    let comparison = sandbox.burnmark("compare all/stock all/tuned");
    comparison.expect(0, &["B: with cuDNN"]).without("A: with");
    for row in csv_rows(&sandbox) {
        assert_eq!(
            row["with_cudnn"] == "true",
            row["implementation"] == "tuned"
        );
        assert_eq!(row["with_cublaslt"], "false");
    }
}

#[test]
fn a_ratio_needs_the_same_device_and_setting() {
    let twin_at = |device: Value, batch: u32| {
        let sandbox = Sandbox::new();
        sandbox.add_runs(
            "all",
            &[300.0],
            json!({"device": {"backend": "wgpu", "name": "GPU"}}),
        );
        let settings = json!({"batch_size": batch});
        let twin = json!({"implementation": "pytorch", "device": device, "settings": settings});
        sandbox.add_runs("all", &[100.0], twin);
        sandbox.burnmark("report all")
    };
    twin_at(json!({"backend": "cuda", "name": "GPU"}), 8).expect(0, &["3.00× PyTorch"]);
    twin_at(json!({"backend": "cuda", "name": "GPU"}), 16).without("×");
    twin_at(json!({"backend": "cuda", "name": "Another GPU"}), 8).without("×");
    twin_at(json!({"backend": "cpu", "name": "GPU"}), 8).without("×");
}

#[test]
fn two_cards_of_one_model_give_no_ratio() {
    let sandbox = Sandbox::new();
    let add = |implementation: &str, device: u32, speed: f64| {
        let changes = json!({
            "implementation": implementation, "settings": {"device": device},
            "device": {"backend": "cuda", "name": "GPU"},
        });
        sandbox.add_runs("all", &[speed], changes);
    };
    add("tuned", 1, 300.0);
    add("pytorch", 0, 100.0);
    sandbox.burnmark("report all").expect(0, &[]).without("×");
    (sandbox.burnmark("compare --in all pytorch tuned"))
        .expect(0, &[])
        .without("×");
    add("pytorch", 1, 150.0);
    sandbox
        .burnmark("report all")
        .expect(0, &["2.00× PyTorch"])
        .without("3.00×");
}

#[test]
fn operators_and_counts_are_listed_and_counts_are_called_no_speed() {
    let sandbox = Sandbox::new();
    sandbox.add_varied_runs();
    sandbox.burnmark("report all --format markdown").expect(
        0,
        &[
            "| cuda tuned, batch 8 (unmeasured tuning) | linear | backward | 3 | 6.00 ms | 60% |",
            "and no measure of speed",
            "| cuda tuned, batch 8 (unmeasured tuning) | 1,400 | 2.00 MiB | 1 |",
        ],
    );
}

#[test]
fn a_ratio_is_the_median_over_rounds() {
    let sandbox = Sandbox::new();
    for (round, ours, twin) in [(1, 100.0, 50.0), (2, 200.0, 40.0), (3, 300.0, 100.0)] {
        for (implementation, speed) in [("tuned", ours), ("pytorch", twin)] {
            let suite = json!({"id": "one", "round": round});
            sandbox.add_runs(
                "all",
                &[speed],
                json!({"implementation": implementation, "suite": suite}),
            );
        }
    }
    let expected = ["| PyTorch | 3.00× | 2.00 to 5.00 | 3 |"];
    sandbox
        .burnmark("report all --format markdown")
        .expect(0, &expected);
}

#[test]
fn runs_from_other_code_or_machines_are_never_pooled() {
    let sandbox = Sandbox::new();
    sandbox.add_runs("all", &[100.0], json!({"environment": {"commit": "1111"}}));
    sandbox.add_runs("all", &[200.0], json!({"environment": {"commit": "2222"}}));
    sandbox.add_runs(
        "all",
        &[300.0],
        json!({"environment": {"cpu": "Other CPU"}}),
    );
    let rows = csv_rows(&sandbox);
    let rows = rows
        .iter()
        .map(|row| ["cpu", "implementation", "throughput"].map(|c| &row[c]));
    let expected = [
        ["Other CPU", "tuned", "300"],
        ["Some CPU", "tuned commit 1111", "100"],
        ["Some CPU", "tuned commit 2222", "200"],
    ];
    assert_eq!(Vec::from_iter(rows), expected);
}

#[test]
fn the_headline_leaves_out_software_adapters() {
    let sandbox = Sandbox::new();
    sandbox.add_runs(
        "all",
        &[5.0],
        json!({"device": {"backend": "wgpu", "software": true}}),
    );
    sandbox
        .burnmark("report all")
        .expect(0, &["wgpu tuned, batch 8 (software adapter) 5.00"]);
    assert_eq!(sandbox.burnmark("report all --format headline").stdout, "");
}

#[test]
fn exports_hold_unrounded_figures_and_their_marks() {
    let sandbox = Sandbox::new();
    sandbox.add_runs(
        "all",
        &steady(1234.5),
        json!({"data": {"source": "synthetic"}}),
    );
    let row = &csv_rows(&sandbox)[0];
    assert_eq!(
        ["throughput", "runs", "data"].map(|c| &row[c]),
        ["1234.5", "5", "synthetic"]
    );

    let github = |kind: &str| -> Value {
        let output = sandbox.burnmark(&format!("report all --format github-{kind}"));
        serde_json::from_str(&output.stdout).unwrap()
    };
    let expected = json!([{
        "name": "ncf train, synthetic data / cpu tuned, batch 8", "unit": "samples/s",
        "value": 1234.5, "range": "± 12.3", "extra": "±1.0%, 5 runs",
    }]);
    assert_eq!(github("throughput"), expected);
    let latency = &github("latency")[0];
    assert_eq!(
        (&latency["unit"], &latency["value"]),
        (&json!("ms"), &json!(8000.0 / 1234.5))
    );
}

#[test]
fn no_formula_starts_a_csv_cell() {
    for text in ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =\"a\",b\nc"] {
        let sandbox = Sandbox::new();
        sandbox.add_runs_named(text);
        let rows = csv_rows(&sandbox);
        assert_eq!(rows[0]["workload"], format!("'{text}"));
        let mut cells = rows.iter().flat_map(HashMap::values);
        assert!(cells.all(|cell| !cell.trim_start().starts_with(['=', '+', '-', '@'])));
    }
}

#[test]
fn text_stays_text_in_markdown_and_on_a_terminal() {
    let sandbox = Sandbox::new();
    sandbox.add_runs_named("<b>a|b</b>\n# [link](x) *c* \u{1b}[2J");
    let escaped = r"&lt;b>a\|b&lt;/b> \# \[link\](x) \*c\*";
    for command in [
        "report all --format markdown",
        "compare all all --format markdown",
    ] {
        let output = sandbox.burnmark(command).expect(0, &[escaped]);
        output.without("<b>").without("a|b").without("[link]");
    }
    sandbox
        .burnmark("report all")
        .without("\u{1b}")
        .without("\n# [link]");
}

#[test]
fn unreadable_records_are_named_and_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.add_runs("all", &[100.0], json!({"status": "ok", "a_new_field": 1}));
    sandbox.burnmark("report all --strict").expect(0, &["100"]);
    sandbox.write("all/cut/record.json", r#"{"schema": 1, "workl"#);
    sandbox.write("all/new/record.json", r#"{"schema": 2, "workload": "ncf"}"#);
    sandbox.add_runs("all", &[-1.0], json!({}));
    let expected = [
        "100 samples/s",
        "passed over all/cut/record.json: damaged record",
        "all/new/record.json: its schema is 2 and this build reads up to 1; update Burnmark",
        "a throughput is not above zero",
    ];
    sandbox.burnmark("report all").expect(0, &expected);
    let page = sandbox.burnmark("report all --format html").stdout;
    assert!(page.contains("its schema is 2"));
    sandbox
        .burnmark("report all --strict")
        .expect(2, &["--strict refuses"]);
    sandbox
        .burnmark("report all/new/record.json")
        .expect(2, &["update Burnmark"]);
    sandbox
        .burnmark("report bin")
        .expect(2, &["no readable record.json here"]);
}

#[test]
fn extreme_figures_still_give_a_page() {
    let sandbox = Sandbox::new();
    for (batch, speed) in [(0.0, 1e-300), (1.0, 1e300), (1e300, 1.0)] {
        sandbox.add_runs("all", &[speed], json!({"settings": {"batch_size": batch}}));
    }
    sandbox.add_runs("all", &[1.0], json!({"measurement": {"throughput": null}}));
    sandbox
        .burnmark("report all --format html")
        .expect(0, &["1.00e-300"])
        .without("NaN");
}

#[test]
fn machines_with_one_processor_and_traced_runs_are_kept_apart() {
    let sandbox = Sandbox::new();
    let machine =
        |cores: u32| json!({"environment": {"cores": cores}, "settings": {"threads": cores}});
    sandbox.add_runs("all", &[100.0], machine(2));
    sandbox.add_runs("all", &[700.0], machine(16));
    // As a suite of 0.1.0 left them, with nothing of the trace in their cell.
    for (trace, speed) in [(false, 50.0), (true, 20.0)] {
        let changes =
            json!({"workload": "resnet", "suite": {"cell": {}}, "settings": {"trace": trace}});
        sandbox.add_runs("all", &[speed], changes);
    }
    let rows = csv_rows(&sandbox);
    let rows = rows
        .iter()
        .map(|row| ["shape", "setting", "throughput"].map(|c| &row[c]));
    let expected = [
        ["Some CPU, 16 cores", "batch 8, threads 16", "700"],
        ["Some CPU, 2 cores", "batch 8, threads 2", "100"],
        ["Some CPU, 2 cores", "batch 8", "50"],
        ["Some CPU, 2 cores", "batch 8, trace", "20"],
    ];
    assert_eq!(Vec::from_iter(rows), expected);
}

#[test]
fn thin_evidence_is_called_so() {
    let sandbox = Sandbox::new();
    sandbox.add_runs(
        "all",
        &steady(400.0),
        json!({"measurement": {"latency_ms": {"count": 2000}}}),
    );
    sandbox.add_runs("all", &steady(200.0), json!({"implementation": "pytorch"}));
    let reference = json!({"implementation": "stock", "check": {"status": "reference"}});
    sandbox.add_runs("all", &[100.0], reference);
    let basis = "Medians of 1 to 5 runs, with 100 to 2,000 timed steps in a run. Runs spread by up to ±1.0%.";
    sandbox
        .burnmark("report all --format headline")
        .expect(0, &[basis]);
    sandbox.burnmark("report all --format html").expect(
        0,
        &[
            "2 passed the check, 1 ran as the reference",
            r#"<li class="faster"><strong>2.00×</strong> PyTorch</li>"#,
            r#"<li class="inconclusive"><strong>4.00×</strong> stock Burn, from one run</li>"#,
        ],
    );
    let flags = Vec::from_iter(
        csv_rows(&sandbox)
            .into_iter()
            .map(|row| row["too_few_steps_for_p99"].clone()),
    );
    assert_eq!(flags, ["true", "false", "true"]);
}
