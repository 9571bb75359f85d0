//! SQuAD's questions, and text for pre-training.

use crate::{Project, assert_scores, assert_warns, written};
use serde_json::Value;

const SQUAD: &str = "squad --mode eval --model models/spans --seq-length 128 --no-check";
const PRETRAIN: &str =
    "bert-pretrain --model models/untrained --seq-length 64 --updates 1 --batch-size 4 --no-check";

#[test]
fn flat_rows_and_annotators_files_score_as_the_official_layout() {
    let project = Project::new();
    let flat = ["squad/flat.json", "squad/rows.jsonl"];
    let clean = project.assert_read_as(SQUAD, "squad/clean.json", &flat);
    for file in ["no-ids.json", "start-as-text.json"] {
        let record = project.run(&format!("{SQUAD} --data squad/{file}")).ok();
        assert_eq!(record.best, clean.best, "{file}");
    }
}

#[test]
fn withheld_answers_give_predictions_and_no_score() {
    let run = Project::new().run(&format!("{SQUAD} --data squad/test-v2.0.json"));
    let predictions: Value = serde_json::from_str(&written(&run, "predictions.json")).unwrap();
    assert_eq!(predictions.as_object().unwrap().len(), 12);
    let record = run.record();
    assert_warns(&record, "12 of 12 questions give no answers");
    assert!(record.evaluations[0].metrics.values().all(Option::is_none));
}

#[test]
fn wikiextractors_two_forms_are_documents() {
    let project = Project::new();
    project.assert_read_as(PRETRAIN, "corpus/clean", &["corpus/tags", "corpus/json"]);
    let run = project.run(&format!("{PRETRAIN} --data corpus/tags"));
    assert!(run.stderr().contains("8 documents"), "{}", run.stderr());
}

#[test]
fn bad_questions_and_articles_are_refused_or_else_counted() {
    let project = Project::new();
    for (line, file, data, examples) in [
        (SQUAD, "squad/rows.jsonl", "squad/rows.jsonl", 12),
        (PRETRAIN, "corpus/json/AA/wiki_00", "corpus/json", 13),
    ] {
        let whole = project.read(file);
        project.write(file, format!("{{\"id\": 1}}\n{whole}{{\"cut\n"));
        let run = |more: &str| project.run(&format!("{line} --data {data} {more}"));
        run("").assert_refused(2, &[file]);
        let record = run("--skip-bad").ok();
        assert_scores(&record, examples, &[]);
        assert_warns(&record, "bad rows passed over: 2");
        assert!(record.data.unwrap().skipped >= 2);
    }
}
