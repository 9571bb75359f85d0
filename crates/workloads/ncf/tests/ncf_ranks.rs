//! `ncf` under `mpirun`. All but one test need a build with `--features burnmark-harness/mpi`.

use burnmark_core::{
    record::{Record, Status},
    testing::{
        Finished, assert_ranks_match_one_process, has_mpi, kill_a_rank_at_the_first_checkpoint,
        last_weights, on_ranks, real_data, succeed, twin, workload,
    },
};
use serde_json::Value;
use std::{collections::BTreeSet, fs, process::Command};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_ncf");

/// A folder with 30 users' ratings, which make 1350 examples, and the flags of a small model on them.
fn small() -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let line = |at: usize| {
        format!(
            "{}\t{}\t5\t{at}\n",
            at / 10,
            (at / 10 * 3 + at % 10 * 7) % 90
        )
    };
    let path = folder.path().join("u.data");
    fs::write(&path, String::from_iter((0..300).map(line))).unwrap();
    let flags = format!(
        "--data {} --factors 8 --layers 16,8 --valid-negative 20",
        path.display()
    );
    (folder, flags)
}

fn ncf(ranks: usize, flags: &str) -> Command {
    on_ranks(ranks, &workload(BINARY, &format!("--backend cpu {flags}")))
}

#[test]
fn compression_that_makes_no_sense_is_refused() {
    for how in ["zip", "topk", "topk:0", "topk:1.5", "topk:0,1"] {
        Finished::run(&mut workload(BINARY, &format!("--compress {how}")))
            .assert_refused(2, &["--compress", "topk:"]);
    }
}

/// 71 divides among neither two nor three ranks, and leaves one example for the last update.
#[test]
fn ranks_end_with_the_weights_of_one_process() {
    if has_mpi(BINARY) {
        let (_folder, flags) = small();
        assert_ranks_match_one_process(
            BINARY,
            &format!("{flags} --dropout 0 --global-batch-size 71 --epochs 2"),
        );
    }
}

#[test]
fn rank_0_reports_the_total_and_each_rank() {
    if !has_mpi(BINARY) {
        return;
    }
    let (_folder, flags) = small();
    for (how, bytes_per_weight) in [
        ("none", 4.0..=4.0),
        ("f16", 2.0..=2.0),
        ("topk:0.1", 0.4..=0.85),
    ] {
        let finished = Finished::run(&mut ncf(
            2,
            &format!(
                "{flags} --batch-size 50 --accumulate 2 --steps 5 --trace --json --compress {how}"
            ),
        ));
        let record = finished.checked();
        assert_eq!(
            serde_json::from_str::<Record>(&finished.stdout()).unwrap(),
            record
        );
        let train = &record.measurements[0];
        assert_eq!((train.work, train.by_rank.len()), (5 * 200, 2));
        for rank in &train.by_rank {
            let weights = record.model.as_ref().unwrap().parameters;
            assert!(
                bytes_per_weight
                    .contains(&(rank.communication_bytes as f64 / (5 * weights) as f64)),
                "{how}: {rank:?}"
            );
            assert_eq!(rank.latency_ms.as_ref().unwrap().count, 5);
            assert!(rank.communication_s > 0.0 && rank.wait_s > 0.0);
        }
        let trace: Value =
            serde_json::from_slice(&fs::read(finished.folder.path().join("trace.json")).unwrap())
                .unwrap();
        let exchanges = trace["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["name"] == "communication");
        assert_eq!(
            BTreeSet::from_iter(exchanges.map(|it| it["pid"].as_u64().unwrap())),
            [1, 2].into()
        );
    }
}

#[test]
fn every_kind_of_loop_ends_on_all_ranks_together() {
    if !has_mpi(BINARY) {
        return;
    }
    let (_folder, flags) = small();
    for run in [
        "--seconds 0.2 --pipelined",
        "--mode infer --seconds 0.2",
        "--epochs 1 --pipelined",
        "--steps 3 --precision f16 --compress f16",
    ] {
        Finished::run(&mut ncf(
            3,
            &format!("{flags} --batch-size 40 --no-check {run}"),
        ))
        .ok();
    }
}

#[test]
fn a_failure_of_one_rank_ends_all_and_is_told_once() {
    if !has_mpi(BINARY) {
        return;
    }
    let (folder, flags) = small();
    for (second, phrase) in [
        ("--data missing", "rank 1: missing"),
        (
            "--dropout 0.1",
            "rank 1 differs from rank 0 in its --dropout",
        ),
    ] {
        let out = tempfile::tempdir_in(&folder).unwrap();
        let mut command = ncf(1, &format!("{flags} --out {}", out.path().display()));
        command
            .args([":", "-np", "1", BINARY])
            .args(format!("--backend cpu {flags} {second}").split(' '));
        let finished = Finished {
            output: command.output().unwrap(),
            folder: out,
        };
        finished.assert_refused(2, &[phrase]);
        assert_eq!(finished.stderr().matches(phrase).count(), 1);
        assert_eq!(finished.record().status, Status::Failed);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_killed_rank_ends_the_run_which_resumes_to_the_same_weights() {
    if !has_mpi(BINARY) {
        return;
    }
    let (folder, flags) = small();
    let [whole, cut] = ["whole", "cut"].map(|name| folder.path().join(name));
    let fit = |checkpoints| {
        let mut command = ncf(
            2,
            &format!("{flags} --batch-size 50 --epochs 12 --compress topk:0.1 --no-check --resume"),
        );
        command.arg("--checkpoint-dir").arg(checkpoints);
        command
    };
    Finished::run(&mut fit(&whole)).ok();

    let mut killed = fit(&cut);
    killed.arg("--out").arg(folder.path().join("out"));
    kill_a_rank_at_the_first_checkpoint(&mut killed, &cut);

    let resumed = Finished::run(&mut fit(&cut));
    assert!(resumed.ok().measurements[0].work > 0);
    assert!(!resumed.stderr().contains("after update 0 "));
    assert!(last_weights(&cut) == last_weights(&whole));
}

#[test]
fn two_ranks_learn_ml_100k_with_each_compression() {
    let Some(data) = real_data("movielens/ml-100k").filter(|_| has_mpi(BINARY)) else {
        return;
    };
    for (how, least) in [("none", 0.62), ("f16", 0.62), ("topk:0.1", 0.58)] {
        let mut command = ncf(
            2,
            &format!("--epochs 8 --global-batch-size 2048 --target {least} --compress {how}"),
        );
        let record = Finished::run(command.arg("--data").arg(&data)).checked();
        assert!(
            record.target.unwrap().reached_s.is_some(),
            "{how}: {:?}",
            record.best
        );
    }
}

#[test]
fn the_twin_runs_on_as_many_ranks() {
    if !has_mpi(BINARY) {
        return;
    }
    let (folder, flags) = small();
    let export = folder.path().join("export");
    succeed(
        ncf(
            2,
            &format!("{flags} --batch-size 50 --accumulate 2 --steps 3 --export"),
        )
        .arg(&export),
    );
    let record = Finished::run(&mut on_ranks(2, &twin("ncf_twin.py", &export))).checked();
    assert_eq!((record.ranks, record.measurements[0].work), (2, 3 * 200));
}
