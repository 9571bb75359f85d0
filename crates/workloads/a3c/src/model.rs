//! Convolutions, a dense layer, and heads for the policy and the value.

use crate::{
    player::Prediction,
    screen::{Observation, Screen},
};
use burn::{
    module::{Module, Param},
    tensor::{DType, Device, Tensor},
};
use burnmark_core::{Error, ErrorKind, Result, random::Seed};
use burnmark_data::breakout::{ACTIONS, CHANNELS};
use burnmark_harness::{Stopwatch, training::Batch};
use burnmark_models::layers::{Init, Linear};
use burnmark_ops::{Ops, parameters::read};
use serde::Serialize;

#[derive(Serialize)]
pub struct Config {
    /// Each one's channels, filters, kernel and stride.
    convs: &'static [[usize; 4]],
    /// The values that the last one gives.
    features: usize,
    hidden: usize,
    #[serde(skip)]
    pub forward_flops: f64,
}

impl Config {
    /// MinAtar's network, or that of Mnih et al.
    pub fn new(observation: Observation) -> Self {
        let (convs, hidden): (&[_], _) = match observation {
            Observation::Channels => (&[[CHANNELS, 16, 3, 1]], 128),
            Observation::Frames => (&[[CHANNELS, 16, 8, 4], [16, 32, 4, 2]], 256),
        };
        let (mut side, mut features, mut products) = (observation.side(), 0, 0);
        for &[channels, filters, kernel, stride] in convs {
            side = (side - kernel) / stride + 1;
            features = side * side * filters;
            products += features * channels * kernel * kernel;
        }
        let forward_flops = 2.0 * (products + hidden * (features + ACTIONS + 1)) as f64;
        Self {
            convs,
            features,
            hidden,
            forward_flops,
        }
    }

    pub fn init(&self, seed: Seed, device: &Device) -> Network {
        let conv = |(&[channels, filters, kernel, stride], index): (&[usize; 4], u64)| {
            let (init, seed) = (
                Init::Uniform(((channels * kernel * kernel) as f32).sqrt().recip()),
                seed.at(index),
            );
            Conv {
                weight: init.parameter(
                    [filters, channels, kernel, kernel],
                    seed.named("weight"),
                    device,
                ),
                bias: init.parameter([filters], seed.named("bias"), device),
                stride,
            }
        };
        Network {
            convs: self.convs.iter().zip(0..).map(conv).collect(),
            dense: Linear::usual([self.features, self.hidden], seed.named("dense"), device),
            heads: Linear::usual([self.hidden, ACTIONS + 1], seed.named("heads"), device),
        }
    }
}

#[derive(Module, Debug)]
struct Conv {
    weight: Param<Tensor<4>>,
    bias: Param<Tensor<1>>,
    #[module(skip)]
    stride: usize,
}

#[derive(Module, Debug)]
pub struct Network {
    convs: Vec<Conv>,
    dense: Linear,
    heads: Linear,
}

impl Network {
    /// For each frame, the actions' logits and then the value, in f32.
    pub fn forward(&self, ops: &Ops, frames: Tensor<4>) -> Tensor<2> {
        let maps = (self.convs.iter()).fold(frames, |x, it| {
            ops.unpadded_conv_relu(x, it.weight.val(), it.bias.val(), it.stride)
        });
        let features = ops.layer("convs", maps.flatten::<2>(1, 3));
        let hidden = ops.linear_relu_dropout(
            features,
            self.dense.weight.val(),
            Some(self.dense.bias.val()),
            0.0,
        );
        ops.layer("heads", self.heads.forward(ops, hidden).cast(DType::F32))
    }
}

/// Runs a network for players, from their screens to answers on the host.
#[derive(Clone)]
pub struct Predictor {
    pub ops: Ops,
    pub observation: Observation,
    pub stopwatch: Stopwatch,
}

impl Predictor {
    pub fn timed<'a>(
        &self,
        network: &Network,
        screens: impl ExactSizeIterator<Item = &'a Screen>,
    ) -> Result<Vec<Prediction>> {
        self.stopwatch.note("batch_size", screens.len() as f64);
        self.stopwatch
            .time(screens.len(), || self.predict(network, screens))
    }

    pub fn predict<'a>(
        &self,
        network: &Network,
        screens: impl ExactSizeIterator<Item = &'a Screen>,
    ) -> Result<Vec<Prediction>> {
        let (values, shape) = self.observation.draw(screens);
        let input = Batch::default()
            .with("frames", values, shape)
            .upload(self.ops.device());
        let outputs = read(network.forward(&self.ops, input.floats("frames")))?;
        if !outputs.iter().all(|it| it.is_finite()) {
            return Err(Error::new(
                ErrorKind::Diverged,
                "the policy is not finite; lower --learning-rate, or use --precision f32",
            ));
        }
        let rows = outputs.as_chunks::<{ ACTIONS + 1 }>().0.iter();
        Ok(rows
            .map(|&[logits @ .., value]| Prediction { logits, value })
            .collect())
    }
}
