//! Holds a model on the run's backend to the same model on `cpu`, `stock` and f32.

use super::{
    Workload,
    learner::{LossScale, differentiate},
    phases::Phases,
};
use crate::Run;
use burn::{
    module::Module,
    tensor::{DType, Device, Tensor, TensorData},
};
use burnmark_core::{
    Result,
    check::{Tolerances, Verdict, relative_error},
    random::Seed,
    record::CheckStatus,
};
use burnmark_ops::{
    Ops,
    optimizer::Optimizer,
    parameters::{self, Arrays, Gradients, Replace, floats},
};
use rand::RngExt;
use std::slice;

/// What the reference may spend on a forward pass, and the most rows that it takes.
const OUTPUT_BUDGET: (f64, usize) = (2e10, 4096);
const GRADIENT_BUDGET: (f64, usize) = (5e9, 256);
/// By chance a ReLU's input rounds to the other side of 0 and moves a gradient past its tolerance.
/// Other weights escape that chance; a wrong kernel fails on them all.
const DRAWS: u64 = 4;
/// Large enough for an update to stand clear of the weights' rounding.
const UPDATE_RATE: f64 = 0.05;
/// Outputs are logits, so anything much smaller than this is as good as 0.
const OUTPUT_FLOOR: f64 = 1e-3;

pub(super) fn check<W: Workload>(
    workload: &W,
    timed: &W::Batch,
    trains: bool,
    run: &mut Run,
) -> Result<()> {
    // Operators of its own, so that the record lists only those that the timed steps used.
    let ops = Ops::new(run.device(), run.flags.implementation, run.flags.precision);
    if ops.is_reference() && !run.flags.no_check {
        run.ledger.record.check.status = CheckStatus::Reference;
        return Ok(());
    }
    let checker = Checker {
        workload,
        ops,
        tolerances: run.arithmetic().tolerances(),
    };
    let compared = if trains {
        "outputs, loss, gradients and an update"
    } else {
        "outputs"
    };
    run.check(&format!("{compared} against cpu stock f32"), || {
        let mut verdict = checker.outputs(timed)?;
        if trains {
            let small = workload.select(timed, &spread_rows(workload, timed, GRADIENT_BUDGET));
            let mut training = checker.training(&small, 0)?;
            for draw in 1..DRAWS {
                if !training.passed() {
                    training = checker.training(&small, draw)?;
                }
            }
            verdict.merge(training);
        }
        Ok(verdict)
    })
}

/// The workload's model with noise in its biases and scales, whose zeros and ones would make other
/// gradients zero and hide mistakes.
pub(super) fn lively_model<W: Workload>(
    workload: &W,
    device: &Device,
    draw: u64,
) -> Result<W::Model> {
    struct Fill {
        seed: Seed,
        norm_bias: f32,
        /// The module whose scale, all ones, came last.
        fresh_norm: Option<String>,
        outcome: Result<()>,
    }
    impl Replace for Fill {
        fn replace<const D: usize>(&mut self, name: String, tensor: Tensor<D>) -> Tensor<D> {
            let values = if D == 1 {
                parameters::read(tensor.clone())
            } else {
                return tensor;
            };
            let Ok(mut values) = values.map_err(|error| self.outcome = Err(error)) else {
                return tensor;
            };
            let mut generator = self.seed.named(&name).generator();
            let all_zero = values.iter().all(|&value| value == 0.0);
            let module = name.rsplit_once('.').map(|(module, _)| module.to_owned());
            let is_norm_bias = name.ends_with(".bias") && self.fresh_norm == module;
            let centre = if is_norm_bias { self.norm_bias } else { 0.0 };
            if name.ends_with(".weight") {
                self.fresh_norm = module.filter(|_| values.iter().all(|&value| value == 1.0));
            }
            for value in &mut values {
                let noise = generator.random_range(0.05..0.15f32)
                    * if generator.random() { 1.0 } else { -1.0 };
                *value = if all_zero {
                    centre + noise
                } else {
                    *value * (1.0 + noise)
                };
            }
            Tensor::from_data(
                TensorData::new(values, tensor.dims()),
                (&tensor.device(), DType::F32),
            )
        }
    }
    let mut fill = Fill {
        seed: Seed::new(draw),
        norm_bias: W::CHECKED_NORM_BIAS,
        fresh_norm: None,
        outcome: Ok(()),
    };
    let model = parameters::replace(workload.model(device)?, &mut fill);
    fill.outcome.map(|()| model)
}

/// Rows from the first to the last, as many as the budget allows.
fn spread_rows<W: Workload>(
    workload: &W,
    batch: &W::Batch,
    (flops, most): (f64, usize),
) -> Vec<usize> {
    let work = workload.work(batch);
    let rows = work.units as usize;
    let count = ((flops / work.flops * rows as f64) as usize)
        .clamp(2, most)
        .min(rows);
    (0..count)
        .map(|index| index * (rows - 1) / (count - 1).max(1))
        .collect()
}

pub(super) fn outputs_of<W: Workload>(
    workload: &W,
    model: &W::Model,
    batch: &W::Batch,
    ops: &Ops,
) -> Result<Vec<f32>> {
    parameters::read(workload.forward(model, &workload.upload(batch, ops.device()), ops))
}

