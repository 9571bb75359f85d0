//! `bert-glue` as users run it.

use burnmark_core::{
    record::Evaluation,
    testing::{Finished, put_nan_in_best, python, real_data, succeed, workload, write_under},
};
use serde_json::{Value, json};
use std::{fs, path::Path};
use tempfile::TempDir;

const SMALL_PRETRAINED: &str = "google/bert_uncased_L-2_H-128_A-2";
const CLASSES: [&str; 3] = ["contradiction", "entailment", "neutral"];

fn run_in(folder: &Path, flags: &str) -> Finished {
    let mut command = workload(env!("CARGO_BIN_EXE_bert-glue"), flags);
    Finished::run(command.args(["--backend", "cpu"]).current_dir(folder))
}

fn metric(evaluation: &Evaluation, name: &str) -> f64 {
    evaluation.metrics[name].unwrap()
}

/// A tokenizer in `words/`, and in `MNLI/` a task whose second sentence gives the class away.
fn project() -> TempDir {
    let project = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| write_under(project.path(), name, text);
    write(
        "words/vocab.txt",
        "[PAD] [UNK] [CLS] [SEP] [MASK] well no yes maybe".replace(' ', "\n"),
    );
    for (name, count) in [
        ("train", 96),
        ("dev_matched", 11),
        ("dev_mismatched", 5),
        ("test_matched", 4),
    ] {
        let labelled = !name.starts_with("test");
        let label = |label: &str| {
            if labelled {
                format!("\t{label}")
            } else {
                String::new()
            }
        };
        let row = |index: usize| {
            let (first, second) = (
                "Well ".repeat(1 + index % 5),
                ["no", "yes", "maybe"][index % 3],
            );
            format!(
                "{index}\t{first}\t{second} {second}{}\n",
                label(CLASSES[index % 3])
            )
        };
        let header = format!("index\tsentence1\tsentence2{}\n", label("gold_label"));
        write(
            &format!("MNLI/{name}.tsv"),
            header + &(0..count).map(row).collect::<String>(),
        );
    }
    project
}

#[test]
fn timed_steps_report_sequences_and_real_tokens_with_a_passed_check() {
    for mode in ["train", "infer"] {
        let flags = format!("--mode {mode} --steps 2 --seq-length 32 --batch-size 4");
        let record = run_in(Path::new("."), &flags).checked();
        assert_eq!(record.data.unwrap().source, "synthetic");
        assert_eq!(record.settings["pad"], "fixed");
        let timed = &record.measurements[0];
        assert_eq!((timed.unit.as_str(), timed.work), ("sequences", 8));
        let tokens_per_sequence = timed.rates["tokens"] / timed.throughput.unwrap();
        assert!((16.0..31.9).contains(&tokens_per_sequence));
    }
}

#[test]
fn synthetic_classes_and_scores_are_learned() {
    for (task, name) in [("cola", "mcc"), ("sts-b", "pearson")] {
        let flags = format!("--task {task} --epochs 1 --seq-length 48 --learning-rate 1e-3");
        let best = run_in(Path::new("."), &flags).checked().best.unwrap();
        assert!(metric(&best, name) > 0.6, "{best:?}");
    }
}

