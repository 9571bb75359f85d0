//! ResNet v1.5, from He et al., "Deep Residual Learning for Image Recognition" (arXiv:1512.03385),
//! with torchvision's names. It differs from the paper's v1 in that a bottleneck strides in its 3x3.

mod config;
mod pretrained;

pub use config::{Config, PRESETS};
pub use pretrained::Pretrained;

use crate::layers::{Init, Linear};
use burn::{
    module::{Module, Param, RunningState},
    tensor::{DType, Device, Tensor},
};
use burnmark_core::random::Seed;
use burnmark_ops::{BatchNorm, ConvNorm, Maps, Ops, Shortcut};
use config::{BlockShape, ConvShape};
use std::ops::Range;

#[derive(Module, Debug)]
struct Conv {
    weight: Param<Tensor<4>>,
    #[module(skip)]
    stride: usize,
}

impl Conv {
    fn with<'a>(&'a self, norm: &'a BatchNorm) -> ConvNorm<'a> {
        ConvNorm {
            filters: &self.weight,
            stride: self.stride,
            norm,
        }
    }
}

/// He's normal filters, by fan-out, and a norm whose scales start at `scale`.
fn conv_norm(shape: ConvShape, scale: f32, seed: Seed, device: &Device) -> (Conv, BatchNorm) {
    let ConvShape {
        channels,
        filters,
        kernel,
        stride,
    } = shape;
    let deviation = (2.0 / (filters * kernel * kernel) as f32).sqrt();
    let weight =
        Init::Normal(deviation).parameter([filters, channels, kernel, kernel], seed, device);
    let running = |value| RunningState::new(Tensor::full([filters], value, (device, DType::F32)));
    let norm = BatchNorm {
        weight: Init::Constant(scale).parameter([filters], seed, device),
        bias: Init::Constant(0.0).parameter([filters], seed, device),
        running_mean: running(0.0),
        running_var: running(1.0),
    };
    (Conv { weight, stride }, norm)
}

/// Two 3x3 layers, or a bottleneck of 1x1, 3x3 and 1x1.
#[derive(Module, Debug)]
struct Block {
    conv1: Conv,
    bn1: BatchNorm,
    conv2: Conv,
    bn2: BatchNorm,
    conv3: Option<Conv>,
    bn3: Option<BatchNorm>,
    downsample: Option<(Conv, BatchNorm)>,
}

impl Block {
    /// The last scale is zero, so that a new block is the identity (Goyal et al., arXiv:1706.02677).
    fn new(shape: &BlockShape, seed: Seed, device: &Device) -> Self {
        let layer = |index: usize| {
            let scale = f32::from(index + 1 < shape.layers.len());
            conv_norm(shape.layers[index], scale, seed.at(index as u64), device)
        };
        let ((conv1, bn1), (conv2, bn2)) = (layer(0), layer(1));
        let (conv3, bn3) = (shape.layers.len() > 2).then(|| layer(2)).unzip();
        let project = |shape| conv_norm(shape, 1.0, seed.named("downsample"), device);
        Self {
            conv1,
            bn1,
            conv2,
            bn2,
            conv3,
            bn3,
            downsample: shape.projection.map(project),
        }
    }

    fn forward(&self, ops: &Ops, maps: Maps) -> Maps {
        let mut layers = vec![self.conv1.with(&self.bn1), self.conv2.with(&self.bn2)];
        if let (Some(conv), Some(norm)) = (&self.conv3, &self.bn3) {
            layers.push(conv.with(norm));
        }
        let shortcut = match &self.downsample {
            Some((conv, norm)) => Shortcut::Projection(conv.with(norm)),
            None => Shortcut::Identity,
        };
        ops.conv_block(maps, &layers, shortcut)
    }
}

#[derive(Module, Debug)]
pub struct ResNet {
    conv1: Conv,
    bn1: BatchNorm,
    layer1: Vec<Block>,
    layer2: Vec<Block>,
    layer3: Vec<Block>,
    layer4: Vec<Block>,
    fc: Linear,
}

impl ResNet {
    pub fn new(config: &Config, seed: Seed, device: &Device) -> Self {
        let (conv1, bn1) = conv_norm(config.stem(), 1.0, seed.named("stem"), device);
        let [layer1, layer2, layer3, layer4] = [0, 1, 2, 3].map(|stage| {
            let seed = seed.named("stage").at(stage as u64);
            let blocks = config.stage(stage).zip(0..);
            Vec::from_iter(blocks.map(|(shape, index)| Block::new(&shape, seed.at(index), device)))
        });
        let features = config.hidden_sizes[3];
        let init = [Init::Uniform((features as f32).sqrt().recip()); 2];
        Self {
            conv1,
            bn1,
            layer1,
            layer2,
            layer3,
            layer4,
            fc: Linear::new([features, config.classes], init, seed.named("fc"), device),
        }
    }

    /// From normalised images, [batch, height, width, 3], to logits, [batch, classes], in f32.
    pub fn forward(&self, ops: &Ops, images: Tensor<4>) -> Tensor<2> {
        self.logits(ops, self.through(ops, images, 0..self.blocks().count()))
    }

    /// Some blocks of [`ResNet::forward`]. The stem goes with the first, which takes the images, and
    /// the classifier with the last, which gives [batch, classes, 1, 1].
    pub fn forward_blocks(&self, ops: &Ops, x: Tensor<4>, blocks: Range<usize>) -> Tensor<4> {
        let (is_last, maps) = (
            blocks.end == self.blocks().count(),
            self.through(ops, x, blocks),
        );
        if is_last {
            self.logits(ops, maps).unsqueeze_dims(&[2, 3])
        } else {
            maps.into_tensor()
        }
    }

    /// The block that a weight goes with, in [`ResNet::forward_blocks`].
    pub fn block_of(config: &Config, weight: &str) -> usize {
        let mut numbers = weight
            .trim_start_matches("layer")
            .split('.')
            .map(|it| it.parse::<usize>().ok());
        match (numbers.next().flatten(), numbers.next().flatten()) {
            (Some(stage), Some(index)) => {
                config.depths.iter().take(stage - 1).sum::<usize>() + index
            }
            _ if weight.starts_with("fc.") => config.depths.iter().sum::<usize>() - 1,
            _ => 0,
        }
    }

    /// Each with its stage, from 1, and its index there.
    fn blocks(&self) -> impl Iterator<Item = (usize, usize, &Block)> {
        let stages = [&self.layer1, &self.layer2, &self.layer3, &self.layer4]
            .into_iter()
            .zip(1..);
        stages.flat_map(|(blocks, stage)| {
            blocks
                .iter()
                .enumerate()
                .map(move |(index, it)| (stage, index, it))
        })
    }

    fn through(&self, ops: &Ops, x: Tensor<4>, blocks: Range<usize>) -> Maps {
        let maps = if blocks.start == 0 {
            let maps = ops.conv_block(ops.maps(x), &[self.conv1.with(&self.bn1)], Shortcut::None);
            ops.layer_of_maps("stem", ops.max_pool(maps, 3, 2))
        } else {
            ops.maps_again(x)
        };
        (self.blocks().take(blocks.end).skip(blocks.start)).fold(
            maps,
            |maps, (stage, index, block)| {
                ops.layer_of_maps(
                    format_args!("layer{stage}.{index}"),
                    block.forward(ops, maps),
                )
            },
        )
    }

    fn logits(&self, ops: &Ops, maps: Maps) -> Tensor<2> {
        ops.layer(
            "fc",
            self.fc
                .forward(ops, ops.global_average(maps))
                .cast(DType::F32),
        )
    }
}
