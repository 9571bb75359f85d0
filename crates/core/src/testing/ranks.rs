//! Workloads under `mpirun`.

use super::{Finished, last_weights, metric, skip, succeed, workload};
use crate::{check::relative_error, record::Record};
use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

/// Whether a workload was built with the `mpi` feature. Tests of ranks are skipped without it.
pub fn has_mpi(binary: &str) -> bool {
    let has_it = succeed(Command::new(binary).arg("--version")).contains("MPI");
    if !has_it {
        skip("this build has no MPI");
    }
    has_it
}

/// `command` on several ranks of this host, which talk through shared memory alone.
pub fn on_ranks(ranks: usize, command: &Command) -> Command {
    let mut mpirun = Command::new("mpirun");
    mpirun.args(
        "--allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader -np".split(' '),
    );
    mpirun
        .arg(ranks.to_string())
        .arg(command.get_program())
        .args(command.get_args());
    mpirun.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    mpirun.env(
        "GLOO_SOCKET_IFNAME",
        if cfg!(target_os = "macos") {
            "lo0"
        } else {
            "lo"
        },
    );
    mpirun
}

/// Holds a `fit` on two and three ranks to the same in one process: its weights, its count of
/// examples and its scores. `flags` must turn dropout off and state the global batch size.
pub fn assert_ranks_match_one_process(binary: &str, flags: &str) {
    let fit = |ranks: usize, more: &str| {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let mut command = workload(binary, &format!("{flags} {more} --backend cpu --no-check"));
        command.arg("--checkpoint-dir").arg(folder.path());
        let record = Finished::run(&mut on_ranks(ranks, &command)).ok();
        assert_eq!(record.ranks as usize, ranks);
        (last_weights(folder.path()), record.evaluations)
    };
    let (expected, scores) = fit(1, "");
    // The yardstick is what training does to the weights, which is little beside their size.
    let (untrained, _) = fit(1, "--learning-rate 1e-20");
    let learned = relative_error(&untrained, &expected, 0.0);
    for ranks in [2, 3] {
        let (weights, evaluations) = fit(ranks, "");
        let error = relative_error(&weights, &expected, 0.0) / learned;
        eprintln!("{ranks} ranks differ by {error:.1e} of the change in the weights");
        assert!(error < 1e-3);
        assert_eq!(evaluations.len(), scores.len());
        for (shared, alone) in evaluations.iter().zip(&scores) {
            assert_eq!(
                (shared.examples, shared.update),
                (alone.examples, alone.update)
            );
            for (name, value) in &alone.metrics {
                let difference =
                    shared.metrics[name].unwrap_or_default() - value.unwrap_or_default();
                assert!(difference.abs() < 1e-3, "{shared:?} and {alone:?}");
            }
        }
    }
}

/// Holds a `fit` on two stages to the same in one process, which takes the batch in as many parts, and
/// scores the stages' checkpoint in one process. `flags` must turn dropout off. Gives the stages' record.
pub fn assert_stages_match_one_process(binary: &str, model: &str, flags: &str) -> Record {
    let fit = |ranks: usize, more: &str| {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let mut command = workload(
            binary,
            &format!("--backend cpu --model {model} --epochs 1 {flags} {more} --checkpoint-dir"),
        );
        let record = Finished::run(&mut on_ranks(ranks, command.arg(folder.path()))).checked();
        (last_weights(folder.path()), record, folder)
    };
    let (expected, ..) = fit(1, "--batch-size 2 --accumulate 4");
    let (untrained, ..) = fit(1, "--batch-size 2 --accumulate 4 --learning-rate 1e-20");
    let (weights, record, folder) = fit(2, "--batch-size 8 --pipeline-stages 2 --micro-batches 4");
    let error =
        relative_error(&weights, &expected, 0.0) / relative_error(&untrained, &expected, 0.0);
    eprintln!("two stages differ by {error:.1e} of the change in the weights");
    assert!(error < 1e-3);

    let mut alone = workload(
        binary,
        &format!("--backend cpu --mode eval {flags} --checkpoint-dir"),
    );
    let alone = Finished::run(alone.arg(folder.path())).checked();
    let split = &alone.evaluations[0].split;
    assert!((metric(&alone, split, "loss") - metric(&record, split, "loss")).abs() < 1e-4);
    record
}

/// Starts `mpirun`, kills its last rank once `checkpoints` holds one, and waits for it to fail.
pub fn kill_a_rank_at_the_first_checkpoint(mpirun: &mut Command, checkpoints: &Path) {
    let mut mpirun = mpirun
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("mpirun starts");
    let deadline = Instant::now() + Duration::from_secs(120);
    while !checkpoints.join("last.safetensors").exists() {
        assert!(Instant::now() < deadline && matches!(mpirun.try_wait(), Ok(None)));
        std::thread::sleep(Duration::from_millis(1));
    }
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", mpirun.id()))
        .expect("Linux lists children");
    let rank = children
        .split_whitespace()
        .last()
        .and_then(|it| it.parse().ok());
    // SAFETY: `kill` takes no pointers, and the process is a child of our mpirun.
    unsafe { libc::kill(rank.expect("mpirun has ranks"), libc::SIGKILL) };
    assert!(!mpirun.wait().expect("mpirun ends").success());
}
