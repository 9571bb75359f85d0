//! `--mode train` and `infer`, which time steps, and the separate pass that gives a GPU's phases.

use super::{
    Training, Workload,
    exchange::{Traffic, measurement_of_ranks},
    learner::{Kept, Learner, Updates},
    phases::Phases,
    plan::Plan,
    predict::Passes,
};
use crate::{
    Run,
    ranks::{Lockstep, ranks},
};
use burnmark_core::{
    Result,
    random::Seed,
    timing::{Bounds, Meter, Steps},
};
use burnmark_ops::optimizer::Optimizer;

/// The warm steps of the separate pass.
const PHASE_STEPS: u64 = 3;

pub(super) fn dropout_seed(run: &Run) -> Seed {
    let seed = run.seed().named("dropout");
    match ranks().index {
        0 => seed,
        rank => seed.named("rank").at(rank as u64),
    }
}

/// Returns a batch of the timed shape.
pub(super) fn train<W: Workload>(
    training: &Training,
    workload: &W,
    plan: &Plan,
    run: &mut Run,
) -> Result<Option<W::Batch>> {
    let ops = run.ops().clone();
    let model = training.starting_model(workload, &run.device().clone().autodiff(), run)?;
    let mut learner = Learner::new(model, Optimizer::new(workload.optimizer()), &ops)
        .compressing(training.flags.compress);
    let mut meter = run.meter("train", W::UNIT);
    let (mut phases, mut kept) = (Phases::where_free(run.ledger.clock, &ops), Kept::default());
    let mut updates = Updates {
        workload,
        learner: &mut learner,
        plan,
        ops: &ops,
        dropout: Some(dropout_seed(run)),
        phases: &mut phases,
        batches: plan.endless(workload),
        kept: &mut kept,
    };
    run.time_within_bounds(&mut meter, &mut updates)?;
    drop(updates);
    phases.enter_in(&mut meter);
    let traffic = learner.exchange.traffic;
    add_gpu_phases(workload, &mut learner, plan, &mut meter, run)?;
    let measurement = measurement_of_ranks(&meter, traffic)?;
    run.ledger.record.measurements.push(measurement);
    Ok(kept.largest.0)
}

/// On a GPU, times the phases of a few more updates. It changes the learner, so it comes last.
pub(super) fn add_gpu_phases<W: Workload>(
    workload: &W,
    learner: &mut Learner<W::Model>,
    plan: &Plan,
    meter: &mut Meter,
    run: &Run,
) -> Result<()> {
    if run.ops().on_cpu() {
        return Ok(());
    }
    let mut phases = Phases::new(run.ledger.clock, Some(run.device().clone()));
    let mut updates = Updates {
        workload,
        learner,
        plan,
        ops: run.ops(),
        dropout: Some(dropout_seed(run)),
        phases: &mut phases,
        batches: plan.endless(workload),
        kept: &mut Kept::default(),
    };
    separate_pass(run, &mut updates)?;
    drop(updates);
    phases.enter_in(meter);
    Ok(())
}

pub(super) fn infer<W: Workload>(
    training: &Training,
    workload: &W,
    plan: &Plan,
    run: &mut Run,
) -> Result<Option<W::Batch>> {
    let ops = run.ops().clone();
    let model = training.starting_model(workload, ops.device(), run)?;
    let batches = plan
        .endless(workload)
        .map(|update| update.map(|mut batches| batches.remove(0)));
    let mut meter = run.meter("infer", W::UNIT);
    let mut passes = Passes::new(workload, &model, &ops, batches, |_, _, _| Ok(()));
    passes.phases = Phases::where_free(run.ledger.clock, &ops);
    run.time_within_bounds(&mut meter, &mut passes)?;
    if !ops.on_cpu() {
        passes.phases = Phases::new(run.ledger.clock, Some(run.device().clone()));
        separate_pass(run, &mut passes)?;
    }
    passes.phases.enter_in(&mut meter);
    let measurement = measurement_of_ranks(&meter, Traffic::default())?;
    run.ledger.record.measurements.push(measurement);
    Ok(passes.largest.0)
}

/// Waiting between phases changes what fusion joins, so this pass has cold steps of its own.
fn separate_pass(run: &Run, steps: &mut impl Steps) -> Result<()> {
    let bounds = Bounds {
        steps: Some(PHASE_STEPS),
        time: None,
    };
    Lockstep::time(
        &run.ledger.clock,
        bounds,
        &mut Meter::new("phases", "steps"),
        steps,
    )
}
