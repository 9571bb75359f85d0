//! A benchmark with an operator whose arms are wrong, slow and fatal, and with faults for graphs.

use burn::{
    module::{Module, Param},
    tensor::{Device, Distribution, Tensor},
};
use burnmark_core::{About, Result, metrics::Metric, random::Seed, timing::Work};
use burnmark_harness::{
    Run, defaults,
    training::{Batch, Dataset, Input, ModelFlags, Named, Objective, Parts, Training},
};
use burnmark_models::layers::Init;
use burnmark_ops::{
    Ops,
    arms::{self, Arm, Contest},
    optimizer::OptimizerConfig,
};
use std::{cell::Cell, time::Duration};

const EXAMPLES: usize = 64;

static DOUBLE: Contest = Contest {
    operator: "double",
    arms: &[Arm::Products, Arm::Ours, Arm::Flash],
    obstacle: |_, _, _| None,
    call: |ops, case, inputs| double(ops, inputs.floats([case.sizes[0], 1])).into_dispatch(),
};

fn double(ops: &Ops, x: Tensor<2>) -> Tensor<2> {
    match ops.arm(&DOUBLE, [x.dims()[0]], [], x.is_autodiff()) {
        Arm::Products => x * 2.01,
        Arm::Ours => {
            std::thread::sleep(Duration::from_millis(300));
            x * 2.0
        }
        Arm::Flash => std::process::abort(),
        _ => x * 2.0,
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
enum Fault {
    Arms,
    FrozenKey,
    StaleInput,
    ReadsHost,
}

#[derive(clap::Parser, serde::Serialize)]
#[command(name = "faulty", mut_args = defaults(&[("model", "line"), ("batch_size", "16"), ("epochs", "1"), ("learning_rate", "0.01")]))]
struct Flags {
    #[arg(long)]
    fault: Fault,
    #[command(flatten)]
    #[serde(flatten)]
    training: ModelFlags,
}

#[derive(Module, Debug)]
struct Line {
    slope: Param<Tensor<2>>,
}

struct Faulty {
    fault: Fault,
    /// The first value of the last batch, which reaches the device as a launch's argument.
    first: Cell<f32>,
}

impl Objective for Faulty {
    type Model = Line;

    fn model(&self, device: &Device) -> Result<Line> {
        let slope = Init::Constant(0.5).parameter([1, 1], Seed::new(0), device);
        Ok(Line { slope })
    }

    fn work(&self, batch: &Batch) -> Work {
        self.first.set(batch.values("x")[0]);
        Work::new(batch.rows() as u64, [batch.rows()])
    }

    fn forward(&self, model: &Line, input: &Input, ops: &Ops) -> Named<2> {
        let y = input.floats::<2>("x") * model.slope.val();
        Named::from(match self.fault {
            Fault::Arms => double(ops, y),
            // Burn's generator takes its seed as a launch's argument.
            Fault::FrozenKey => y.random_like(Distribution::Bernoulli(0.5)) * y,
            Fault::StaleInput => y + self.first.get(),
            Fault::ReadsHost => y + input.host().values::<f32>("x")[0],
        })
    }

    fn loss(&self, outputs: Named<2>, _: &Input, _: &Ops) -> Named<1> {
        (outputs.first() - 1.0).square().mean().into()
    }
}

fn main() -> std::process::ExitCode {
    arms::enter(&DOUBLE);
    burnmark_harness::main_as(About::model("samples", [Metric::loss("loss")]), benchmark)
}

fn benchmark(flags: Flags, run: &mut Run) -> Result<()> {
    let training = Training::new(&flags.training, run)?;
    let x = Vec::from_iter((0..EXAMPLES).map(|index| (index as f32).sin()));
    let examples = Batch::default().with("x", x, [EXAMPLES, 1]);
    let data = Dataset::new("synthetic", examples, run.seed());
    let objective = Faulty {
        fault: flags.fault,
        first: Cell::new(0.0),
    };
    training.run_parts(
        &Parts::new(&objective, &data, &data, OptimizerConfig::ADAM),
        run,
    )
}
