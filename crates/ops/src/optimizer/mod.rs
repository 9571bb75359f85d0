//! Adam, AdamW and SGD with PyTorch's formulas, LAMB, and clipping by the global norm.

#[cfg(feature = "gpu")]
#[doc(hidden)]
pub mod resident;
mod stock;
mod tuned;

use crate::{
    Ops,
    parameters::{self, Arrays, Gradients, Replace},
};
use burn::{
    backend::DispatchTensor,
    module::Module,
    tensor::{Device, Tensor},
};
use burnmark_core::Result;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "name", rename_all = "lowercase")]
pub enum Rule {
    /// Its weight decay is decoupled, as AdamW's.
    Adam { betas: [f64; 2], epsilon: f64 },
    /// AdamW, with the update of each tensor scaled to that tensor's norm.
    Lamb { betas: [f64; 2], epsilon: f64 },
    /// Its weight decay is added to the gradient.
    Sgd { momentum: f64 },
}

impl Rule {
    /// The names of the tensors that it keeps for each weight.
    pub fn slots(self) -> &'static [&'static str] {
        match self {
            Self::Adam { .. } | Self::Lamb { .. } => &["exp_avg", "exp_avg_sq"],
            Self::Sgd { .. } => &["momentum_buffer"],
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct OptimizerConfig {
    pub rule: Rule,
    pub weight_decay: f64,
    /// Whether biases and the scales of norms decay too.
    pub decay_vectors: bool,
    /// Gradients are scaled down together until their global norm is at most this.
    pub clip_norm: Option<f64>,
}

impl OptimizerConfig {
    /// With PyTorch's defaults.
    pub const ADAM: Self = Self {
        rule: Rule::Adam {
            betas: [0.9, 0.999],
            epsilon: 1e-8,
        },
        weight_decay: 0.0,
        decay_vectors: false,
        clip_norm: None,
    };
}

/// Its state is the same for every arm, and keyed by name, so that a checkpoint can hold it.
#[derive(Debug)]
pub struct Optimizer {
    config: OptimizerConfig,
    updates: u64,
    /// By `weight name/slot`.
    state: BTreeMap<String, DispatchTensor>,
}

/// What every arm needs to know to update one tensor.
#[derive(Clone, Copy)]
struct Update {
    rule: Rule,
    rate: f64,
    weight_decay: f64,
    /// From 1.
    number: u64,
}

/// The arm, with the factor that clipping gives the gradients.
enum Arm {
    Stock(Option<Box<Tensor<1>>>),
    Cpu(f32),
}

impl Optimizer {
    pub fn new(config: OptimizerConfig) -> Self {
        Self::restore(config, 0, Arrays::new(), &Device::flex())
    }

    /// The optimizer that gave [`Optimizer::updates`] and [`Optimizer::state`].
    pub fn restore(config: OptimizerConfig, updates: u64, state: Arrays, device: &Device) -> Self {
        let upload = |(name, array)| (name, parameters::upload_any(array, device));
        Self {
            config,
            updates,
            state: state.into_iter().map(upload).collect(),
        }
    }

    pub fn updates(&self) -> u64 {
        self.updates
    }

    pub fn state(&self) -> Result<Arrays> {
        parameters::read_all(&self.state)
    }

    /// Updates each weight that has a gradient, in place where nothing else holds it.
    pub fn step<M: Module>(&mut self, model: M, gradients: Gradients, rate: f64, ops: &Ops) -> M {
        #[cfg(feature = "gpu")]
        if resident::Resident::suits(&model, self, ops) {
            // In buffers of its own, which leaves any clone of the model as it was.
            let (mut resident, model) = resident::Resident::new(model, self, None, ops);
            let no_loss = Tensor::zeros([1], (ops.device(), burn::tensor::DType::F32));
            resident.update(self, gradients, no_loss, rate);
            self.updates += 1;
            return model;
        }
        self.step_by_tensor(model, gradients, rate, ops)
    }

    fn step_by_tensor<M: Module>(
        &mut self,
        model: M,
        gradients: Gradients,
        rate: f64,
        ops: &Ops,
    ) -> M {
        let arm = self.arm(&gradients, ops);
        let _op = ops.operator("optimizer");
        crate::faults::enter(self.operator());
        self.updates += 1;
        let mut pass = Pass {
            optimizer: self,
            gradients,
            rate,
            arm,
        };
        parameters::replace(model, &mut pass)
    }

    /// The squares that clipping adds up, if it clips. It waits for the device.
    #[doc(hidden)]
    pub fn squares_to_clip(&self, gradients: &Gradients, ops: &Ops) -> Result<Option<f64>> {
        let squares = || match ops.on_cpu() && ops.implementation() == crate::Implementation::Tuned
        {
            true => Ok(tuned::squares(gradients)),
            false => Ok(f64::from(parameters::read(gradients.norm(ops))?[0]).powi(2)),
        };
        self.config.clip_norm.map(|_| squares()).transpose()
    }

    /// [`Self::step`] for a part of a model, whose gradients' norm is this `share` of the whole's.
    #[doc(hidden)]
    pub fn step_part<M: Module>(
        &mut self,
        model: M,
        gradients: Gradients,
        rate: f64,
        share: f64,
        ops: &Ops,
    ) -> M {
        let whole = self.config.clip_norm;
        self.config.clip_norm = whole.map(|limit| limit * share);
        // Our GPU arm pays only where it keeps its buffers from step to step.
        let model = self.step_by_tensor(model, gradients, rate, ops);
        self.config.clip_norm = whole;
        model
    }

    fn operator(&self) -> &'static str {
        match self.config.rule {
            Rule::Adam { .. } => "adam",
            Rule::Lamb { .. } => "lamb",
            Rule::Sgd { .. } => "sgd",
        }
    }

    fn arm(&self, gradients: &Gradients, ops: &Ops) -> Arm {
        let limit = self.config.clip_norm;
        let _op = limit.map(|_| ops.operator("gradient_norm"));
        if ops.on_cpu() && ops.swap_in(self.operator()) {
            return Arm::Cpu(limit.map_or(1.0, |limit| tuned::clip_factor(gradients, limit)));
        }
        Arm::Stock(limit.map(|limit| Box::new(stock::clip_factor(gradients, limit, ops))))
    }
}

/// Keeps the factor finite when the norm is zero; PyTorch's value.
const CLIP_EPSILON: f64 = 1e-6;

struct Pass<'a> {
    optimizer: &'a mut Optimizer,
    gradients: Gradients,
    rate: f64,
    arm: Arm,
}

