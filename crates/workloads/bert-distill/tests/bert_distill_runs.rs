//! `bert-distill` as users run it.

use burnmark_core::testing::{Finished, assert_parity, workload, write_under};
use std::{fs, path::Path};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_bert-distill");
const TWIN: &str = "bert_distill_twin.py";
const SMALL: &str = "--seq-length 16 --batch-size 3";

fn run_in(folder: &Path, binary: &Path, flags: &str) -> Finished {
    let mut command = workload(binary.to_str().unwrap(), flags);
    Finished::run(command.args(["--backend", "cpu"]).current_dir(folder))
}

#[test]
fn soft_and_hard_labels_match_pytorch() {
    let flags = format!("{SMALL} --teacher tiny --task mnli --temperature 2.5 --hard-weight 0.3");
    assert_parity(BINARY, &flags, "cpu", TWIN);
}

#[test]
fn hidden_states_of_a_deeper_wider_teacher_match_pytorch() {
    let flags = format!("{SMALL} --teacher tinybert --soft-weight 0 --hidden-weight 0.7");
    assert_parity(BINARY, &flags, "cpu", TWIN);
}

#[test]
fn attention_scores_match_pytorch() {
    let flags = format!("{SMALL} --teacher tiny --soft-weight 0 --attention-weight 50");
    assert_parity(BINARY, &flags, "cpu", TWIN);
}

#[test]
fn all_losses_together_match_pytorch_on_wgpu() {
    let losses = "--hard-weight 0.5 --hidden-weight 1 --attention-weight 1";
    assert_parity(
        BINARY,
        &format!("{SMALL} --teacher tiny {losses}"),
        "wgpu",
        TWIN,
    );
}

/// A `teacher` that has learned the task in `true/`. In `false/`, every training label is wrong.
fn project() -> TempDir {
    let project = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| write_under(project.path(), name, text);
    write(
        "words/vocab.txt",
        "[PAD] [UNK] [CLS] [SEP] well no yes".replace(' ', "\n"),
    );
    for (name, count, flip) in [
        ("true/train", 96, 0),
        ("true/dev", 10, 0),
        ("false/train", 96, 1),
        ("false/dev", 10, 0),
    ] {
        let row = |index: usize| {
            let word = ["no", "yes"][index % 2];
            format!(
                "{}{word} {word}\t{}\n",
                "well ".repeat(index % 5),
                (index + flip) % 2
            )
        };
        let rows: String = (0..count).map(row).collect();
        write(&format!("{name}.tsv"), format!("sentence\tlabel\n{rows}"));
    }
    let flags = "--data true --tokenizer words --epochs 3 --batch-size 8 --learning-rate 1e-3 --checkpoint-dir teacher";
    run_in(
        project.path(),
        &Path::new(BINARY).with_file_name("bert-glue"),
        flags,
    )
    .ok();
    project
}

#[test]
fn the_student_learns_from_the_teacher_alone_and_is_saved_alone() {
    let project = project();
    let flags = "--data false --teacher teacher --epochs 4 --batch-size 8 --learning-rate 1e-3";
    for (folder, more) in [
        ("soft", ""),
        ("both", "--hidden-weight 0.1 --attention-weight 0.1"),
    ] {
        let flags = format!("{flags} {more} --checkpoint-dir {folder}");
        let fit = run_in(project.path(), Path::new(BINARY), &flags);
        assert_eq!(fit.checked().best.unwrap().metrics["accuracy"], Some(1.0));
        let table = fs::read_to_string(fit.folder.path().join("distillation.csv")).unwrap();
        let rows = Vec::from_iter(table.lines());
        assert!(rows[0].starts_with("model,accuracy,loss,parameters,size_mib,batch_p50_ms"));
        assert!(rows[1].starts_with("teacher,1.0000,") && rows[2].starts_with("student,1.0000,"));

        let size = |folder: &str| {
            project
                .path()
                .join(folder)
                .join("model.safetensors")
                .metadata()
                .unwrap()
                .len()
        };
        assert_eq!(size(folder), size("teacher"), "both are the tiny preset");
        let flags = format!("--mode eval --data true --model {folder}");
        let again = run_in(
            project.path(),
            &Path::new(BINARY).with_file_name("bert-glue"),
            &flags,
        );
        assert_eq!(again.ok().best.unwrap().metrics["accuracy"], Some(1.0));
    }
}

#[test]
fn models_that_do_not_fit_are_refused_before_training() {
    let project = project();
    let path = |name: &str| project.path().join(name);
    fs::create_dir(path("cased")).unwrap();
    for file in ["config.json", "model.safetensors"] {
        fs::copy(path("teacher").join(file), path("cased").join(file)).unwrap();
    }
    let filling = String::from_iter((7..30_522).map(|word| format!(" word{word}")));
    fs::write(
        path("cased/vocab.txt"),
        format!("[PAD] [UNK] [CLS] [SEP] Well No Yes{filling}").replace(' ', "\n"),
    )
    .unwrap();

    for (flags, phrases) in [
        (
            "--teacher teacher --model cased",
            &["vocabulary", "differs"][..],
        ),
        (
            "--teacher teacher --model tinybert --hidden-weight 1",
            &["4 layers to divide the teacher's 2"],
        ),
        (
            "--teacher tinybert --attention-weight 1",
            &["has 2 and the teacher 12"],
        ),
        ("--teacher tiny --soft-weight 0", &["weight 0"]),
        (
            "--teacher tiny --tokenizer words --data true --epochs 1",
            &["no trained head", "bert-glue"],
        ),
    ] {
        run_in(project.path(), Path::new(BINARY), flags).assert_refused(2, phrases);
    }
}

#[test]
fn a_loss_without_gradients_is_not_called_checked() {
    let run = |weight: &str| {
        let flags = format!("{SMALL} --teacher tiny --steps 1 --soft-weight {weight}");
        run_in(Path::new("."), Path::new(BINARY), &flags)
    };
    run("1e-300").assert_unchecked("they all vanish");
    run("1e-9").checked();
}
