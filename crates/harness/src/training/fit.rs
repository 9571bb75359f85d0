//! `--mode fit`: train for quality, evaluate after each epoch, and keep checkpoints.

use super::{
    CHECKPOINT_MEASUREMENT, Predictor, SavedWeights, Training, Workload,
    checkpoint::{self, Checkpoints, History},
    exchange::measurement_of_ranks,
    learner::{Kept, Learner, Updates},
    phases::Phases,
    plan::Plan,
    predict::Evaluations,
    replicas,
    timing::{add_gpu_phases, dropout_seed},
};
use crate::{Run, ranks::ranks};
use burn::module::Module;
use burnmark_core::{
    Error, ErrorKind, Result,
    events::Event,
    record::{Evaluation, Target},
    timing::{Bounds, Clock, Meter, StepSample, Work},
};
use burnmark_ops::{
    optimizer::Optimizer,
    parameters::{self, Arrays},
};
use std::time::Duration;

struct Fit<'a, 'run, W: Workload> {
    training: &'a Training,
    workload: &'a W,
    plan: &'a Plan,
    run: &'a mut Run<'run>,
    learner: Learner<W::Model>,
    checkpoints: Option<Checkpoints>,
    /// `None` if no epoch of this run has been the best.
    best_weights: Option<Arrays>,
    /// The clocks of time to target when this run took over.
    earlier_s: [f64; 2],
    first_step: Duration,
    meter: Meter,
    phases: Phases,
    kept: Kept<W::Batch>,
    evaluations: Evaluations<W::Batch>,
    checkpoint_meter: Meter,
}

/// Returns a batch of the timed shape.
pub(super) fn fit<W: Workload>(
    training: &Training,
    workload: &W,
    plan: &Plan,
    run: &mut Run,
) -> Result<Option<W::Batch>> {
    let mut fit = Fit::prepare(training, workload, plan, run)?;
    let was_polling = fit.run.ledger.set_polling(true);
    let mut result = fit.run_epochs();
    // A launcher leaves its ranks no time to save; their last checkpoint stands.
    if !ranks().are_several()
        && result
            .as_ref()
            .is_err_and(|error| error.kind == ErrorKind::Interrupted)
    {
        result = fit.save_last().and(result);
    }
    fit.run.ledger.set_polling(was_polling);
    result?;
    fit.finish()
}

impl<'a, 'run, W: Workload> Fit<'a, 'run, W> {
    fn prepare(
        training: &'a Training,
        workload: &'a W,
        plan: &'a Plan,
        run: &'a mut Run<'run>,
    ) -> Result<Self> {
        let (flags, metric, ops) = (&training.flags, workload.main_metric(), run.ops().clone());
        if let Some(target) = flags
            .target
            .filter(|&target| target > 1.0 && !metric.ends_with("loss"))
        {
            return Err(Error::usage(format!(
                "--target {target} cannot be reached: give {metric} on a scale to 1"
            )));
        }
        let folder = flags.checkpoint_dir.as_deref();
        let checkpoints = folder
            .map(|folder| Checkpoints::open(folder, flags.resume))
            .transpose()?;
        let last = checkpoints
            .as_ref()
            .filter(|_| flags.resume)
            .map(|it| it.last(&run.ledger.record, !plan.depends_on_epochs()));
        let last = last.transpose()?.flatten();
        let model = training.starting_model(workload, &ops.device().clone().autodiff(), run)?;
        let (learner, history) = match last {
            Some(saved) => {
                checkpoint::restore(saved, model, workload.optimizer(), flags.compress, &ops)?
            }
            None => (
                Learner::new(model, Optimizer::new(workload.optimizer()), &ops)
                    .compressing(flags.compress),
                History::default(),
            ),
        };
        if flags.resume {
            replicas::require_agreement(learner.model(), &run.ledger.record)?;
        }
        if flags.resume && ranks().is_first() {
            eprintln!(
                "resuming after update {} of {}",
                learner.updates,
                plan.total_updates()
            );
        }
        let record = &mut run.ledger.record;
        (record.evaluations, record.best) = (history.evaluations, history.best);
        record.target = history.target.or(flags.target.map(|value| Target {
            metric: metric.into(),
            value,
            ..Target::default()
        }));
        Ok(Self {
            checkpoints,
            best_weights: None,
            earlier_s: [history.elapsed_s, history.elapsed_training_s],
            first_step: run.ledger.clock.now(),
            meter: run.meter("train", W::UNIT).after_step(learner.updates),
            phases: Phases::where_free(run.ledger.clock, &ops),
            kept: Kept::default(),
            evaluations: Evaluations::new(W::UNIT, run),
            checkpoint_meter: Meter::new(CHECKPOINT_MEASUREMENT, "checkpoints"),
            learner,
            training,
            workload,
            plan,
            run,
        })
    }

