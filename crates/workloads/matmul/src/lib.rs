//! Dense matrix products, by Burn and by hand-written kernels.

mod problem;
mod size;

use burnmark_core::{
    About, Error, Result,
    check::{Arithmetic, Verdict},
    record::Warning,
};
use burnmark_harness::{Run, values};
use burnmark_ops::{
    Implementation,
    matmul::{Kernel, Variant},
    parameters,
};
use clap::{Parser, ValueEnum};
use problem::Problem;
use serde::Serialize;
use size::Size;
use std::process::ExitCode;

/// Multiplies random matrices, and holds the result to f64
#[derive(Parser, Serialize)]
#[command(name = "matmul")]
struct Flags {
    /// N for square matrices, or MxKxN; several are separated by commas
    #[arg(long, value_name = "SIZE", default_value = "2048", value_delimiter = ',', num_args = 1..)]
    size: Vec<Size>,
    /// Products in one call
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count, alias = "batch-size")]
    batch: usize,
    /// Which factors are stored transposed
    #[arg(long, value_enum, default_value = "none")]
    transpose: Transpose,
    /// The kernels to time, separated by commas [default: burn for stock; for tuned, blocked on cpu and the fastest on a GPU]
    #[arg(long, value_delimiter = ',', num_args = 1.., value_parser = values::one_of(Variant::ALL, Variant::name))]
    variant: Vec<Variant>,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Transpose {
    None,
    Left,
    Right,
    Both,
}

/// What the check needs of one timed case.
struct Outcome<'a> {
    name: String,
    problem: &'a Problem,
    kernel: Kernel,
    /// The factors of the last step.
    pair: usize,
    digest: Vec<f32>,
}

pub fn main() -> ExitCode {
    let about = About::kernel("flop").case_settings(&["size"]);
    burnmark_harness::main_as(about.twins(&["numpy", "pytorch"]), matmul)
}

fn matmul(flags: Flags, run: &mut Run) -> Result<()> {
    let variants = variants(&flags, run)?;
    let problem = |size| Problem {
        size,
        batch: flags.batch,
        transposed: [
            matches!(flags.transpose, Transpose::Left | Transpose::Both),
            matches!(flags.transpose, Transpose::Right | Transpose::Both),
        ],
        seed: run.seed().named("factors"),
    };
    let problems: Vec<_> = distinct(&flags.size).map(problem).collect();
    problems
        .iter()
        .try_for_each(|problem| problem.require_room(run))?;
    if run.is_export() {
        return export(&problems, run);
    }
    let (ops, mut outcomes) = (run.ops().clone(), Vec::new());
    for problem in &problems {
        let pairs: Vec<_> = (0..problem.pairs())
            .map(|pair| problem.upload(pair, &ops))
            .collect();
        for &variant in &variants {
            let name = match variants.len() {
                1 => problem.size.to_string(),
                _ => format!("{} {}", problem.size, variant.name()),
            };
            let (mut pair, mut chosen) = (0, None);
            let product = run.measure(&name, "flop", problem.work(), |step| {
                pair = step as usize % pairs.len();
                let [left, right] = pairs[pair].clone();
                if !flags.variant.is_empty() {
                    return Ok(ops.matmul(variant, left, right));
                }
                // A contest is part of the cold start.
                let kernel = *chosen.get_or_insert_with(|| ops.matmul_kernel(&pairs[pair]));
                Ok(ops.matmul_by(kernel, [left, right]))
            })?;
            let digest = problem.digest(&parameters::read(product)?);
            outcomes.push(Outcome {
                name,
                problem,
                kernel: chosen.unwrap_or(Kernel::Variant(variant)),
                pair,
                digest,
            });
        }
    }
    let ran = Vec::from_iter(outcomes.iter().map(|outcome| outcome.kernel.name()));
    run.set_setting("variant", Vec::from_iter(distinct(&ran)));
    outcomes.iter().try_for_each(|outcome| check(outcome, run))
}

fn distinct<T: Copy + PartialEq>(items: &[T]) -> impl Iterator<Item = T> {
    let first = |&(index, item): &(usize, &T)| !items[..index].contains(item);
    items
        .iter()
        .enumerate()
        .filter(first)
        .map(|(_, &item)| item)
}

/// The variants to time, which are noted in the record.
fn variants(flags: &Flags, run: &mut Run) -> Result<Vec<Variant>> {
    let mut variants: Vec<_> = distinct(&flags.variant).collect();
    if variants.is_empty() {
        variants.push(run.ops().matmul_variant());
    }
    if run.ops().implementation() == Implementation::Stock && variants != [Variant::Burn] {
        return Err(Error::usage(
            "--implementation stock is the variant `burn`; leave out one of the two flags",
        ));
    }
    if run.ops().on_cpu() && variants.contains(&Variant::Tiled) {
        return Err(Error::unavailable(
            "--variant tiled needs a GPU's shared memory; use --backend wgpu or cuda, or --variant blocked",
        ));
    }
    run.set_setting("variant", &variants);
    Ok(variants)
}

fn check(outcome: &Outcome, run: &mut Run) -> Result<()> {
    // Our kernels never round to TF32, so they get no allowance for it.
    let is_ours = !matches!(
        outcome.kernel,
        Kernel::Variant(Variant::Burn) | Kernel::CublasLt
    );
    let arithmetic = match run.arithmetic() {
        Arithmetic::Tf32 if is_ours => Arithmetic::F32,
        arithmetic => arithmetic,
    };
    let mut found = None;
    run.check("products against f64", || {
        let error = *found.insert(outcome.problem.error(outcome.pair, &outcome.digest));
        let mut verdict = Verdict::default();
        verdict.compare(&outcome.name, error, arithmetic.tolerances().output);
        Ok(verdict)
    })?;
    let Some(error) = found else { return Ok(()) };
    run.set_error(&outcome.name, error);
    if arithmetic == Arithmetic::Tf32 && error > Arithmetic::F32.tolerances().output {
        run.warn(Warning::new(
            format!(
                "{}: an error of {error:.1e} shows that f32 ran as TF32",
                outcome.name
            ),
            "use --variant blocked for full f32",
        ));
    }
    Ok(())
}

/// A file for each pair of factors, so that only one is in memory at a time.
fn export(problems: &[Problem], run: &Run) -> Result<()> {
    let mut cases = Vec::new();
    for problem in problems {
        for pair in 0..problem.pairs() {
            let factors = [("left", 0), ("right", 1)]
                .map(|(name, side)| (name.into(), problem.factor(pair, side)));
            run.export_arrays(&format!("{}-{pair}", problem.size), &factors.into())?;
        }
        cases.push(serde_json::json!({
            "name": problem.size,
            "pairs": problem.pairs(),
            "flops": problem.work().units,
            "transposed": problem.transposed,
        }));
    }
    run.export(serde_json::json!({ "cases": cases }))
}
