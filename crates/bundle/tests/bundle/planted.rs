//! A small error in each tuned operator in turn, which the run's own check must find.

use crate::{
    one_step,
    toys::{self, BertSizes},
};
use burnmark_core::{random::Seed, record::CheckStatus, testing::Finished};
use std::{collections::BTreeSet, path::Path};
use tempfile::TempDir;

const NEUMF: &str = "ncf --batch-size 37 --factors 6 --layers 20,12,7 --users 9 --items 130";
/// With this seed the last row holds a token. In padding, an error changes no answer.
const BERT: &str = "bert-pretrain --model bert --seq-length 12 --batch-size 2 \
                    --max-predictions 1 --max-examples 2 --optimizer lamb --seed 2";
const RESNET: &str = "resnet --model resnet --image-size 64 --batch-size 4";

fn models() -> TempDir {
    let (folder, seed) = (tempfile::tempdir().unwrap(), Seed::new(0));
    let sizes = BertSizes {
        layers: 2,
        heads: 2,
        head_size: 32,
        intermediate_size: 72,
    };
    toys::save_bert(&sizes, seed, &folder.path().join("bert"));
    let resnet = folder.path().join("resnet");
    toys::save_resnet([8, 8, 12, 16, 20], false, seed, &resnet);
    folder
}

/// An operator, and the inputs that it has a gradient for.
type Operator = (&'static str, &'static [usize]);

fn faults((operator, inputs): Operator) -> impl Iterator<Item = String> {
    let whole: &[&str] = match operator {
        "adam" | "lamb" | "sgd" => &["output", "gradient-row"],
        _ if inputs.is_empty() => &["output", "output-row"],
        _ => &["output", "output-row", "gradient-row"],
    };
    let of_inputs = inputs.iter().map(|input| format!("gradient-{input}"));
    let all = whole.iter().map(|it| it.to_string()).chain(of_inputs);
    all.map(move |fault| format!("{operator}:{fault}"))
}

/// `elsewhere` are the run's operators that another test plants errors in.
fn assert_each_is_caught(line: &str, operators: &[Operator], elsewhere: &[&str]) {
    let (folder, line) = (models(), format!("{line} --backend cpu"));
    let listed = operators.iter().map(|it| it.0);
    let clean = Finished::run(&mut one_step(&line, folder.path())).checked();
    assert_eq!(
        BTreeSet::from_iter(clean.tuned_operators.iter().map(|it| it.name.as_str())),
        listed.chain(elsewhere.iter().copied()).collect()
    );
    assert_caught(
        &line,
        folder.path(),
        operators.iter().copied().flat_map(faults),
    );
}

fn assert_caught(line: &str, folder: &Path, faults: impl Iterator<Item = String>) {
    let is_missed = |fault: &String| {
        let run = Finished::run(one_step(line, folder).env("BURNMARK_FAULT", fault));
        let (record, code) = (run.record(), run.output.status.code());
        eprintln!(
            "{fault}: {:?}, {:?}",
            record.check.error, record.check.compared
        );
        (code, record.check.status, record.measurements) != (Some(1), CheckStatus::Failed, vec![])
    };
    assert_eq!(Vec::from_iter(faults.filter(is_missed)), [""; 0]);
}

#[test]
fn in_neumf() {
    let operators: &[Operator] = &[
        ("embedding_concatenation", &[0, 1]),
        ("embedding_product", &[0, 1]),
        ("linear_relu_dropout", &[0, 1, 2]),
        ("linear", &[0, 1, 2]),
        ("adam", &[]),
    ];
    assert_each_is_caught(NEUMF, operators, &[]);
}

#[test]
fn in_bert() {
    let operators: &[Operator] = &[
        ("embedding", &[0]),
        ("dropout", &[0]),
        ("attention", &[0, 1, 2]),
        ("add_norm", &[0, 1, 2, 3]),
        ("feed_forward", &[0, 1, 2, 3, 4]),
        ("linear_cross_entropy", &[0, 1, 2]),
        ("lamb", &[]),
    ];
    assert_each_is_caught(BERT, operators, &["linear"]);
}

