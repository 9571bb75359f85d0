//! Runs a scorer over its splits, for `fit` and `eval` alike.

use super::{
    batch::{HostBatch, Largest},
    evaluation::{Evaluation, Totals},
    parts::Parts,
    setup::Training,
};
use crate::run::Run;
use burn::{module::Module, tensor::Tensor};
use burnmark_core::{Error, ErrorKind, Result, events::Event, metrics::Metric, record};
use burnmark_ops::parameters::{self, Visit};

pub(super) struct Scoring<'a, M: Module, B: HostBatch> {
    parts: &'a Parts<'a, M, B>,
    pub main_metrics: Vec<Metric>,
    pub totals: Totals,
    pub largest: Largest<B>,
    /// Whether its scores go to the logs as the run's.
    is_own: bool,
}

impl<'a, M: Module, B: HostBatch> Scoring<'a, M, B> {
    pub fn new(parts: &'a Parts<'a, M, B>, training: &Training, run: &Run) -> Self {
        Self {
            main_metrics: parts.main_metrics(run.record().about()),
            totals: Totals::new("eval", &run.unit, training.batch_size, run.timer.clone()),
            largest: Largest(None),
            is_own: true,
            parts,
        }
    }

    /// For the scores of f32 beside those of int8.
    pub fn for_baseline(mut self) -> Self {
        self.is_own = false;
        self.totals = self.totals.unprofiled("eval in f32");
        self
    }

    fn of<'b, 'run>(
        &'b mut self,
        model: &'b M,
        run: &'b mut Run<'run>,
    ) -> Evaluation<'b, 'run, M, B> {
        Evaluation {
            model,
            run,
            objective: self.parts.objective,
            totals: &mut self.totals,
            largest: &mut self.largest,
        }
    }

    pub fn begin(&mut self, model: &M, run: &mut Run) -> Result<()> {
        self.parts.scorer.begin(&mut self.of(model, run))
    }

    /// An evaluation of each split; the first decides.
    pub fn score(
        &mut self,
        model: &M,
        epoch: Option<u64>,
        update: u64,
        run: &mut Run,
    ) -> Result<Vec<record::Evaluation>> {
        self.totals.epoch = epoch;
        let (scorer, epoch, mut evaluations) = (self.parts.scorer, epoch.unwrap_or(0), Vec::new());
        for split in scorer.splits() {
            let metric = &self.main_metrics[0].name;
            if self.is_own {
                (run.recorder).emit(Event::EvaluationStarted { epoch, metric })?;
            }
            let scores = scorer.score(&split, &mut self.of(model, run))?;
            let evaluation = record::Evaluation {
                split,
                epoch,
                update,
                examples: scores.examples,
                metrics: scores.metrics,
            };
            if self.is_own {
                run.recorder.emit(Event::Evaluated(&evaluation))?;
            }
            evaluations.push(evaluation);
        }
        Ok(evaluations)
    }

    /// The scorer's last step writes files, so rank 0 takes it alone.
    pub fn finish(&mut self, model: &M, run: &mut Run) -> Result<()> {
        if !run.timer.ranks.is_first() {
            return Ok(());
        }
        (self.totals.epoch, self.totals.timer) = (None, run.timer.alone());
        self.parts.scorer.finish(&mut self.of(model, run))
    }
}

/// A ReLU that is written as `max` turns NaN into 0, so finite outputs do not vouch for the weights.
pub(super) fn require_finite_weights(model: &impl Module) -> Result<()> {
    struct Search(Result<()>);
    impl Visit for Search {
        fn visit<const D: usize>(&mut self, name: String, tensor: &Tensor<D>) {
            match parameters::read(tensor.clone()) {
                _ if self.0.is_err() => {}
                Ok(values) if values.iter().all(|value| value.is_finite()) => {}
                Ok(_) => {
                    let message = format!(
                        "the weight `{name}` is not finite, so the model gets no score; \
                         copy the model again, or train it with a lower --learning-rate"
                    );
                    self.0 = Err(Error::new(ErrorKind::Diverged, message));
                }
                Err(error) => self.0 = Err(error),
            }
        }
    }
    let mut search = Search(Ok(()));
    parameters::visit(model, &mut search);
    search.0
}