    fn run_epochs(&mut self) -> Result<()> {
        if !self.is_done() {
            let (workload, model) = (self.workload, self.learner.model().valid());
            workload.begin(&mut self.predictor(&model, None))?;
        }
        while !self.is_done() {
            let epoch = self.epochs_evaluated() + 1;
            self.run.ledger.emit(Event::EpochStarted { epoch })?;
            self.train(epoch)?;
            self.run.ledger.emit(Event::EpochEnded { epoch })?;
            self.evaluate(epoch)?;
            self.save_last()?;
            self.run.ledger.save()?;
        }
        Ok(())
    }

    fn epochs_evaluated(&self) -> u64 {
        self.run
            .ledger
            .record
            .evaluations
            .last()
            .map_or(0, |last| last.epoch)
    }

    fn is_done(&self) -> bool {
        let (record, epochs) = (&self.run.ledger.record, self.epochs_evaluated());
        let since_best = epochs - record.best.as_ref().map_or(0, |best| best.epoch);
        epochs >= self.plan.epochs()
            || record
                .target
                .as_ref()
                .is_some_and(|target| target.reached_s.is_some())
            || self
                .training
                .flags
                .patience
                .is_some_and(|patience| since_best >= patience as u64)
    }

    /// Runs what is left of an epoch, which counts from 1.
    fn train(&mut self, epoch: u64) -> Result<()> {
        let (end, ops) = (
            (epoch * self.plan.updates_per_epoch()).min(self.plan.total_updates()),
            self.run.ops().clone(),
        );
        let interval = self
            .training
            .flags
            .checkpoint_every
            .map_or(u64::MAX, |updates| updates as u64);
        let mut batches = self.plan.rest_of_epoch(self.workload, self.learner.updates);
        while self.learner.updates < end {
            let first = self.learner.updates;
            let count = (end - first).min(interval - first % interval);
            let mut updates = Updates {
                workload: self.workload,
                learner: &mut self.learner,
                plan: self.plan,
                ops: &ops,
                dropout: Some(dropout_seed(self.run)),
                phases: &mut self.phases,
                batches: batches.by_ref().take(count as usize),
                kept: &mut self.kept,
            };
            self.run.time(
                &mut self.meter,
                Bounds::default(),
                Some(epoch),
                Some(count),
                &mut updates,
            )?;

            if self.learner.updates < end {
                self.save_last()?;
            }
        }
        Ok(())
    }

    fn evaluate(&mut self, epoch: u64) -> Result<()> {
        let model = replicas::with_first_ranks_statistics(self.learner.model().valid())?;
        let update = self.learner.updates;
        let evaluated_before = self.run.ledger.record.evaluations.len();
        let evaluation = self
            .predictor(&model, Some(epoch))
            .evaluate(update)
            .inspect_err(|_| {
                // An interrupted evaluation is done again in full by the run that resumes.
                self.run
                    .ledger
                    .record
                    .evaluations
                    .truncate(evaluated_before);
            })?;
        if (evaluation.metrics.iter())
            .any(|(name, value)| name.ends_with("loss") && value.is_none())
        {
            let message = format!(
                "the evaluation loss is not finite after epoch {epoch}; lower --learning-rate"
            );
            return Err(Error::new(ErrorKind::Diverged, message));
        }
        self.note_target(&evaluation);
        let best = self.run.ledger.record.best.as_ref();
        let best = best.filter(|_| !self.workload.prefers_newest());
        if best.is_none_or(|best| {
            self.workload.merit(&evaluation.metrics) > self.workload.merit(&best.metrics)
        }) {
            let weights = parameters::weights(&model)?;
            self.checkpoint(|fit, checkpoints| {
                checkpoints.save_best(&weights, &evaluation, &fit.run.ledger.record)?;
                fit.workload.save_best(&model, &checkpoints.folder)
            })?;
            (self.best_weights, self.run.ledger.record.best) = (Some(weights), Some(evaluation));
        }
        Ok(())
    }

