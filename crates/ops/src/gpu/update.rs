//! One kernel for each tensor's update, and one for its share of the gradients' norm.

use super::{
    OnGpu,
    kernels::{UNITS, update as kernels},
    launch::{MOST_CUBES, arg, cube, cubes, floats, queue, queue_many},
};
use burn::tensor::Tensor;
use burn_cubecl::tensor::CubeTensor;
use burnmark_cpu::update::{Adam, Sgd};

/// The values that a cube should have to itself in a sum.
const VALUES_PER_CUBE: usize = 8 * UNITS as usize;

fn size(tensor: &CubeTensor) -> usize {
    tensor.meta.shape().num_elements()
}

/// The L2 norm over all of `tensors`.
pub fn norm(tensors: Vec<OnGpu>) -> Tensor<1> {
    let parts = |size: usize| size.div_ceil(VALUES_PER_CUBE).min(MOST_CUBES);
    let all_parts: usize = tensors
        .iter()
        .map(|it| parts(it.spec().shape.num_elements()))
        .sum();
    let fill = move |tensors: &[CubeTensor], partial: &[CubeTensor]| {
        let mut first = 0;
        for tensor in tensors {
            let (client, size) = (&tensor.client, size(tensor));
            let count = cubes(client, parts(size));
            kernels::sum_squares::launch(
                client,
                count,
                cube(),
                arg(tensor),
                arg(&partial[0]),
                size,
                first,
                parts(size),
            );
            first += parts(size);
        }
    };
    let partial = queue_many("norm", tensors, vec![floats([all_parts])], Box::new(fill)).remove(0);
    partial.into_tensor::<1>().sum().sqrt()
}

/// From `[weights, gradients, factor, means, squares]` to the new weights, means and squares.
pub fn adam(rule: Adam, inputs: [OnGpu; 5]) -> [OnGpu; 3] {
    let [mean_correction, square_correction] =
        rule.betas.map(|beta| 1.0 - beta.powf(rule.number as f64));
    let outputs = [0; 3].map(|_| inputs[0].spec());
    queue("adam", inputs, outputs, move |inputs, outputs| {
        let (client, size) = (&inputs[0].client, size(&inputs[0]));
        let (
            [weights, gradients, factor, means, squares],
            [next_weights, next_means, next_squares],
        ) = (inputs.each_ref().map(arg), outputs.each_ref().map(arg));
        kernels::adam::launch(
            client,
            cubes(client, size.div_ceil(UNITS as usize)),
            cube(),
            weights,
            gradients,
            factor,
            means,
            squares,
            next_weights,
            next_means,
            next_squares,
            size,
            (1.0 - rule.betas[0]) as f32,
            (1.0 - rule.betas[1]) as f32,
            (1.0 - rule.rate * rule.weight_decay) as f32,
            (rule.rate * square_correction.sqrt() / mean_correction) as f32,
            (rule.epsilon * square_correction.sqrt()) as f32,
        );
    })
}

/// From `[weights, gradients, factor, velocities]` to the new weights and velocities.
pub fn sgd(rule: Sgd, inputs: [OnGpu; 4]) -> [OnGpu; 2] {
    let outputs = [0; 2].map(|_| inputs[0].spec());
    queue("sgd", inputs, outputs, move |inputs, outputs| {
        let (client, size) = (&inputs[0].client, size(&inputs[0]));
        let ([weights, gradients, factor, velocities], [next_weights, next_velocities]) =
            (inputs.each_ref().map(arg), outputs.each_ref().map(arg));
        kernels::sgd::launch(
            client,
            cubes(client, size.div_ceil(UNITS as usize)),
            cube(),
            weights,
            gradients,
            factor,
            velocities,
            next_weights,
            next_velocities,
            size,
            rule.momentum,
            rule.weight_decay,
            rule.rate,
        );
    })
}
