//! A model's layers on bytes. Each is made when it first runs, since its input's scale is known then.

use super::{Ranges, Side};
use crate::{
    ConvNorm, Ops, Shortcut,
    conv::{Maps, tuned::running_norm},
    faults,
    host::Values,
    packing::Names,
};
use burn::{module::Module, tensor::Tensor};
use burnmark_cpu::int8::{Answer, Audit, Bytes, Ending, Layer, Quantizer, Weights};
use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

pub(crate) struct Quantized {
    names: Names,
    /// Each with the divisors of its channels.
    sites: HashMap<String, (Quantizer, Vec<f32>)>,
    /// By the weight's address, each with the bytes that it saves.
    layers: Mutex<HashMap<usize, (Arc<Layer>, u64)>>,
    /// Present during an audit.
    audit: Mutex<Option<Audit>>,
}

impl fmt::Debug for Quantized {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("layers in int8")
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A layer as the model has it.
struct Source<'a> {
    weight: &'a Values,
    stride: usize,
    /// What each filter is multiplied by, and what is added to it.
    gains_and_biases: &'a dyn Fn() -> [Vec<f32>; 2],
}

impl Ops {
    /// The operators that run `model`, and no other, in int8.
    #[doc(hidden)]
    #[must_use]
    pub fn quantizing(&self, model: &impl Module, ranges: Ranges) -> Self {
        let sites = (ranges.into_iter()).map(|(site, it)| (site, (it.quantizer(), it.divisors)));
        let mut ops = self.clone();
        ops.quantized = Some(Arc::new(Quantized {
            names: Names::of(model),
            sites: sites.collect(),
            layers: Mutex::default(),
            audit: Mutex::default(),
        }));
        ops
    }

    /// Holds each int8 layer that runs within `pass` to exact integer arithmetic.
    #[doc(hidden)]
    pub fn audit<T>(&self, pass: impl FnOnce() -> T) -> (T, Audit) {
        let swap = |new| std::mem::replace(&mut *locked(&self.quantized.as_ref()?.audit), new);
        swap(Some(Audit::default()));
        (pass(), swap(None).unwrap_or_default())
    }

    /// How much less than in f32 the weights take, of the layers that have run in int8.
    #[doc(hidden)]
    pub fn bytes_saved_by_int8(&self) -> u64 {
        let saved = |it: &Arc<Quantized>| locked(&it.layers).values().map(|it| it.1).sum();
        self.quantized.as_ref().map_or(0, saved)
    }

    /// None where the layer stays in f32.
    pub(crate) fn int8_linear(
        &self,
        x: &[f32],
        weight: &Values,
        bias: Option<&[f32]>,
    ) -> Option<Values> {
        let model = self.quantized.as_ref()?;
        let input = model.rows(x, weight)?;
        self.swap_in("int8_linear");
        Some(model.floats(weight, bias, &input))
    }

    /// The hidden values never exist in f32: GELU and the next layer's rounding follow in cache.
    pub(crate) fn int8_feed_forward(
        &self,
        x: &[f32],
        [up, down]: [&Values; 2],
        biases: &[Values; 2],
    ) -> Option<Values> {
        let model = self.quantized.as_ref()?;
        let (quantizer, input) = (model.quantizer(down, Side::Input)?, model.rows(x, up)?);
        self.swap_in("int8_feed_forward");
        let source = Source {
            weight: up,
            stride: 1,
            gains_and_biases: &|| [vec![1.0; biases[0].len()], biases[0].to_vec()],
        };
        let hidden = model.bytes(&source, &input, Ending::Gelu, quantizer);
        Some(model.floats(down, Some(&biases[1]), &hidden))
    }

    /// Maps stay bytes from the first block to the last.
    pub(crate) fn int8_block(
        &self,
        maps: &Maps,
        layers: &[ConvNorm],
        shortcut: Shortcut,
    ) -> Option<Maps> {
        let model = self.quantized.as_ref()?;
        let input = match maps.bytes() {
            Some(bytes) => bytes.clone(),
            None => {
                let first = Values::of(layers[0].filters.val());
                let floats: Tensor<4> = maps.clone().into_tensor();
                let (quantizer, shape) = (model.quantizer(&first, Side::Input)?, floats.dims());
                Arc::new(quantizer.apply(&Values::of(floats), shape))
            }
        };
        self.swap_in("int8_conv_norm_relu");
        let residual = match shortcut {
            Shortcut::None => None,
            Shortcut::Identity => Some(input.clone()),
            Shortcut::Projection(layer) => Some(model.conv(&layer, &input, None)?),
        };
        let (last, inner) = layers.split_last()?;
        let hidden = (inner.iter()).try_fold(input, |x, layer| model.conv(layer, &x, None))?;
        model
            .conv(last, &hidden, residual.as_deref())
            .map(Maps::of_bytes)
    }
}