    fn predictor<'b>(
        &'b mut self,
        model: &'b W::Model,
        epoch: Option<u64>,
    ) -> Predictor<'b, 'run, W> {
        Predictor {
            model,
            run: self.run,
            workload: self.workload,
            totals: &mut self.evaluations,
            epoch,
        }
    }

    /// Seconds since the first touch of the data, and since the first step.
    fn elapsed_s(&self) -> [f64; 2] {
        let now = self.run.ledger.clock.now();
        let [total, training] =
            [self.training.began, self.first_step].map(|start| (now - start).as_secs_f64());
        [self.earlier_s[0] + total, self.earlier_s[1] + training]
    }

    fn note_target(&mut self, evaluation: &Evaluation) {
        let [total, training] = self.elapsed_s();
        let Some(target) = &mut self.run.ledger.record.target else {
            return;
        };
        let reached = |value: f64| {
            if target.metric.ends_with("loss") {
                value <= target.value
            } else {
                value >= target.value
            }
        };
        if evaluation
            .metrics
            .get(&target.metric)
            .copied()
            .flatten()
            .is_some_and(reached)
        {
            (target.reached_s, target.reached_training_s) = (Some(total), Some(training));
        }
    }

    fn save_last(&mut self) -> Result<()> {
        if self.checkpoints.is_none() {
            return Ok(());
        }
        let residuals = checkpoint::gather_residuals(&self.learner)?;
        self.checkpoint(|fit, checkpoints| {
            let (record, [elapsed_s, elapsed_training_s]) =
                (&fit.run.ledger.record, fit.elapsed_s());
            let history = History {
                evaluations: record.evaluations.clone(),
                best: record.best.clone(),
                target: record.target.clone(),
                elapsed_s,
                elapsed_training_s,
            };
            checkpoints.save_last(&fit.learner, residuals, history, record)?;
            checkpoints.keep_newest(fit.training.flags.keep_checkpoints, fit.learner.updates)
        })
    }

    /// Runs `save` if there is a folder for checkpoints, timed under its own name.
    fn checkpoint(&mut self, save: impl FnOnce(&Self, &Checkpoints) -> Result<()>) -> Result<()> {
        let Some(checkpoints) = self.checkpoints.as_ref().filter(|_| ranks().is_first()) else {
            return Ok(());
        };
        let started = self.run.ledger.clock.now();
        save(self, checkpoints)?;
        self.checkpoint_meter.enter(&mut StepSample {
            steps: 1,
            started,
            time: self.run.ledger.clock.now() - started,
            work: Work::new(1, []),
            ..StepSample::default()
        });
        Ok(())
    }

    fn finish(mut self) -> Result<Option<W::Batch>> {
        let last = self.learner.model().valid();
        let best = match (self.best_weights.take(), &self.checkpoints) {
            (Some(mut weights), _) => {
                parameters::load(last, &mut weights).map_err(Error::internal)?
            }
            (None, Some(checkpoints)) if ranks().is_first() => {
                SavedWeights::read(&checkpoints.folder)?.load_into(last)?
            }
            (None, _) => last,
        };
        let workload = self.workload;
        self.predictor(&best, None).finish()?;
        drop(best);
        self.phases.enter_in(&mut self.meter);
        let traffic = self.learner.exchange.traffic;
        if self.meter.steps() > 0 {
            add_gpu_phases(
                workload,
                &mut self.learner,
                self.plan,
                &mut self.meter,
                self.run,
            )?;
        }
        let measurements = [
            measurement_of_ranks(&self.meter, traffic)?,
            self.evaluations.meter.measurement(),
            self.checkpoint_meter.measurement(),
        ];
        let ran = measurements
            .into_iter()
            .chain(self.evaluations.others)
            .filter(|it| it.work > 0 || it.cold_start_ms.is_some());
        self.run.ledger.record.measurements.extend(ran);
        Ok(self.kept.largest.0)
    }
}