#[test]
fn fit_scores_each_split_predicts_and_leaves_a_model_that_loads_here_and_in_transformers() {
    let project = project();
    let run = |flags: &str| run_in(project.path(), &format!("--data MNLI {flags}"));
    let fit = run(
        "--tokenizer words --epochs 4 --batch-size 4 --accumulate 2 --learning-rate 1e-3 \
                   --eval-train --predict --checkpoint-dir saved",
    );
    let record = fit.checked();
    let first_epoch = record.evaluations.iter().filter(|it| it.epoch == 1);
    let splits: Vec<_> = first_epoch
        .map(|it| (it.split.as_str(), it.examples))
        .collect();
    assert_eq!(
        splits,
        [("dev_matched", 11), ("dev_mismatched", 5), ("train", 96)]
    );
    let best = record.best.unwrap();
    assert_eq!(metric(&best, "accuracy"), 1.0);
    assert_eq!(
        fs::read_to_string(fit.folder.path().join("MNLI-m.tsv")).unwrap(),
        "index\tprediction\n0\tcontradiction\n1\tentailment\n2\tneutral\n3\tcontradiction\n"
    );

    let loss = metric(&best, "loss");
    for flags in [
        "--model saved",
        "--checkpoint-dir saved --pad fixed --batch-size 3",
    ] {
        let again = run(&format!("--mode eval {flags}")).checked().best.unwrap();
        assert!((metric(&again, "loss") - loss).abs() < 1e-5, "{flags}");
    }
    let script = "\
import torch, transformers as t
rows = [line.split('\\t') for line in open('MNLI/dev_matched.tsv').read().splitlines()[1:]]
_, first, second, labels = map(list, zip(*rows))
model = t.AutoModelForSequenceClassification.from_pretrained('saved')
batch = t.AutoTokenizer.from_pretrained('saved')(first, second, padding=True, return_tensors='pt')
print(model(**batch, labels=torch.tensor([model.config.label2id[x] for x in labels])).loss.item())";
    let theirs = succeed(python().args(["-c", script]).current_dir(project.path()));
    assert!((theirs.trim().parse::<f64>().unwrap() - loss).abs() < 1e-5);

    // With two of its outputs renamed, the model is right only about the third class.
    let path = project.path().join("saved/config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config["id2label"] = json!({"0": "ENTAILMENT", "1": "CONTRADICTION", "2": "NEUTRAL"});
    fs::write(path, config.to_string()).unwrap();
    let renamed = run("--mode eval --model saved").ok().best.unwrap();
    assert_eq!(metric(&renamed, "accuracy"), 3.0 / 11.0);

    let over_itself = run("--epochs 1 --model saved --checkpoint-dir saved --resume");
    over_itself.assert_refused(2, &["already holds a model"]);
    let other_task = run_in(project.path(), "--task rte --model saved --steps 1");
    other_task.assert_refused(2, &["classifier.weight", "fine-tuned for this task"]);
}

#[test]
fn weights_with_nan_and_half_a_vocabulary_get_no_score() {
    let project = project();
    let run = |flags: &str| run_in(project.path(), &format!("--data MNLI {flags}"));
    run("--tokenizer words --updates 1 --no-check --checkpoint-dir saved").ok();
    let saved = project.path().join("saved");
    put_nan_in_best(&saved, "head.bias");
    let scored = run("--mode eval --checkpoint-dir saved");
    scored.assert_refused(1, &["not finite"]);
    assert_eq!(scored.record().best, None);

    fs::remove_file(saved.join("tokenizer.json")).unwrap();
    let words = fs::read_to_string(project.path().join("words/vocab.txt")).unwrap();
    let cut_to = |tokens: usize, flags: &str| {
        let more = String::from_iter((9..tokens).map(|word| format!("\nword{word}")));
        fs::write(saved.join("vocab.txt"), words.clone() + &more).unwrap();
        run(&format!("--mode eval --no-check --model saved {flags}"))
    };
    cut_to(15_261, "").assert_refused(2, &["vocab.txt has 15261 tokens and the model 30522"]);
    cut_to(15_261, "--tokenizer saved").ok();
    assert!(
        cut_to(30_000, "").ok().warnings[0]
            .message
            .contains("30000 tokens")
    );
}

#[test]
fn a_line_of_ten_megabytes_takes_little_memory() {
    let project = project();
    let text = format!(
        "sentence\tlabel\n{}\t1\nno\t0\n",
        "well, yes ".repeat(1_000_000)
    );
    fs::write(project.path().join("long.tsv"), text).unwrap();
    let flags = "--mode eval --no-check --tokenizer words --data long.tsv";
    let memory = run_in(project.path(), flags).ok().memory;
    let taken = memory.peak_host_bytes.unwrap() - memory.idle_host_bytes.unwrap();
    assert!(taken < 200 << 20, "{taken}");
}

#[test]
fn the_memory_guard_is_below_what_a_sequence_takes_and_within_half_of_it() {
    for implementation in ["stock", "tuned"] {
        let run = |batch: u32| {
            let flags = format!(
                "--implementation {implementation} --batch-size {batch} --seq-length 512 \
                 --max-examples 32 --updates 1 --pad fixed --no-check"
            );
            run_in(Path::new("."), &flags)
        };
        let peak = |batch| run(batch).ok().memory.peak_host_bytes.unwrap() as f64;
        // At smaller batches the peak is the optimizer's.
        let taken = (peak(32) - peak(16)) / 16.0;
        let refusal = run(1 << 20).stderr();
        let needed = refusal.split("at least ").nth(1).unwrap();
        let gibibytes = needed.split_once(" GiB").unwrap().0.replace(',', "");
        let guard = gibibytes.parse::<f64>().unwrap() * 1024.0;
        assert!(
            (0.5..1.0).contains(&(guard / taken)),
            "{implementation}: {guard} of {taken}"
        );
    }
}

#[test]
fn mistakes_are_refused_with_a_remedy() {
    let project = project();
    fs::write(
        project.path().join("short.tsv"),
        "sentence\tlabel\nyes\t1\nno\n",
    )
    .unwrap();
    for (flags, phrases) in [
        ("--task sst-5", &["CoLA, SST-2"][..]),
        ("--data MNLI", &["--tokenizer"]),
        ("--model ./small", &["no such folder", "tiny, base, large"]),
        ("--model words", &["has no config.json"]),
        ("--seq-length 513", &["512 positions"]),
        ("--predict", &["--mode eval"]),
        ("--mode eval --model owner/model", &["--data"]),
        ("--tokenizer words --data short.tsv", &["short.tsv, line 3"]),
        (
            "--tokenizer words --data MNLI --task qqp",
            &["train.tsv, line 1", "--task"],
        ),
        (
            "--tokenizer words --data MNLI/test_matched.tsv --epochs 1",
            &["no label column"],
        ),
    ] {
        run_in(project.path(), flags).assert_refused(2, phrases);
    }
}

#[test]
fn all_nine_tasks_run_on_their_official_files() {
    let Some(glue) = real_data("glue") else {
        return;
    };
    for (task, names) in [
        ("cola", "accuracy loss mcc"),
        ("sst-2", "accuracy loss"),
        ("mrpc", "accuracy f1 loss"),
        ("sts-b", "loss pearson spearman"),
        ("qqp", "accuracy f1 loss"),
        ("mnli", "accuracy loss"),
        ("qnli", "accuracy loss"),
        ("rte", "accuracy loss"),
        ("wnli", "accuracy loss"),
    ] {
        let flags = format!(
            "--task {task} --data . --model {SMALL_PRETRAINED} --epochs 1 --max-examples 5 --no-check"
        );
        let run = run_in(&glue, &flags);
        let record = run.ok();
        assert!(
            run.stderr().contains("classifier.weight"),
            "the new head is announced"
        );
        assert!(record.data.unwrap().skipped > 300);
        assert_eq!(record.evaluations.len(), if task == "mnli" { 2 } else { 1 });
        let metrics = &record.evaluations[0].metrics;
        assert!(metrics.keys().eq(names.split(' ')), "{task}: {metrics:?}");
    }
}

#[test]
fn distilbert_gets_its_published_score_on_sst_2() {
    let Some(data) = real_data("glue/SST-2") else {
        return;
    };
    let model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english";
    let record = run_in(&data, &format!("--mode eval --data . --model {model}")).checked();
    let scores = record.best.unwrap();
    assert_eq!(
        (scores.examples, metric(&scores, "accuracy")),
        (872, 794.0 / 872.0)
    );
}

#[test]
fn a_profile_has_each_operator_of_stock_in_both_passes() {
    let flags = "--implementation stock --seq-length 16 --batch-size 2 --steps 1";
    let run = run_in(Path::new("."), &format!("{flags} --profile-ops"));
    let rows = run.ok().operator_profile;
    let calls = |name: &str, phase: &str| {
        let row = rows.iter().find(|it| it.name == name && it.phase == phase);
        row.unwrap_or_else(|| panic!("no {name} in {phase}")).calls
    };
    // Two layers, with the embeddings before them and the pooler and head after them.
    let model = [
        ("embedding", 2),
        ("linear", 10),
        ("attention", 2),
        ("feed_forward", 2),
        ("add_norm", 5),
    ];
    for (name, count) in model {
        assert_eq!(
            [calls(name, "forward"), calls(name, "backward")],
            [count; 2],
            "{name}"
        );
    }
    assert_eq!(
        [
            calls("gradient_norm", "update"),
            calls("optimizer", "update")
        ],
        [1, 1]
    );
    assert_eq!(rows.last().unwrap().name, "other");
    assert!(run.stdout().contains("the slowest is"));
}

#[test]
fn int8_loses_at_most_nine_of_sst_2s_sentences() {
    let Some(data) = real_data("glue/SST-2") else {
        return;
    };
    let model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english";
    let flags =
        format!("--model {model} --task sst-2 --data . --mode eval --precision int8 --calibrate 4");
    let record = run_in(&data, &flags).checked();
    let baseline = record.baseline.unwrap();
    let right = [&baseline.evaluations, &record.evaluations]
        .map(|it| (872.0 * metric(&it[0], "accuracy")).round());
    assert!(right[0] == 794.0 && right[0] - right[1] <= 9.0, "{right:?}");
    assert!(record.model.unwrap().bytes < baseline.model_bytes * 6 / 10);
}
