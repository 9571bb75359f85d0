//! Weights, heads and tokenizers.

use crate::{PERFECT, Project, assert_scores, written};
use burnmark_core::{
    check::relative_error,
    testing::{python, succeed},
};
use serde_json::json;
use std::fs;

#[test]
fn pickled_and_sharded_weights_score_as_one_file() {
    let project = Project::new();
    let run = |model: &str| {
        let flags = "--mode eval --data sentiment/clean.tsv --model";
        project.run(&format!("bert-glue {flags} models/{model}"))
    };
    for model in ["pickled", "sharded"] {
        assert_scores(&run(model).checked(), 12, PERFECT);
    }
    let shard = "model-00002-of-00002.safetensors";
    fs::remove_file(project.path(format!("models/sharded/{shard}"))).unwrap();
    run("sharded").assert_refused(2, &[shard]);
    let pickle = "models/pickled/pytorch_model.bin";
    project.write(pickle, &fs::read(project.path(pickle)).unwrap()[..20_000]);
    run("pickled").assert_refused(2, &[pickle, "not a whole"]);
}

#[test]
fn added_tokens_and_a_cased_vocabulary_are_heeded() {
    let project = Project::new();
    let run = |flags: &str| project.run(&format!("bert-glue --mode eval {flags}")).ok();
    let added = run("--model models/added-tokens --data sentiment/added-tokens.tsv");
    assert_scores(&added, 12, &[("accuracy", 1.0), ("loss", 0.0052)]);
    // `transformers` needs `do_lower_case: false` for this score.
    project.copy("cyrillic/vocab.txt", "models/sentiment/vocab.txt");
    let cased = run("--model models/sentiment --data cyrillic/dev.tsv");
    assert_scores(&cased, 12, PERFECT);
}

#[test]
fn a_fresh_head_takes_the_place_of_another_tasks() {
    let project = Project::new();
    let names = json!({"0": "entailment", "1": "neutral", "2": "contradiction"});
    project.set("models/three-classes/config.json", "id2label", names);
    let run = |flags: &str| {
        let data = "--model models/three-classes --data glue/rte/clean.tsv";
        project.run(&format!("bert-glue {data} {flags}"))
    };
    run("--epochs 1").assert_refused(2, &["classifier.weight", "--fresh-head"]);
    run("--mode eval --fresh-head").assert_refused(2, &["must be trained"]);
    run("--epochs 1 --fresh-head --checkpoint-dir saved").checked();
    let saved: serde_json::Value =
        serde_json::from_str(&project.read("saved/config.json")).unwrap();
    let names = json!({"0": "entailment", "1": "not_entailment"});
    assert_eq!(saved["id2label"], names);

    for line in [
        "squad --model models/spans --data squad/clean.json --seq-length 128",
        "bert-pretrain --model models/untrained --data corpus/clean --seq-length 64",
        "bert-distill --teacher models/sentiment --model models/three-classes --data sentiment/clean.tsv",
    ] {
        let run = project.run(&format!("{line} --updates 1 --no-check --fresh-head"));
        run.ok();
        assert!(run.stderr().contains("the head is a fresh one"), "{line}");
    }
}

#[test]
fn roberta_gives_the_outputs_of_transformers() {
    let project = Project::new();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/inputs/roberta.py");
    let theirs = succeed(python().arg(script).arg(project.path("roberta")));
    let theirs: Vec<f64> = serde_json::from_str(&theirs).unwrap();
    for (model, implementation) in [("described", "tuned"), ("vocabulary", "stock")] {
        let run = project.run(&format!(
            "bert-glue --mode eval --model roberta/{model} --implementation {implementation} \
             --data roberta/pairs.jsonl --text-column first,second --seq-length 24 --no-check"
        ));
        let table = written(&run, "table.tsv");
        let rows = table.lines().skip(1).filter_map(|it| it.split_once('\t'));
        let ours = Vec::from_iter(rows.map(|(_, output)| output.parse::<f32>().unwrap()));
        assert_eq!(ours.len(), theirs.len());
        let error = relative_error(&ours, &theirs, 0.0);
        eprintln!("{model}: outputs differ by {error:.1e}");
        assert!(error < 1e-3, "{ours:?} and {theirs:?}");
    }
}
