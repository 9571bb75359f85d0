//! The shape of a ResNet.

use serde::Serialize;

/// The published depths: each name, whether its blocks are bottlenecks, and the blocks in each stage.
pub const PRESETS: [(&str, bool, [usize; 4]); 5] = [
    ("resnet18", false, [2, 2, 2, 2]),
    ("resnet34", false, [3, 4, 6, 3]),
    ("resnet50", true, [3, 4, 6, 3]),
    ("resnet101", true, [3, 4, 23, 3]),
    ("resnet152", true, [3, 8, 36, 3]),
];

/// How much wider a bottleneck's ends are than its middle.
pub(super) const EXPANSION: usize = 4;

/// The sizes have the names of transformers' `ResNetConfig`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Config {
    /// The width of the first convolution.
    pub embedding_size: usize,
    /// The width of each stage's output.
    pub hidden_sizes: [usize; 4],
    pub depths: [usize; 4],
    pub bottleneck: bool,
    pub classes: usize,
}

#[derive(Clone, Copy)]
pub(super) struct ConvShape {
    pub channels: usize,
    pub filters: usize,
    pub kernel: usize,
    pub stride: usize,
}

impl ConvShape {
    fn new(channels: usize, filters: usize, kernel: usize, stride: usize) -> Self {
        Self {
            channels,
            filters,
            kernel,
            stride,
        }
    }

    fn weights(&self) -> f64 {
        self.filters as f64 * self.channels as f64 * self.kernel.pow(2) as f64
    }
}

pub(super) struct BlockShape {
    pub layers: Vec<ConvShape>,
    pub projection: Option<ConvShape>,
}

impl Config {
    /// With ImageNet's 1,000 classes.
    pub fn preset(name: &str) -> Option<Self> {
        let &(_, bottleneck, depths) = PRESETS.iter().find(|preset| preset.0 == name)?;
        let expansion = if bottleneck { EXPANSION } else { 1 };
        Some(Self {
            embedding_size: 64,
            hidden_sizes: [64, 128, 256, 512].map(|width| width * expansion),
            depths,
            bottleneck,
            classes: 1000,
        })
    }

    pub fn parameters(&self) -> f64 {
        let layer = |(shape, _): &(ConvShape, f64)| shape.weights() + 2.0 * shape.filters as f64;
        self.layers(1).iter().map(layer).sum::<f64>()
            + (self.hidden_sizes[3] + 1) as f64 * self.classes as f64
    }

    /// The operations in one image's convolutions and classifier, were they computed as defined.
    pub fn forward_flops(&self, image_size: usize) -> f64 {
        let layers = self.layers(image_size);
        let products = layers
            .iter()
            .map(|(shape, pixels)| shape.weights() * pixels);
        2.0 * (products.sum::<f64>() + self.hidden_sizes[3] as f64 * self.classes as f64)
    }

    /// The values in the outputs of one image's convolutions.
    pub fn activations(&self, image_size: usize) -> f64 {
        let layers = self.layers(image_size);
        (layers
            .iter()
            .map(|(shape, pixels)| shape.filters as f64 * pixels))
        .sum()
    }

    /// Every convolution, with the pixels of its output.
    fn layers(&self, image_size: usize) -> Vec<(ConvShape, f64)> {
        let pixels = |side: usize| (side as f64).powi(2);
        let mut layers = vec![(self.stem(), pixels(image_size.div_ceil(2)))];
        let mut side = image_size.div_ceil(4);
        for block in (0..4).flat_map(|stage| self.stage(stage)) {
            for layer in block.layers {
                side = side.div_ceil(layer.stride);
                layers.push((layer, pixels(side)));
            }
            layers.extend(block.projection.map(|layer| (layer, pixels(side))));
        }
        layers
    }

    pub(super) fn stem(&self) -> ConvShape {
        ConvShape::new(3, self.embedding_size, 7, 2)
    }

    pub(super) fn stage(&self, stage: usize) -> impl Iterator<Item = BlockShape> {
        let outputs = self.hidden_sizes[stage];
        let inner = outputs / EXPANSION;
        (0..self.depths[stage]).map(move |block| {
            let (inputs, stride) = match (stage, block) {
                (0, 0) => (self.embedding_size, 1),
                (_, 0) => (self.hidden_sizes[stage - 1], 2),
                _ => (outputs, 1),
            };
            let layers = match self.bottleneck {
                true => vec![
                    ConvShape::new(inputs, inner, 1, 1),
                    ConvShape::new(inner, inner, 3, stride),
                    ConvShape::new(inner, outputs, 1, 1),
                ],
                false => vec![
                    ConvShape::new(inputs, outputs, 3, stride),
                    ConvShape::new(outputs, outputs, 3, 1),
                ],
            };
            let reshapes = inputs != outputs || stride != 1;
            BlockShape {
                layers,
                projection: reshapes.then(|| ConvShape::new(inputs, outputs, 1, stride)),
            }
        })
    }
}
