//! The `textcnn` binary, as a user runs it.

use burnmark_core::testing::{self, Finished, assert_parity, metric, real_data, write_under};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_textcnn");
const SMALL: &str = "--filters 19 --windows 1,3 --seq-length 13";

/// 90 reviews in three classes, which one word each gives away, and vectors that tell those apart.
fn reviews() -> TempDir {
    let (folder, words) = (tempfile::tempdir().unwrap(), ["Awful", "okay", "great"]);
    let row = |at: usize| {
        format!(
            "\"film {}, {}{}!\",{}\n",
            at % 7,
            "very ".repeat(at % 4),
            words[at % 3],
            ["low", "mid", "top"][at % 3]
        )
    };
    write_under(
        folder.path(),
        "reviews.csv",
        format!("text,label\n{}", String::from_iter((0..90).map(row))),
    );
    write_under(
        folder.path(),
        "glove.txt",
        "awful 2 0 0\nokay 0 2 0\ngreat 0 0 2\n",
    );
    folder
}

fn run(folder: &TempDir, flags: &str) -> Finished {
    let flags =
        format!("--backend cpu --data reviews.csv --batch-size 8 --learning-rate 0.02 {flags}");
    Finished::run(testing::workload(BINARY, &flags).current_dir(folder))
}

#[test]
fn cpu_matches_pytorch() {
    assert_parity(
        BINARY,
        &format!("{SMALL} --width 21 --batch-size 7 --accumulate 2"),
        "cpu",
        "textcnn_twin.py",
    );
}

#[test]
fn a_step_on_a_gpu_keeps_to_its_launches() {
    testing::assert_launches_within(
        BINARY,
        "--width 8 --filters 4 --seq-length 8 --batch-size 4",
        84,
    );
}

#[test]
fn folds_test_every_text_once_and_a_folds_checkpoint_keeps_its_test() {
    let folder = reviews();
    let record = run(
        &folder,
        &format!("{SMALL} --width 10 --folds 3 --epochs 3 --checkpoint-dir saved"),
    )
    .checked();
    let folds = [1, 2, 3].map(|it| metric(&record, &format!("fold {it}"), "accuracy"));
    let mean = record.best.as_ref().unwrap();
    assert_eq!(
        (&*mean.split, mean.examples, record.evaluations.len()),
        ("mean of 3 folds", 90, 4)
    );
    let [accuracy, deviation, optimistic] =
        ["accuracy", "accuracy_deviation", "best_on_test_accuracy"]
            .map(|it| mean.metrics[it].unwrap());
    let squares: f64 = folds.iter().map(|it| (it - accuracy).powi(2)).sum();
    assert!(
        (accuracy - folds.iter().sum::<f64>() / 3.0).abs() < 1e-12
            && (deviation - (squares / 2.0).sqrt()).abs() < 1e-12
    );
    assert!(accuracy > 0.7 && optimistic >= accuracy, "{mean:?}");

    let again = run(&folder, "--mode eval --checkpoint-dir saved/fold-2").checked();
    assert!((metric(&again, "test", "loss") - metric(&record, "fold 2", "loss")).abs() < 1e-6);
    run(&folder, "--folds 3 --model saved/fold-2").assert_refused(2, &["has seen"]);
    run(&folder, "--folds 100").assert_refused(2, &["90 texts", "--folds"]);
}

#[test]
fn frozen_vectors_stay_as_the_file_has_them() {
    let folder = reviews();
    for (flag, stay) in [("--freeze-vectors", true), ("", false)] {
        let saved = tempfile::tempdir().unwrap();
        let flags = format!(
            "{SMALL} --vectors glove.txt --epochs 3 {flag} --checkpoint-dir {}",
            saved.path().display()
        );
        assert!(metric(&run(&folder, &flags).checked(), "test", "accuracy") > 0.8);
        let weights = testing::last_weights(saved.path());
        assert_eq!(weights.windows(3).any(|it| it == [0.0, 2.0, 0.0]), stay);
    }
}

#[test]
fn the_polarity_files_are_read_whole() {
    let Some(data) = real_data("rt-polaritydata") else {
        return;
    };
    let mut command = testing::workload(BINARY, "--backend cpu --width 4 --filters 2 --steps 1");
    let data = Finished::run(command.arg("--data").arg(data))
        .checked()
        .data
        .unwrap();
    assert_eq!(
        data.train_examples.unwrap() + data.eval_examples.unwrap(),
        2 * 5331
    );
}

#[test]
fn ranks_end_with_the_weights_of_one_process() {
    if testing::has_mpi(BINARY) {
        let folder = reviews();
        let data = folder.path().join("reviews.csv");
        let flags = format!(
            "{SMALL} --width 6 --dropout 0 --epochs 1 --global-batch-size 10 --data {}",
            data.display()
        );
        testing::assert_ranks_match_one_process(BINARY, &flags);
    }
}
