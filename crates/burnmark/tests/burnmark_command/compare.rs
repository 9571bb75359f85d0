//! `burnmark compare`: verdicts, pairing, notes and the exit codes of the gate.

use crate::{
    records::{profile, steady},
    sandbox::{Output, Sandbox},
};
use serde_json::{Value, json};

const GATE: &str = "compare a b --fail-if-slower 5%";

/// Runs the gate on five steady runs at 1000 a second, against `b`.
fn gate(b: &[f64], changes: Value) -> Output {
    let sandbox = Sandbox::new();
    sandbox.add_runs("a", &steady(1000.0), json!({}));
    sandbox.add_runs("b", b, changes);
    sandbox.burnmark(GATE)
}

#[test]
fn each_verdict_has_its_exit_code() {
    gate(&steady(1200.0), json!({})).expect(0, &["1.20× 1.19 to 1.21 faster"]);
    gate(&steady(985.0), json!({})).expect(0, &["0.985×", "same", "pass:"]);
    gate(&steady(955.0), json!({}))
        .expect(0, &["0.944 to 0.966 slower", "not proved: ncf train"])
        .without("pass:");
    gate(&steady(800.0), json!({})).expect(
        1,
        &[
            "slower 12.0 ms*, 15.0 ms* Phase that moved: backward: 4.00 ms to 5.00 ms",
            "fail:",
        ],
    );
    gate(&[700.0, 1000.0, 900.0], json!({}))
        .expect(0, &["inconclusive", "may be up to 46% slower"]);
    gate(&[100.0], json!({})).expect(125, &["0.100× inconclusive", "two runs a side"]);
    gate(&[1000.0, 1000.0], json!({})).expect(0, &["same"]);
}

#[test]
fn the_operator_that_moved_is_named() {
    let sandbox = Sandbox::new();
    sandbox.add_runs(
        "a",
        &steady(1000.0),
        json!({"operator_profile": profile(2.0)}),
    );
    sandbox.add_runs(
        "b",
        &steady(800.0),
        json!({"operator_profile": profile(4.5)}),
    );
    (sandbox.burnmark("compare a b")).expect(0, &["linear in backward: 2.00 ms to 4.50 ms"]);
    (sandbox.burnmark("compare b a")).expect(0, &["linear in backward: 4.50 ms to 2.00 ms"]);
    sandbox
        .burnmark("compare a a")
        .expect(0, &[])
        .without("linear");
}

#[test]
fn without_the_gate_a_slower_cell_is_no_error() {
    let sandbox = Sandbox::new();
    sandbox.add_runs("a", &steady(1000.0), json!({}));
    sandbox.add_runs("b", &steady(500.0), json!({}));
    sandbox
        .burnmark("compare a b --format markdown")
        .expect(0, &["| 0.500× |", "| slower |"]);
    sandbox
        .burnmark("compare a b --fail-if-slower 5")
        .expect(2, &["as in 5%"]);
    sandbox
        .burnmark("compare a c")
        .expect(2, &["c: No such file"]);
    sandbox
        .burnmark("compare a c --fail-if-slower 5%")
        .expect(125, &["cannot judge"]);
}

#[test]
fn the_gate_allows_for_the_number_of_cells() {
    let doubtful = [905.0, 945.0, 925.0, 915.0, 935.0];
    gate(&doubtful, json!({})).expect(1, &[]);

    let sandbox = Sandbox::new();
    for batch in 1..=40 {
        let changes = json!({"settings": {"batch_size": batch}});
        let b = if batch == 7 { doubtful } else { steady(1000.0) };
        sandbox.add_runs("a", &steady(1000.0), changes.clone());
        sandbox.add_runs("b", &b, changes);
    }
    sandbox.burnmark(GATE).expect(0, &["slower", "of 40 cells"]);
}

