//! GLUE's tasks as other programs save them.

use crate::{assert_refused, export, folder_of, saved};
use burnmark_core::Result;
use burnmark_data::glue::{Files, Reading, Split, Task};
use proptest::prelude::*;

fn read(task: &str, content: impl AsRef<[u8]>) -> Result<Split> {
    Split::read(task.parse().unwrap(), &saved("dev", content).1)
}

fn texts(task: &str, content: &str) -> Vec<String> {
    let examples = read(task, content).unwrap().examples.into_iter();
    examples.flat_map(|example| example.texts).collect()
}

fn labels(task: &str, content: &str) -> Option<Vec<f32>> {
    read(task, content).unwrap().labels()
}

fn warnings(task: &str, content: &str) -> String {
    format!("{:?}", read(task, content).unwrap().warnings)
}

#[test]
fn quotes_that_a_program_added_are_removed() {
    for (program, table) in [
        ("none", "sentence\tlabel\nsay \"hi\"\t1\nno, thanks\t0\n"),
        (
            "pandas",
            "sentence\tlabel\n\"say \"\"hi\"\"\"\t1\nno, thanks\t0\n",
        ),
        (
            "Excel",
            "sentence\tlabel\n\"say \"\"hi\"\"\"\t1\n\"no, thanks\"\t0\n",
        ),
        (
            "R",
            "\"sentence\"\t\"label\"\n\"1\"\t\"say \\\"hi\\\"\"\t1\n\"2\"\t\"no, thanks\"\t0\n",
        ),
        (
            "two lines",
            "label\tsentence\n1\t\"say\n\"\"hi\"\"\"\n0\tno, thanks\n",
        ),
        (
            "CSV",
            "sentence,label\n\"say\r\n\"\"hi\"\"\",1\n\"no, thanks\",0\n",
        ),
    ] {
        assert_eq!(
            texts("sst-2", table),
            ["say \"hi\"", "no, thanks"],
            "{program}"
        );
    }
    assert_eq!(texts("sst-2", "\"a, b\"\t1\nc\t0\n"), ["a, b", "c"]);
    assert_eq!(texts("sst-2", "\"a\"\t1\n\"c\"\t0\n"), ["a", "c"]);
}

#[test]
fn a_texts_own_quotes_stay_and_swallow_no_row() {
    assert_eq!(texts("sst-2", "\"a\"\t1\nb\t0\n"), ["\"a\"", "b"]);
    assert_eq!(texts("sst-2", "\"a\t1\nb\"\t0\n"), ["\"a", "b\""]);
    let stray = "sentence,label\n\"a,1\nb,0\n\"c,1\n";
    assert_refused(read("sst-2", stray), &["line 2", "never closed"]);

    let header = "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n";
    let official = format!("{header}0\t1\t2\t\"a \"\"b\"\"\"\tc\t0\n1\t3\t4\t\"d\n\"\te\t1\n");
    assert_eq!(texts("qqp", &official), ["\"a \"\"b\"\"\"", "c", "d", "e"]);
    let again = format!("{header}0\t1\t2\t\"\"\"a \"\"\"\"b\"\"\"\"\"\"\"\tc\t0\n");
    assert_eq!(texts("qqp", &again), texts("qqp", &official)[..2]);
}

#[test]
fn hugging_faces_columns_and_numbers_give_the_official_classes() {
    // Ours are contradiction, entailment, neutral.
    let mnli = "premise,hypothesis,label,idx\na,b,0,0\nc,d,1,1\ne,f,2,2\n";
    assert_eq!(labels("mnli", mnli).unwrap(), [1.0, 2.0, 0.0]);
    assert_eq!(warnings("mnli", mnli), "[]");
    assert!(warnings("mnli", &mnli.replace("idx", "n")).contains("entailment, neutral, contra"));
    assert_refused(read("rte", "0\ta\tb\t1\n"), &["unknown label \"1\""]);
    for (task, table) in [
        ("mrpc", "sentence1,sentence2,label\na,b,0\nc,d,equivalent"),
        ("rte", "premise,hypothesis,label\na,b,0\nc,d,1"),
        ("sst-2", "text,labels\na,Negative\nb,pos"),
        (
            "cola",
            "{\"text\": \"a\", \"label\": false}\n\n{\"label\": 1, \"text\": \"b\"}",
        ),
    ] {
        assert_eq!(labels(task, table).unwrap(), [0.0, 1.0], "{task}");
    }
}

#[test]
fn a_parquet_files_own_class_names_settle_its_numbers() {
    // Its numbers 0, 1 and 2 stand for neutral, contradiction and entailment.
    let bytes = std::fs::read(export("mnli.parquet")).unwrap();
    let split = read("mnli", &bytes).unwrap();
    assert_eq!(split.labels().unwrap(), [2.0, 0.0, 1.0]);
    assert_eq!(split.examples[0].texts, ["Zoë said \"no\"", "she spoke"]);
    assert_refused(read("mnli", &bytes[..900]), &["parquet", "fetch it again"]);
}

#[test]
fn minus_one_means_no_label_unless_it_could_be_a_class() {
    assert_eq!(labels("sst-2", "sentence,label\na,-1\nb,-1\n"), None);
    assert_refused(
        read("sst-2", "sentence,label\na,1\nb,-1\n"),
        &["line 3", "\"-1\""],
    );
    let snli = "premise,hypothesis,label\na,b,-1\nc,d,neutral\n";
    assert_eq!(labels("mnli", snli).unwrap(), [2.0]);
    assert!(warnings("mnli", snli).contains("left out: 1, the first on line 2"));
}

