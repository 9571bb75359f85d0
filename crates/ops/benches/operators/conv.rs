//! ResNet-50's operators, for two images of 224 pixels.

use super::{both_arms, leaf};
use burn::{
    module::{Param, RunningState},
    tensor::Tensor,
};
use burnmark_ops::{BatchNorm, ConvNorm, Shortcut};
use criterion::Criterion;

const IMAGES: usize = 2;

fn layer(channels: usize, filters: usize, kernel: usize) -> (Param<Tensor<4>>, BatchNorm) {
    let vector = || leaf([filters]) + 1.0;
    let norm = BatchNorm {
        weight: Param::from_tensor(vector().detach()),
        bias: Param::from_tensor(leaf([filters])),
        running_mean: RunningState::new(vector().detach()),
        running_var: RunningState::new(vector().detach()),
    };
    let filters = Param::from_tensor(leaf([filters, channels, kernel, kernel]));
    (filters, norm)
}

fn strided((filters, norm): &(Param<Tensor<4>>, BatchNorm), stride: usize) -> ConvNorm<'_> {
    ConvNorm {
        filters,
        stride,
        norm,
    }
}

pub fn all(criterion: &mut Criterion) {
    let (images, stem) = (leaf([IMAGES, 224, 224, 3]).detach(), layer(3, 64, 7));
    let images = images.set_require_grad(false);
    both_arms(criterion, "conv_block/stem", |ops| {
        let maps = ops.maps(images.clone());
        ops.global_average(ops.conv_block(maps, &[strided(&stem, 2)], Shortcut::None))
    });

    let maps = leaf([IMAGES, 112, 112, 64]);
    both_arms(criterion, "max_pool", |ops| {
        ops.global_average(ops.max_pool(ops.maps(maps.clone()), 3, 2))
    });

    for (side, inner) in [(56, 64), (28, 128), (14, 256), (7, 512)] {
        let maps = leaf([IMAGES, side, side, 4 * inner]);
        let layers = [
            layer(4 * inner, inner, 1),
            layer(inner, inner, 3),
            layer(inner, 4 * inner, 1),
        ];
        let layers = layers.each_ref().map(|layer| strided(layer, 1));
        both_arms(criterion, &format!("conv_block/{side}x{side}"), |ops| {
            ops.global_average(ops.conv_block(ops.maps(maps.clone()), &layers, Shortcut::Identity))
        });
    }
}
