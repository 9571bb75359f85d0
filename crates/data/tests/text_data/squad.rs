use crate::{assert_refused, export, folder_of, saved, tokenizer_of, ways_to_save};
use burnmark_core::{Result, random::Seed};
use burnmark_data::{
    squad::{Decoding, Files, Predictions, Set, SpanLogits, Version, WindowSettings, Windows},
    tokenizer::Tokenizer,
};
use proptest::prelude::*;
use serde_json::{Value, json};

const RULES: Decoding = Decoding {
    n_best: 20,
    answer_length: 30,
    null_threshold: 0.0,
};

fn document(context: &str, questions: &[Value]) -> String {
    let document = json!({"data": [{"paragraphs": [{"context": context, "qas": questions}]}]});
    serde_json::to_string_pretty(&document).unwrap()
}

fn answered(id: u32, text: &str, start: usize) -> Value {
    json!({"id": id, "question": "q", "answers": [{"text": text, "answer_start": start}]})
}

fn impossible(id: u32) -> Value {
    json!({"id": id, "question": "q", "answers": [], "is_impossible": true})
}

fn read(content: impl AsRef<[u8]>) -> Result<Set> {
    Set::read(&saved("dev.json", content).1)
}

/// Windows of `room` pieces after a question of one, so the paragraph starts at position 3.
fn windows(set: &Set, room: usize, stride: usize) -> Windows {
    let settings = WindowSettings {
        length: room + 4,
        stride,
        question_length: 1,
    };
    Windows::new(set, &tokenizer_of("q a b cafe ##s"), settings).unwrap()
}

/// Logits of 0, but for a `height` at each window's start and end.
fn peaks(windows: &Windows, peaks: &[([u32; 2], f32)]) -> Vec<SpanLogits> {
    let one =
        |(sequence, &(at, height)): (&burnmark_data::tokenizer::Sequence, &([u32; 2], f32))| {
            let [start, end] = at.map(|at| {
                let mut logits = vec![0.0; sequence.ids.len()];
                logits[at as usize] = height;
                logits
            });
            SpanLogits { start, end }
        };
    windows.sequences.iter().zip(peaks).map(one).collect()
}

/// What a model that knows the targets would answer.
fn ideal_answers(set: &Set, windows: &Windows) -> Vec<String> {
    let targets: Vec<_> = windows.targets.iter().map(|t| (t.unwrap(), 9.0)).collect();
    let predictions = Predictions::new(set, windows, &peaks(windows, &targets), RULES);
    predictions.answers().map(String::from).collect()
}

#[test]
fn answers_come_back_with_their_accents_emoji_and_chinese() {
    let context = "😀 Cafés  中文 a 👍🏽, b";
    let expected = ["Cafés", "中文 a 👍🏽", "文", ""];
    let [a, b, c, _] = expected;
    let questions = [
        answered(1, a, 2),
        answered(2, b, 9),
        answered(3, c, 10),
        impossible(4),
    ];
    let set = read(document(context, &questions)).unwrap();
    assert_eq!(set.version, Version::V2);
    assert_eq!(ideal_answers(&set, &windows(&set, 20, 8)), expected);
}

#[test]
fn saved_files_read_as_the_clean_one() {
    let text = document("Zoë’s café", &[answered(1, "café", 6)]);
    let clean = read(&text).unwrap();
    assert_eq!(
        (clean.version, clean.questions[0].place.clone()),
        (Version::V1, Some(9..14))
    );
    for (way, bytes) in ways_to_save(&text) {
        let set = read(bytes).unwrap();
        assert_eq!(set.paragraphs, clean.paragraphs, "{way}");
        assert_eq!(set.questions, clean.questions, "{way}");
    }
}