#[test]
fn nothing_is_dropped_or_taken_for_another_task_in_silence() {
    assert!(warnings("sst-2", "sentence,y\na,0\nb,1\n").contains("\\\"y\\\" is not read"));
    assert!(warnings("sst-2", "sentence,my label\na,good\n").contains("is not read"));
    let moods = format!("sentence,mood\n{}", "a,glad\nb,sad\n".repeat(2));
    assert!(warnings("sst-2", &moods).contains("\\\"mood\\\" is not read"));
    assert_eq!(
        warnings("sst-2", "index,sentence,page\n0,a,17\n1,b,1\n"),
        "[]"
    );
    assert_eq!(texts("sst-2", "sentence\na\n\"\"\nb\n"), ["a", "", "b"]);
    assert!(warnings("sst-2", "sentence,label\n,1\n").contains("empty text: 1"));
    assert!(warnings("sst-2", "sentence,label\n\"a\t0\nb\",1\n").contains("further rows"));
    let late = "{\"text\": \"a\"}\n".repeat(30) + "{\"text\": \"a\", \"label\": 1}";
    for (task, table, parts) in [
        (
            "sst-2",
            "question,sentence,label\na,b,0\n",
            ["QNLI", "--task"],
        ),
        (
            "wnli",
            "sentence1\tsentence2\tscore\na\tb\t1\n",
            ["STS-B", "--task"],
        ),
        (
            "sst-2",
            "review,stars\na,1\n",
            ["\"review\", \"stars\"", "must name sentence"],
        ),
        (
            "sst-2",
            "[\n{\"text\": \"a\"}\n]",
            ["line 1", "one object on each line"],
        ),
        ("sst-2", &late, ["line 31", "\"label\""]),
    ] {
        assert_refused(read(task, table), &parts);
    }
}

#[test]
fn splits_are_found_by_hugging_faces_names() {
    let find = |names: &[&str]| {
        let folder = folder_of(&Vec::from_iter(names.iter().map(|&name| (name, ""))));
        Files::in_folder("mnli".parse().unwrap(), folder.path())
    };
    let files = find(&[
        "mnli/train.jsonl.gz",
        "mnli/validation_matched-00000-of-00001.parquet",
        "mnli/data/validation_mismatched.csv",
    ]);
    assert!(files.is_ok_and(|it| it.train.is_some() && it.dev.len() == 2));
}

#[test]
fn a_split_is_all_of_its_shards_in_order() {
    let read = |shards: &[(&str, &str)]| {
        let (task, folder) = ("sst-2".parse().unwrap(), folder_of(shards));
        let train = Files::in_folder(task, folder.path())?.train.unwrap();
        Split::read(task, &train)
    };
    let first = ("train-00000-of-00002.csv", "text,label\na,0");
    let second = ("train-00001-of-00002.csv", "label,text\n1,b");
    let split = read(&[second, first]).unwrap();
    assert_eq!(split.labels().unwrap(), [0.0, 1.0]);
    assert_eq!(split.examples[1].index, "1");
    assert_refused(read(&[second]), &["2 shards"]);
    assert_refused(read(&[first, (second.0, "text\nb")]), &["only some shards"]);
}

#[test]
fn the_classes_of_ones_own_table_come_from_the_model_or_else_the_labels() {
    let classes = |labels: &str, outputs: &str| {
        let rows = labels.split(' ').map(|label| format!("a,{label}\n"));
        let (_folder, path) = saved("own.csv", format!("text,y\n{}", String::from_iter(rows)));
        let mut reading = Reading::default();
        reading.label_column = Some("y".into());
        let outputs = Vec::from_iter(outputs.split_whitespace().map(String::from));
        Task::of_table(&path, &reading, &outputs).map(|task| task.classes.join(" "))
    };
    for (labels, outputs, expected) in [
        ("b A a", "", "A b"),
        ("10 2 1.0", "", "1.0 2 10"),
        ("-1 0 1", "", "-1 0 1"),
        ("-1 0 2", "", "0 2"),
        ("b a", "C B A", "C B A"),
        ("2 0", "x y z", "0 1 2"),
        ("0.5 2", "", ""),
        ("1 2", "score", ""),
    ] {
        assert_eq!(classes(labels, outputs).unwrap(), expected, "{labels}");
    }
    assert_refused(classes("a A", ""), &["every label is the same"]);
}

proptest! {
    #![proptest_config(crate::property_tests())]

    #[test]
    fn a_tsv_gives_the_same_text_with_and_without_quoting(
        rows in prop::collection::vec("[a\", ]{0,5}b", 1..6),
    ) {
        let expected = Vec::from_iter(rows.iter().map(|text| text.trim()));
        let quoted = |text: &String| format!("\"{}\"", text.replace('"', "\"\""));
        let minimal = |text: &String| if text.contains('"') { quoted(text) } else { text.clone() };
        let ways = [
            ("sentence", Vec::from_iter(rows.iter().map(minimal))),
            ("\"sentence\"", Vec::from_iter(rows.iter().map(quoted))),
        ];
        for (name, cells) in ways {
            let table = cells.join("\t1\n") + "\t1";
            prop_assert_eq!(&texts("sst-2", &format!("{name}\tlabel\n{table}")), &expected);
        }
        prop_assert_eq!(texts("sst-2", &(rows.join("\t1\n") + "\t1")), expected);
    }
}
