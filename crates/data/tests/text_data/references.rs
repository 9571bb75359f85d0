//! Token ids, windows and metrics, held to the field's Python libraries.

use crate::saved;
use burnmark_core::{
    random::Seed,
    testing::{python, real_data, succeed},
};
use burnmark_data::{
    glue::{Split, Task},
    hub::Source,
    squad::{Set, WindowSettings, Windows},
    tokenizer::Tokenizer,
};
use rand::RngExt;
use serde_json::{Value, json};

/// Has only a `vocab.txt`.
const UNCASED: &str = "google/bert_uncased_L-2_H-128_A-2";
/// Has a `tokenizer.json`.
const CASED: &str = "distilbert/distilbert-base-cased-distilled-squad";
const ROBERTA: &str = "FacebookAI/roberta-base";

/// Each case's request to references.py, our result, and the reference's.
fn with_references(cases: Vec<(Value, Value)>) -> impl Iterator<Item = (Value, Value, Value)> {
    let requests: Vec<&Value> = cases.iter().map(|(request, _)| request).collect();
    let (_folder, path) = saved("requests.json", json!(requests).to_string());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/text_data/references.py");
    let answers = succeed(python().arg(script).arg(path));
    let answers: Vec<Value> = serde_json::from_str(&answers).unwrap();
    assert_eq!(answers.len(), cases.len());
    let cases = cases.into_iter().zip(answers);
    cases.map(|((request, ours), theirs)| (request, ours, theirs))
}

#[test]
fn ids_and_windows_match_transformers_on_the_real_sets() {
    let (Some(glue), Some(xquad), Some(squad)) =
        (real_data("glue"), real_data("xquad"), real_data("squad"))
    else {
        return;
    };
    let load = |name| Tokenizer::load(&Source::find(name).unwrap()).unwrap();
    let (uncased, cased, roberta) = (load(UNCASED), load(CASED), load(ROBERTA));
    let saved_roberta = tempfile::tempdir().unwrap();
    roberta.save(saved_roberta.path()).unwrap();
    let saved_cased = tempfile::tempdir().unwrap();
    cased.save(saved_cased.path()).unwrap();

    let mut cases = Vec::new();
    for (file, header, columns) in [
        ("CoLA/dev", 0, &[3][..]),
        ("CoLA/test", 1, &[1]),
        ("SST-2/dev", 1, &[0]),
        ("MRPC/dev", 1, &[3, 4]),
        ("STS-B/dev", 1, &[7, 8]),
        ("QQP/dev", 1, &[3, 4]),
        ("MNLI/train", 1, &[8, 9]),
        ("MNLI/dev_matched", 1, &[8, 9]),
        ("QNLI/dev", 1, &[1, 2]),
        ("RTE/test", 1, &[1, 2]),
        ("WNLI/dev", 1, &[1, 2]),
    ] {
        let task = file.split('/').next().unwrap().parse().unwrap();
        let path = glue.join(format!("{file}.tsv"));
        let (sequences, _) = Split::read(task, &path)
            .unwrap()
            .encode(&uncased, 48)
            .unwrap();
        let ours = sequences.iter().map(|s| json!([s.ids, s.first_segment]));
        cases.push((
            json!(["glue", UNCASED, path, header, columns, 48]),
            ours.collect(),
        ));
    }
    for (tokenizer, name, path, length) in [
        (&cased, json!(CASED), squad.join("dev-v2.0.json"), 384),
        (
            &cased,
            json!(saved_cased.path()),
            xquad.join("xquad.de.json"),
            256,
        ),
        (&uncased, json!(UNCASED), xquad.join("xquad.en.json"), 160),
        (&uncased, json!(UNCASED), xquad.join("xquad.zh.json"), 256),
        (
            &roberta,
            json!(saved_roberta.path()),
            xquad.join("xquad.en.json"),
            160,
        ),
    ] {
        let settings = WindowSettings {
            length,
            stride: 128,
            question_length: 128,
        };
        let windows = Windows::new(&Set::read(&path).unwrap(), tokenizer, settings).unwrap();
        let ours = windows.sequences.iter().zip(&windows.targets);
        let ours = ours.map(|(s, target)| json!([s.ids, s.first_segment, target]));
        cases.push((json!(["windows", name, path, length, 128]), ours.collect()));
    }
    for (request, ours, theirs) in with_references(cases) {
        let (ours, theirs) = (ours.as_array().unwrap(), theirs.as_array().unwrap());
        for (index, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
            assert!(ours == theirs, "{request}, {index}:\n{ours}\n{theirs}");
        }
        assert_eq!(ours.len(), theirs.len(), "{request}");
    }
}

#[test]
fn metrics_match_scikit_learn_scipy_and_squads_rules() {
    let mut generator = Seed::new(1).generator();
    let mut cases = Vec::new();
    for (task, spread) in Task::ALL
        .map(|task| (task, 3.0))
        .into_iter()
        .chain([(Task::ALL[0], 0.0)])
    {
        // Few distinct values, so that ranks tie; with no spread, one class is always predicted.
        let mut draw = |below: usize| generator.random_range(0..below) as f32;
        let labels: Vec<f32> = (0..200).map(|_| draw(task.outputs().max(2))).collect();
        let logits: Vec<f32> = (0..200 * task.outputs())
            .map(|at| spread * (draw(4) + labels[at / task.outputs()] * (at % 3) as f32))
            .collect();
        let ours = json!(task.score(&logits, &labels));
        assert_eq!(ours.as_object().unwrap().len(), 1 + task.metrics.len());
        cases.push((
            json!(["glue_metrics", logits, labels, task.outputs()]),
            ours,
        ));
    }
    for path in ["squad/dev-v2.0.json", "xquad/xquad.de.json"]
        .into_iter()
        .filter_map(real_data)
    {
        let set = Set::read(&path).unwrap();
        // The true answer with some of the text around it, or nothing.
        let answers: Vec<&str> = (set.questions.iter())
            .map(|question| {
                let text = &set.paragraphs[question.paragraph];
                let place = question.place.clone().unwrap_or(0..0);
                let [before, after] = [(); 2].map(|()| 6 * generator.random_range(0..3));
                text.get(place.start.saturating_sub(before)..place.end + after)
                    .unwrap_or("")
            })
            .collect();
        let mut ours = set.score(answers.iter().copied());
        ours.retain(|name, _| !name.contains("_answer_"));
        cases.push((json!(["squad_metrics", path, answers]), json!(ours)));
    }
    for (_, ours, theirs) in with_references(cases) {
        for (name, value) in ours.as_object().unwrap() {
            let difference = value.as_f64().unwrap() - theirs[name].as_f64().unwrap();
            assert!(difference.abs() < 1e-9, "{name}: {ours} and {theirs}");
        }
    }
}
