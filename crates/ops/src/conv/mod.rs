//! The operators of a residual convolutional network.

#[cfg(feature = "gpu")]
pub(crate) mod contests;
mod folded;
mod maps;
pub(crate) mod tuned;
mod unpadded;

pub use folded::FoldedConv;
pub use maps::Maps;

use crate::{
    Ops,
    parameters::{self, Replace},
};
#[cfg(feature = "gpu")]
use crate::{
    arms::Arm,
    gpu,
    tape::{Tape, input},
};
use burn::{
    module::{Module, Param, RunningState},
    tensor::{
        DType, Tensor,
        activation::relu,
        module,
        ops::{ConvOptions, MaxPoolOptions},
    },
};
use burnmark_core::logs::timeline;
use std::fmt::Display;

/// PyTorch's defaults.
pub(crate) const EPSILON: f64 = 1e-5;
pub(crate) const MOMENTUM: f64 = 0.1;

const TO_CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
const TO_CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// Under autodiff it uses the batch's statistics and updates the running ones; otherwise it uses those.
#[derive(Module, Debug)]
pub struct BatchNorm {
    pub weight: Param<Tensor<1>>,
    pub bias: Param<Tensor<1>>,
    pub running_mean: RunningState<Tensor<1>>,
    pub running_var: RunningState<Tensor<1>>,
}

impl BatchNorm {
    pub(crate) fn is_training(&self) -> bool {
        self.weight.val().is_autodiff()
    }

    /// Takes in the mean and the biased variance of `count` values. As in PyTorch, and unlike
    /// Burn's `BatchNorm`, the running variance is unbiased.
    fn observe(&self, mean: Tensor<1>, variance: Tensor<1>, count: usize) {
        let unbiased = count as f64 / (count - 1).max(1) as f64;
        let kept = |state: &RunningState<Tensor<1>>| state.value().inner() * (1.0 - MOMENTUM);
        self.set_running([
            kept(&self.running_mean) + mean * MOMENTUM,
            kept(&self.running_var) + variance * (MOMENTUM * unbiased),
        ]);
    }

    /// Not by Burn's `update`, which launches a division by the number of threads that gave one.
    pub(crate) fn set_running(&self, [mean, variance]: [Tensor<1>; 2]) {
        struct By(Tensor<1>);
        impl Replace for By {
            fn replace<const D: usize>(&mut self, _name: String, _old: Tensor<D>) -> Tensor<D> {
                self.0.clone().unsqueeze()
            }
        }
        // A state's clones share its value.
        parameters::replace(self.running_mean.clone(), &mut By(mean));
        parameters::replace(self.running_var.clone(), &mut By(variance));
    }
}

/// A convolution without bias that is padded by half its kernel, and the norm that follows it.
#[derive(Clone, Copy, Debug)]
pub struct ConvNorm<'a> {
    /// [filters, channels, kernel, kernel], with an odd kernel.
    pub filters: &'a Param<Tensor<4>>,
    pub stride: usize,
    pub norm: &'a BatchNorm,
}

/// What a block adds to its output before the last ReLU.
#[derive(Clone, Copy, Debug)]
pub enum Shortcut<'a> {
    None,
    Identity,
    Projection(ConvNorm<'a>),
}

impl Ops {
    /// From [images, height, width, channels].
    pub fn maps(&self, images: Tensor<4>) -> Maps {
        #[cfg(feature = "gpu")]
        if self.is_tuned_on_gpu() {
            return Maps::of(gpu::conv::lowered_images(self, images));
        }
        match self.has_whole_blocks() {
            true => Maps::of(images),
            false => Maps::of(self.lowered(images).permute(TO_CHANNELS_FIRST)),
        }
    }

    #[doc(hidden)]
    pub fn maps_again(&self, tensor: Tensor<4>) -> Maps {
        Maps::of(self.lowered(tensor))
    }

    /// [`Ops::layer`], for maps.
    pub fn layer_of_maps(&self, name: impl Display, maps: Maps) -> Maps {
        match maps.bytes() {
            Some(_) if !timeline::is_by_layer() => maps,
            Some(_) => {
                self.layer(name, Tensor::<1>::zeros([1], self.device()));
                maps
            }
            None => Maps::of(self.layer(name, maps.into_tensor())),
        }
    }

    /// One to three layers, each followed by a ReLU.
    pub fn conv_block(&self, maps: Maps, layers: &[ConvNorm], shortcut: Shortcut) -> Maps {
        if self.has_whole_blocks() {
            let op = self.operator("conv_norm_relu");
            if let Some(output) = self.int8_block(&maps, layers, shortcut) {
                return output;
            }
            let output = tuned::block(self, op.input(maps.into_tensor()), layers, shortcut);
            return Maps::of(op.output(output));
        }
        let (last, inner) = layers.split_last().expect("a block has a layer");
        let maps = maps.into_tensor();
        let hidden = (inner.iter()).fold(maps.clone(), |x, layer| {
            self.conv_norm(x, layer, None, true)
        });
        let shortcut = match shortcut {
            Shortcut::None => None,
            Shortcut::Identity => Some(maps),
            Shortcut::Projection(layer) => Some(self.conv_norm(maps, &layer, None, false)),
        };
        Maps::of(self.conv_norm(hidden, last, shortcut, true))
    }

