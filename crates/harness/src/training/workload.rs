//! A model workload as one trait. It assumes a fixed data set and one matrix of outputs; the parts
//! that it is adapted to assume neither.

use super::{
    batch::Largest,
    evaluation::{Scores, Totals},
    plan::Decay,
    positions::Batches,
};
use crate::run::Run;
use burn::{
    module::Module,
    tensor::{Device, Tensor},
};
use burnmark_core::{
    Result,
    metrics::Metric,
    record::{self, Metrics},
    timing::Work,
};
use burnmark_ops::{Ops, optimizer::OptimizerConfig, parameters::Arrays};
use std::{path::Path, rc::Rc};

pub type BatchIterator<'a, B> = Box<dyn Iterator<Item = Result<B>> + 'a>;

/// Runs a workload's batches through the model, timed as `eval`.
pub struct Predictor<'a, 'run, W: Workload> {
    pub model: &'a W::Model,
    pub run: &'a mut Run<'run>,
    pub(super) workload: &'a W,
    pub(super) totals: &'a mut Totals,
    pub(super) largest: Largest<Rc<W::Batch>>,
}

pub trait Workload: Sized {
    type Model: Module;
    /// Examples on the host.
    type Batch;
    /// The same on the device.
    type Input;

    /// What an example is called: `samples`, `images` or `sequences`.
    const UNIT: &'static str;

    /// What the check adds to the bias of each fresh norm. Where ReLUs follow norms, this moves most
    /// of their inputs away from 0, at which rounding decides whether a gradient passes.
    const CHECKED_NORM_BIAS: f32 = 0.0;

    fn data(&self) -> record::Data;

    /// The initial weights. They come from the host, and are the same at every call.
    fn model(&self, device: &Device) -> Result<Self::Model>;

    fn optimizer(&self) -> OptimizerConfig;

    fn decay(&self) -> Decay {
        Decay::None
    }

    fn train_examples(&self) -> usize;

    /// One batch for each range of positions in the order of `epoch`, which counts from 0.
    /// That order, and all that is random in an example, depends on the seed and `epoch` alone.
    fn train_batches(
        &self,
        epoch: u64,
        positions: Batches,
    ) -> Result<BatchIterator<'_, Self::Batch>>;

    /// The batch's examples as `units`, and the operations of one forward pass.
    fn work(&self, batch: &Self::Batch) -> Work;

    /// Some of a batch's examples, for the check.
    fn select(&self, batch: &Self::Batch, rows: &[usize]) -> Self::Batch;

    fn upload(&self, batch: &Self::Batch, device: &Device) -> Self::Input;

    /// One row of f32 outputs for each example. A model on an autodiff device is in training.
    fn forward(&self, model: &Self::Model, input: &Self::Input, ops: &Ops) -> Tensor<2>;

    /// The mean over the batch.
    fn loss(&self, outputs: Tensor<2>, input: &Self::Input, ops: &Ops) -> Tensor<1>;

    /// The loss, followed by any terms of it that are worth logging.
    fn loss_terms(
        &self,
        outputs: Tensor<2>,
        input: &Self::Input,
        ops: &Ops,
    ) -> Vec<(&'static str, Tensor<1>)> {
        vec![("loss", self.loss(outputs, input, ops))]
    }

    /// Comes first in `fit`, for passes that training depends on.
    fn begin(&self, _predictor: &mut Predictor<'_, '_, Self>) -> Result<()> {
        Ok(())
    }

    /// The splits to evaluate. The first decides the best snapshot and the target.
    fn splits(&self) -> Vec<String>;

    /// Scores every example of a split exactly once.
    fn evaluate(&self, split: &str, predictor: &mut Predictor<'_, '_, Self>) -> Result<Scores>;

    /// What `--target` refers to. Higher is better, unless its name ends in `loss`.
    fn main_metric(&self) -> &'static str;

    /// Ranks snapshots: the highest is the best.
    fn merit(&self, metrics: &Metrics) -> Option<f64> {
        let value = (*metrics.get(self.main_metric())?)?;
        Some(Metric::undeclared(self.main_metric()).oriented(value))
    }

    /// Whether the newest snapshot counts as the best, since training does not aim at the metric.
    fn prefers_newest(&self) -> bool {
        false
    }

    /// Adds files of the workload's own for a new best model to the checkpoints' folder.
    fn save_best(&self, _model: &Self::Model, _folder: &Path) -> Result<()> {
        Ok(())
    }

    /// Comes last in `fit`, with the best weights, and in `eval`: for predictions and exports.
    fn finish(&self, _predictor: &mut Predictor<'_, '_, Self>) -> Result<()> {
        Ok(())
    }

    /// What the twin needs to build the same model, beyond the settings.
    fn export_config(&self) -> serde_json::Value {
        serde_json::Value::Null
    }

    /// The weights that the twin needs beside the model's, such as a teacher's.
    fn export_frozen(&self) -> Result<Option<Arrays>> {
        Ok(None)
    }

    /// The batch as the twin reads it.
    fn export_batch(&self, batch: &Self::Batch) -> Arrays;
}
