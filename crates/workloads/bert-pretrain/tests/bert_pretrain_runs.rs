//! `bert-pretrain` as users run it.

use burnmark_core::{
    record::Evaluation,
    testing::{
        Finished, assert_parity, last_weights, python, real_data, succeed, workload, write_under,
    },
};
use std::{fs, path::Path, process::Command};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_bert-pretrain");
const TWIN: &str = "bert_pretrain_twin.py";
const WORDS: [&str; 6] = ["red", "green", "blue", "one", "two", "three"];

fn command_in(folder: &Path, binary: &str, flags: &str) -> Command {
    let mut command = workload(binary, &format!("--backend cpu {flags}"));
    command.current_dir(folder);
    command
}

fn run_in(folder: &Path, flags: &str) -> Finished {
    Finished::run(&mut command_in(folder, BINARY, flags))
}

fn metric(evaluation: &Evaluation, name: &str) -> f64 {
    evaluation.metrics[name].unwrap()
}

/// A tokenizer in `words/`, and in `text/` documents that each repeat one word.
fn project() -> TempDir {
    let project = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| write_under(project.path(), name, text);
    // Synthetic text, on which the other programs try a model, needs more words than this corpus.
    let spare = ('a'..='h').flat_map(|one| ('a'..='h').map(move |two| format!(" word{one}{two}")));
    let vocabulary = format!(
        "[PAD] [UNK] [CLS] [SEP] [MASK] {}{}",
        WORDS.join(" "),
        String::from_iter(spare)
    );
    write("words/vocab.txt", vocabulary.replace(' ', "\n"));
    let documents =
        |sentences| WORDS.map(|word| format!("{word} {word} {word}\n").repeat(sentences));
    write("text/train.txt", documents(40).join("\n"));
    write("text/valid.txt", documents(8).join("\n"));
    project
}

const SMALL: &str = "--data text --tokenizer words --seq-length 16 --batch-size 8";

/// What `transformers` makes of the first batch of an export: the masked-word and total losses.
fn losses_in_transformers(folder: &Path, model: &str, export: &Path) -> [f64; 2] {
    let script = "\
import sys, torch, transformers
from safetensors.torch import load_file
batch = {name[4:]: it.long() for name, it in load_file(sys.argv[2] + '/batches.safetensors').items() if name[:4] == '0/0/'}
ids, used = batch['ids'], batch['words'] >= 0
labels = torch.full_like(ids, -100)
labels[used.nonzero()[:, 0], batch['positions'][used]] = batch['words'][used]
model, notes = transformers.BertForPreTraining.from_pretrained(sys.argv[1], output_loading_info=True)
assert not notes['missing_keys'], notes
mask = torch.arange(ids.shape[1]) < batch['lengths'][:, None]
out = model(ids, mask, batch['segments'], labels=labels, next_sentence_label=batch['next'])
print(torch.nn.functional.cross_entropy(out.prediction_logits.flatten(0, 1), labels.flatten()).item(), out.loss.item())";
    let printed = succeed(
        python()
            .args(["-c", script, model])
            .arg(export)
            .current_dir(folder),
    );
    let losses = printed.split_whitespace().map(|it| it.parse().unwrap());
    Vec::from_iter(losses).try_into().unwrap()
}

fn assert_losses_match_transformers(folder: &Path, model: &str, flags: &str) {
    let flags = format!("--model {model} {flags} --max-examples 8 --batch-size 8");
    let ours = run_in(folder, &format!("--mode eval {flags}"))
        .checked()
        .best
        .unwrap();
    let export = tempfile::tempdir().unwrap();
    let mut command = command_in(folder, BINARY, &format!("--mode infer {flags} --export"));
    succeed(command.arg(export.path()));
    let theirs = losses_in_transformers(folder, model, export.path());
    for (name, theirs) in ["mlm_loss", "total_loss"].into_iter().zip(theirs) {
        eprintln!(
            "{name}: {} here, {theirs} in transformers",
            metric(&ours, name)
        );
        assert!((metric(&ours, name) - theirs).abs() < 1e-3);
    }
}

#[test]
fn cpu_matches_pytorch_with_adamw() {
    assert_parity(
        BINARY,
        "--seq-length 37 --batch-size 3 --accumulate 2",
        "cpu",
        TWIN,
    );
}

