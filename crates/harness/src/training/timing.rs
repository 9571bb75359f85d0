//! `--mode train`, `infer` and `serve`. Each gives a batch of the timed shape.

use super::{
    batch::HostBatch,
    exchange::{Traffic, measurement_of_ranks},
    learner::Learner,
    parts::Parts,
    passes::Passes,
    phases::{self, Phases},
    plan::Plan,
    setup::Training,
    updates::Updates,
};
use crate::run::Run;
use burn::module::Module;
use burnmark_core::Result;

pub(super) fn train<M: Module, B: HostBatch>(
    training: &Training,
    parts: &Parts<M, B>,
    run: &mut Run,
) -> Result<Option<B>> {
    let plan = training.plan(parts, run)?;
    let model = training.starting_model(parts.objective, &run.device().clone().autodiff(), run)?;
    let learner = Learner::new(model, parts.optimizer, training.flags.compress, run);
    let mut updates = Updates::new(
        learner,
        parts.objective,
        &plan,
        plan.endless(parts.source),
        run,
    );
    let mut meter = run.timer.meter("train", &run.unit);
    (run.timer).time_within_bounds(run.recorder, &mut meter, &mut updates)?;
    let (measurement, timed) = updates.conclude(meter, run)?;
    run.recorder.record.measurements.push(measurement);
    Ok(timed)
}

pub(super) fn infer<M: Module, B: HostBatch>(
    parts: &Parts<M, B>,
    model: &M,
    plan: &Plan,
    run: &mut Run,
) -> Result<Option<B>> {
    let mut updates = plan.endless(parts.source);
    let first_of_each = move |model: &M| Some(updates(model)?.map(|mut it| it.swap_remove(0)));
    let mut passes = Passes::new(parts.objective, model, Box::new(first_of_each), run);
    #[cfg(feature = "gpu")]
    passes.allow_replays(run);
    if run.serving().is_some() {
        passes.serve(&plan.first_batch(parts.source, model)?, run)?;
        #[cfg(feature = "gpu")]
        passes.check_replays(run)?;
        return Ok(passes.repeat_largest());
    }
    let mut meter = run.timer.meter("infer", &run.unit);
    (run.timer).time_within_bounds(run.recorder, &mut meter, &mut passes)?;
    std::mem::replace(&mut passes.phases, Phases::off()).enter_in(&mut meter);
    let timed = passes.repeat_largest();
    let counts = run.timer.counts(&mut passes)?;
    let rows = run.timer.profile(meter.name(), &mut passes)?;
    run.recorder.record.operator_profile.extend(rows);
    phases::time_apart(&mut passes, |it| &mut it.phases, &mut meter, run)?;
    #[cfg(feature = "gpu")]
    passes.check_replays(run)?;
    let measurement = measurement_of_ranks(&meter, counts, Traffic::default(), &run.timer.ranks)?;
    run.recorder.record.measurements.push(measurement);
    Ok(timed)
}
