//! Burn's own updates, called tensor by tensor as its `ModuleOptimizer` calls them.

use super::{CLIP_EPSILON, Rule, Update};
use crate::{Ops, parameters::Gradients};
use burn::{
    optim::{
        AdamConfig, AdamState, AdamWConfig, AdamWState, AdaptiveMomentumState, LambConfig,
        LambState, Optimizer,
        decay::{WeightDecay, WeightDecayConfig},
        momentum::{Momentum, MomentumConfig, MomentumState},
    },
    tensor::Tensor,
};

/// Burn's `GradientClipping::Norm` would clip each tensor on its own.
pub(super) fn clip_factor(gradients: &Gradients, limit: f64, ops: &Ops) -> Tensor<1> {
    ((gradients.norm(ops) + CLIP_EPSILON).recip() * limit).clamp_max(1.0)
}

fn scaled<const D: usize>(gradient: Tensor<D>, factor: Tensor<1>) -> Tensor<D> {
    let shape = gradient.dims();
    if D > 1 && shape[0] == 1 {
        // Burn 0.22's fusion spoils the update of a single row that a 1×1 tensor has multiplied.
        return (gradient.flatten::<1>(0, D - 1) * factor).reshape(shape);
    }
    gradient * factor.unsqueeze()
}

pub(super) fn apply<const D: usize>(
    update: Update,
    weight: Tensor<D>,
    mut gradient: Tensor<D>,
    clip: Option<Tensor<1>>,
    slots: Vec<Tensor<D>>,
) -> (Tensor<D>, Vec<Tensor<D>>) {
    if let Some(clip) = clip {
        gradient = scaled(gradient, clip);
    }
    let mut slots = slots.into_iter();
    let mut slot = || slots.next().expect("a tensor for each of the rule's slots");
    match update.rule {
        Rule::Adam { betas, epsilon } => {
            let moments = AdaptiveMomentumState::new(update.number as usize - 1, slot(), slot());
            let (weight, moments) = adam(update, betas, epsilon, weight, gradient, moments);
            (weight, vec![moments.moment_1, moments.moment_2])
        }
        Rule::Lamb { betas, epsilon } => {
            let lamb = LambConfig::new()
                .with_beta_1(betas[0] as f32)
                .with_beta_2(betas[1] as f32)
                .with_epsilon(epsilon as f32)
                .with_weight_decay(update.weight_decay as f32);
            let state = LambState {
                time: update.number as usize - 1,
                moment_1: slot(),
                moment_2: slot(),
            };
            let (weight, state) = lamb
                .build()
                .step(update.rate, weight, gradient, Some(state));
            let state = state.expect("LAMB always has a state");
            (weight, vec![state.moment_1, state.moment_2])
        }
        // The three parts of Burn's `Sgd::step`, whose velocity could not be saved by name.
        Rule::Sgd { momentum } => {
            if update.weight_decay > 0.0 {
                let decay = WeightDecay::new(&WeightDecayConfig::new(update.weight_decay as f32));
                gradient = decay.transform(gradient, weight.clone());
            }
            let config = MomentumConfig::new()
                .with_momentum(momentum)
                .with_dampening(0.0);
            let state = Some(MomentumState::new(slot()));
            let (velocity, _) = Momentum::new(&config).transform(gradient, state);
            (weight - velocity.clone() * update.rate, vec![velocity])
        }
    }
}

fn adam<const D: usize>(
    update: Update,
    betas: [f64; 2],
    epsilon: f64,
    weight: Tensor<D>,
    gradient: Tensor<D>,
    moments: AdaptiveMomentumState<D>,
) -> (Tensor<D>, AdaptiveMomentumState<D>) {
    let ([beta1, beta2], epsilon) = (betas.map(|beta| beta as f32), epsilon as f32);
    let (weight, moments) = if update.weight_decay > 0.0 {
        let config = AdamWConfig::new()
            .with_beta_1(beta1)
            .with_beta_2(beta2)
            .with_epsilon(epsilon);
        let adam = config.with_weight_decay(update.weight_decay as f32).build();
        let (weight, state) = adam.step(
            update.rate,
            weight,
            gradient,
            Some(AdamWState::new(moments)),
        );
        (weight, state.map(|state| state.momentum))
    } else {
        let adam = AdamConfig::new()
            .with_beta_1(beta1)
            .with_beta_2(beta2)
            .with_epsilon(epsilon)
            .build();
        let (weight, state) =
            adam.step(update.rate, weight, gradient, Some(AdamState::new(moments)));
        (weight, state.map(|state| state.momentum))
    };
    (weight, moments.expect("Adam always has a state"))
}
