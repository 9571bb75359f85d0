use crate::{assert_refused, folder_of, saved, tokenizer_of, ways_to_save};
use burnmark_core::{Result, random::Seed};
use burnmark_data::{
    glue::{Files, Split, Task},
    tokenizer::Tokenizer,
};
use std::fs;

const RTE: &str = "index\tsentence1\tsentence2\tlabel\n\
    0\t\"Zoë said, 5 €\tshe \"\"spoke\tentailment\n\
    1\tno\t\tnot_entailment\n";

fn task(name: &str) -> Task {
    name.parse().unwrap()
}

fn read(name: &str, content: impl AsRef<[u8]>) -> Result<Split> {
    Split::read(task(name), &saved("dev.tsv", content).1)
}

#[test]
fn tasks_are_named_in_any_case() {
    assert_eq!(
        ["sst-2", "SST2", "Sst_2"].map(|n| task(n).name),
        ["SST-2"; 3]
    );
    assert!("sst-5".parse::<Task>().unwrap_err().contains("CoLA, SST-2"));
}

#[test]
fn quotes_are_ordinary_and_saved_files_read_as_the_clean_one() {
    let clean = read("rte", RTE).unwrap();
    assert_eq!(
        clean.examples[0].texts,
        ["\"Zoë said, 5 €", "she \"\"spoke"]
    );
    assert_eq!(clean.labels().unwrap(), [0.0, 1.0]);
    let tables = [
        RTE.into(),
        RTE.split_once('\n').unwrap().1.into(),
        format!("RTE, dev set\n\t\t\n{}\t\t\t\n", RTE.replace('\n', "\t\n")),
        "LABEL\tnote\tSentence 2\tSentence 1\nEntailment\tx\tshe \"\"spoke\t\"Zoë said, 5 €\n\
         not entailment\t\t\tno\n"
            .into(),
        "sentence1;sentence2;label\n\"\"\"Zoë said, 5 €\";\"she \"\"\"\"spoke\";entailment\n\
         no;;not_entailment\n"
            .into(),
    ];
    for text in tables {
        for (way, bytes) in ways_to_save(&text) {
            let examples = read("rte", bytes).unwrap().examples;
            assert_eq!(examples, clean.examples, "{way}: {text}");
        }
    }
    let scores = read("sts-b", "sentence1\tsentence2\tscore\na\tb\t3,5\n").unwrap();
    assert_eq!(scores.labels().unwrap(), [3.5]);
}

#[test]
fn a_bad_row_is_named_with_its_cause() {
    for (row, cause) in [
        ("2\tonly one", "2 of the 4 tab-separated fields"),
        ("2\ta\tb\tmaybe", "unknown label \"maybe\""),
        ("2\ta\tb\t", "unknown label \"\""),
        ("2\ta\tb\tc\tentailment", "5 fields where 4"),
    ] {
        assert_refused(
            read("rte", [RTE, row].concat()),
            &["dev.tsv, line 4", cause],
        );
    }
    let out_of_range = "sentence1\tsentence2\tscore\na\tb\t50\n";
    assert_refused(read("sts-b", out_of_range), &["line 2", "from 0 to 5"]);
    assert_refused(
        read("sst-2", RTE),
        &["line 1", "--task", "must name sentence"],
    );
    assert_refused(read("sst-2", "sentence\tlabel\n"), &["no examples"]);
    assert_refused(read("sst-2", "\n"), &["empty"]);
}

#[test]
fn the_longer_text_is_cut_first() {
    let split = read(
        "rte",
        "0\ta a a a a a\tb b\tentailment\n1\ta\tb\tentailment",
    )
    .unwrap();
    let (sequences, cut) = split.encode(&tokenizer_of("a b"), 8).unwrap();
    assert_eq!(sequences[0].ids, [2, 4, 4, 4, 3, 5, 5, 3]);
    assert_eq!((sequences[0].first_segment, cut), (5, 1));
}

#[test]
fn a_folder_gives_both_of_mnlis_sets_and_a_submission_for_each() {
    let test = "index\tsentence1\tsentence2\n7\ta\tb\n9\tc\td\n";
    let names = [
        "Train.TSV",
        "dev_matched.tsv",
        "dev_mismatched.tsv",
        "test_mismatched.tsv",
    ];
    let root = tempfile::tempdir().unwrap();
    let folder = folder_of(&names.map(|name| (name, test)));
    fs::rename(folder.path(), root.path().join("mnli")).unwrap();
    let files = Files::in_folder(task("mnli"), root.path()).unwrap();
    assert_eq!((files.train.is_some(), files.dev.len()), (true, 2));
    assert_refused(
        Files::in_folder(task("rte"), root.path()),
        &["no folder RTE"],
    );

    let split = Split::read(task("mnli"), &files.test[0]).unwrap();
    assert_eq!(split.labels(), None);
    let logits = [0.0, 0.0, 1.0, 2.0, 1.0, 0.0];
    let path = split
        .write_submission(task("mnli"), &logits, root.path())
        .unwrap();
    assert!(path.ends_with("MNLI-mm.tsv"));
    let expected = "index\tprediction\n7\tneutral\n9\tcontradiction\n";
    assert_eq!(fs::read_to_string(path).unwrap(), expected);
    let path = split.write_submission(task("sts-b"), &[5.2, 1.25], root.path());
    let written = fs::read_to_string(path.unwrap()).unwrap();
    assert!(written.ends_with("7\t5.000\n9\t1.250\n"));
}

#[test]
fn a_models_own_label_order_is_recognised() {
    let names = ["ENTAILMENT", "NEUTRAL", "CONTRADICTION"].map(String::from);
    assert_eq!(task("mnli").order_of(&names), Some(vec![2, 0, 1]));
    assert_eq!(task("rte").order_of(&names), None);
    let names = ["POSITIVE", "NEGATIVE"].map(String::from);
    assert_eq!(task("sst-2").order_of(&names), Some(vec![1, 0]));
}

#[test]
fn synthetic_examples_fit_the_length_and_follow_the_seed() {
    let tokenizer = Tokenizer::synthetic(500);
    for task in Task::ALL {
        let make = |seed| Split::synthetic(task, "train", 20, 32, &tokenizer, Seed::new(seed));
        let split = make(1).unwrap();
        let (sequences, cut) = split.encode(&tokenizer, 32).unwrap();
        assert_eq!(cut, 0);
        assert!(
            sequences
                .iter()
                .all(|s| s.ids.len() >= 16 && !s.ids.contains(&1))
        );
        assert_eq!(split.examples, make(1).unwrap().examples);
        assert_ne!(split.examples, make(2).unwrap().examples);
    }
}
