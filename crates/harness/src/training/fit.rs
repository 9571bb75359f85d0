//! `--mode fit`: train for quality, evaluate after each epoch, and keep checkpoints.

use super::{
    batch::{Batch, HostBatch},
    checkpoint::{self, Checkpoints},
    learner::Learner,
    parts::Parts,
    pipeline::Stage,
    plan::Plan,
    replicas,
    saved::{History, SavedWeights},
    scoring::Scoring,
    setup::Training,
    traits::stream,
    updates::Updates,
};
use crate::run::{CHECKPOINT_MEASUREMENT, Run};
use burn::{module::Module, tensor::Device};
use burnmark_core::{
    Error, ErrorKind, Result,
    events::Event,
    metrics::Direction,
    record::{Evaluation, Measurement, Target},
    timing::{Clock, Meter, StepSample, Work},
};
use burnmark_ops::parameters::{self, Arrays};
use std::time::Duration;

/// What one call of [`Training::fit`] found.
#[non_exhaustive]
pub struct Outcome<B = Batch> {
    pub evaluations: Vec<Evaluation>,
    pub best: Option<Evaluation>,
    /// Of training, evaluation and checkpoints.
    pub measurements: Vec<Measurement>,
    /// For [`Training::check`].
    pub timed_batch: Option<B>,
}

struct Fit<'a, 'run, M: Module, B: HostBatch> {
    training: &'a Training,
    parts: &'a Parts<'a, M, B>,
    plan: &'a Plan,
    run: &'a mut Run<'run>,
    updates: Updates<'a, M, B>,
    stage: Option<Stage<'a, M, B>>,
    meter: Meter,
    scoring: Scoring<'a, M, B>,
    /// Its clocks stand where this run took over.
    history: History,
    first_step: Duration,
    /// `None` if no epoch of this run has been the best.
    best_weights: Option<Arrays>,
    checkpoints: Option<Checkpoints>,
    checkpoint_meter: Meter,
}

pub(super) fn fit<M: Module, B: HostBatch>(
    training: &Training,
    parts: &Parts<M, B>,
    run: &mut Run,
) -> Result<Outcome<B>> {
    let plan = training.plan(parts, run)?;
    let mut fit = Fit::prepare(training, parts, &plan, run)?;
    let was_polling = fit.run.recorder.set_polling(true);
    let mut result = fit.run_epochs();
    let interrupted = matches!(&result, Err(error) if error.kind == ErrorKind::Interrupted);
    // A launcher leaves its ranks no time to save; their last checkpoint stands.
    if interrupted && !fit.run.timer.ranks.are_several() {
        result = fit.save_last().and(result);
    }
    fit.run.recorder.set_polling(was_polling);
    result?;
    fit.finish()
}

impl<'a, 'run, M: Module, B: HostBatch> Fit<'a, 'run, M, B> {
    fn prepare(
        training: &'a Training,
        parts: &'a Parts<'a, M, B>,
        plan: &'a Plan,
        run: &'a mut Run<'run>,
    ) -> Result<Self> {
        let (flags, scoring) = (&training.flags, Scoring::new(parts, training, run));
        let (metric, ranks) = (&scoring.main_metrics[0], run.timer.ranks.clone());
        flags.target.map_or(Ok(()), |it| metric.check_target(it))?;
        let open = |folder| Checkpoints::open(folder, flags.resume, &ranks);
        let checkpoints = flags.checkpoint_dir.as_deref().map(open).transpose()?;
        let last = checkpoints.as_ref().filter(|_| flags.resume);
        let last = last.map(|it| it.last(run.record(), !plan.depends_on_epochs()));
        let last = last.transpose()?.flatten();
        let model =
            training.starting_model(parts.objective, &run.device().clone().autodiff(), run)?;
        let mut learner = Learner::new(model, parts.optimizer, flags.compress, run);
        let stage = Stage::of(parts.objective, &ranks);
        let owns = |name: &str| stage.as_ref().is_none_or(|it| it.owns(name));
        let restore = |saved| checkpoint::restore(saved, &mut learner, parts.optimizer, plan, owns);
        let mut history = last.map(restore).transpose()?.unwrap_or_default();
        if flags.resume {
            replicas::require_agreement(learner.model(), run.record(), &ranks)?;
            let (done, all) = (learner.updates, plan.total_updates());
            run.tell(&format!("resuming after update {done} of {all}"));
        }
        history.target = history.target.or(flags.target.map(|value| Target {
            metric: metric.name.to_string(),
            value,
            ..Target::default()
        }));
        let mut fit = Self {
            meter: run
                .timer
                .meter("train", &run.unit)
                .after_step(learner.updates),
            updates: Updates::new(
                learner,
                parts.objective,
                plan,
                stream(std::iter::empty()),
                run,
            ),
            first_step: run.recorder.clock.now(),
            checkpoint_meter: Meter::new(CHECKPOINT_MEASUREMENT, "checkpoints"),
            best_weights: None,
            stage,
            checkpoints,
            history,
            scoring,
            training,
            parts,
            plan,
            run,
        };
        fit.show_history();
        Ok(fit)
    }

