//! `squad` as users run it.

use burnmark_core::testing::{Finished, real_data, workload};
use serde_json::{Value, json};
use std::{fs, path::Path};

fn run_in(folder: &Path, flags: &str) -> Finished {
    let mut command = workload(env!("CARGO_BIN_EXE_squad"), flags);
    Finished::run(command.args(["--backend", "cpu"]).current_dir(folder))
}

fn written(run: &Finished, name: &str) -> Option<Value> {
    Some(serde_json::from_slice(&fs::read(run.folder.path().join(name)).ok()?).unwrap())
}

#[test]
fn timed_steps_pass_their_check_and_write_no_predictions() {
    let run = run_in(Path::new("."), "--steps 2 --seq-length 32 --batch-size 4");
    assert_eq!(run.checked().measurements[0].work, 8);
    assert_eq!(written(&run, "predictions.json"), None);
}

#[test]
fn synthetic_questions_of_version_2_are_learned() {
    let flags = "--squad-version 2.0 --epochs 2 --seq-length 32 --learning-rate 1e-3";
    let run = run_in(Path::new("."), flags);
    let best = run.checked().best.unwrap();
    for name in ["has_answer_f1", "no_answer_exact_match"] {
        assert!(best.metrics[name].unwrap() > 0.8, "{best:?}");
    }
    for name in [
        "predictions.json",
        "nbest_predictions.json",
        "null_odds.json",
    ] {
        assert_eq!(written(&run, name).unwrap().as_object().unwrap().len(), 128);
    }
}

#[test]
fn a_trained_model_gives_its_answers_as_the_paragraph_spells_them() {
    let project = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| fs::write(project.path().join(name), text).unwrap();
    let run = |flags: &str| run_in(project.path(), flags);
    write(
        "vocab.txt",
        "[PAD] [UNK] [CLS] [SEP] who where in zoe met 北 京".replace(' ', "\n"),
    );
    let context = "😀 ZOË met met met met met met met met met in 北京";
    let document = |questions: Value| {
        json!({"data": [{"paragraphs": [{"context": context, "qas": questions}]}]}).to_string()
    };
    let question = |id: &str, text: &str, start: usize| json!({"id": id, "question": id, "answers": [{"text": text, "answer_start": start}]});
    let questions = [
        question("who", "ZOË", 2),
        question("where", "北京", 45),
        question("in", "met", 0),
    ];
    write("train-v1.1.json", document(json!(questions)));
    write("dev-v1.1.json", document(json!(questions[..2])));
    write(
        "ask.json",
        document(json!([{"id": 1, "question": "Where"}])),
    );

    // Each question takes two windows.
    let fit = run(
        "--data . --tokenizer . --seq-length 14 --epochs 60 --learning-rate 1e-3 --dropout 0 --target 1 --checkpoint-dir saved",
    );
    let record = fit.checked();
    let data = record.data.unwrap();
    assert_eq!(
        (data.source.as_str(), data.train_examples, data.skipped),
        ("SQuAD 1.1", Some(2), 1)
    );
    assert!(record.target.unwrap().reached_s.is_some());
    assert_eq!(
        written(&fit, "predictions.json").unwrap(),
        json!({"who": "ZOË", "where": "北京"})
    );
    assert_eq!(written(&fit, "null_odds.json"), None);

    let asked = run("--mode eval --data ask.json --model saved --seq-length 14");
    assert_eq!(asked.checked().best.unwrap().metrics["f1"], None);
    assert_eq!(
        written(&asked, "predictions.json").unwrap(),
        json!({"1": "北京"})
    );

    write("broken.json", "{\"data\": [\n}".into());
    for (flags, phrases) in [
        (
            "--data broken.json",
            &["broken.json", "line 2 column 1"][..],
        ),
        ("--data . --squad-version 2.0", &["train-v2.0.json"]),
        ("--data dev-v1.1.json --squad-version 2.0", &["version 1.1"]),
        (
            "--data . --seq-length 16 --max-query-length 13",
            &["--max-query-length"],
        ),
        ("--data ask.json --epochs 1", &["no training examples"]),
    ] {
        run(&format!("--tokenizer . {flags}")).assert_refused(2, phrases);
    }
}

#[test]
fn distilbert_answers_real_questions() {
    let Some(xquad) = real_data("xquad") else {
        return;
    };
    let model = "distilbert/distilbert-base-cased-distilled-squad";
    let flags =
        format!("--mode eval --data xquad.en.json --model {model} --max-examples 8 --no-check");
    let run = run_in(&xquad, &flags);
    let best = run.ok().best.unwrap();
    assert!(best.metrics["f1"].unwrap() > 0.6, "{best:?}");
}
