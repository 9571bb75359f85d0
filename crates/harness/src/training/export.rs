//! A model workload's `--export`: what its twin replays, and with `--export-updates` must reproduce.

use super::{
    answers::{self, Outputs},
    batch::HostBatch,
    compression::Compression,
    learner::Learner,
    parts::Parts,
    perturbation::noisy_model,
    plan::Plan,
    setup::Training,
    traits::work_of,
    updates::Updates,
};
use crate::run::Run;
use burn::{
    module::Module,
    tensor::{Device, TensorData},
};
use burnmark_core::{
    Result,
    timing::{Steps, Work},
};
use burnmark_ops::parameters::{self, Arrays};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The twin goes round the exported steps, so these bound only the variety of its inputs.
const MOST_STEPS: u64 = 64;
const MOST_BYTES: usize = 128 << 20;
const MOST_RATES: u64 = 10_000;

pub(super) fn write<M: Module, B: HostBatch>(
    training: &Training,
    parts: &Parts<M, B>,
    run: &mut Run,
) -> Result<()> {
    let (objective, plan) = (parts.objective, training.plan(parts, run)?);
    let parity_updates = training.flags.export_updates;
    let model = match parity_updates {
        Some(_) => noisy_model(objective, &Device::flex())?,
        None => training.starting_model(objective, &Device::flex(), run)?,
    };
    run.export_arrays("weights", &parameters::weights(&model)?)?;
    let first = plan.first_batch(parts.source, &model)?;
    let rows = answers::output_rows(objective, &first);
    let outputs = answers::outputs(
        objective,
        &model,
        &first.select(&rows),
        &burnmark_ops::Ops::reference(),
    )?;
    run.export_arrays(
        "reference",
        &Arrays::from([side_by_side(&outputs, rows.len())]),
    )?;
    if let Some(frozen) = objective.export_frozen(&model)? {
        run.export_arrays("frozen", &frozen)?;
    }

    let timed_steps = run.timer.bounds.steps.unwrap_or(MOST_STEPS);
    let needed = (timed_steps + run.timer.cold_steps()).min(MOST_STEPS);
    let (mut arrays, mut steps, mut bytes) = (Arrays::new(), Vec::new(), 0);
    let mut updates = plan.endless(parts.source);
    let asked = parity_updates.or(run.flags.export_steps);
    for step in 0..asked.unwrap_or(needed as usize) {
        let batches = updates(&model).expect("it is endless")?;
        for (index, batch) in batches.iter().enumerate() {
            for (name, array) in batch.export() {
                bytes += array.as_bytes().len();
                arrays.insert(format!("{step}/{index}/{name}"), array);
            }
        }
        let trains = training.mode.trains();
        let work = work_of(
            objective,
            if trains { &batches } else { &batches[..1] },
            trains,
        );
        let sizes = Vec::from_iter(batches.iter().map(|batch| objective.weight(batch)));
        steps.push(json!({"work": work_json(work), "batch_sizes": sizes}));
        if bytes > MOST_BYTES && asked.is_none() {
            break;
        }
    }
    drop((updates, model));
    run.export_arrays("batches", &arrays)?;
    if let Some(updates) = parity_updates {
        run.export_arrays("results", &results(parts, &plan, updates, run)?)?;
    }
    run.export(json!({
        "unit": run.unit,
        "config": objective.export_config(),
        "optimizer": parts.optimizer,
        "rates": (0..plan.total_updates().min(MOST_RATES)).map(|update| plan.rate(update)).collect::<Vec<_>>(),
        "steps": steps,
        "reference_rows": rows,
    }))
}

fn work_json(work: Work) -> Value {
    let counts: BTreeMap<_, _> = work.counts.into_iter().collect();
    json!({"units": work.units, "flops": work.flops, "counts": counts, "shape": work.shape})
}

/// A twin gives all of an example's outputs as one row.
fn side_by_side(outputs: &Outputs, rows: usize) -> (String, TensorData) {
    let row = |row| {
        outputs
            .iter()
            .flat_map(move |(_, all)| answers::row(all, row, rows))
    };
    let values = Vec::from_iter((0..rows).flat_map(row).copied());
    let shape = [rows, values.len() / rows];
    ("outputs".into(), TensorData::new(values, shape))
}

/// What the run's own backend and implementation make of the exported steps, with dropout off.
fn results<M: Module, B: HostBatch>(
    parts: &Parts<M, B>,
    plan: &Plan,
    updates: usize,
    run: &Run,
) -> Result<Arrays> {
    let (objective, ops) = (parts.objective, run.ops());
    let trainable = || noisy_model(objective, &ops.device().clone().autodiff());
    let model = noisy_model(objective, ops.device())?;
    let first = plan.endless(parts.source)(&model).expect("it is endless")?;
    let outputs = answers::outputs(objective, &model, &first[0], ops)?;
    drop(model);
    let (_, gradients) = answers::loss_and_gradients(objective, &trainable()?, &first, ops)?;

    let mut learner = Learner::new(trainable()?, parts.optimizer, Compression::None, run);
    learner.dropout = None;
    let mut steps = Updates::new(learner, objective, plan, plan.endless(parts.source), run);
    steps.until = updates as u64;
    let mut losses = Vec::new();
    while let Some((batches, _)) = steps.next_input()? {
        steps.launch(batches)?;
        losses.extend(steps.wait()?.map(|loss| loss as f32));
    }

    let mut results = Arrays::from([
        side_by_side(&outputs, objective.work(&first[0]).units as usize),
        ("losses".into(), TensorData::new(losses, [updates])),
    ]);
    let weights = parameters::weights(steps.learner.model())?;
    for (kind, arrays) in [("gradient", gradients), ("weight", weights)] {
        results.extend((arrays.into_iter()).map(|(name, array)| (format!("{kind}/{name}"), array)));
    }
    Ok(results)
}
