//! The `vrd` binary, as a user runs it.

use burnmark_core::testing::{self, Finished, assert_parity, metric, write_under};
use serde_json::json;
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_vrd");

/// A cup is on the table whenever it is higher in the picture, and under it otherwise.
fn kitchens(last_predicate: usize) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let scene = |at: usize| {
        let (top, predicate) = (10 + at % 7 + at % 2 * 100, at % 2 * last_predicate);
        let relation = json!({
            "predicate": predicate,
            "subject": {"category": 0, "bbox": [top, top + 20, 30, 50]},
            "object": {"category": 1, "bbox": [50, 90, 10, 90]},
        });
        (format!("{at}.jpg"), json!([relation]))
    };
    let scenes = |count| json!(serde_json::Map::from_iter((0..count).map(scene)));
    for (name, content) in [
        ("objects", json!(["cup", "table"])),
        ("predicates", json!(["on", "under"])),
        ("annotations_train", scenes(60)),
        ("annotations_test", scenes(10)),
    ] {
        write_under(
            folder.path(),
            &format!("json_dataset/{name}.json"),
            content.to_string(),
        );
    }
    folder
}

fn run(folder: &TempDir, flags: &str) -> Finished {
    Finished::run(testing::workload(BINARY, &format!("--backend cpu {flags}")).current_dir(folder))
}

#[test]
fn cpu_matches_pytorch() {
    assert_parity(
        BINARY,
        "--image-size 64 --batch-size 7 --learning-rate 1e-5",
        "cpu",
        "vrd_twin.py",
    );
}

#[test]
fn only_the_picture_solves_the_synthetic_scenes() {
    let recall = |flags: &str| {
        let record = run(
            &tempfile::tempdir().unwrap(),
            &format!("--epochs 6 --no-check {flags}"),
        )
        .ok();
        metric(&record, "test", "predicate_recall")
    };
    assert!(recall("--image-size 32") > 0.9);
    assert!(recall("--branches words,boxes") < 0.5);
}

#[test]
fn a_step_on_a_gpu_keeps_to_its_launches() {
    testing::assert_launches_within(BINARY, "--branches words,boxes --batch-size 4", 76);
}

#[test]
fn boxes_alone_tell_on_from_under_and_a_checkpoint_keeps_its_branches() {
    let folder = kitchens(1);
    run(
        &folder,
        "--data . --branches boxes --epochs 4 --batch-size 8 --checkpoint-dir saved",
    )
    .checked();
    let eval = run(&folder, "--data . --mode eval --checkpoint-dir saved").checked();
    assert_eq!(metric(&eval, "test", "predicate_recall"), 1.0);
}

#[test]
fn bad_data_is_refused() {
    run(&kitchens(1), "--data .").assert_refused(2, &[".jpg", "--branches"]);
    run(&kitchens(2), "--data . --branches boxes")
        .assert_refused(2, &["annotations_", "1.jpg", "predicates.json"]);
}