/// Some rows of a batch, and the reference's outputs for them.
pub(super) fn reference_outputs<W: Workload>(
    workload: &W,
    model: &W::Model,
    batch: &W::Batch,
) -> Result<(Vec<usize>, Vec<f32>)> {
    let rows = spread_rows(workload, batch, OUTPUT_BUDGET);
    let outputs = outputs_of(
        workload,
        model,
        &workload.select(batch, &rows),
        &Ops::reference(),
    )?;
    Ok((rows, outputs))
}

/// The loss and its gradients, with dropout off.
pub(super) fn loss_and_gradients<W: Workload>(
    workload: &W,
    model: &W::Model,
    batches: &[W::Batch],
    ops: &Ops,
) -> Result<(f32, Arrays)> {
    let mut scale = LossScale::for_precision(ops.precision());
    loop {
        let (gradients, loss) = differentiate(
            workload,
            model,
            batches,
            scale,
            |_| ops.clone(),
            &mut Phases::off(),
            &mut Vec::new(),
        )?;
        if let Some(gradients) = LossScale::unscale(&mut scale, gradients, ops)? {
            return Ok((parameters::read(loss)?[0], gradients.to_host()?));
        }
    }
}

struct Checker<'a, W> {
    workload: &'a W,
    ops: Ops,
    tolerances: Tolerances,
}

impl<W: Workload> Checker<'_, W> {
    fn outputs(&self, batch: &W::Batch) -> Result<Verdict> {
        let workload = self.workload;
        let (rows, expected) = reference_outputs(
            workload,
            &lively_model(workload, &Device::flex(), 0)?,
            batch,
        )?;
        let all = outputs_of(
            workload,
            &lively_model(workload, self.ops.device(), 0)?,
            batch,
            &self.ops,
        )?;
        let width = expected.len() / rows.len();
        let row = |&row: &usize| all.get(row * width..(row + 1) * width).unwrap_or_default();
        let actual: Vec<_> = rows.iter().flat_map(row).copied().collect();
        let mut verdict = Verdict::default();
        verdict.compare(
            "outputs",
            relative_error(&actual, &expected, OUTPUT_FLOOR),
            self.tolerances.output,
        );
        Ok(verdict)
    }

    fn training(&self, batch: &W::Batch, draw: u64) -> Result<Verdict> {
        let (workload, batches, reference) =
            (self.workload, slice::from_ref(batch), Ops::reference());
        let model_for = |ops: &Ops| lively_model(workload, &ops.device().clone().autodiff(), draw);
        let (reference_model, model) = (model_for(&reference)?, model_for(&self.ops)?);
        let (expected_loss, expected) =
            loss_and_gradients(workload, &reference_model, batches, &reference)?;
        let (loss, gradients) = loss_and_gradients(workload, &model, batches, &self.ops)?;

        let mut verdict = Verdict::default();
        verdict.compare(
            "loss",
            relative_error(&[loss], &[expected_loss], OUTPUT_FLOOR),
            self.tolerances.output,
        );
        let typical = root_mean_square(expected.values());
        let floor = |name: &str| {
            // A bias sums the same terms as its weight, and keeps their rounding where they cancel.
            let module = name.strip_suffix(".bias");
            let weight = module.and_then(|module| expected.get(&format!("{module}.weight")));
            self.tolerances.gradient_floor
                * weight.map_or(typical, |it| root_mean_square([it]).max(typical))
        };
        compare_each(
            &mut verdict,
            "gradient",
            &gradients,
            &expected,
            floor,
            self.tolerances.gradient,
        );
        drop(gradients);

        // Both optimizers get the same gradients, since Adam would blow up the noise in tiny ones.
        let changes = self.changes(model, expected.clone(), &self.ops)?;
        let expected = self.changes(reference_model, expected, &reference)?;
        let typical = root_mean_square(expected.values());
        compare_each(
            &mut verdict,
            "update",
            &changes,
            &expected,
            |_| typical,
            self.tolerances.update,
        );
        Ok(verdict)
    }

    /// What one update adds to each weight.
    fn changes(&self, model: impl Module, gradients: Arrays, ops: &Ops) -> Result<Arrays> {
        let mut weights = parameters::weights(&model)?;
        weights.retain(|name, _| gradients.contains_key(name));
        let gradients = Gradients::from_host(gradients, ops.device());
        let model =
            Optimizer::new(self.workload.optimizer()).step(model, gradients, UPDATE_RATE, ops);
        let after = parameters::weights(&model)?;
        for (name, array) in &mut weights {
            let values = array.as_mut_slice::<f32>().expect("weights are f32");
            values
                .iter_mut()
                .zip(floats(&after[name]))
                .for_each(|(before, after)| *before = after - *before);
        }
        Ok(weights)
    }
}

fn root_mean_square<'a>(arrays: impl IntoIterator<Item = &'a TensorData>) -> f64 {
    let (mut squares, mut count) = (0.0, 0);
    for values in arrays.into_iter().map(floats) {
        squares += values
            .iter()
            .map(|&value| f64::from(value).powi(2))
            .sum::<f64>();
        count += values.len();
    }
    (squares / count as f64).sqrt()
}

fn compare_each(
    verdict: &mut Verdict,
    kind: &str,
    actual: &Arrays,
    expected: &Arrays,
    floor: impl Fn(&str) -> f64,
    tolerance: f64,
) {
    for (name, expected) in expected {
        let actual = actual.get(name).map(floats).unwrap_or_default();
        verdict.compare(
            format!("{kind} of {name}"),
            relative_error(actual, floats(expected), floor(name)),
            tolerance,
        );
    }
}
