//! How a model is judged, and all of a workload's parts together.

use super::{
    batch::{Batch, HostBatch},
    evaluation::{Evaluation, Scores},
    plan::Decay,
    traits::{AnyObjective, Objective, Source},
};
use burn::module::Module;
use burnmark_core::{Result, metrics::Metric, record::Metrics};
use burnmark_ops::optimizer::OptimizerConfig;

/// Scores a model in `fit` and `eval`.
pub trait Scorer<M: Module, B: HostBatch = Batch> {
    /// The first decides the best snapshot and the target.
    fn splits(&self) -> Vec<String> {
        vec!["validation".into()]
    }

    /// Scores every example of a split exactly once.
    fn score(&self, split: &str, evaluation: &mut Evaluation<'_, '_, M, B>) -> Result<Scores>;

    /// The first is what `--target` refers to. With none, that is the workload's first metric.
    fn main_metrics(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// Whether a snapshot takes the place of the best: by default, by the sum of the main metrics.
    fn is_better(&self, new: &Metrics, best: &Metrics, main: &[Metric]) -> bool {
        let rank = |metrics: &Metrics| -> Option<f64> {
            let oriented = |it: &Metric| Some(it.oriented((*metrics.get(&*it.name)?)?));
            main.iter().map(oriented).sum()
        };
        rank(new) > rank(best)
    }

    /// Comes first in `fit`, for passes that training depends on.
    fn begin(&self, _evaluation: &mut Evaluation<'_, '_, M, B>) -> Result<()> {
        Ok(())
    }

    /// Comes last in `fit`, with the best weights, and in `eval`: for predictions and exports.
    fn finish(&self, _evaluation: &mut Evaluation<'_, '_, M, B>) -> Result<()> {
        Ok(())
    }
}

/// All that [`super::Training`] runs. One value may be several of the parts.
pub struct Parts<'a, M: Module, B: HostBatch = Batch> {
    pub(super) objective: AnyObjective<'a, M, B>,
    pub(super) source: &'a dyn Source<M, B>,
    /// What int8 is calibrated on, where `source` gives no training examples.
    pub(super) calibration: Option<&'a dyn Source<M, B>>,
    pub(super) scorer: &'a dyn Scorer<M, B>,
    pub(super) optimizer: OptimizerConfig,
    pub(super) decay: Decay,
}

impl<'a, M: Module, B: HostBatch> Parts<'a, M, B> {
    pub fn new(
        objective: &'a impl Objective<B, Model = M>,
        source: &'a impl Source<M, B>,
        scorer: &'a impl Scorer<M, B>,
        optimizer: OptimizerConfig,
    ) -> Self {
        Self {
            objective,
            source,
            calibration: None,
            scorer,
            optimizer,
            decay: Decay::None,
        }
    }

    #[must_use]
    pub fn with_decay(self, decay: Decay) -> Self {
        Self { decay, ..self }
    }

    /// For a workload whose source gives other than training examples in `infer` and `eval`.
    #[must_use]
    pub fn calibrated_on(self, source: &'a impl Source<M, B>) -> Self {
        let calibration = Some(source as &dyn Source<M, B>);
        Self {
            calibration,
            ..self
        }
    }

    pub(super) fn main_metrics(&self, about: &burnmark_core::About) -> Vec<Metric> {
        match self.scorer.main_metrics() {
            names if names.is_empty() => {
                vec![(about.metrics.first().cloned()).unwrap_or(Metric::loss("loss"))]
            }
            names => names.into_iter().map(|name| about.metric(name)).collect(),
        }
    }
}
