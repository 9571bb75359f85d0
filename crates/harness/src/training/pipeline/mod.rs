//! Pipeline-parallel training: each rank is a stage, and holds only its own blocks of the model.
//!
//! A stage keeps the whole model's structure, with one value in place of each tensor that is not
//! its own. So the optimizer, and all else that walks a model, needs to know nothing of stages.

mod flags;
mod schedule;

pub use flags::PipelineFlags;

use super::{batch::HostBatch, traits::AnyObjective};
use crate::ranks::{Ranks, to_floats};
use burn::{
    module::Module,
    tensor::{DType, Device, Tensor, TensorData},
};
use burnmark_core::{Error, Result};
use burnmark_ops::{
    Ops,
    parameters::{self, Arrays, Replace, Visit},
};
use std::ops::Range;

/// A model as a chain of blocks of about equal cost, with one tensor between each and the next.
pub trait Blocks<M, I> {
    fn count(&self) -> usize;

    /// The block that holds the weight of this name.
    fn block_of(&self, weight: &str) -> usize;

    /// `incoming` is `None` at the first block. The last gives the outputs, as [examples, values, 1, 1].
    fn forward_blocks(
        &self,
        model: &M,
        blocks: Range<usize>,
        incoming: Option<Tensor<4>>,
        input: &I,
        ops: &Ops,
    ) -> Tensor<4>;
}

/// This rank's part of a pipeline.
pub(super) struct Stage<'a, M: Module, B: HostBatch> {
    objective: AnyObjective<'a, M, B>,
    blocks: &'a dyn Blocks<M, B::Input>,
    own: Range<usize>,
    ranks: Ranks,
}

impl<'a, M: Module, B: HostBatch> Stage<'a, M, B> {
    /// `None` unless the ranks are a pipeline.
    pub fn of(objective: AnyObjective<'a, M, B>, ranks: &Ranks) -> Option<Self> {
        let blocks = objective.blocks().filter(|_| ranks.is_pipeline)?;
        let edge = |stage: usize| stage * blocks.count() / ranks.count;
        Some(Self {
            objective,
            blocks,
            own: edge(ranks.index)..edge(ranks.index + 1),
            ranks: ranks.clone(),
        })
    }

    pub fn require_blocks(&self) -> Result<()> {
        match self.blocks.count() {
            count if count < self.ranks.count => Err(Error::usage(format!(
                "this model has only {count} blocks; lower --pipeline-stages"
            ))),
            _ => Ok(()),
        }
    }

    /// `name` is a weight's, or that of one of its optimizer's slots.
    pub fn owns(&self, name: &str) -> bool {
        self.own.contains(&self.blocks.block_of(name))
    }

    /// Moves this stage's weights to `device`, and lets go of the rest.
    pub fn keep_own(&self, model: M, device: &Device) -> M {
        struct Keep<'k>(&'k dyn Fn(&str) -> bool, &'k Device);
        impl Replace for Keep<'_> {
            fn replace<const D: usize>(&mut self, name: String, tensor: Tensor<D>) -> Tensor<D> {
                match self.0(&name) {
                    true => tensor.to_device(self.1),
                    false => Tensor::zeros([1; D], (self.1, DType::F32)),
                }
            }
        }
        parameters::replace(model, &mut Keep(&|name| self.owns(name), device))
    }

    /// The parameters of what [`Self::keep_own`] gave, without its stand-ins.
    pub fn parameters(&self, model: &M) -> u64 {
        struct StandIns<'k>(&'k dyn Fn(&str) -> bool, u64);
        impl Visit for StandIns<'_> {
            fn visit<const D: usize>(&mut self, name: String, _: &Tensor<D>) {
                self.1 += u64::from(!self.0(&name) && !name.contains(".running_"));
            }
        }
        let owns = |name: &str| self.owns(name);
        let mut stand_ins = StandIns(&owns, 0);
        parameters::visit(model, &mut stand_ins);
        parameters::count(model) - stand_ins.1
    }

    /// All stages' arrays on rank 0, and none on the others. Every rank must call it.
    pub fn gather(&self, mut arrays: Arrays) -> Result<Arrays> {
        arrays.retain(|name, _| self.owns(name));
        let names = self.ranks.gather(&Vec::from_iter(arrays.keys().cloned()))?;
        if !self.ranks.is_first() {
            std::mem::take(&mut arrays)
                .into_values()
                .for_each(|array| _ = self.ranks.swap(0, Some(&encoded(&array)), false));
            return Ok(arrays);
        }
        for (rank, names) in names.into_iter().enumerate().skip(1) {
            arrays.extend(
                names
                    .into_iter()
                    .map(|name| (name, decoded(&self.ranks.swap(rank, None, true)))),
            );
        }
        Ok(arrays)
    }

    /// The whole model on `device`, from what [`Self::gather`] gave rank 0.
    pub fn assemble(&self, mut weights: Arrays, device: &Device) -> Result<M> {
        parameters::load(self.objective.model(device)?, &mut weights).map_err(Error::internal)
    }
}

/// The number of dimensions, their sizes, and the values.
fn encoded(array: &TensorData) -> Vec<u8> {
    let sizes = [array.shape().len()]
        .into_iter()
        .chain(array.shape().iter().copied());
    let mut bytes = Vec::from_iter(sizes.flat_map(|it| (it as u32).to_ne_bytes()));
    bytes.extend_from_slice(array.as_bytes());
    bytes
}

fn decoded(bytes: &[u8]) -> TensorData {
    let size = |at: usize| u32::from_ne_bytes(bytes.as_chunks().0[at]) as usize;
    TensorData::new(
        to_floats(&bytes[4 * (1 + size(0))..]),
        Vec::from_iter((1..=size(0)).map(size)),
    )
}
