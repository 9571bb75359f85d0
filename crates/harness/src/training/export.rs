//! A model workload's `--export`: what its twin replays, and with `--export-updates` must reproduce.

use super::{
    Training, Workload,
    check::{lively_model, loss_and_gradients, outputs_of, reference_outputs},
    learner::{Kept, Learner, Updates, training_work},
    phases::Phases,
    plan::Plan,
};
use crate::Run;
use burn::tensor::{Device, TensorData};
use burnmark_core::{
    Result,
    timing::{Steps, Work},
};
use burnmark_ops::{
    optimizer::Optimizer,
    parameters::{self, Arrays},
};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The twin goes round the exported steps, so these bound only the variety of its inputs.
const MOST_STEPS: u64 = 64;
const MOST_BYTES: usize = 128 << 20;
const MOST_RATES: u64 = 10_000;

pub(super) fn write<W: Workload>(
    training: &Training,
    workload: &W,
    plan: &Plan,
    run: &mut Run,
) -> Result<()> {
    let parity_updates = training.flags.export_updates;
    let model = match parity_updates {
        Some(_) => lively_model(workload, &Device::flex(), 0)?,
        None => training.starting_model(workload, &Device::flex(), run)?,
    };
    run.export_arrays("weights", &parameters::weights(&model)?)?;
    let (rows, outputs) = reference_outputs(workload, &model, &plan.first_batch(workload)?)?;
    run.export_arrays(
        "reference",
        &Arrays::from([("outputs".into(), matrix(outputs, rows.len()))]),
    )?;
    drop(model);
    if let Some(frozen) = workload.export_frozen()? {
        run.export_arrays("frozen", &frozen)?;
    }

    let timed_steps = run.flags.bounds().steps.unwrap_or(MOST_STEPS);
    let needed = (timed_steps + u64::from(run.warmup_steps().max(2))).min(MOST_STEPS);
    let (mut arrays, mut steps, mut bytes) = (Arrays::new(), Vec::new(), 0);
    for (step, batches) in plan
        .endless(workload)
        .take(parity_updates.unwrap_or(needed as usize))
        .enumerate()
    {
        let batches = batches?;
        for (index, batch) in batches.iter().enumerate() {
            for (name, array) in workload.export_batch(batch) {
                bytes += array.as_bytes().len();
                arrays.insert(format!("{step}/{index}/{name}"), array);
            }
        }
        let work = if training.mode.trains() {
            training_work(workload, &batches)
        } else {
            workload.work(&batches[0])
        };
        let sizes: Vec<_> = batches
            .iter()
            .map(|batch| workload.work(batch).units)
            .collect();
        steps.push(json!({"work": work_json(work), "batch_sizes": sizes}));
        if bytes > MOST_BYTES && parity_updates.is_none() {
            break;
        }
    }
    run.export_arrays("batches", &arrays)?;
    if let Some(updates) = parity_updates {
        let results = results(workload, plan, updates, run)?;
        run.export_arrays("results", &results)?;
    }
    run.export(json!({
        "unit": W::UNIT,
        "config": workload.export_config(),
        "optimizer": workload.optimizer(),
        "rates": (0..plan.total_updates().min(MOST_RATES)).map(|update| plan.rate(update)).collect::<Vec<_>>(),
        "steps": steps,
        "reference_rows": rows,
    }))
}

fn work_json(work: Work) -> Value {
    let counts: BTreeMap<_, _> = work.counts.into_iter().collect();
    json!({"units": work.units, "flops": work.flops, "counts": counts, "shape": work.shape})
}

fn matrix(values: Vec<f32>, rows: usize) -> TensorData {
    let shape = [rows, values.len() / rows];
    TensorData::new(values, shape)
}

/// What the run's own backend and implementation make of the exported steps, with dropout off.
fn results<W: Workload>(workload: &W, plan: &Plan, updates: usize, run: &Run) -> Result<Arrays> {
    let ops = run.ops();
    let trainable = || lively_model(workload, &ops.device().clone().autodiff(), 0);
    let first = plan.endless(workload).next().expect("it is endless")?;
    let outputs = outputs_of(
        workload,
        &lively_model(workload, ops.device(), 0)?,
        &first[0],
        ops,
    )?;
    let (_, gradients) = loss_and_gradients(workload, &trainable()?, &first, ops)?;

    let mut learner = Learner::new(trainable()?, Optimizer::new(workload.optimizer()), ops);
    let mut steps = Updates {
        workload,
        learner: &mut learner,
        plan,
        ops,
        dropout: None,
        phases: &mut Phases::off(),
        batches: plan.endless(workload).take(updates),
        kept: &mut Kept::default(),
    };
    let mut losses = Vec::new();
    while let Some((batches, _)) = steps.next_input()? {
        steps.launch(batches)?;
        losses.extend(steps.wait()?.map(|loss| loss as f32));
    }
    drop(steps);

    let mut results = Arrays::from([
        (
            "outputs".into(),
            matrix(outputs, workload.work(&first[0]).units as usize),
        ),
        ("losses".into(), TensorData::new(losses, [updates])),
    ]);
    for (kind, arrays) in [
        ("gradient", gradients),
        ("weight", parameters::weights(learner.model())?),
    ] {
        results.extend(
            arrays
                .into_iter()
                .map(|(name, array)| (format!("{kind}/{name}"), array)),
        );
    }
    Ok(results)
}