    /// Copies it into the record, so that an interrupted run leaves what it had.
    fn show_history(&mut self) {
        let (record, history) = (&mut self.run.recorder.record, self.history.clone());
        (record.evaluations, record.best, record.target) =
            (history.evaluations, history.best, history.target);
    }

    fn run_epochs(&mut self) -> Result<()> {
        if !self.is_done() {
            (self.scoring).begin(&self.updates.learner.model().valid(), self.run)?;
        }
        while !self.is_done() {
            let epoch = self.history.epochs() + 1;
            self.run.recorder.emit(Event::EpochStarted { epoch })?;
            self.train(epoch)?;
            self.run.recorder.emit(Event::EpochEnded { epoch })?;
            self.evaluate(epoch)?;
            self.show_history();
            self.save_last()?;
            self.run.recorder.save()?;
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        let (History { best, target, .. }, epochs) = (&self.history, self.history.epochs());
        let since_best = epochs - best.as_ref().map_or(0, |best| best.epoch);
        epochs >= self.plan.epochs()
            || target.as_ref().is_some_and(|it| it.reached_s.is_some())
            || (self.training.flags.patience).is_some_and(|it| since_best >= it as u64)
    }

    /// Runs what is left of an epoch, which counts from 1.
    fn train(&mut self, epoch: u64) -> Result<()> {
        let (end, every) = (
            self.plan.end_of_epoch(epoch),
            self.training.flags.checkpoint_every,
        );
        let interval = every.map_or(u64::MAX, |updates| updates as u64);
        self.updates.stream =
            (self.plan).rest_of_epoch(self.parts.source, self.updates.learner.updates);
        while self.updates.learner.updates < end {
            let first = self.updates.learner.updates;
            let count = (end - first).min(interval - first % interval);
            self.updates.until = first + count;
            let (timer, recorder) = (&self.run.timer, &mut *self.run.recorder);
            timer.time_all(
                recorder,
                &mut self.meter,
                Some(epoch),
                Some(count),
                &mut self.updates,
            )?;
            if self.updates.learner.updates < end {
                self.save_last()?;
            }
        }
        // Its samples and loaders are not to count in the evaluation's memory.
        self.updates.stream = stream(std::iter::empty());
        Ok(())
    }

    fn evaluate(&mut self, epoch: u64) -> Result<()> {
        let learner = &self.updates.learner;
        let model = replicas::with_first_ranks_statistics(
            learner.model().valid(),
            &self.run.timer.ranks.sharers(),
        )?;
        let evaluations = (self.scoring).score(&model, Some(epoch), learner.updates, self.run)?;
        let deciding = evaluations.first().cloned();
        let deciding =
            deciding.ok_or_else(|| Error::internal("the workload has no split to score"))?;
        self.require_finite_losses(&deciding)?;
        self.history.evaluations.extend(evaluations);
        self.note_target(&deciding);
        let (scorer, main) = (self.parts.scorer, &self.scoring.main_metrics);
        let best = self.history.best.as_ref();
        if best.is_none_or(|best| scorer.is_better(&deciding.metrics, &best.metrics, main)) {
            let mut weights = parameters::weights(&model)?;
            if let Some(stage) = &self.stage {
                weights = stage.gather(weights)?;
            }
            self.checkpoint(self.run.recorder.clock.now(), |fit, checkpoints| {
                checkpoints.save_best(&weights, &deciding, fit.run.record())?;
                let whole = fit
                    .stage
                    .as_ref()
                    .map(|it| it.assemble(weights.clone(), &Device::flex()));
                (fit.parts.objective).save(
                    whole.transpose()?.as_ref().unwrap_or(&model),
                    &checkpoints.folder,
                )
            })?;
            (self.best_weights, self.history.best) = (Some(weights), Some(deciding));
        }
        Ok(())
    }

    /// A correlation may be undefined, but what should fall has then grown without bound.
    fn require_finite_losses(&self, evaluation: &Evaluation) -> Result<()> {
        let about = self.run.record().about();
        let mut undefined = evaluation
            .metrics
            .iter()
            .filter(|(_, value)| value.is_none());
        match undefined.find(|(name, _)| about.metric(name).direction == Direction::Lower) {
            Some((name, _)) => Err(Error::new(
                ErrorKind::Diverged,
                format!(
                    "the evaluation {name} is not finite after epoch {}; lower --learning-rate",
                    evaluation.epoch
                ),
            )),
            None => Ok(()),
        }
    }

    /// Seconds since the first touch of the data, and since the first step.
    fn elapsed_s(&self) -> [f64; 2] {
        let since = |start: Duration| (self.run.recorder.clock.now() - start).as_secs_f64();
        [
            self.history.elapsed_s + since(self.training.began),
            self.history.elapsed_training_s + since(self.first_step),
        ]
    }

    fn note_target(&mut self, evaluation: &Evaluation) {
        let ([total, training], metric) = (self.elapsed_s(), &self.scoring.main_metrics[0]);
        if let Some(target) = &mut self.history.target
            && let Some(&Some(value)) = evaluation.metrics.get(&target.metric)
            && metric.reaches(value, target.value)
        {
            (target.reached_s, target.reached_training_s) = (Some(total), Some(training));
        }
    }

    fn save_last(&mut self) -> Result<()> {
        if self.checkpoints.is_none() {
            return Ok(());
        }
        let started = self.run.recorder.clock.now();
        let arrays = checkpoint::gather_last(&self.updates.learner, self.stage.as_ref())?;
        self.checkpoint(started, |fit, checkpoints| {
            let (learner, [elapsed_s, elapsed_training_s]) =
                (&fit.updates.learner, fit.elapsed_s());
            let history = History {
                elapsed_s,
                elapsed_training_s,
                ..fit.history.clone()
            };
            checkpoints.save_last(learner, arrays, history, fit.run.record())?;
            checkpoints.keep_newest(fit.training.flags.keep_checkpoints, learner.updates)
        })
    }

    /// Runs `save` if there is a folder for checkpoints, timed under its own name.
    fn checkpoint(
        &mut self,
        started: Duration,
        save: impl FnOnce(&Self, &Checkpoints) -> Result<()>,
    ) -> Result<()> {
        let writes = self.run.timer.ranks.is_first();
        let Some(checkpoints) = self.checkpoints.as_ref().filter(|_| writes) else {
            return Ok(());
        };
        save(self, checkpoints)?;
        self.checkpoint_meter.enter(&mut StepSample {
            steps: 1,
            started,
            time: self.run.recorder.clock.now() - started,
            work: Work::new(1, []),
            ..StepSample::default()
        });
        Ok(())
    }

    fn finish(mut self) -> Result<Outcome<B>> {
        // The scorer's last step is rank 0's alone, so there a pipeline's model is put together.
        let is_first = self.run.timer.ranks.is_first();
        let last = match self.stage.is_some() && is_first {
            true => self.parts.objective.model(self.run.device())?,
            false => self.updates.learner.model().valid(),
        };
        let best = match (
            self.best_weights.take().filter(|_| is_first),
            &self.checkpoints,
        ) {
            (Some(mut weights), _) => {
                parameters::load(last, &mut weights).map_err(Error::internal)?
            }
            (None, Some(checkpoints)) if is_first => {
                SavedWeights::read(&checkpoints.folder)?.load_into(last)?
            }
            (None, _) => last,
        };
        self.scoring.finish(&best, self.run)?;
        drop(best);
        let (train, timed_batch) = self.updates.conclude(self.meter, self.run)?;
        let totals = self.scoring.totals;
        let mut measurements = vec![
            train,
            totals.measurement(),
            self.checkpoint_meter.measurement(),
        ];
        measurements.extend(totals.into_others());
        measurements.retain(|it| it.work > 0 || it.cold_start_ms.is_some());
        Ok(Outcome {
            evaluations: self.history.evaluations,
            best: self.history.best,
            measurements,
            timed_batch,
        })
    }
}