#[test]
fn in_resnet() {
    let operators: &[Operator] = &[
        // The maps, and the filters, scale and bias of the first layer.
        ("conv_norm_relu", &[0, 1, 2, 3]),
        ("max_pool", &[0]),
        ("mean_pool", &[0]),
        ("sgd", &[]),
    ];
    assert_each_is_caught(RESNET, operators, &["linear"]);
}

#[test]
fn in_textcnn() {
    let line =
        "textcnn --width 7 --filters 9 --windows 2 --seq-length 9 --batch-size 5 --dropout 0";
    assert_each_is_caught(
        line,
        &[("text_conv", &[0, 1, 2])],
        &["adam", "embedding", "linear"],
    );
}

#[test]
fn in_tft() {
    let operators: &[Operator] = &[
        ("lstm", &[0, 1, 2]),
        ("gated_residual", &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]),
        ("elu", &[0, 1]),
        ("glu", &[0]),
        ("add_scaled", &[0, 1, 2]),
        ("softmax", &[0]),
    ];
    let line = "tft --width 8 --heads 2 --past 5 --horizon 3 --season 3 --batch-size 3";
    assert_each_is_caught(
        line,
        operators,
        &["adam", "add_norm", "dropout", "embedding", "linear"],
    );
}

#[test]
fn in_a3c() {
    assert_each_is_caught(
        "a3c --batch-size 5",
        &[("unpadded_conv_relu", &[0, 1, 2])],
        &["adam", "linear", "linear_relu_dropout"],
    );
}

#[test]
fn in_translation() {
    let small = "nmt --backend cpu --width 16 --layers 2 --vocabulary 20 --seq-length 4 --bucket-width 1 --batch-size 12";
    let here = Path::new(".");
    assert_caught(
        &format!("{small} --model gnmt"),
        here,
        faults(("additive_scores", &[0, 1, 2])),
    );
    let operators = ["attend_to_past", "attend_to_source", "likeliest_words"];
    let faults = operators.into_iter().map(|it| format!("{it}:output"));
    assert_caught(&format!("{small} --mode infer"), here, faults);
}

#[test]
fn in_the_kernels() {
    assert_each_is_caught("matmul --size 300x170x230", &[("matmul", &[])], &[]);
    let line = "mandel --width 67 --height 31 --iterations 100";
    assert_each_is_caught(line, &[("escape_times", &[])], &[]);
    assert_each_is_caught("transport-sweep --size 5", &[("sweep", &[])], &[]);
    assert_each_is_caught("cell-merge --sources 200", &[("merges", &[])], &[]);
}

/// A run on a GPU is slow to start, so each operator gets one error in either pass.
fn assert_caught_on_a_gpu(line: &str, operators: &[&str]) {
    let (folder, line) = (models(), format!("{line} --backend wgpu --warmup-steps 0"));
    Finished::run(&mut one_step(&line, folder.path())).checked();
    let faults = |operator| ["output-row", "gradient-0"].map(|it| format!("{operator}:{it}"));
    assert_caught(&line, folder.path(), operators.iter().flat_map(faults));
}

#[test]
fn in_neumf_on_a_gpu() {
    assert_caught_on_a_gpu(
        NEUMF,
        &["embedding", "linear", "logit", "binary_cross_entropy"],
    );
}

#[test]
fn in_bert_on_a_gpu() {
    assert_caught_on_a_gpu(BERT, &["attention", "add_norm", "cross_entropy"]);
}

#[test]
fn in_resnet_on_a_gpu() {
    assert_caught_on_a_gpu(RESNET, &["conv", "norm_relu", "max_pool", "mean_pool"]);
}

#[test]
fn stock_is_held_to_our_kernels_and_fails_where_the_two_differ() {
    let mut stock = one_step(
        &format!("{NEUMF} --backend cpu --implementation stock"),
        Path::new("."),
    );
    let run = Finished::run(stock.env("BURNMARK_FAULT", "linear:gradient-1"));
    run.assert_refused(
        1,
        &["own cpu kernels", "gradient of output.weight", "planted"],
    );
    assert!(!run.stderr().contains("driver"));
}

#[test]
fn a_fault_that_makes_no_sense_is_refused() {
    Finished::run(one_step("mandel --backend cpu", Path::new(".")).env("BURNMARK_FAULT", "linear"))
        .assert_refused(2, &["BURNMARK_FAULT", "output-row"]);
}