impl Quantized {
    fn site(&self, weight: &Values, side: Side) -> Option<&(Quantizer, Vec<f32>)> {
        self.sites.get(&side.of(self.names.get(weight)?))
    }

    fn quantizer(&self, weight: &Values, side: Side) -> Option<&Quantizer> {
        self.site(weight, side).map(|site| &site.0)
    }

    fn rows(&self, x: &[f32], weight: &Values) -> Option<Bytes> {
        let width = weight.shape()[1];
        Some((self.quantizer(weight, Side::Input)?).apply(x, [x.len() / width, 1, 1, width]))
    }

    fn integers(&self, weight: &Values) -> Weights {
        let (shape, ones) = (weight.shape(), vec![1.0; weight.shape()[1]]);
        let divisors = self.site(weight, Side::Input).map_or(&ones, |site| &site.1);
        Weights::new(weight, shape.get(2).copied().unwrap_or(1), divisors)
    }

    fn layer(&self, source: &Source, input: &Bytes) -> Arc<Layer> {
        let weight = source.weight;
        if let Some((layer, _)) = locked(&self.layers).get(&weight.address()) {
            return layer.clone();
        }
        let ([gains, biases], integers) = ((source.gains_and_biases)(), self.integers(weight));
        let layer = Arc::new(Layer::new(
            &integers,
            source.stride,
            input.scale,
            [&gains, &biases],
        ));
        // A filter gains a step in f32.
        let saved = (3 * weight.len()).saturating_sub(4 * gains.len()) as u64;
        locked(&self.layers).insert(weight.address(), (layer.clone(), saved));
        layer
    }

    fn hold(&self, layer: &Layer, source: &Source, input: &Bytes, answer: Answer) {
        if locked(&self.audit).is_some() {
            let ([gains, biases], integers) =
                ((source.gains_and_biases)(), self.integers(source.weight));
            let found = layer.audit(&integers, [&gains, &biases], input, answer);
            locked(&self.audit)
                .iter_mut()
                .for_each(|all| *all = all.and(found));
        }
    }

    fn floats(&self, weight: &Values, bias: Option<&[f32]>, input: &Bytes) -> Values {
        let outputs = weight.shape()[0];
        let source = Source {
            weight,
            stride: 1,
            gains_and_biases: &|| {
                [
                    vec![1.0; outputs],
                    bias.map_or(vec![0.0; outputs], Vec::from),
                ]
            },
        };
        let layer = self.layer(&source, input);
        let output = faults::in_output(Values::new(layer.floats(input), [input.shape[0], outputs]));
        self.hold(&layer, &source, input, Answer::Floats(&output));
        output
    }

    fn bytes(
        &self,
        source: &Source,
        input: &Bytes,
        ending: Ending,
        quantizer: &Quantizer,
    ) -> Bytes {
        let layer = self.layer(source, input);
        let mut output = layer.bytes(input, ending, quantizer);
        let width = output.shape[3];
        faults::in_bytes(output.values_mut(), width);
        self.hold(
            &layer,
            source,
            input,
            Answer::Bytes(&output, ending, quantizer),
        );
        output
    }

    /// Where a ReLU follows, the output's range begins at 0, so that rounding is the ReLU.
    fn conv(
        &self,
        layer: &ConvNorm,
        input: &Bytes,
        residual: Option<&Bytes>,
    ) -> Option<Arc<Bytes>> {
        let source = Source {
            weight: &Values::of(layer.filters.val()),
            stride: layer.stride,
            gains_and_biases: &|| {
                running_norm(layer.norm, false)
                    .scale_and_shift()
                    .map(Vec::from)
            },
        };
        let quantizer = self.quantizer(source.weight, Side::Output)?;
        let ending = residual.map_or(Ending::Plain, Ending::Plus);
        Some(Arc::new(self.bytes(&source, input, ending, quantizer)))
    }
}
