//! A workload that the runner has never heard of, known by what it says of itself.

use crate::{records::steady, sandbox::Sandbox};
use burnmark_core::{About, metrics::Metric};
use serde_json::json;

fn about() -> About {
    About::model(
        "tokens",
        [Metric::loss("perplexity"), Metric::share("bleu")],
    )
    .label("beam", "beam of {}")
    .speed_settings(&["shards"])
    .output_settings(&["sample_file"])
    .recipe_settings(&["smoothing"])
    .phases(&["tokenise", "pad"])
    .twins(&["jax"])
}

#[test]
fn a_record_brings_its_own_labels_settings_metrics_phases_and_twins() {
    let sandbox = Sandbox::new();
    let evaluations = [1, 2]
        .map(|epoch| json!({"epoch": epoch, "metrics": {"bleu": 0.25, "perplexity": 8 / epoch}}));
    let runs = [
        ("tuned", 1, "a", 100.0),
        ("tuned", 2, "a", 300.0),
        ("tuned", 2, "b", 300.0),
        ("jax", 2, "a", 600.0),
    ];
    for (implementation, shards, file, speed) in runs {
        let changes = json!({
            "about": about(), "implementation": implementation, "evaluations": evaluations,
            "settings": {"beam": 4, "shards": shards, "sample_file": file},
            "measurement": {"phases_ms": {"pad": 1.0, "tokenise": 1.0}},
        });
        sandbox.add_runs("all", &steady(speed), changes);
    }
    sandbox.burnmark("report all --format markdown").expect(
        0,
        &[
            "| ncf train, beam of 4, ml-100k | cpu tuned, batch 8, shards 2 | 300 samples/s | 40.0 ms\\* | 64.0 MiB | 0.500× jax |",
            "| cpu tuned, batch 8, shards 2 | 10 |",
            "perplexity 4.0000, bleu 0.2500",
        ],
    );
    let phases = r#">tokenise</li><li class="n1">pad</li><li class="n2">forward<"#;
    (sandbox.burnmark("report all --format html")).expect(0, &[phases, "perplexity against epoch"]);
}

#[test]
fn a_suite_asks_each_workload_and_keeps_the_answer_for_a_run_that_left_no_record() {
    let sandbox = Sandbox::new();
    sandbox.write("bin/alpha.json", json!(about()).to_string());
    let suite = "repeats = 1\n[[benchmark]]\nworkload = 'alpha'\nimplementation = 'jax'\n\
                 behave = 'usage'\nbeam = 2\nsmoothing = 0.1\nsample-file = 'x'";
    sandbox
        .run(suite, "")
        .expect(1, &["alpha, beam of 2, behave usage: cpu jax"]);
    assert_eq!(sandbox.values("--export").len(), 1);
    let record = &sandbox.records()[0];
    assert_eq!(record.about, Some(about()));
    assert!(
        !record
            .suite
            .as_ref()
            .unwrap()
            .cell
            .contains_key("sample_file")
    );
}
