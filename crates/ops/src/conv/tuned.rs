//! The arms for `cpu`, on channels-last maps.
//!
//! A whole block is one operator, so that the gradients of its two paths meet inside a product
//! instead of in a pass of their own.

use super::{BatchNorm, ConvNorm, EPSILON, Shortcut};
use crate::{
    Ops,
    host::Values,
    int8::Side,
    tape::{Input, Tape, input},
};
use burn::tensor::Tensor;
use burnmark_cpu::conv::{
    Convolution, Folded, Windows,
    batch_norm::{Moments, Norm},
    max_pool, mean_pool,
};

/// A block's inputs are its maps, then three tensors for each layer, with the projection last.
const PROJECTION: usize = 3;
const INPUTS: usize = 1 + 3 * (PROJECTION + 1);

fn slots(layer: usize) -> std::ops::Range<usize> {
    1 + 3 * layer..1 + 3 * (layer + 1)
}

pub(super) fn block(
    ops: &Ops,
    maps: Tensor<4>,
    layers: &[ConvNorm],
    shortcut: Shortcut,
) -> Tensor<4> {
    assert!((1..=PROJECTION).contains(&layers.len()));
    let projection = match &shortcut {
        Shortcut::Projection(layer) => Some(layer),
        _ => None,
    };
    let mut inputs: [Input; INPUTS] = Default::default();
    inputs[0] = input(&maps);
    for (index, layer) in (layers.iter().enumerate()).chain(projection.map(|it| (PROJECTION, it))) {
        inputs[slots(index)].clone_from_slice(&[
            input(&layer.filters.val()),
            input(&layer.norm.weight.val()),
            input(&layer.norm.bias.val()),
        ]);
    }
    let tape = Tape::new(inputs);
    let maps_wanted = tape.wanted()[0];

    let mut maps = Values::of(maps);
    let (residual, projection) = match &shortcut {
        Shortcut::None => {
            // Only the stem has no shortcut, and only its input is no other layer's output.
            ops.observe(&Values::of(layers[0].filters.val()), Side::Input, &maps);
            (None, None)
        }
        Shortcut::Identity => (Some(maps.clone()), None),
        Shortcut::Projection(layer) => {
            let (residual, saved) = forward(ops, layer, maps.clone(), None, false);
            (Some(residual), saved)
        }
    };
    let mut main = Vec::new();
    for (index, layer) in layers.iter().enumerate() {
        let residual = residual.as_deref().filter(|_| index + 1 == layers.len());
        let (output, saved) = forward(ops, layer, maps, residual, true);
        maps = output;
        main.extend(saved);
    }
    let block = SavedBlock {
        main,
        projection,
        identity: matches!(shortcut, Shortcut::Identity),
        output: maps.clone(),
    };
    tape.finish(maps, move |gradient| block.backward(gradient, maps_wanted))
}

/// One layer. In training it also gives what the backward pass needs.
fn forward(
    ops: &Ops,
    layer: &ConvNorm,
    input: Values,
    residual: Option<&[f32]>,
    relu: bool,
) -> (Values, Option<SavedLayer>) {
    let [filters, _, kernel, _] = layer.filters.dims();
    let windows = Windows::new(input.shape().dims(), kernel, layer.stride);
    let convolution = Convolution { windows, filters };
    let weights = Values::of(layer.filters.val());
    if !layer.norm.is_training() {
        let [scale, bias, mean, variance] = norm_values(layer.norm);
        let sources = [&weights, &scale, &bias, &mean, &variance];
        let norm = || running_norm(layer.norm, relu);
        let fold = || Folded::new(&convolution, &weights, norm().scale_and_shift());
        let range = [if relu { 0.0 } else { f32::NEG_INFINITY }, f32::INFINITY];
        let output = match ops.kept(&sources, &Folded::key(&convolution), fold) {
            Some(folded) => folded.forward(&convolution, &input, residual, range),
            None => convolution.forward(&input, &weights, Some(&*norm().epilogue(residual))),
        };
        ops.observe(&weights, Side::Output, &output);
        return (Values::new(output, convolution.output_shape()), None);
    }
    let [scale, bias] = [&layer.norm.weight, &layer.norm.bias].map(|it| Values::of(it.val()));
    let convolved = convolution.forward(&input, &weights, None);
    let moments = Moments::of(&convolved, filters);
    let norm = Norm::new(&moments, &scale, &bias, EPSILON as f32, relu);
    let [mean, variance] =
        [moments.mean, moments.variance].map(|it| Values::new(it, [filters]).into_tensor());
    layer.norm.observe(mean, variance, windows.count());
    let output = norm.forward(&convolved, residual);
    let saved = SavedLayer {
        convolution,
        weights,
        norm,
        input,
        convolved,
    };
    (Values::new(output, convolution.output_shape()), Some(saved))
}

