//! Weights on which no part of a model can hide a mistake, as it can on fresh ones.

use super::{batch::HostBatch, traits::AnyObjective};
use burn::{
    module::Module,
    tensor::{DType, Device, Tensor, TensorData},
};
use burnmark_core::{Result, random::Seed};
use burnmark_ops::parameters::{self, Replace};
use rand::RngExt;

/// A matrix that passes on less of its input than this leaves its branch lost beside the others.
/// Those of BERT-base are just above it.
const LEAST_GAIN: f64 = 0.5;

/// The check's model: [`noisy_model`] with stronger matrices.
pub(super) fn perturbed_model<M: Module, B: HostBatch>(
    objective: AnyObjective<M, B>,
    device: &Device,
    draw: u64,
) -> Result<M> {
    perturb(objective, device, draw, 2, &|name| {
        objective.checked_gain(name)
    })
}

/// The workload's model with noise in its biases and scales, whose zeros and ones would make other
/// gradients zero. Its matrices stay weak: after a few Adam updates, strong ones would magnify the
/// approximate GELU gradient of Burn's GPU backends past a twin's tolerance.
pub(super) fn noisy_model<M: Module, B: HostBatch>(
    objective: AnyObjective<M, B>,
    device: &Device,
) -> Result<M> {
    perturb(objective, device, 0, 1, &|_| 1.0)
}

fn perturb<M: Module, B: HostBatch>(
    objective: AnyObjective<M, B>,
    device: &Device,
    draw: u64,
    most_dimensions: usize,
    gain: &dyn Fn(&str) -> f32,
) -> Result<M> {
    let mut perturbation = Perturbation {
        most_dimensions,
        gain,
        seed: Seed::new(draw),
        norm_bias: objective.checked_norm_bias(),
        fresh_norm: None,
        outcome: Ok(()),
    };
    let model = parameters::replace(objective.model(device)?, &mut perturbation);
    perturbation.outcome.map(|()| model)
}

struct Perturbation<'a> {
    most_dimensions: usize,
    gain: &'a dyn Fn(&str) -> f32,
    seed: Seed,
    norm_bias: f32,
    /// The module whose scale, all ones, came last.
    fresh_norm: Option<String>,
    outcome: Result<()>,
}

impl Replace for Perturbation<'_> {
    fn replace<const D: usize>(&mut self, name: String, tensor: Tensor<D>) -> Tensor<D> {
        if D > self.most_dimensions {
            return tensor;
        }
        let values = parameters::read(tensor.clone());
        let Ok(mut values) = values.map_err(|error| self.outcome = Err(error)) else {
            return tensor;
        };
        match D {
            1 => self.add_noise(&name, &mut values),
            _ => strengthen(&mut values, tensor.dims()[0]),
        }
        let values = TensorData::new(values, tensor.dims());
        Tensor::from_data(values, (&tensor.device(), DType::F32))
    }
}

impl Perturbation<'_> {
    fn add_noise(&mut self, name: &str, values: &mut [f32]) {
        let mut generator = self.seed.named(name).generator();
        let all_zero = values.iter().all(|&value| value == 0.0);
        let module = name.rsplit_once('.').map(|(module, _)| module.to_owned());
        let is_norm_bias = name.ends_with(".bias") && self.fresh_norm == module;
        let centre = if is_norm_bias { self.norm_bias } else { 0.0 };
        if name.ends_with(".weight") {
            self.fresh_norm = module.filter(|_| values.iter().all(|&value| value == 1.0));
        }
        let gain = (self.gain)(name);
        for value in values {
            let sign = |is_positive| if is_positive { 1.0 } else { -1.0 };
            let noise = generator.random_range(0.05..0.15f32) * sign(generator.random());
            *value = match all_zero {
                true => centre + noise,
                false => *value * (1.0 + noise) * gain,
            };
        }
    }
}

/// Gives a weak matrix's `rows` a typical length of 1.
fn strengthen(values: &mut [f32], rows: usize) {
    let squares: f64 = values.iter().map(|&it| f64::from(it * it)).sum();
    let gain = (squares / rows as f64).sqrt();
    if gain > 0.0 && gain < LEAST_GAIN {
        values.iter_mut().for_each(|it| *it /= gain as f32);
    }
}
