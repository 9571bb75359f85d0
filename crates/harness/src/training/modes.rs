//! Runs the mode that the flags ask for, and then the check.

use super::{
    batch::HostBatch,
    check, export,
    fit::{self, Outcome},
    flags::Mode,
    int8::conclude_int8,
    parts::Parts,
    scoring::{Scoring, require_finite_weights},
    setup::Training,
    timing,
};
use crate::run::Run;
use burn::module::Module;
use burnmark_core::{Result, record::Baseline};

impl Training {
    /// Runs the mode, then the check.
    pub fn run_parts<M: Module, B: HostBatch>(
        &self,
        parts: &Parts<M, B>,
        run: &mut Run,
    ) -> Result<()> {
        run.set_data(parts.source.data());
        let timed = match self.mode {
            _ if run.is_export() => return export::write(self, parts, run),
            Mode::Train => timing::train(self, parts, run)?,
            Mode::Infer => return self.infer(parts, run),
            Mode::Fit => {
                let outcome = self.fit(parts, run)?;
                run.recorder
                    .record
                    .measurements
                    .extend(outcome.measurements);
                outcome.timed_batch
            }
            Mode::Eval => return self.evaluate(parts, run),
        };
        self.conclude(parts, timed, run)
    }

    fn conclude<M: Module, B: HostBatch>(
        &self,
        parts: &Parts<M, B>,
        timed: Option<B>,
        run: &mut Run,
    ) -> Result<()> {
        // Some data is counted only as it is read.
        run.set_data(parts.source.data());
        self.check(parts, timed, run)
    }

    /// Trains a new model for quality. The record shows its evaluations as they come, in place of
    /// any earlier call's; nothing else is shared, so cross-validation calls it once for each fold.
    pub fn fit<M: Module, B: HostBatch>(
        &self,
        parts: &Parts<M, B>,
        run: &mut Run,
    ) -> Result<Outcome<B>> {
        fit::fit(self, parts, run)
    }

    /// Holds the model to the reference on a batch of the timed shape, or else on the first.
    pub fn check<M: Module, B: HostBatch>(
        &self,
        parts: &Parts<M, B>,
        timed: Option<B>,
        run: &mut Run,
    ) -> Result<()> {
        let timed = match timed {
            Some(batch) => batch,
            None => {
                let model = parts.objective.model(run.device())?;
                self.plan(parts, run)?.first_batch(parts.source, &model)?
            }
        };
        check::check(parts, &timed, self.mode.trains(), run)
    }

    fn infer<M: Module, B: HostBatch>(&self, parts: &Parts<M, B>, run: &mut Run) -> Result<()> {
        let plan = self.plan(parts, run)?;
        let model = self.starting_model(parts.objective, &run.device().clone(), run)?;
        self.quantize(parts, &model, run)?;
        let timed = timing::infer(parts, &model, &plan, run)?;
        self.conclude_passes(parts, model, timed, None, run)
    }

    fn evaluate<M: Module, B: HostBatch>(&self, parts: &Parts<M, B>, run: &mut Run) -> Result<()> {
        let model = self.starting_model(parts.objective, &run.device().clone(), run)?;
        require_finite_weights(&model)?;
        self.quantize(parts, &model, run)?;
        // First, so that the predictions which stay in the folder are int8's.
        let baseline = self.int8.as_ref().map(|_| {
            run.tell("scoring f32 first, and then int8");
            run.with_ops(run.ops().for_check(), |run| {
                let mut scoring = Scoring::new(parts, self, run).for_baseline();
                Ok(Baseline {
                    evaluations: scoring.score(&model, None, 0, run)?,
                    throughput: scoring.totals.measurement().throughput,
                    ..Baseline::default()
                })
            })
        });
        let baseline = Option::<Result<_>>::transpose(baseline)?;
        let mut scoring = Scoring::new(parts, self, run);
        let evaluations = scoring.score(&model, None, 0, run)?;
        let record = &mut run.recorder.record;
        (record.best, record.evaluations) = (evaluations.first().cloned(), evaluations);
        scoring.finish(&model, run)?;
        let measurements = &mut run.recorder.record.measurements;
        measurements.push(scoring.totals.measurement());
        measurements.extend(scoring.totals.into_others());
        let timed = scoring.largest.0.map(|(_, batch)| batch);
        self.conclude_passes(parts, model, timed, baseline, run)
    }

    /// The check makes models of its own, so the run's is freed first unless int8 still needs it.
    fn conclude_passes<M: Module, B: HostBatch>(
        &self,
        parts: &Parts<M, B>,
        model: M,
        timed: Option<B>,
        baseline: Option<Baseline>,
        run: &mut Run,
    ) -> Result<()> {
        let model = self.int8.is_some().then_some(model);
        self.conclude(parts, timed.clone(), run)?;
        match model.zip(timed) {
            Some((model, timed)) => conclude_int8(parts, (&model, &timed), baseline, run),
            None => Ok(()),
        }
    }
}