impl Replace for Pass<'_> {
    fn replace<const D: usize>(&mut self, name: String, weight: Tensor<D>) -> Tensor<D> {
        let Some(gradient) = self.gradients.0.remove(&name) else {
            return weight;
        };
        let Optimizer {
            config,
            updates,
            state,
        } = &mut *self.optimizer;
        let update = Update {
            rule: config.rule,
            rate: self.rate,
            weight_decay: if D > 1 || config.decay_vectors {
                config.weight_decay
            } else {
                0.0
            },
            number: *updates,
        };
        let keys: Vec<_> = config
            .rule
            .slots()
            .iter()
            .map(|slot| format!("{name}/{slot}"))
            .collect();
        let slot = |key| {
            state
                .remove(key)
                .map_or_else(|| weight.zeros_like(), Tensor::from_dispatch)
        };
        let slots = keys.iter().map(slot).collect();
        let gradient = Tensor::from_dispatch(gradient);
        let (weight, slots) = match &self.arm {
            Arm::Cpu(clip) => tuned::on_cpu(update, weight, gradient, *clip, slots),
            Arm::Stock(clip) => {
                stock::apply(update, weight, gradient, clip.as_deref().cloned(), slots)
            }
        };
        state.extend(
            keys.into_iter()
                .zip(slots.into_iter().map(Tensor::into_dispatch)),
        );
        weight
    }
}
