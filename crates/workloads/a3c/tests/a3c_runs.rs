//! The `a3c` binary, as a user runs it.

use burnmark_core::testing::{self, Finished, assert_parity, metric};

const BINARY: &str = env!("CARGO_BIN_EXE_a3c");

fn run(flags: &str) -> Finished {
    Finished::run(&mut testing::workload(
        BINARY,
        &format!("--backend cpu {flags}"),
    ))
}

#[test]
fn both_networks_match_pytorch() {
    for flags in [
        "--observation 84 --batch-size 5",
        "--observation 10 --batch-size 15 --algorithm ga3c",
    ] {
        assert_parity(BINARY, flags, "cpu", "a3c_twin.py");
    }
}

#[test]
fn a_step_on_a_gpu_keeps_to_its_launches() {
    testing::assert_launches_within(BINARY, "--observation 10 --batch-size 10", 50);
}

#[test]
fn an_untrained_policy_scores_as_random_play() {
    let score = metric(
        &run("--mode eval --episodes 2000").checked(),
        "validation",
        "score",
    );
    assert!((score - 0.52).abs() < 0.1, "{score}");
}

#[test]
fn both_algorithms_learn() {
    for algorithm in ["a3c", "ga3c"] {
        let record = run(&format!(
            "--algorithm {algorithm} --epochs 1 --epoch-frames 60000"
        ))
        .checked();
        let score = metric(&record, "validation", "score");
        assert!(score > 1.0, "{algorithm}: {score}");
    }
}

#[test]
fn games_in_step_have_no_lag_and_one_batch_size() {
    let record = run("--observation 10 --batch-size 40 --steps 3").checked();
    let figures = |name: &str| {
        &record
            .measurements
            .iter()
            .find(|it| it.name == name)
            .unwrap()
            .figures
    };
    assert_eq!(
        (
            figures("play")["policy_lag"],
            figures("predict")["batch_size"]
        ),
        (0.0, 8.0)
    );
}

#[test]
fn what_it_cannot_run_is_refused() {
    run("--data games").assert_refused(2, &["--data"]);
    run("--algorithm ga3c --rollout 1 --batch-size 100000")
        .assert_refused(2, &["actors", "--rollout"]);
}