#[test]
fn cpu_matches_pytorch_with_lamb() {
    let flags = "--seq-length 16 --batch-size 4 --optimizer lamb --learning-rate 1e-2";
    assert_parity(BINARY, flags, "cpu", TWIN);
}

#[test]
fn wgpu_matches_pytorch() {
    assert_parity(BINARY, "--seq-length 16 --batch-size 2", "wgpu", TWIN);
}

#[test]
fn timed_steps_report_each_loss_and_tokens() {
    let record = run_in(Path::new("."), "--steps 2 --seq-length 32 --batch-size 4").checked();
    let timed = &record.measurements[0];
    assert_eq!((timed.unit.as_str(), timed.work), ("sequences", 8));
    assert!(timed.rates["tokens"] > 8.0 * timed.throughput.unwrap());
    let [total, words, next] =
        ["total_loss", "mlm_loss", "nsp_loss"].map(|it| timed.last_losses[it].unwrap());
    assert!((total - words - next).abs() < 1e-4);
    // An untrained model guesses.
    assert!((words - 30522f64.ln()).abs() < 1.0 && (next - 2f64.ln()).abs() < 0.2);
}

#[test]
fn a_trained_model_has_a_second_phase_and_loads_in_the_other_programs() {
    let project = project();
    let run = |flags: &str| run_in(project.path(), flags);
    let first = run(&format!(
        "{SMALL} --epochs 8 --learning-rate 1e-3 --checkpoint-dir first"
    ));
    let best = first.checked().best.unwrap();
    assert_eq!(best.split, "valid");
    // It has found the six words among the preset's 30,522.
    let learned = 6f64.ln() + 0.5;
    assert!(metric(&best, "mlm_loss") < learned, "{best:?}");

    let second = run("--data text --model first --seq-length 24 --updates 1");
    assert!(metric(&second.checked().best.unwrap(), "mlm_loss") < learned);
    assert!(!second.stderr().contains("are random"));

    assert_losses_match_transformers(
        project.path(),
        "first",
        "--data text/valid.txt --seq-length 16",
    );
    for name in ["bert-glue", "squad"] {
        let binary = Path::new(BINARY).with_file_name(name);
        let flags = "--model first --steps 1 --seq-length 32 --batch-size 2";
        Finished::run(&mut command_in(
            project.path(),
            binary.to_str().unwrap(),
            flags,
        ))
        .checked();
    }
}

#[test]
fn the_newest_checkpoints_are_kept_and_each_resumes_at_its_place_in_the_text() {
    let project = project();
    let path = |name: &str| project.path().join(name);
    let flags = format!("{SMALL} --updates 7 --checkpoint-every 2 --keep-checkpoints 2 --no-check");
    run_in(project.path(), &format!("{flags} --checkpoint-dir whole")).ok();
    let names = fs::read_dir(path("whole")).unwrap();
    let mut kept = Vec::from_iter(names.map(|it| it.unwrap().file_name().into_string().unwrap()));
    kept.retain(|name| name.starts_with("update-"));
    kept.sort();
    assert_eq!(kept.len(), 2, "{kept:?}");

    fs::create_dir(path("resumed")).unwrap();
    fs::copy(
        path("whole").join(&kept[0]),
        path("resumed/last.safetensors"),
    )
    .unwrap();
    assert!(last_weights(&path("resumed")) != last_weights(&path("whole")));
    run_in(
        project.path(),
        &format!("{flags} --checkpoint-dir resumed --resume"),
    )
    .ok();
    assert!(last_weights(&path("resumed")) == last_weights(&path("whole")));
}

#[test]
fn mistakes_are_refused_with_a_remedy() {
    let project = project();
    fs::write(project.path().join("one.txt"), "red green\n".repeat(50)).unwrap();
    for (flags, phrases) in [
        (
            "--data one.txt --tokenizer words",
            &["one.txt", "one document", "blank lines"][..],
        ),
        ("--data text", &["--tokenizer"]),
        (
            "--seq-length 16 --max-predictions 17",
            &["--max-predictions 17"],
        ),
    ] {
        run_in(project.path(), flags).assert_refused(2, phrases);
    }
}

#[test]
fn bert_base_has_the_losses_of_transformers_on_wikitext() {
    if let Some(folder) = real_data("wikitext-2") {
        let model = "google-bert/bert-base-uncased";
        assert_losses_match_transformers(&folder, model, "--data wiki.valid.tokens");
    }
}
