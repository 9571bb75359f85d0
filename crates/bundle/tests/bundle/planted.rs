//! A small error in each tuned operator in turn, which the run's own check must find.

use crate::on_cpu;
use burnmark_core::{record::CheckStatus, testing::Finished};
use std::collections::BTreeSet;

/// An operator, and the inputs that it has a gradient for.
type Operator = (&'static str, &'static [usize]);

fn faults((operator, inputs): Operator) -> Vec<String> {
    let mut faults = match operator {
        "adam" | "lamb" | "sgd" => vec!["output", "gradient-row"],
        _ if inputs.is_empty() => vec!["output", "output-row"],
        _ => vec!["output", "output-row", "gradient-row"],
    }
    .into_iter()
    .map(String::from)
    .collect::<Vec<_>>();
    faults.extend(inputs.iter().map(|input| format!("gradient-{input}")));
    Vec::from_iter(faults.iter().map(|fault| format!("{operator}:{fault}")))
}

/// `elsewhere` are the run's operators that another test plants errors in.
fn assert_each_is_caught(line: &str, operators: &[Operator], elsewhere: &[&str]) {
    let listed = operators
        .iter()
        .map(|it| it.0)
        .chain(elsewhere.iter().copied());
    let tuned = Finished::run(&mut on_cpu(line)).checked().tuned_operators;
    assert_eq!(
        BTreeSet::from_iter(tuned.iter().map(|it| it.name.as_str())),
        listed.collect()
    );
    let is_missed = |fault: &String| {
        let run = Finished::run(on_cpu(line).env("BURNMARK_FAULT", fault));
        let (record, code) = (run.record(), run.output.status.code());
        eprintln!("{fault}: {:?}", record.check.compared);
        (code, record.check.status, record.measurements) != (Some(1), CheckStatus::Failed, vec![])
    };
    let faults = operators.iter().copied().flat_map(faults);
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
    let line = "ncf --batch-size 37 --factors 6 --layers 20,12,7 --users 9 --items 130";
    assert_each_is_caught(line, operators, &[]);
}

/// The last position of its last sequence holds a token, where an error in padding would be none.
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
    let line = "bert-pretrain --seq-length 12 --batch-size 2 --max-predictions 1 \
                --max-examples 2 --optimizer lamb";
    assert_each_is_caught(line, operators, &["linear"]);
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
    let line = "resnet --model resnet18 --image-size 32 --batch-size 2";
    assert_each_is_caught(line, operators, &["linear"]);
}

#[test]
fn in_the_kernels() {
    assert_each_is_caught("matmul --size 300x170x230", &[("matmul", &[])], &[]);
    let line = "mandel --width 67 --height 31 --iterations 100";
    assert_each_is_caught(line, &[("escape_times", &[])], &[]);
}

#[test]
fn stock_is_held_to_our_kernels_and_fails_where_the_two_differ() {
    let mut stock = on_cpu("ncf --batch-size 9 --users 9 --implementation stock");
    let run = Finished::run(stock.env("BURNMARK_FAULT", "linear:gradient-1"));
    run.assert_refused(
        1,
        &["own cpu kernels", "gradient of output.weight", "planted"],
    );
    assert!(!run.stderr().contains("driver"));
}

#[test]
fn a_fault_that_makes_no_sense_is_refused() {
    Finished::run(on_cpu("mandel").env("BURNMARK_FAULT", "linear"))
        .assert_refused(2, &["BURNMARK_FAULT", "output-row"]);
}
