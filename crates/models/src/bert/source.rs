//! Where a model's weights come from as it is built: a checkpoint, or BERT's initialisation.

use super::{checkpoint::Checkpoint, encoder::Norm};
use crate::layers::{Embedding, Init, Linear};
use burn::{
    module::Param,
    tensor::{DType, Device, Tensor},
};
use burnmark_core::random::Seed;

/// What is wrong with a checkpoint, and the remedy.
pub(super) type Fault = String;

const RANDOM: Init = Init::TruncatedNormal(0.02);

pub(super) struct Source<'a> {
    pub checkpoint: Option<&'a mut Checkpoint>,
    pub seed: Seed,
    pub device: &'a Device,
}

impl<'a> Source<'a> {
    pub fn random(seed: Seed, device: &'a Device) -> Self {
        Self {
            checkpoint: None,
            seed,
            device,
        }
    }

    pub fn embedding(&mut self, module: &str, shape: [usize; 2]) -> Result<Embedding, Fault> {
        let weight = self.parameter([module, "weight"], shape, RANDOM)?;
        Ok(Embedding { weight })
    }

    pub fn linear(&mut self, module: &str, [inputs, outputs]: [usize; 2]) -> Result<Linear, Fault> {
        Ok(Linear {
            weight: self.parameter([module, "weight"], [outputs, inputs], RANDOM)?,
            bias: self.bias(module, outputs)?,
        })
    }

    pub fn norm(&mut self, module: &str, width: usize) -> Result<Norm, Fault> {
        Ok(Norm {
            weight: self.parameter([module, "weight"], [width], Init::Constant(1.0))?,
            bias: self.bias(module, width)?,
        })
    }

    pub fn bias(&mut self, module: &str, width: usize) -> Result<Param<Tensor<1>>, Fault> {
        self.parameter([module, "bias"], [width], Init::Constant(0.0))
    }

    fn parameter<const D: usize>(
        &mut self,
        path: [&str; 2],
        shape: [usize; D],
        init: Init,
    ) -> Result<Param<Tensor<D>>, Fault> {
        let name = path.join(".");
        let stored = match &mut self.checkpoint {
            Some(checkpoint) => checkpoint.take(&name, &shape)?,
            None => None,
        };
        Ok(match stored {
            Some(array) => Param::from_tensor(Tensor::from_data(array, (self.device, DType::F32))),
            None => init.parameter(shape, self.seed.named(&name), self.device),
        })
    }
}
