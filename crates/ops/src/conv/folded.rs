//! A convolution with a bias, for a model that comes with its norms folded in.

use crate::{Ops, faults, host::Values};
use burn::tensor::Tensor;
use burnmark_cpu::conv::{Convolution, Folded, Windows};

/// It is padded by half its kernel, which is odd.
#[derive(Clone, Debug)]
pub struct FoldedConv {
    /// [filters, channels, kernel, kernel], or with one channel for a depthwise convolution.
    pub filters: Tensor<4>,
    pub bias: Tensor<1>,
    pub stride: usize,
    /// What the output is clamped to.
    pub range: [f32; 2],
}

impl Ops {
    /// `clamp(conv(maps) + residual)` on channels-last maps. Only for inference, `tuned` on `cpu`.
    #[doc(hidden)]
    pub fn folded_conv(
        &self,
        maps: Tensor<4>,
        layer: FoldedConv,
        residual: Option<Tensor<4>>,
    ) -> Tensor<4> {
        let _op = self.operator("conv");
        self.swap_in("conv");
        let [filters, _, kernel, _] = layer.filters.dims();
        let windows = Windows::new(maps.dims(), kernel, layer.stride);
        let convolution = Convolution { windows, filters };
        let (weight, bias) = (Values::of(layer.filters), Values::of(layer.bias));
        let fold = || Folded::new(&convolution, &weight, [&vec![1.0; filters], &bias]);
        let folded = self.kept(&[&weight, &bias], &Folded::key(&convolution), fold);
        let folded = folded.unwrap_or_else(|| fold().into());
        let (maps, residual) = (Values::of(maps), residual.map(Values::of));
        let output = folded.forward(&convolution, &maps, residual.as_deref(), layer.range);
        faults::in_output(Values::new(output, convolution.output_shape())).into_tensor()
    }
}
