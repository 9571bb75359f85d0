//! A model's answers as the check and the export take them: on perturbed weights, without dropout.

use super::{
    batch::HostBatch,
    learner::{LossScale, differentiate},
    parts::Parts,
    phases::Phases,
    positions::Batches,
    traits::{AnyObjective, work_of},
};
use burn::{module::Module, tensor::Device};
use burnmark_core::Result;
use burnmark_ops::{
    Ops,
    parameters::{self, Arrays},
};
use std::slice;

/// What the reference may spend on a forward pass, and the most rows that it takes.
const OUTPUT_BUDGET: (f64, usize) = (2e10, 4096);
const GRADIENT_BUDGET: (f64, usize) = (5e9, 256);

/// Each of a model's outputs, by name.
pub(super) type Outputs = Vec<(&'static str, Vec<f32>)>;

/// Rows from the first to the last, as many as the budget allows.
fn spread_rows<M: Module, B: HostBatch>(
    objective: AnyObjective<M, B>,
    batch: &B,
    (flops, most): (f64, usize),
    fewest: usize,
) -> Vec<usize> {
    let work = work_of(objective, slice::from_ref(batch), false);
    let rows = work.units as usize;
    let count = ((flops / work.flops * rows as f64) as usize)
        .clamp(2, most)
        .max(fewest)
        .min(rows);
    (0..count)
        .map(|index| index * (rows - 1) / (count - 1).max(1))
        .collect()
}

/// The rows whose outputs the reference computes.
pub(super) fn output_rows<M: Module, B: HostBatch>(
    objective: AnyObjective<M, B>,
    batch: &B,
) -> Vec<usize> {
    spread_rows(objective, batch, OUTPUT_BUDGET, 1)
}

/// The examples whose gradients it computes: some of the timed ones, unless those are too few.
pub(super) fn gradient_batch<M: Module, B: HostBatch>(
    parts: &Parts<M, B>,
    timed: &B,
    device: &Device,
) -> Result<B> {
    let objective = parts.objective;
    let fewest = (objective.fewest_checked_rows()).min(parts.source.examples());
    let rows = spread_rows(objective, timed, GRADIENT_BUDGET, fewest);
    if rows.len() >= fewest {
        return Ok(timed.select(&rows));
    }
    let mut batches = parts.source.batches(0, Batches::new(0..fewest, fewest))?;
    batches(&objective.model(device)?).unwrap_or_else(|| Ok(timed.select(&rows)))
}

/// One of the `rows` of a matrix.
pub(super) fn row(values: &[f32], row: usize, rows: usize) -> &[f32] {
    let width = values.len() / rows;
    &values[row * width..][..width]
}

pub(super) fn outputs<M: Module, B: HostBatch>(
    objective: AnyObjective<M, B>,
    model: &M,
    batch: &B,
    ops: &Ops,
) -> Result<Outputs> {
    let outputs = objective.forward(model, &batch.upload(ops.device()), ops);
    let read = |(name, tensor)| Ok((name, parameters::read(tensor)?));
    outputs.0.into_iter().map(read).collect()
}

/// The loss and its gradients, with dropout off.
pub(super) fn loss_and_gradients<M: Module, B: HostBatch>(
    objective: AnyObjective<M, B>,
    model: &M,
    batches: &[B],
    ops: &Ops,
) -> Result<(f32, Arrays)> {
    let mut scale = LossScale::for_precision(ops.precision());
    loop {
        let (gradients, loss) = differentiate(
            objective,
            model,
            batches,
            scale,
            |_| ops.clone(),
            &mut Phases::off(),
        )?;
        if let Some(gradients) = LossScale::unscale(&mut scale, gradients, ops)? {
            return Ok((parameters::read(loss.total)?[0], gradients.to_host()?));
        }
    }
}
