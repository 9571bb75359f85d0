//! Clipping, decay and the update in one pass over each tensor.

use super::{CLIP_EPSILON, Rule, Update};
use crate::{host::Values, parameters::Gradients};
use burn::tensor::Tensor;
use burnmark_cpu::update::{Adam, Sgd, sum_of_squares};

pub(super) fn squares(gradients: &Gradients) -> f64 {
    (gradients.0.values())
        .map(|it| sum_of_squares(&Values::of_any(it.clone())))
        .sum()
}

pub(super) fn clip_factor(gradients: &Gradients, limit: f64) -> f32 {
    (limit / (squares(gradients).sqrt() + CLIP_EPSILON)).min(1.0) as f32
}

impl Update {
    fn adam(self, betas: [f64; 2], epsilon: f64, gradient_scale: f32) -> Adam {
        let Self {
            rate,
            weight_decay,
            number,
            ..
        } = self;
        Adam {
            rate,
            betas,
            epsilon,
            weight_decay,
            number,
            gradient_scale,
        }
    }

    fn sgd(self, momentum: f64, gradient_scale: f32) -> Sgd {
        Sgd {
            rate: self.rate as f32,
            momentum: momentum as f32,
            weight_decay: self.weight_decay as f32,
            gradient_scale,
        }
    }
}

pub(super) fn on_cpu<const D: usize>(
    mut update: Update,
    weight: Tensor<D>,
    gradient: Tensor<D>,
    clip: f32,
    slots: Vec<Tensor<D>>,
) -> (Tensor<D>, Vec<Tensor<D>>) {
    let (mut weight, gradient) = (Values::of(weight), Values::of(gradient));
    let gradient = crate::faults::in_update(&mut update.rate, gradient);
    let mut slots: Vec<_> = slots.into_iter().map(Values::of).collect();
    let weights = weight.make_mut();
    match (update.rule, &mut slots[..]) {
        (Rule::Adam { betas, epsilon }, [means, squares]) => {
            update.adam(betas, epsilon, clip).apply(
                weights,
                &gradient,
                [means.make_mut(), squares.make_mut()],
            );
        }
        (Rule::Lamb { betas, epsilon }, [means, squares]) => {
            update.adam(betas, epsilon, clip).apply_as_lamb(
                weights,
                &gradient,
                [means.make_mut(), squares.make_mut()],
            );
        }
        (Rule::Sgd { momentum }, [velocities]) => {
            update
                .sgd(momentum, clip)
                .apply(weights, &gradient, velocities.make_mut());
        }
        _ => unreachable!("a tensor for each of the rule's slots"),
    }
    (
        weight.into_tensor(),
        slots.into_iter().map(Values::into_tensor).collect(),
    )
}
