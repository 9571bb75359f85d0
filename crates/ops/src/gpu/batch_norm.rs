//! Batch norm, the shortcut and ReLU, in the type of the maps.

use super::{
    OnGpu,
    kernels::batch_norm as kernels,
    launch::{Matrix, arg, cube, element, floats, queue},
};
use crate::{
    conv::{BatchNorm, EPSILON, MOMENTUM},
    tape::{Tape, input},
};
use burn::tensor::Tensor;

/// Burn's convolutions take and give channels first, but keep them last in memory, so this moves nothing.
const TO_CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
const TO_CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];

#[derive(Clone, Copy)]
struct Steps {
    has_shortcut: bool,
    has_relu: bool,
}

/// `norm(x) + shortcut`, perhaps with a ReLU.
pub fn batch_norm(
    x: Tensor<4>,
    norm: &BatchNorm,
    shortcut: Option<Tensor<4>>,
    has_relu: bool,
) -> Tensor<4> {
    let (x, shortcut) = (
        x.permute(TO_CHANNELS_LAST),
        shortcut.map(|it| it.permute(TO_CHANNELS_LAST)),
    );
    let (weight, bias) = (norm.weight.val(), norm.bias.val());
    let tape = Tape::new([
        input(&x),
        shortcut.as_ref().and_then(input),
        input(&weight),
        input(&bias),
    ]);
    let steps = Steps {
        has_shortcut: shortcut.is_some(),
        has_relu,
    };
    let (x, weight) = (OnGpu::of(x), OnGpu::of(weight));
    let [mean, variance] = statistics(&x, norm);
    // A kernel's absent buffer still needs something in its place.
    let shortcut = shortcut.map_or_else(|| x.clone(), OnGpu::of);
    let output = steps.forward([
        x.clone(),
        shortcut,
        mean.clone(),
        variance.clone(),
        weight.clone(),
        OnGpu::of(bias),
    ]);
    let kept = output.clone();
    let output: Tensor<4> = tape.finish(output, move |incoming| {
        steps
            .backward([x, kept, incoming, mean, variance, weight])
            .map(Some)
    });
    output.permute(TO_CHANNELS_FIRST)
}

/// The mean and variance to use: in training the batch's, which the running ones take in.
fn statistics(x: &OnGpu, norm: &BatchNorm) -> [OnGpu; 2] {
    let states = [&norm.running_mean, &norm.running_var];
    let [mean, variance] = states.map(|state| OnGpu::of(state.value()));
    if !norm.is_training() {
        return [mean, variance];
    }
    let (outputs, inputs) = ([0; 4].map(|_| mean.spec()), [x.clone(), mean, variance]);
    let [mean, variance, running @ ..] = queue(
        "moments",
        inputs,
        outputs,
        |[x, mean, variance], outputs| {
            let (matrix, [own_mean, own_variance, next_mean, next_variance]) =
                (Matrix::of(x), outputs.each_ref().map(arg));
            let (client, partial) = (matrix.client(), matrix.partial_sums(2));
            kernels::moment_sums::launch(
                client,
                matrix.by_parts(),
                cube(),
                arg(x),
                arg(&partial),
                matrix.grid(),
                element(x),
            );
            kernels::moments::launch(
                client,
                matrix.by_columns(),
                cube(),
                arg(x),
                arg(&partial),
                arg(mean),
                arg(variance),
                own_mean,
                own_variance,
                next_mean,
                next_variance,
                matrix.grid(),
                MOMENTUM as f32,
                matrix.rows as f32 / (matrix.rows - 1).max(1) as f32,
                element(x),
            );
        },
    );
    norm.set_running(running.map(OnGpu::into_tensor));
    [mean, variance]
}

impl Steps {
    fn forward(self, inputs: [OnGpu; 6]) -> OnGpu {
        let outputs = [inputs[0].spec()];
        let [output] = queue("normalize", inputs, outputs, move |inputs, [output]| {
            let (matrix, [x, shortcut, mean, variance, weight, bias]) =
                (Matrix::of(output), inputs.each_ref().map(arg));
            kernels::normalize::launch(
                matrix.client(),
                matrix.by_parts(),
                cube(),
                x,
                shortcut,
                mean,
                variance,
                weight,
                bias,
                arg(output),
                matrix.grid(),
                EPSILON as f32,
                self.has_shortcut,
                self.has_relu,
                element(output),
            );
        });
        output
    }

    /// The gradients of the maps, the shortcut, the weight and the bias.
    fn backward(self, inputs: [OnGpu; 6]) -> [OnGpu; 4] {
        let (maps, channels) = (inputs[0].spec(), inputs[5].spec());
        let shortcut = if self.has_shortcut {
            maps.clone()
        } else {
            floats([1])
        };
        let outputs = [maps, shortcut, channels.clone(), channels];
        queue(
            "normalize_backward",
            inputs,
            outputs,
            move |inputs, outputs| {
                let (
                    [x, output, incoming, mean, variance, weight],
                    [to_x, to_shortcut, to_weight, to_bias],
                ) = (inputs, outputs);
                let matrix = Matrix::of(x);
                let partial = matrix.partial_sums(2);
                kernels::normalize_sums::launch(
                    matrix.client(),
                    matrix.by_parts(),
                    cube(),
                    arg(x),
                    arg(output),
                    arg(incoming),
                    arg(mean),
                    arg(variance),
                    arg(&partial),
                    matrix.grid(),
                    EPSILON as f32,
                    self.has_relu,
                    element(x),
                );
                matrix.add_parts_of_two(&partial, [to_weight, to_bias]);
                kernels::normalize_backward::launch(
                    matrix.client(),
                    matrix.by_parts(),
                    cube(),
                    arg(x),
                    arg(output),
                    arg(incoming),
                    arg(mean),
                    arg(variance),
                    arg(weight),
                    arg(to_weight),
                    arg(to_bias),
                    arg(to_x),
                    arg(to_shortcut),
                    matrix.grid(),
                    EPSILON as f32,
                    self.has_shortcut,
                    self.has_relu,
                    element(x),
                );
            },
        )
    }
}
