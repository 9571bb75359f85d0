//! The two parts that training itself needs. Their last parameter serves the [`super::Workload`]
//! adapter; leave it at its default.

use super::{
    batch::{Batch, HostBatch, Named},
    pipeline::Blocks,
    positions::Batches,
};
use burn::{module::Module, tensor::Device};
use burnmark_core::{Result, record, timing::Work};
use burnmark_ops::{Ops, parameters::Arrays};
use std::path::Path;

/// The backward pass costs twice the forward one, nominally.
const TRAINING_FLOPS_FACTOR: f64 = 3.0;

/// A model, and what it makes of a batch.
pub trait Objective<B: HostBatch = Batch> {
    type Model: Module;

    /// The initial weights. They come from the host, and are the same at every call.
    fn model(&self, device: &Device) -> Result<Self::Model>;

    /// The batch's examples as `units`, and the operations of the model's forward pass.
    fn work(&self, batch: &B) -> Work;

    /// How many things the batch's loss is the mean of, which weighs it beside other batches.
    fn weight(&self, batch: &B) -> u64 {
        self.work(batch).units
    }

    /// Further operations that have no backward pass, such as a teacher's.
    fn frozen_flops(&self, _batch: &B) -> f64 {
        0.0
    }

    /// The tensors that the check compares, in f32. A model on an autodiff device is in training.
    fn forward(&self, model: &Self::Model, input: &B::Input, ops: &Ops) -> Named<2>;

    /// The mean over the batch, followed by any terms of it that are worth logging.
    fn loss(&self, outputs: Named<2>, input: &B::Input, ops: &Ops) -> Named<1>;

    /// What the check adds to the bias of each fresh norm. Where ReLUs follow norms, this moves most
    /// of their inputs away from 0, at which rounding decides whether a gradient passes.
    fn checked_norm_bias(&self) -> f32 {
        0.0
    }

    /// What the check multiplies the vector of this name by. It is for one that is no bias or scale,
    /// and whose fresh values leave its branch too faint for a mistake to show.
    fn checked_gain(&self, _name: &str) -> f32 {
        1.0
    }

    /// The fewest examples on which the check takes gradients. A batch norm over a handful of
    /// values has a gradient that is mostly rounding.
    fn fewest_checked_rows(&self) -> usize {
        1
    }

    /// How the model is cut for a pipeline, if it can be.
    fn blocks(&self) -> Option<&dyn Blocks<Self::Model, B::Input>> {
        None
    }

    /// Adds files of the workload's own for a new best model to the checkpoints' folder.
    fn save(&self, _model: &Self::Model, _folder: &Path) -> Result<()> {
        Ok(())
    }

    /// What the twin needs to build the same model, beyond the settings.
    fn export_config(&self) -> serde_json::Value {
        serde_json::Value::Null
    }

    /// The weights that the twin needs beside the model's, such as a teacher's.
    fn export_frozen(&self, _model: &Self::Model) -> Result<Option<Arrays>> {
        Ok(None)
    }
}

pub(super) type AnyObjective<'a, M, B> = &'a dyn Objective<B, Model = M>;

/// The work of a forward pass over each batch, and with `trains` of its backward pass too.
pub(super) fn work_of<M: Module, B: HostBatch>(
    objective: AnyObjective<M, B>,
    batches: &[B],
    trains: bool,
) -> Work {
    let mut total = Work::default();
    for batch in batches {
        let mut work = objective.work(batch);
        work.flops *= if trains { TRAINING_FLOPS_FACTOR } else { 1.0 };
        work.flops += objective.frozen_flops(batch);
        total.add(&work);
        total.shape.extend(work.shape);
    }
    total
}

/// Gives the next batch. It is shown the current model, which an actor needs to make one.
pub type Stream<'a, M, B = Batch> = Box<dyn FnMut(&M) -> Option<Result<B>> + 'a>;

/// The stream of batches that do not depend on the model.
pub fn stream<'a, M, B>(mut batches: impl Iterator<Item = Result<B>> + 'a) -> Stream<'a, M, B> {
    Box::new(move |_| batches.next())
}

/// The examples to train on.
pub trait Source<M, B = Batch> {
    fn data(&self) -> record::Data;

    /// How many make an epoch.
    fn examples(&self) -> usize;

    /// One batch for each range of positions in the order of `epoch`, which counts from 0.
    /// All that is random in them depends on the seed and `epoch` alone.
    fn batches(&self, epoch: u64, positions: Batches) -> Result<Stream<'_, M, B>>;
}