#[test]
fn rows_of_one_question_read_as_the_nested_file() {
    let context = " Zoë’s café";
    let clean = read(document(context, &[answered(1, "café", 7), impossible(2)])).unwrap();
    let row = |id, text: &[&str], starts: Value| {
        let answers = json!({"text": text, "answer_start": starts});
        json!({"id": id, "context": context, "question": "q", "answers": answers})
    };
    let rows = [row(1, &["café"], json!(["7"])), row(2, &[], json!([]))];
    for content in [
        format!("{}\n{}\n", rows[0], rows[1]).into_bytes(),
        json!(rows).to_string().into(),
        json!({"version": "0.1.0", "data": rows}).to_string().into(),
        std::fs::read(export("squad.parquet")).unwrap(),
    ] {
        let set = read(content).unwrap();
        assert_eq!(
            (set.version, &set.paragraphs),
            (Version::V2, &clean.paragraphs)
        );
        assert_eq!(set.questions, clean.questions);
    }
    assert_refused(read(r#"{"context": "a"}"#), &["no `question`"]);
}

#[test]
fn withheld_answers_are_not_taken_for_unanswerable_questions() {
    for answers in [json!([]), json!([{"text": "", "answer_start": -1}])] {
        let question = json!({"question": "q", "answers": answers});
        let text = document("a", &[question.clone(), question]);
        let set = read(text.replacen('{', r#"{"version": "v2.0","#, 1)).unwrap();
        assert!(set.questions.iter().all(|it| it.answers.is_none()));
        assert_eq!(set.questions[1].id, "question-2");
    }
}

#[test]
fn a_bad_file_is_named_with_place_and_cause() {
    let text = document("a", &[answered(1, "a", 0)]);
    assert_refused(read(&text[..60]), &["dev.json", "line 6", "cut short"]);
    assert_refused(
        read(text.replacen(',', "", 1)),
        &["line 7 column", "broken"],
    );
    assert_refused(
        read(text.replace("context", "text")),
        &["missing field `context`", "line"],
    );
    assert_refused(read("7"), &["an object with `data`"]);
    assert_refused(read(document("a", &[])), &["no questions"]);
    assert_refused(
        read(document("a", &[impossible(1), impossible(1)])),
        &["id \"1\" is used again"],
    );
}

#[test]
fn a_misplaced_answer_is_counted_out_of_training_and_still_scored() {
    let unlabelled = json!({"id": "x", "question": "q"});
    let questions = [
        answered(1, "b", 2),
        answered(2, "b", 0),
        answered(3, "b", 99),
        unlabelled,
    ];
    let set = read(document("a b", &questions)).unwrap();
    let (examples, left_out, warning) = windows(&set, 8, 8).into_training(&set);
    assert_eq!((examples.len(), examples[0].1, left_out), (1, [4, 4], 3));
    assert!(warning.unwrap().message.contains("3 of 4 questions"));
    assert_eq!(
        set.score(["b", "B.", "", ""])["exact_match"],
        Some(2.0 / 3.0)
    );
}

#[test]
fn a_span_counts_only_from_the_window_with_most_context_and_the_threshold_decides() {
    let set = read(document("0 1 2 3 4 5 6 7", &[impossible(1)])).unwrap();
    let windows = windows(&set, 5, 3);
    assert_eq!(windows.targets, [Some([0, 0]); 2]);
    // Piece 4 ends the first window, and the second shows it better. Position 5 there is piece 5.
    let logits = peaks(&windows, &[([7, 7], 9.0), ([5, 6], 2.0)]);
    let decode = |null_threshold, answer_length| {
        let rules = Decoding {
            null_threshold,
            answer_length,
            n_best: 3,
        };
        Predictions::new(&set, &windows, &logits, rules)
    };
    let answer = |predictions: Predictions| predictions.answers().collect::<String>();
    assert_eq!(answer(decode(-4.0, 2)), "5 6");
    assert_eq!(answer(decode(-4.1, 2)), "");
    assert_eq!(answer(decode(0.0, 1)), "");

    let folder = tempfile::tempdir().unwrap();
    decode(0.0, 2).write(folder.path()).unwrap();
    let file = |name| -> Value {
        serde_json::from_slice(&std::fs::read(folder.path().join(name)).unwrap()).unwrap()
    };
    assert_eq!(file("predictions.json"), json!({"1": "5 6"}));
    assert_eq!(file("null_odds.json"), json!({"1": -4.0}));
    let n_best = &file("nbest_predictions.json")["1"];
    assert_eq!(
        (&n_best[0]["start_logit"], &n_best[1]["text"]),
        (&json!(2.0), &json!(""))
    );
    let expected = 1.0 / (1.0 + (-4.0f64).exp());
    assert!((n_best[0]["probability"].as_f64().unwrap() - expected).abs() < 1e-9);
}

#[test]
fn a_folder_gives_one_version() {
    let folder = folder_of(&["train-v1.1.json", "dev-v1.1.json", "dev-v2.0.json"].map(|n| (n, "")));
    let files = Files::in_folder(folder.path(), None).unwrap();
    assert!(files.train.is_some() && files.dev.unwrap().ends_with("dev-v1.1.json"));
    let files = Files::in_folder(folder.path(), Some(Version::V2)).unwrap();
    assert!(files.train.is_none() && files.dev.unwrap().ends_with("dev-v2.0.json"));
    let folder = folder_of(&[("dev-v1.1.json", "")]);
    assert_refused(
        Files::in_folder(folder.path(), Some(Version::V2)),
        &["dev-v2.0.json"],
    );
}

#[test]
fn synthetic_answers_are_where_the_targets_say() {
    let tokenizer = Tokenizer::synthetic(500);
    let set = Set::synthetic(Version::V2, 30, 32, &tokenizer, Seed::new(1)).unwrap();
    let settings = WindowSettings {
        length: 64,
        stride: 16,
        question_length: 8,
    };
    let answers = ideal_answers(&set, &Windows::new(&set, &tokenizer, settings).unwrap());
    let scores = set.score(answers.iter().map(String::as_str));
    assert!(scores.len() == 5 && scores.values().all(|score| *score == Some(1.0)));
}

proptest! {
    #![proptest_config(crate::property_tests())]

    #[test]
    fn every_word_can_be_the_answer(
        count in 1..40usize, at in 0..40usize, room in 1..12usize, stride in 1..15usize,
    ) {
        let words: Vec<String> = (10..10 + count).map(|word| word.to_string()).collect();
        let at = at % count;
        let set = read(document(&words.join(" "), &[answered(1, &words[at], 3 * at)])).unwrap();
        let windows = windows(&set, room, stride);
        prop_assert!(windows.sequences.iter().all(|s| s.ids.len() <= room + 4));
        // Elsewhere the peak is at [CLS], and a span that ends or starts there is not valid.
        prop_assert_eq!(ideal_answers(&set, &windows), [words[at].clone()]);
    }
}
