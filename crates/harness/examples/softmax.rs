//! A whole benchmark: softmax over the rows of a matrix. docs/adding-a-benchmark.md explains it.

use burn::tensor::{Tensor, TensorData, activation::softmax};
use burnmark_core::{
    Result,
    check::{Verdict, relative_error},
    timing::Work,
};
use burnmark_harness::{Run, values};
use burnmark_ops::parameters::device_failure;
use rand::RngExt;

const COLUMNS: usize = 1024;

/// Times Burn's softmax
#[derive(clap::Parser, serde::Serialize)]
#[command(name = "softmax")]
struct Flags {
    /// Rows of 1,024 values
    #[arg(long, default_value = "1024", value_parser = |text: &str| values::count_up_to(text, 1 << 16))]
    rows: usize,
}

fn main() -> std::process::ExitCode {
    burnmark_harness::main(benchmark)
}

fn benchmark(flags: Flags, run: &mut Run) -> Result<()> {
    let mut generator = run.seed().named("logits").generator();
    let draw = |_| generator.random_range(-4.0..4.0);
    let logits: Vec<f32> = (0..flags.rows * COLUMNS).map(draw).collect();
    let data = TensorData::new(logits.clone(), [flags.rows, COLUMNS]);
    let input = run
        .ops()
        .lowered(Tensor::<2>::from_data(data, run.device()));

    let work = Work::new(flags.rows as u64, []);
    let output = run.measure("softmax", "rows", work, |_| Ok(softmax(input.clone(), 1)))?;

    let tolerance = run.arithmetic().tolerances().output;
    run.check("the result, against f64 on the host", || {
        let actual: Vec<f32> = output.try_into_vec_as().map_err(device_failure)?;
        let expected: Vec<f64> = logits.chunks(COLUMNS).flat_map(reference).collect();
        let mut verdict = Verdict::default();
        verdict.compare(
            "softmax",
            relative_error(&actual, &expected, 0.0),
            tolerance,
        );
        Ok(verdict)
    })
}

fn reference(row: &[f32]) -> impl Iterator<Item = f64> {
    let powers = row.iter().map(|&logit| f64::from(logit).exp());
    let sum: f64 = powers.clone().sum();
    powers.map(move |power| power / sum)
}