    /// Pads by half the kernel, which is odd.
    pub fn max_pool(&self, maps: Maps, kernel: usize, stride: usize) -> Maps {
        let op = self.operator("max_pool");
        if let Some(bytes) = maps.bytes() {
            return Maps::of_bytes(bytes.max_pool(kernel, stride).into());
        }
        let maps = op.input(maps.into_tensor());
        if self.tuned_on_cpu("max_pool") {
            return Maps::of(op.output(tuned::max_pool(maps, kernel, stride)));
        }
        #[cfg(feature = "gpu")]
        {
            let [images, height, width, channels] = maps.dims();
            let (sizes, exact) = ([images, height, width], [channels, kernel, stride]);
            if self.arm(&contests::MAX_POOL, sizes, exact, maps.is_autodiff()) == Arm::Ours {
                return Maps::of(op.output(gpu::pool::max_pool(maps, kernel, stride)));
            }
        }
        let options = MaxPoolOptions::new([kernel; 2])
            .with_stride([stride; 2])
            .with_padding([kernel / 2; 2]);
        let pooled = module::max_pool2d(self.for_burn(maps), options);
        Maps::of(op.output(self.as_kept(pooled)))
    }

    /// The mean of each map: [images, channels].
    pub fn global_average(&self, maps: Maps) -> Tensor<2> {
        let op = self.operator("mean_pool");
        let maps = op.input(maps.into_tensor());
        if self.tuned_on_cpu("mean_pool") {
            return op.output(tuned::global_average(maps));
        }
        #[cfg(feature = "gpu")]
        {
            let [images, height, width, channels] = maps.dims();
            let (sizes, training) = ([images, height, width], maps.is_autodiff());
            if self.arm(&contests::MEAN_POOL, sizes, [channels], training) == Arm::Ours {
                return op.output(gpu::pool::global_average(maps));
            }
        }
        op.output(module::adaptive_avg_pool2d(self.for_burn(maps), [1, 1]).flatten(1, 3))
    }

    /// Whether the arms for `cpu` run.
    fn has_whole_blocks(&self) -> bool {
        self.tuned_on_cpu("conv_norm_relu")
    }

    /// Maps for one of Burn's calls. On a GPU those too keep channels last in memory, so nothing moves.
    fn for_burn(&self, maps: Tensor<4>) -> Tensor<4> {
        match self.is_tuned_on_gpu() {
            true => maps.permute(TO_CHANNELS_FIRST),
            false => maps,
        }
    }

    /// Undoes [`Ops::for_burn`].
    fn as_kept(&self, maps: Tensor<4>) -> Tensor<4> {
        match self.is_tuned_on_gpu() {
            true => maps.permute(TO_CHANNELS_LAST),
            false => maps,
        }
    }

    fn conv_norm(
        &self,
        x: Tensor<4>,
        layer: &ConvNorm,
        shortcut: Option<Tensor<4>>,
        has_relu: bool,
    ) -> Tensor<4> {
        let x = self.conv(x, layer.filters.val(), layer.stride);
        self.norm_relu(x, layer.norm, shortcut, has_relu)
    }

    fn conv(&self, x: Tensor<4>, filters: Tensor<4>, stride: usize) -> Tensor<4> {
        let op = self.operator("conv");
        let (x, filters) = (op.input(x), op.input(filters));
        let kernel = filters.dims()[2];
        #[cfg(feature = "gpu")]
        if self.is_tuned_on_gpu() {
            let (shape @ [images, height, width, channels], [count, ..]) =
                (x.dims(), filters.dims());
            assert_eq!(filters.dims(), [count, channels, kernel, kernel]);
            let [x_wanted] = Tape::<1, gpu::OnGpu>::new([input(&x)]).wanted();
            let exact = [channels, count, kernel, stride, x_wanted.into()];
            let arm = self.arm(
                &contests::CONV,
                [images, height, width],
                exact,
                filters.is_autodiff(),
            );
            if arm != Arm::Stock {
                let windows = burnmark_cpu::conv::Windows::new(shape, kernel, stride);
                let conv = gpu::conv::Conv {
                    arm,
                    windows,
                    filters: count,
                };
                return op.output(conv.apply(self, x, filters));
            }
        }
        let options = ConvOptions::new([stride; 2], [kernel / 2; 2], [1; 2], 1);
        let output = module::conv2d(self.for_burn(x), self.lowered(filters), None, options);
        op.output(self.as_kept(output))
    }

    fn norm_relu(
        &self,
        x: Tensor<4>,
        norm: &BatchNorm,
        shortcut: Option<Tensor<4>>,
        has_relu: bool,
    ) -> Tensor<4> {
        let op = self.operator("norm_relu");
        let (x, shortcut) = (op.input(x), shortcut.map(|it| op.input(it)));
        #[cfg(feature = "gpu")]
        {
            let [images, height, width, channels] = x.dims();
            let exact = [channels, shortcut.is_some().into(), has_relu.into()];
            let sizes = [images, height, width];
            if self.arm(&contests::NORM_RELU, sizes, exact, norm.is_training()) == Arm::Ours {
                return op.output(gpu::batch_norm::batch_norm(x, norm, shortcut, has_relu));
            }
        }
        let normalized = self.as_kept(self.stock_norm(self.for_burn(x).cast(DType::F32), norm));
        let sum = shortcut
            .into_iter()
            .fold(normalized, |sum, term| sum + term);
        op.output(if has_relu { relu(sum) } else { sum })
    }

    fn stock_norm(&self, x: Tensor<4>, norm: &BatchNorm) -> Tensor<4> {
        let (weight, bias) = (norm.weight.val(), norm.bias.val());
        if !norm.is_training() {
            let (mean, variance) = (norm.running_mean.value(), norm.running_var.value());
            return self.lowered(module::batch_norm(x, weight, bias, mean, variance, EPSILON));
        }
        let [images, _, height, width] = x.dims();
        let batch = module::batch_norm_train(x, weight, bias, EPSILON);
        let count = images * height * width;
        norm.observe(batch.mean.inner(), batch.variance.inner(), count);
        self.lowered(batch.output)
    }
}
