//! Right kernels at small and odd shapes, which the check must not fail: 200 seeded runs in all.

use crate::{
    one_step,
    toys::{self, BertSizes},
};
use burnmark_core::{
    random::{Generator, Seed},
    record::CheckStatus,
    testing::Finished,
};
use rand::RngExt;
use std::path::Path;

struct Draw(Generator);

impl Draw {
    /// Small values are where edges lie, so sizes are even in their logarithm.
    fn size(&mut self, least: usize, most: usize) -> usize {
        let logs = (least as f64).ln()..(most as f64 + 1.0).ln();
        (self.0.random_range(logs).exp() as usize).clamp(least, most)
    }

    fn one_of<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.0.random_range(0..N)]
    }

    fn seed(&mut self) -> Seed {
        Seed::new(self.0.random())
    }
}

/// `line_in` may save models in the run's folder. `stock` and `tuned` take turns.
fn assert_all_pass(runs: u64, line_in: impl Fn(&mut Draw, &Path) -> String) {
    let complaint = |seed: u64| {
        let folder = tempfile::tempdir().unwrap();
        let line = line_in(&mut Draw(Seed::new(seed).generator()), folder.path());
        let implementation = ["tuned", "stock"][seed as usize % 2];
        let line = format!("{line} --backend cpu --implementation {implementation} --seed {seed}");
        let run = Finished::run(&mut one_step(&line, folder.path()));
        let check = run.record().check;
        eprintln!("{line}: {:?} of {:?}", check.error, check.tolerance);
        (check.status != CheckStatus::Passed).then(|| format!("{line}: {}", run.stderr()))
    };
    assert_eq!(Vec::from_iter((0..runs).filter_map(complaint)), [""; 0]);
}

#[test]
fn of_neumf() {
    assert_all_pass(60, |draw, _| {
        format!(
            "ncf --users 9 --items 130 --batch-size {} --factors {} --layers {},{},{}",
            draw.size(1, 700),
            draw.size(1, 70),
            2 * draw.size(1, 40),
            draw.size(1, 70),
            draw.size(1, 30)
        )
    });
}

#[test]
fn of_bert() {
    assert_all_pass(90, |draw, folder| {
        let sizes = BertSizes {
            layers: draw.size(1, 2),
            heads: draw.size(1, 3),
            head_size: draw.size(5, 40),
            intermediate_size: draw.size(1, 90),
        };
        for name in ["toy", "teacher"] {
            toys::save_bert(&sizes, draw.seed(), &folder.join(name));
        }
        let task = draw.one_of(["sst-2", "mnli", "sts-b"]);
        let workload = match draw.one_of(["bert-glue", "squad", "bert-pretrain", "bert-distill"]) {
            "bert-glue" => format!("bert-glue --task {task}"),
            "bert-pretrain" => format!("bert-pretrain --max-predictions {}", draw.size(1, 8)),
            "bert-distill" => format!(
                "bert-distill --task {task} --teacher teacher --hidden-weight {} --attention-weight {}",
                draw.one_of([0, 1]),
                draw.one_of([0, 1])
            ),
            other => other.to_owned(),
        };
        let (batch, length) = (draw.size(1, 7), draw.size(8, 45));
        format!(
            "{workload} --model toy --max-examples 16 --batch-size {batch} --seq-length {length}"
        )
    });
}

#[test]
fn of_resnet() {
    assert_all_pass(40, |draw, folder| {
        let widths = [(); 5].map(|()| draw.size(4, 40));
        let bottleneck = draw.one_of([false, true]);
        toys::save_resnet(widths, bottleneck, draw.seed(), &folder.join("toy"));
        let (batch, side) = (draw.size(1, 5), draw.size(7, 75));
        format!("resnet --model toy --batch-size {batch} --image-size {side}")
    });
}

#[test]
fn of_the_kernels() {
    assert_all_pass(5, |draw, _| {
        let [rows, depth, columns] = [(); 3].map(|()| draw.size(1, 200));
        let batch = draw.size(1, 5);
        format!("matmul --batch {batch} --size {rows}x{depth}x{columns}")
    });
    assert_all_pass(5, |draw, _| {
        let [width, height, iterations] = [200, 200, 500].map(|most| draw.size(1, most));
        format!("mandel --width {width} --height {height} --iterations {iterations}")
    });
}

#[test]
fn of_a_batch_norm_over_two_values() {
    assert_all_pass(8, |_, _| {
        "resnet --model resnet18 --image-size 32 --batch-size 2".into()
    });
}
