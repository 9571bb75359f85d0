//! A tuned arm that is wrong, forward or backward, must fail the check and get no score.
//!
//! It is written against the `Workload` trait of 0.1.0, and must keep compiling as it stands.

use burn::{
    module::{Module, Param},
    tensor::{Device, Tensor, TensorData},
};
use burnmark_core::{
    Result,
    record::{self, CheckStatus, Record, Status},
    timing::Work,
};
use burnmark_harness::{
    Run, defaults, main_with,
    training::{BatchIterator, Batches, ModelFlags, Predictor, Scores, Training, Workload},
};
use burnmark_ops::{
    Implementation, Ops,
    optimizer::{OptimizerConfig, Rule},
    parameters::Arrays,
};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
enum Fault {
    None,
    Forward,
    /// Only in rows that the small batch of the gradient check does not have.
    LastRow,
    Backward,
    /// Only in a gradient that the model's initial zeros would hide.
    HiddenBackward,
    Panic,
}

#[derive(clap::Parser, Serialize)]
#[command(name = "line", mut_args = defaults(&[("model", "line"), ("batch_size", "1000"), ("epochs", "1"), ("learning_rate", "0.1")]))]
struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    training: ModelFlags,
    #[arg(long, value_enum)]
    fault: Fault,
}

/// `slope * x + gate * tanh(inner * x)`.
#[derive(Module, Debug)]
struct Line {
    slope: Param<Tensor<1>>,
    gate: Param<Tensor<1>>,
    inner: Param<Tensor<1>>,
}

impl Workload for Fault {
    type Model = Line;
    type Batch = Vec<f32>;
    type Input = Tensor<2>;

    const UNIT: &'static str = "samples";

    fn data(&self) -> record::Data {
        record::Data::default()
    }

    fn model(&self, device: &Device) -> Result<Line> {
        let [slope, gate, inner] = [0.5, 0.0, 1.0].map(|value| Param::from_data([value], device));
        Ok(Line { slope, gate, inner })
    }

    fn optimizer(&self) -> OptimizerConfig {
        OptimizerConfig {
            rule: Rule::Sgd { momentum: 0.9 },
            weight_decay: 0.01,
            decay_vectors: true,
            clip_norm: Some(0.5),
        }
    }

    fn train_examples(&self) -> usize {
        4000
    }

    fn train_batches(&self, _: u64, positions: Batches) -> Result<BatchIterator<'_, Vec<f32>>> {
        Ok(Box::new(positions.map(|range| {
            Ok(range.map(|index| (index as f32).sin()).collect())
        })))
    }

    fn work(&self, batch: &Vec<f32>) -> Work {
        Work::new(batch.len() as u64, [batch.len()])
    }

    fn select(&self, batch: &Vec<f32>, rows: &[usize]) -> Vec<f32> {
        rows.iter().map(|&row| batch[row]).collect()
    }

    fn upload(&self, batch: &Vec<f32>, device: &Device) -> Tensor<2> {
        Tensor::from_data(TensorData::new(batch.clone(), [batch.len(), 1]), device)
    }

    fn forward(&self, model: &Line, x: &Tensor<2>, ops: &Ops) -> Tensor<2> {
        let has = |fault| *self == fault && ops.implementation() == Implementation::Tuned;
        assert!(!has(Fault::Panic), "the kernel crashed");
        // The same value, with a gradient that is 5% too large.
        let weight = |weight: &Param<Tensor<1>>, fault| {
            let weight = weight.val().unsqueeze::<2>();
            weight.clone()
                + (weight.clone() - weight.detach()) * if has(fault) { 0.05 } else { 0.0 }
        };
        let bend = (x.clone() * weight(&model.inner, Fault::HiddenBackward)).tanh();
        let y =
            x.clone() * weight(&model.slope, Fault::Backward) + bend * model.gate.val().unsqueeze();
        match y.dims()[0] {
            1000 if has(Fault::LastRow) => y.slice_fill([999..1000, 0..1], 1.0),
            _ if has(Fault::Forward) => y * 1.001,
            _ => y,
        }
    }

    fn loss(&self, outputs: Tensor<2>, x: &Tensor<2>, _: &Ops) -> Tensor<1> {
        (outputs - x.clone() * 2.0).square().mean()
    }

    fn splits(&self) -> Vec<String> {
        vec!["train".into()]
    }

    fn evaluate(&self, _: &str, predictor: &mut Predictor<'_, '_, Self>) -> Result<Scores> {
        let loss = predictor.predict(
            self.train_batches(0, Batches::new(0..4000, 1000))?,
            |_, _| {},
        )?;
        Ok(Scores {
            examples: 4000,
            metrics: burnmark_core::metrics::named([("loss", loss)]),
        })
    }

    fn main_metric(&self) -> &'static str {
        "loss"
    }

    fn export_batch(&self, _: &Vec<f32>) -> Arrays {
        Arrays::new()
    }
}

fn line(flags: Flags, run: &mut Run) -> Result<()> {
    Training::new(&flags.training, run)?.run(&flags.fault, run)
}

fn run(fault: &str, mode: &str) -> (u8, Record) {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().to_str().unwrap();
    let code = main_with(
        [
            "line",
            "--backend=cpu",
            "--fault",
            fault,
            mode,
            "--out",
            out,
        ],
        line,
    );
    (
        code,
        Record::read(&folder.path().join(record::FILE_NAME)).unwrap(),
    )
}

#[test]
fn right_kernels_pass() {
    let (code, record) = run("none", "--steps=3");
    assert_eq!((code, record.check.status), (0, CheckStatus::Passed));
    assert!(record.measurements[0].throughput.is_some());
}

#[test]
fn wrong_kernels_fail_and_get_no_score() {
    for (fault, mode, named) in [
        ("forward", "--steps=3", "worst: outputs"),
        ("forward", "--mode=eval", "worst: outputs"),
        ("last-row", "--steps=3", "worst: outputs"),
        ("backward", "--steps=3", "gradient of slope"),
        ("backward", "--epochs=2", "gradient of slope"),
        ("hidden-backward", "--steps=3", "gradient of inner"),
    ] {
        let (code, record) = run(fault, mode);
        assert_eq!(
            (code, record.status, record.check.status),
            (1, Status::Failed, CheckStatus::Failed),
            "{fault}"
        );
        assert!(record.check.compared.unwrap().contains(named), "{fault}");
        assert_eq!(
            (record.measurements, record.evaluations, record.best),
            (vec![], vec![], None)
        );
    }
}

#[test]
fn a_panic_becomes_a_failed_run() {
    let (code, record) = run("panic", "--steps=3");
    assert_eq!((code, record.status), (1, Status::Failed));
}
