//! A whole model benchmark: two dense layers learn a curve. docs/adding-a-benchmark.md explains it.

use burn::{module::Module, tensor::Device};
use burnmark_core::{About, Result, metrics::Metric, random::Seed, timing::Work};
use burnmark_harness::training::{Batch, Dataset, Input, ModelFlags, Named, Objective};
use burnmark_harness::{Run, defaults, training::Parts, training::Training};
use burnmark_models::layers::{Init, Linear};
use burnmark_ops::{Ops, optimizer::OptimizerConfig};

const EXAMPLES: usize = 10_000;
const WIDTH: usize = 64;

/// Trains and times a small regression
#[derive(clap::Parser, serde::Serialize)]
#[command(name = "regression", mut_args = defaults(&[("model", "mlp"), ("batch_size", "100"), ("epochs", "5"), ("learning_rate", "0.01")]))]
struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    training: ModelFlags,
}

#[derive(Module, Debug)]
struct Mlp {
    hidden: Linear,
    output: Linear,
}

struct Curve(Seed);

impl Objective for Curve {
    type Model = Mlp;

    fn model(&self, device: &Device) -> Result<Mlp> {
        let init = [Init::Uniform(0.5); 2];
        Ok(Mlp {
            hidden: Linear::new([1, WIDTH], init, self.0.named("hidden"), device),
            output: Linear::new([WIDTH, 1], init, self.0.named("output"), device),
        })
    }

    fn work(&self, batch: &Batch) -> Work {
        let rows = batch.rows();
        Work::new(rows as u64, [rows]).with_flops((4 * WIDTH * rows) as f64)
    }

    fn forward(&self, model: &Mlp, input: &Input, ops: &Ops) -> Named<2> {
        let hidden = model.hidden.forward(ops, input.floats::<2>("x")).tanh();
        let outputs = model.output.forward(ops, hidden);
        outputs.cast(burn::tensor::DType::F32).into()
    }

    fn loss(&self, outputs: Named<2>, input: &Input, _: &Ops) -> Named<1> {
        (outputs.first() - input.floats("y")).square().mean().into()
    }
}

fn main() -> std::process::ExitCode {
    burnmark_harness::main_as(About::model("samples", [Metric::loss("loss")]), benchmark)
}

fn benchmark(flags: Flags, run: &mut Run) -> Result<()> {
    let training = Training::new(&flags.training, run)?;
    let x = Vec::from_iter((0..EXAMPLES).map(|index| 3.0 * (index as f32).sin()));
    let y = x.iter().map(|x| x.cos()).collect();
    let examples = Batch::default().with("x", x, [EXAMPLES, 1]);
    let examples = examples.with("y", y, [EXAMPLES, 1]);
    let data = Dataset::new("synthetic", examples, run.seed());
    let (curve, adam) = (Curve(run.seed()), OptimizerConfig::ADAM);
    training.run_parts(&Parts::new(&curve, &data, &data, adam), run)
}
