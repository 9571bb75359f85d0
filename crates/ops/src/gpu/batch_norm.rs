//! Batch norm, the shortcut and ReLU, on channels-last maps and in their type.

use super::{
    OnGpu,
    kernels::wide::batch_norm as kernels,
    launch::{arg, cube, element, queue},
    layout::Layout,
};
use crate::{
    conv::{BatchNorm, EPSILON, MOMENTUM},
    tape::{Tape, input},
};
use burn::{
    backend::fusion::custom::TensorSpec,
    tensor::{Shape, Tensor},
};

#[derive(Clone, Copy)]
struct Steps {
    has_shortcut: bool,
    has_relu: bool,
}

/// The mean, the variance, the weight and the bias.
type Channels = [OnGpu; 4];

/// `norm(x) + shortcut`, perhaps with a ReLU.
pub fn batch_norm(
    x: Tensor<4>,
    norm: &BatchNorm,
    shortcut: Option<Tensor<4>>,
    has_relu: bool,
) -> Tensor<4> {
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
    let x = OnGpu::of(x);
    let [mean, variance] = statistics(&x, norm);
    let channels = [mean, variance, OnGpu::of(weight), OnGpu::of(bias)];
    // A kernel's absent buffer still needs something in its place.
    let shortcut = shortcut.map_or_else(|| x.clone(), OnGpu::of);
    let output = steps.forward([x.clone(), shortcut], channels.clone());
    let kept = if steps.has_shortcut { &output } else { &x }.clone();
    tape.finish(output, move |incoming| {
        steps.backward([x, kept, incoming], channels).map(Some)
    })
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
            let [own_mean, own_variance, next_mean, next_variance] = outputs.each_ref().map(arg);
            let layout = Layout::by_columns(x);
            let (client, partial, last) =
                (layout.client(), layout.partial_sums(2), layout.totals());
            kernels::channel_sums::launch(
                client,
                layout.count(),
                cube(),
                layout.vector,
                arg(x),
                arg(&partial),
                layout.grid(),
                element(x),
            );
            kernels::channel_moments::launch(
                client,
                last.count(),
                cube(),
                last.vector,
                arg(x),
                arg(&partial),
                arg(mean),
                arg(variance),
                own_mean,
                own_variance,
                next_mean,
                next_variance,
                last.grid(),
                MOMENTUM as f32,
                layout.rows as f32 / (layout.rows - 1).max(1) as f32,
                element(x),
            );
        },
    );
    norm.set_running(running.map(OnGpu::into_tensor));
    [mean, variance]
}

impl Steps {
    fn forward(self, [x, shortcut]: [OnGpu; 2], [mean, variance, weight, bias]: Channels) -> OnGpu {
        let (outputs, inputs) = ([x.spec()], [x, shortcut, mean, variance, weight, bias]);
        let [output] = queue("norm_relu", inputs, outputs, move |inputs, [output]| {
            let [x, shortcut, mean, variance, weight, bias] = inputs.each_ref().map(arg);
            let layout = Layout::by_columns(output);
            kernels::norm_relu::launch(
                layout.client(),
                layout.count(),
                cube(),
                layout.vector,
                x,
                shortcut,
                mean,
                variance,
                weight,
                bias,
                arg(output),
                layout.grid(),
                EPSILON as f32,
                self.has_shortcut,
                self.has_relu,
                element(output),
            );
        });
        output
    }

    /// The gradients of the maps, the shortcut, the weight and the bias.
    fn backward(
        self,
        [x, output, incoming]: [OnGpu; 3],
        [mean, variance, weight, bias]: Channels,
    ) -> [OnGpu; 4] {
        let shortcut = match self.has_shortcut {
            true => x.spec(),
            // One vector, which is not written.
            false => TensorSpec::new(Shape::new([8]), x.spec().dtype),
        };
        let outputs = [x.spec(), shortcut, weight.spec(), bias.spec()];
        let inputs = [x, output, incoming, mean, variance, weight, bias];
        queue(
            "norm_relu_backward",
            inputs,
            outputs,
            move |inputs, outputs| {
                let [x, output, incoming, mean, variance, weight, bias] = inputs;
                let [to_x, to_shortcut, to_weight, to_bias] = outputs;
                let layout = Layout::by_columns(x);
                let (client, partial) = (layout.client(), layout.partial_sums(2));
                kernels::norm_relu_sums::launch(
                    client,
                    layout.count(),
                    cube(),
                    layout.vector,
                    arg(x),
                    arg(output),
                    arg(incoming),
                    arg(mean),
                    arg(variance),
                    arg(weight),
                    arg(bias),
                    arg(to_shortcut),
                    arg(&partial),
                    layout.grid(),
                    EPSILON as f32,
                    self.has_shortcut,
                    self.has_relu,
                    element(x),
                );
                layout.add_parts_of_two(&partial, [to_weight, to_bias]);
                let passed = if self.has_shortcut {
                    to_shortcut
                } else {
                    incoming
                };
                kernels::norm_relu_backward::launch(
                    client,
                    layout.count(),
                    cube(),
                    layout.vector,
                    arg(x),
                    arg(passed),
                    arg(mean),
                    arg(variance),
                    arg(weight),
                    arg(bias),
                    arg(to_weight),
                    arg(to_bias),
                    arg(to_x),
                    layout.grid(),
                    EPSILON as f32,
                    self.has_relu && !self.has_shortcut,
                    element(x),
                );
            },
        )
    }
}