#[test]
fn a_cell_that_broke_or_vanished_fails_the_gate() {
    let failed = json!({"status": "failed", "error": {"kind": "diverged", "message": "NaN loss"}});
    gate(&[1.0], failed.clone()).expect(1, &["failed in B", "B: NaN loss"]);
    gate(&steady(1000.0), json!({"workload": "resnet"}))
        .expect(1, &["missing in B", "missing in A"]);
    gate(&[1.0], json!({"status": "interrupted"})).expect(125, &["B has no finished record"]);

    let sandbox = Sandbox::new();
    for side in ["a", "b"] {
        sandbox.add_runs(side, &steady(1000.0), json!({}));
    }
    sandbox.add_runs("b", &steady(1000.0), json!({"implementation": "stock"}));
    sandbox.burnmark(GATE).expect(0, &["missing in A"]);
    sandbox
        .burnmark("compare b a --fail-if-slower 5%")
        .expect(1, &["cpu stock is missing in B"]);
    sandbox.add_runs("b", &[1.0], failed);
    sandbox
        .burnmark(GATE)
        .expect(1, &["cpu tuned is failed in B"]);
}

#[test]
fn differences_are_named_and_unlike_work_is_not_judged() {
    let cases = [
        (
            json!({"settings": {"batch_size": 16}}),
            125,
            "batch-size differs: 8 in A, 16 in B",
        ),
        (
            json!({"data": {"fingerprint": "bbbb"}}),
            125,
            "the data differs: ml-100k aaaa in A",
        ),
        (
            json!({"environment": {"cpu": "Other"}}),
            125,
            "the machine differs: Some CPU, 2 cores in A",
        ),
        (
            json!({"settings": {"precision": "f16"}}),
            1,
            "precision differs: f32 in A, f16 in B",
        ),
        (
            json!({"environment": {"cores": 4}}),
            125,
            "Some CPU, 2 cores in A, Some CPU, 4 cores in B",
        ),
        (
            json!({"environment": {"memory_bytes": 1_u64 << 35}}),
            125,
            "2 cores, 32 GiB in B",
        ),
        (
            json!({"settings": {"trace": true}}),
            125,
            "trace differs: false in A, true in B",
        ),
        (json!({"check": {"status": "skipped"}}), 1, "B: unchecked"),
        (
            json!({"device": {"backend": "wgpu", "software": true}}),
            1,
            "B: software adapter",
        ),
    ];
    for (changes, code, note) in cases {
        gate(&steady(500.0), changes).expect(code, &["0.500×", note]);
    }
    gate(&steady(1000.0), json!({})).without("differs");
}

#[test]
fn runs_taken_one_side_after_the_other_are_pointed_out() {
    gate(&steady(1000.0), json!({})).expect(0, &["the runs were not interleaved"]);
    let sandbox = Sandbox::new();
    for speed in steady(1000.0) {
        sandbox.add_runs("a", &[speed], json!({}));
        sandbox.add_runs("b", &[speed], json!({}));
    }
    sandbox.burnmark(GATE).expect(0, &[]).without("interleaved");
}

#[test]
fn two_backends_or_implementations_are_taken_from_one_folder() {
    let sandbox = Sandbox::new();
    sandbox.add_varied_runs();
    let compare = |sides: &str| sandbox.burnmark(&format!("compare --in all {sides}"));
    compare("stock tuned").expect(0, &["batch 64, cpu 200 samples/s 800 samples/s 5, 5 4.00×"]);
    compare("cpu cuda").expect(0, &["batch 512, tuned 1,200 samples/s 2,700 samples/s"]);
    compare("batch-size=8 batch-size=64").expect(0, &["2.00×", "batch-size differs"]);
    compare("pytorch,cuda tuned,cpu")
        .expect(0, &["only on the same real device"])
        .without("×");
    compare("cpu tuned").expect(2, &["select the same cell"]);
    compare("cpu metal").expect(2, &["`metal` matches no cell", "cuda tuned"]);
}

