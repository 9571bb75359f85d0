//! The examples of docs/adding-a-benchmark.md, run as their readers would.

use burnmark_core::testing::{Finished, succeed, workload};
use std::process::Command;

pub fn example(name: &str, flags: &str) -> Command {
    let tests = std::env::current_exe().unwrap();
    let path = tests
        .parent()
        .unwrap()
        .with_file_name("examples")
        .join(name);
    assert!(path.exists(), "add --examples to build {}", path.display());
    workload(path.to_str().unwrap(), &format!("--backend cpu {flags}"))
}

#[test]
fn the_kernel_example_passes_its_check() {
    Finished::run(&mut example("softmax", "--rows 8 --steps 2")).checked();
}

#[test]
fn the_model_example_has_every_mode_checkpoints_and_an_export() {
    let run = |flags: &str| Finished::run(&mut example("regression", flags));
    for mode in ["train", "infer", "eval"] {
        let steps = if mode == "eval" { "" } else { "--steps 2" };
        let record = run(&format!("--mode {mode} {steps}")).checked();
        assert_eq!(record.measurements[0].name, mode);
    }

    let folder = tempfile::tempdir().unwrap();
    let saving = format!("--checkpoint-dir {}/saved", folder.path().display());
    run(&format!("--epochs 1 {saving}")).checked();
    let resumed = run(&format!("--epochs 3 {saving} --resume")).checked();
    assert_eq!(resumed.evaluations, run("--epochs 3").checked().evaluations);

    let export = folder.path().join("export");
    succeed(example("regression", "--steps 2 --export").arg(&export));
    for file in ["export.json", "weights.safetensors", "batches.safetensors"] {
        assert!(export.join(file).exists(), "{file}");
    }
}

#[test]
fn a_target_for_a_falling_loss_is_reached_from_above() {
    let run =
        |target: &str| Finished::run(&mut example("regression", &format!("--target {target}")));
    let record = run("0.02").checked();
    assert!(record.target.unwrap().reached_s.is_some());
    assert!(record.best.unwrap().metrics["loss"].unwrap() <= 0.02);
    assert!(run("0").checked().target.unwrap().reached_s.is_none());
    run("-1").assert_refused(2, &["--target -1", "0 or more"]);
}
