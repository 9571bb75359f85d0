//! Clipping, decay and the update in one threaded pass over each `cpu` tensor.

use super::{CLIP_EPSILON, Rule, Update};
use crate::{host::Values, parameters::Gradients};
use burn::tensor::Tensor;
use burnmark_cpu::update::{Adam, Sgd, sum_of_squares};

pub(super) fn clip_factor(gradients: &Gradients, limit: f64) -> f32 {
    let gradients = gradients
        .0
        .values()
        .map(|gradient| Values::of_any(gradient.clone()));
    let norm = gradients
        .map(|gradient| sum_of_squares(&gradient))
        .sum::<f64>()
        .sqrt();
    (limit / (norm + CLIP_EPSILON)).min(1.0) as f32
}

pub(super) fn apply<const D: usize>(
    update: Update,
    weight: Tensor<D>,
    gradient: Tensor<D>,
    gradient_scale: f32,
    slots: Vec<Tensor<D>>,
) -> (Tensor<D>, Vec<Tensor<D>>) {
    let Update {
        rule,
        rate,
        weight_decay,
        number,
    } = update;
    let (mut weight, gradient) = (Values::of(weight), Values::of(gradient));
    let mut slots: Vec<_> = slots.into_iter().map(Values::of).collect();
    match (rule, &mut slots[..]) {
        (Rule::Adam { betas, epsilon } | Rule::Lamb { betas, epsilon }, [means, squares]) => {
            let adam = Adam {
                rate,
                betas,
                epsilon,
                weight_decay,
                number,
                gradient_scale,
            };
            let moments = [means.make_mut(), squares.make_mut()];
            match rule {
                Rule::Lamb { .. } => adam.apply_as_lamb(weight.make_mut(), &gradient, moments),
                _ => adam.apply(weight.make_mut(), &gradient, moments),
            }
        }
        (Rule::Sgd { momentum }, [velocities]) => Sgd {
            rate: rate as f32,
            momentum: momentum as f32,
            weight_decay: weight_decay as f32,
            gradient_scale,
        }
        .apply(weight.make_mut(), &gradient, velocities.make_mut()),
        _ => unreachable!("a tensor for each of the rule's slots"),
    }
    (
        weight.into_tensor(),
        slots.into_iter().map(Values::into_tensor).collect(),
    )
}