#[test]
fn a_copied_run_counts_once() {
    let sandbox = Sandbox::new();
    sandbox.add_runs("a", &steady(1000.0), json!({}));
    sandbox.add_runs("b/first", &[1000.0], json!({}));
    Output::of(&mut sandbox.program("/bin/cp", "-R b/first b/second")).expect(0, &[]);
    sandbox.burnmark(GATE).expect(125, &["5, 1"]);
}

#[test]
fn records_that_are_cut_short_or_still_running_leave_the_gate_unjudged() {
    for side in ["a", "b"] {
        let sandbox = Sandbox::new();
        sandbox.add_runs("a", &steady(1000.0), json!({}));
        sandbox.add_runs("b", &steady(1000.0), json!({}));
        sandbox.add_runs(
            &format!("{side}/late"),
            &[1.0; 3],
            json!({"status": "running"}),
        );
        sandbox
            .burnmark(GATE)
            .expect(125, &["it has 3 unfinished records"]);
        std::fs::remove_dir_all(sandbox.path(&format!("{side}/late"))).unwrap();
        sandbox.write(&format!("{side}/cut/record.json"), r#"{"schema": 1, "wo"#);
        sandbox
            .burnmark(GATE)
            .expect(125, &["it has 1 unreadable record"]);
    }
}

#[test]
fn the_answers_of_b_are_held_to_those_of_a_within_the_tolerance_of_their_arithmetic() {
    let compare = |digest: Value, settings: Value| {
        let sandbox = Sandbox::new();
        let own = json!({"outputs": [3.0, 4.0], "gradients": [3.0, 4.0]});
        let run = |digest, settings| json!({"check": {"digest": digest}, "settings": settings});
        sandbox.add_runs("a", &[1.0], run(own, json!({"seed": 1})));
        sandbox.add_runs("b", &[2.0], run(digest, settings));
        sandbox.burnmark("compare a b")
    };
    let (same_seed, off) = (json!({"seed": 1}), json!([3.0, 4.01]));
    compare(json!({"gradients": off}), same_seed.clone())
        .expect(0, &[])
        .without("answer");
    compare(
        json!({"outputs": off}),
        json!({"seed": 1, "precision": "bf16"}),
    )
    .expect(0, &[])
    .without("answer");
    for wrong in [off.clone(), json!([3.0, null]), json!([3.0])] {
        let output = compare(json!({"outputs": wrong}), same_seed.clone());
        output.expect(
            1,
            &[
                "fail: ncf train",
                "another answer in B",
                "in its outputs, where 1.0e-4",
            ],
        );
    }
    compare(json!({"gradients": [3.0, 4.1]}), same_seed.clone()).expect(1, &["in its gradients"]);
    compare(json!({}), same_seed).expect(0, &["answers not compared"]);
    for other in [
        json!({"seed": 2}),
        json!({"seed": 1, "batch_size": 4}),
        json!({"seed": 1, "accumulate": 2}),
    ] {
        compare(json!({"outputs": off}), other).expect(0, &["answers not compared"]);
    }
}

#[test]
fn markdown_gives_the_verdict_the_machine_and_both_versions() {
    let sandbox = Sandbox::new();
    for (side, speed, burn) in [("a", 1000.0, "0.22.1"), ("b", 500.0, "0.23.0")] {
        let environment = json!({"commit": format!("{side}123"), "burn_version": burn});
        sandbox.add_runs(side, &steady(speed), json!({"environment": environment}));
    }
    let output = sandbox
        .burnmark(&format!("{GATE} --format markdown"))
        .expect(1, &["geometric means"]);
    let opening = "- **fail: ncf train, ml-100k, batch 8, cpu tuned is more than 5.0% slower**\n\n\
        A is a (Burnmark at a123, Burn 0.22.1), and B is b (Burnmark at b123, Burn 0.23.0).\n\
        They ran on Some CPU, 2 cores.\n";
    assert!(output.stdout.starts_with(opening), "{}", output.stdout);
}