fn norm_values(norm: &BatchNorm) -> [Values; 4] {
    let (mean, variance) = (norm.running_mean.value(), norm.running_var.value());
    [norm.weight.val(), norm.bias.val(), mean, variance].map(Values::of)
}

/// A norm as inference uses it.
pub(crate) fn running_norm(norm: &BatchNorm, relu: bool) -> Norm {
    let [scale, bias, mean, variance] = norm_values(norm);
    let (mean, variance) = (mean.to_vec(), variance.to_vec());
    Norm::new(
        &Moments { mean, variance },
        &scale,
        &bias,
        EPSILON as f32,
        relu,
    )
}

struct SavedLayer {
    convolution: Convolution,
    weights: Values,
    norm: Norm,
    input: Values,
    /// The convolution's output, until [`Self::backward`] puts its gradient there.
    convolved: Vec<f32>,
}

impl SavedLayer {
    /// The gradients of the layer's three tensors. It leaves the residual's in `gradient`.
    fn backward(&mut self, gradient: &mut Values, output: &[f32]) -> [Option<Values>; 3] {
        let norm = (self.norm).backward(gradient.make_mut(), &mut self.convolved, output);
        let weights = (self.convolution).weight_gradient(&self.convolved, &self.input);
        [
            Values::new(weights, self.weights.shape()),
            Values::new(norm.weight, [self.convolution.filters]),
            Values::new(norm.bias, [self.convolution.filters]),
        ]
        .map(Some)
    }

    /// Follows [`Self::backward`]. `sums` holds the gradient of the input's other use.
    fn input_gradient(&self, sums: Option<Values>) -> Values {
        let (convolution, gradient) = (&self.convolution, &self.convolved);
        let Some(mut sums) = sums else {
            let values = convolution.input_gradient(gradient, &self.weights);
            return Values::new(values, self.input.shape());
        };
        convolution.add_input_gradient(gradient, &self.weights, sums.make_mut());
        sums
    }
}

struct SavedBlock {
    main: Vec<SavedLayer>,
    projection: Option<SavedLayer>,
    identity: bool,
    output: Values,
}

impl SavedBlock {
    fn backward(mut self, mut gradient: Values, maps_wanted: bool) -> [Option<Values>; INPUTS] {
        let mut gradients: [Option<Values>; INPUTS] = Default::default();
        let mut layer = self.main.pop().expect("a block has a layer");
        let of_layer = layer.backward(&mut gradient, &self.output);
        gradients[slots(self.main.len())].clone_from_slice(&of_layer);
        drop(self.output);
        if let Some(projection) = &mut self.projection {
            gradients[slots(PROJECTION)].clone_from_slice(&projection.backward(&mut gradient, &[]));
        }
        let of_identity = self.identity.then_some(gradient);
        while let Some(mut earlier) = self.main.pop() {
            let of_layer = earlier.backward(&mut layer.input_gradient(None), &layer.input);
            gradients[slots(self.main.len())].clone_from_slice(&of_layer);
            layer = earlier;
        }
        gradients[0] = maps_wanted.then(|| {
            let sums = layer.input_gradient(of_identity);
            match self.projection {
                Some(projection) => projection.input_gradient(Some(sums)),
                None => sums,
            }
        });
        gradients
    }
}

pub(super) fn max_pool(maps: Tensor<4>, kernel: usize, stride: usize) -> Tensor<4> {
    let tape = Tape::new([input(&maps)]);
    let shape @ [images, _, _, channels] = maps.dims();
    let windows = Windows::new(shape, kernel, stride);
    let (output, winners) = max_pool::forward(&windows, &Values::of(maps));
    let output = Values::new(output, [images, windows.down(), windows.across(), channels]);
    tape.finish(output, move |gradient| {
        let gradient = max_pool::backward(&windows, &gradient, &winners);
        [Some(Values::new(gradient, shape))]
    })
}

pub(super) fn global_average(maps: Tensor<4>) -> Tensor<2> {
    let tape = Tape::new([input(&maps)]);
    let shape @ [images, height, width, channels] = maps.dims();
    let output = mean_pool::forward(&Values::of(maps), height * width, channels);
    tape.finish(Values::new(output, [images, channels]), move |gradient| {
        let gradient = mean_pool::backward(&gradient, height * width, channels);
        [Some(Values::new(gradient, shape))]
    })
}
