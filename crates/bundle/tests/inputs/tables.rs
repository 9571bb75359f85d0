//! Tables of text and labels.

use crate::{PERFECT, Project, SENTIMENT, assert_scores, assert_warns, written};
use serde_json::json;

#[test]
fn exports_and_archives_score_as_the_clean_table() {
    let project = Project::new();
    let clean = project.read("sentiment/clean.tsv");
    project.write("numbered.tsv", clean.replace("sentence\tlabel", "0\t1"));
    let others = [
        "sentiment/two-lines.csv",
        "sentiment/validation.jsonl",
        "sentiment/validation-00000-of-00001.parquet",
        "sentiment/labels.csv",
        "sentiment/text.csv",
        "sentiment/words.csv",
        "sentiment/SST-2.zip",
        "numbered.tsv",
    ];
    let record = project.assert_read_as(SENTIMENT, "sentiment/clean.tsv", &others);
    assert_scores(&record, 12, PERFECT);
    let zstd = project.run(&format!("{SENTIMENT} --data sentiment/zstd.parquet"));
    zstd.assert_refused(2, &["ZSTD", "snappy"]);
}

#[test]
fn the_quotes_of_pandas_and_r_are_no_part_of_the_text() {
    let project = Project::new();
    for (file, loss) in [("pandas.tsv", 0.7289), ("r-write-table.tsv", 0.7572)] {
        let line =
            format!("bert-glue --mode eval --model models/untrained --data sentiment/{file}");
        let expected = [("accuracy", 0.5), ("loss", loss)];
        assert_scores(&project.run(&line).ok(), 12, &expected);
    }
}

#[test]
fn hugging_faces_csv_of_each_task_scores_as_the_official_file() {
    let project = Project::new();
    for task in "cola sst2 mrpc qqp mnli qnli rte wnli".split(' ') {
        let model = if task == "mnli" {
            "three-classes"
        } else {
            "untrained"
        };
        project.assert_read_as(
            &format!("bert-glue --mode eval --model models/{model} --no-check"),
            &format!("glue/{task}/clean.tsv"),
            &[&format!("glue/{task}/validation.csv")],
        );
    }
    project.assert_read_as(
        "bert-glue --model models/untrained --fresh-head --updates 1 --no-check",
        "glue/stsb/clean.tsv",
        &["glue/stsb/validation.csv"],
    );
}

#[test]
fn labels_of_minus_one_give_predictions_and_no_score() {
    let run = Project::new().run(&format!("{SENTIMENT} --data sentiment/test.csv"));
    let rows = (0..12).map(|index| format!("{index}\t{}\n", index % 2));
    let expected = format!("index\tprediction\n{}", String::from_iter(rows));
    assert_eq!(written(&run, "SST-2.tsv"), expected);
    assert!(run.record().evaluations[0].metrics.is_empty());
}

#[test]
fn a_row_of_qqp_on_two_lines_is_one_example() {
    let run = Project::new().run(&format!("{SENTIMENT} --data glue/qqp/split-row.tsv"));
    assert_scores(&run.ok(), 12, &[]);
}

#[test]
fn a_table_of_ones_own_is_scored_by_the_models_names() {
    let project = Project::new();
    let table = (project.read("sentiment/clean.tsv"))
        .replace("sentence\tlabel", "Review\tMood")
        .replace("\t0", "\tsad")
        .replace("\t1", "\tGlad");
    project.write("reviews.tsv", table);
    let run = |flags: &str| project.run(&format!("{SENTIMENT} --data reviews.tsv {flags}"));
    let columns = "--text-column review --label-column mood";
    run("").assert_refused(2, &["--text-column and --label-column"]);
    run("--text-column review --label-column stars").assert_refused(2, &["\"stars\"", "\"Mood\""]);
    assert_warns(&run("--text-column review").ok(), "\"Mood\" is not read");
    assert_warns(&run(columns).ok(), "taken as Glad, sad");

    let name_outputs = |names| project.set("models/sentiment/config.json", "id2label", names);
    name_outputs(json!({"0": "SAD", "1": "GLAD"}));
    let named = run(columns);
    assert_scores(&named.ok(), 12, PERFECT);
    assert!(named.stdout().contains("2 classes"));
    name_outputs(json!({"0": "glad", "1": "sad"}));
    assert_scores(&run(columns).ok(), 12, &[("accuracy", 0.0)]);
}

#[test]
fn a_table_of_ones_own_is_learned_and_its_model_keeps_the_classes() {
    let project = Project::new();
    let rows = "the film,was good,up\nthe book,was bad,down\nthe song,\"was\nslow\",level\n";
    project.write("own/train.csv", format!("a,b,way\n{}", rows.repeat(8)));
    project.write("own/test.csv", format!("a,b,way\n{rows}"));
    project.write("new.csv", "b,a\nwas slow,the song\nwas good,the film\n");
    let columns = "--text-column a,b --label-column way";
    let fit = project.run(&format!(
        "bert-glue --model models/sentiment --fresh-head --data own {columns} --epochs 20 \
         --batch-size 8 --learning-rate 0.01 --dropout 0 --checkpoint-dir saved"
    ));
    assert_scores(&fit.checked(), 3, &[("accuracy", 1.0)]);
    let run = project.run("bert-glue --mode eval --model saved --data new.csv --text-column a,b");
    assert_eq!(
        written(&run, "table.tsv"),
        "index\tprediction\n0\tlevel\n1\tup\n"
    );
}

#[test]
fn bad_rows_are_refused_or_else_counted() {
    let project = Project::new();
    let clean = project.read("sentiment/clean.tsv");
    project.write("some.tsv", format!("{clean}no label\nthe film\t7\n"));
    project.write("most.tsv", clean + &"the film\t7\n".repeat(13));
    let run = |flags: &str| project.run(&format!("{SENTIMENT} --data {flags}"));
    run("some.tsv").assert_refused(2, &["some.tsv, line 14", "--skip-bad"]);
    run("most.tsv --skip-bad").assert_refused(2, &["13 rows are bad and 12 good"]);
    let record = run("some.tsv --skip-bad").ok();
    assert_scores(&record, 12, PERFECT);
    assert_warns(&record, "passed over: 2, the first in some.tsv, line 14");
    assert_eq!(record.data.unwrap().skipped, 2);
}

#[test]
fn values_are_taken_in_any_letter_case() {
    let record = Project::new()
        .run(
            "bert-glue --mode TRAIN --model Tiny --task RTE --implementation Stock --precision F32 \
             --pad FIXED --steps 1 --seq-length 8 --batch-size 1 --no-check",
        )
        .ok();
    let settings = ["mode", "model", "pad"].map(|name| record.settings[name].clone());
    assert_eq!(settings, ["train", "tiny", "fixed"]);
    assert_eq!(record.implementation, "stock");
}
