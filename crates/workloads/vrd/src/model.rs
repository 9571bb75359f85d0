//! Up to three branches, each projected to one width. Together they give the confidence that a pair
//! is related at all, and with its hidden units the predicates.

use crate::{pairs::OFFSETS, words::USUAL_WIDTH};
use burn::{
    module::Module,
    tensor::{DType, Device, Tensor, activation::relu},
};
use burnmark_core::random::Seed;
use burnmark_harness::training::{Input, Named};
use burnmark_models::{
    layers::{Init, Linear, Lstm},
    resnet::{self, ResNet},
};
use burnmark_ops::{LstmOptions, Ops};
use serde::{Deserialize, Serialize};

const WIDTH: usize = 500;
const PICTURE_WIDTH: usize = 4096;
const CONFIDENCE_WIDTH: usize = 100;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Branch {
    /// The crop around both boxes, through ResNet-18
    Picture,
    /// The two classes' word vectors, through an LSTM
    Words,
    /// Where each box lies in that crop
    Boxes,
}

#[derive(Serialize)]
pub struct Config {
    pub picture: Option<resnet::Config>,
    pub image_size: usize,
    pub word_width: Option<usize>,
    pub has_boxes: bool,
    pub predicates: usize,
}

impl Config {
    /// The data has yet to give the words' width and the predicates.
    pub fn new(branches: &[Branch], image_size: usize) -> Self {
        let picture =
            resnet::Config::preset("resnet18").filter(|_| branches.contains(&Branch::Picture));
        Self {
            picture: picture.map(|it| resnet::Config {
                classes: PICTURE_WIDTH,
                ..it
            }),
            image_size,
            word_width: branches.contains(&Branch::Words).then_some(USUAL_WIDTH),
            has_boxes: branches.contains(&Branch::Boxes),
            predicates: 0,
        }
    }

    fn joint_width(&self) -> usize {
        WIDTH
            * [
                self.picture.is_some(),
                self.word_width.is_some(),
                self.has_boxes,
            ]
            .map(usize::from)
            .iter()
            .sum::<usize>()
    }

    /// The values that training keeps of one pair, and those of its widest tensor.
    pub fn activations(&self) -> (f64, f64) {
        let (size, least) = (self.image_size, self.joint_width() as f64);
        let of = |it: &resnet::Config| {
            (
                2.0 * it.activations(size),
                least.max((size.div_ceil(2).pow(2) * it.embedding_size) as f64),
            )
        };
        self.picture.as_ref().map_or((least, least), of)
    }

    pub fn forward_flops(&self) -> f64 {
        let picture = self.picture.as_ref().map_or(0.0, |it| {
            it.forward_flops(self.image_size) + (2 * PICTURE_WIDTH * WIDTH) as f64
        });
        let words = self
            .word_width
            .map_or(0, |it| 2 * 4 * WIDTH * (it + WIDTH) + WIDTH * WIDTH);
        let heads = self.joint_width() * (CONFIDENCE_WIDTH + WIDTH)
            + WIDTH * (CONFIDENCE_WIDTH + self.predicates);
        picture + 2.0 * (words + heads) as f64
    }

    pub fn init(&self, seed: Seed, device: &Device) -> Vrd {
        let linear = |name, shape| Linear::usual(shape, seed.named(name), device);
        let lstm = |width| {
            Lstm::new(
                [width, WIDTH],
                Init::Uniform((WIDTH as f32).sqrt().recip()),
                seed.named("lstm"),
                device,
            )
        };
        Vrd {
            picture: self.picture.as_ref().map(|it| {
                (
                    ResNet::new(it, seed.named("resnet"), device),
                    linear("picture", [PICTURE_WIDTH, WIDTH]),
                )
            }),
            words: self
                .word_width
                .map(|width| (lstm(width), linear("words", [WIDTH; 2]))),
            boxes: self.has_boxes.then(|| linear("boxes", [OFFSETS, WIDTH])),
            confidence_hidden: linear("confidence_hidden", [self.joint_width(), CONFIDENCE_WIDTH]),
            confidence: linear("confidence", [CONFIDENCE_WIDTH, 1]),
            hidden: linear("hidden", [self.joint_width() + CONFIDENCE_WIDTH, WIDTH]),
            predicates: linear("predicates", [WIDTH, self.predicates]),
        }
    }
}

#[derive(Module, Debug)]
pub struct Vrd {
    picture: Option<(ResNet, Linear)>,
    words: Option<(Lstm, Linear)>,
    boxes: Option<Linear>,
    confidence_hidden: Linear,
    confidence: Linear,
    hidden: Linear,
    predicates: Linear,
}

impl Vrd {
    /// The logits of the predicates and of the confidence, in f32.
    pub fn forward(&self, ops: &Ops, input: &Input) -> Named<2> {
        let dense = |layer: &Linear, x: Tensor<2>| {
            ops.linear_relu_dropout(x, layer.weight.val(), Some(layer.bias.val()), 0.0)
        };
        let picture = self
            .picture
            .iter()
            .map(|(resnet, layer)| dense(layer, relu(resnet.forward(ops, input.floats("images")))));
        let words = self.words.iter().map(|(lstm, layer)| {
            let (steps, _) = lstm.forward(ops, input.floats("words"), LstmOptions::default());
            dense(layer, steps.narrow(1, 1, 1).squeeze_dim(1))
        });
        let boxes = self
            .boxes
            .iter()
            .map(|layer| dense(layer, input.floats("offsets")));
        let joint = ops.layer(
            "branches",
            Tensor::cat(picture.chain(words).chain(boxes).collect(), 1),
        );
        let related = dense(&self.confidence_hidden, joint.clone());
        let hidden = dense(&self.hidden, Tensor::cat(vec![joint, related.clone()], 1));
        Named(vec![
            (
                "predicates",
                self.predicates.forward(ops, hidden).cast(DType::F32),
            ),
            (
                "confidence",
                self.confidence.forward(ops, related).cast(DType::F32),
            ),
        ])
    }
}
