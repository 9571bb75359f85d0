//! Runs the mode that the flags ask for, and then the check.

use super::{
    batch::HostBatch,
    check, export,
    fit::{self, Outcome},
    flags::Mode,
    parts::Parts,
    scoring::{Scoring, require_finite_weights},
    setup::Training,
    timing,
};
use crate::run::Run;
use burn::module::Module;
use burnmark_core::Result;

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
            Mode::Infer => timing::infer(self, parts, run)?,
            Mode::Fit => {
                let outcome = self.fit(parts, run)?;
                run.recorder
                    .record
                    .measurements
                    .extend(outcome.measurements);
                outcome.timed_batch
            }
            Mode::Eval => self.evaluate(parts, run)?,
        };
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

    fn evaluate<M: Module, B: HostBatch>(
        &self,
        parts: &Parts<M, B>,
        run: &mut Run,
    ) -> Result<Option<B>> {
        let model = self.starting_model(parts.objective, &run.device().clone(), run)?;
        require_finite_weights(&model)?;
        let mut scoring = Scoring::new(parts, self, run);
        let evaluations = scoring.score(&model, None, 0, run)?;
        let record = &mut run.recorder.record;
        (record.best, record.evaluations) = (evaluations.first().cloned(), evaluations);
        scoring.finish(&model, run)?;
        let measurements = &mut run.recorder.record.measurements;
        measurements.push(scoring.totals.measurement());
        measurements.extend(scoring.totals.into_others());
        Ok(scoring.largest.0.map(|(_, batch)| batch))
    }
}
