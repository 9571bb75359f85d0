//! BERT under `mpirun`. It needs a build with `--features burnmark-harness/mpi`.

use burnmark_core::{
    check::relative_error,
    testing::{self, Finished, assert_ranks_match_one_process, has_mpi},
};

const BINARY: &str = env!("CARGO_BIN_EXE_bert-glue");

#[test]
fn ranks_end_with_the_weights_of_one_process() {
    if has_mpi(BINARY) {
        let model = "--model tiny --seq-length 16 --dropout 0 --learning-rate 1e-4";
        let run = "--max-examples 41 --global-batch-size 10 --accumulate 2 --epochs 1";
        assert_ranks_match_one_process(BINARY, &format!("{model} {run}"));
    }
}

#[test]
fn two_stages_end_with_the_weights_of_the_unsplit_model_and_save_all_of_them() {
    if !has_mpi(BINARY) {
        return;
    }
    let model = "--backend cpu --seq-length 16 --dropout 0 --max-examples 24 --batch-size 8";
    let fit = |ranks: usize, more: &str| {
        let folder = tempfile::tempdir().unwrap();
        let mut command = testing::workload(
            BINARY,
            &format!("{model} --model tiny --epochs 1 {more} --checkpoint-dir"),
        );
        let record =
            Finished::run(&mut testing::on_ranks(ranks, command.arg(folder.path()))).checked();
        (testing::last_weights(folder.path()), record, folder)
    };
    let (expected, ..) = fit(1, "--learning-rate 1e-4");
    let learned = relative_error(&fit(1, "--learning-rate 1e-20").0, &expected, 0.0);
    let (weights, record, folder) = fit(
        2,
        "--learning-rate 1e-4 --pipeline-stages 2 --micro-batches 4",
    );
    assert!(relative_error(&weights, &expected, 0.0) < 1e-3 * learned);

    let figures = &record.measurements[0].figures;
    assert_eq!(figures["ideal_idle_share"], 0.2);
    let held = figures
        .iter()
        .filter(|it| it.0.starts_with("parameters_of_stage"));
    assert_eq!(held.map(|it| it.1).sum::<f64>(), expected.len() as f64);

    let mut alone = testing::workload(BINARY, &format!("{model} --mode eval --checkpoint-dir"));
    let alone = Finished::run(alone.arg(folder.path())).checked();
    let split = &alone.evaluations[0].split;
    assert_eq!(
        testing::metric(&alone, split, "accuracy"),
        testing::metric(&record, split, "accuracy")
    );
}

#[test]
fn stages_without_their_ranks_are_refused() {
    Finished::run(&mut testing::workload(
        BINARY,
        "--backend cpu --model tiny --pipeline-stages 2",
    ))
    .assert_refused(2, &["mpirun -np 2"]);
}
