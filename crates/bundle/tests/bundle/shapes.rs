//! Right kernels at small and odd shapes, which the check must not fail.

use crate::on_cpu;
use burnmark_core::{random::Seed, record::CheckStatus, testing::Finished};
use rand::RngExt;

const WORKLOADS: u64 = 8;

/// The workloads take turns, and so do the implementations.
fn command_line(seed: u64) -> String {
    let mut generator = Seed::new(seed).generator();
    // Small values are where edges lie, so sizes are even in their logarithm.
    let mut size = |least: u32, most: u32| {
        let logs = f64::from(least).ln()..f64::from(most + 1).ln();
        (generator.random_range(logs).exp() as u32).clamp(least, most)
    };
    let bert = format!(
        "--batch-size {} --seq-length {} --max-examples 16",
        size(1, 7),
        size(8, 45)
    );
    let task = ["sst-2", "mnli", "sts-b"][size(1, 3) as usize - 1];
    let workload = match seed % WORKLOADS {
        0 => format!(
            "ncf --users 9 --batch-size {} --factors {} --layers {},{},{}",
            size(1, 700),
            size(1, 70),
            2 * size(1, 40),
            size(1, 70),
            size(1, 30)
        ),
        1 => format!("bert-glue {bert} --task {task}"),
        2 => format!("squad {bert}"),
        3 => format!("bert-pretrain {bert} --max-predictions {}", size(1, 8)),
        4 => format!(
            "bert-distill {bert} --task {task} --teacher tiny --hidden-weight {}",
            size(1, 2) - 1
        ),
        5 => format!(
            "resnet --model resnet18 --batch-size {} --image-size {}",
            size(1, 5),
            size(7, 75)
        ),
        6 => format!(
            "matmul --batch {} --size {}x{}x{}",
            size(1, 5),
            size(1, 200),
            size(1, 200),
            size(1, 200)
        ),
        _ => format!(
            "mandel --width {} --height {} --iterations {}",
            size(1, 200),
            size(1, 200),
            size(1, 500)
        ),
    };
    let implementation = ["tuned", "stock"][(seed / WORKLOADS % 2) as usize];
    format!("{workload} --implementation {implementation} --seed {seed}")
}

fn assert_all_pass(lines: impl Iterator<Item = String>) {
    let complaint = |line: String| {
        let run = Finished::run(&mut on_cpu(&line));
        let check = run.record().check;
        eprintln!("{line}: {:?} of {:?}", check.error, check.tolerance);
        (check.status != CheckStatus::Passed).then(|| format!("{line}: {}", run.stderr()))
    };
    assert_eq!(Vec::from_iter(lines.filter_map(complaint)), [""; 0]);
}

/// `BURNMARK_SEEDED_RUNS` asks for more.
#[test]
fn seeded_runs_give_no_false_failure() {
    let asked = std::env::var("BURNMARK_SEEDED_RUNS").map(|runs| runs.parse().unwrap());
    assert_all_pass((0..asked.unwrap_or(2 * WORKLOADS)).map(command_line));
}

#[test]
fn a_batch_norm_over_two_values_gives_none() {
    let line = "resnet --model resnet18 --image-size 32 --batch-size 2 --seed";
    assert_all_pass((0..8).map(|seed| format!("{line} {seed}")));
}
