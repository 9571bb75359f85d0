//! A convolution in which each channel has a filter of its own, for inference.

use super::{Convolution, Windows};
use crate::{
    gemm::{Ending, transpose},
    pieces::filled,
    row_math::each_span,
    simd::{self, Kernel, Lanes},
};

pub(super) struct Depthwise {
    /// `[taps, channels]`.
    weights: Vec<f32>,
}

impl Depthwise {
    pub fn new(&Convolution { windows, filters }: &Convolution, weight: &[f32]) -> Self {
        let taps = windows.kernel.pow(2);
        assert!(filters == windows.channels && weight.len() == filters * taps);
        let mut weights = vec![0.0; weight.len()];
        transpose(weight, [filters, taps], taps, &mut weights, filters);
        Self { weights }
    }

    pub fn infer(
        &self,
        windows: &Windows,
        input: &[f32],
        bias: &[f32],
        ending: Ending,
    ) -> Vec<f32> {
        let length = windows.across() * windows.channels;
        filled(
            windows.count() * windows.channels,
            length,
            |index, output| {
                simd::dispatch(Line {
                    windows,
                    input,
                    weights: &self.weights,
                    bias,
                    ending,
                    index,
                    output,
                });
            },
        )
    }
}

/// One line of one image's output.
struct Line<'a> {
    windows: &'a Windows,
    input: &'a [f32],
    weights: &'a [f32],
    bias: &'a [f32],
    ending: Ending<'a>,
    index: usize,
    output: &'a mut [f32],
}

impl Kernel for Line<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        /// Vectors that are summed side by side, to cover the latency of their additions.
        const CHAINS: usize = 4;
        let (windows, channels) = (self.windows, self.windows.channels);
        let (image, y) = (self.index / windows.down(), self.index % windows.down());
        let whole = channels - channels % (CHAINS * V::LANES);
        let mut taps = Vec::with_capacity(windows.kernel.pow(2));
        for (x, output) in self.output.chunks_exact_mut(channels).enumerate() {
            taps.clear();
            for down in windows.taps_inside(y, windows.height) {
                let line = (image * windows.height + windows.pixel(y, down)) * windows.width;
                for across in windows.taps_inside(x, windows.width) {
                    let pixel = &self.input[(line + windows.pixel(x, across)) * channels..];
                    let weights = &self.weights[(down * windows.kernel + across) * channels..];
                    taps.push([&pixel[..channels], &weights[..channels]]);
                }
            }
            for first in (0..whole).step_by(CHAINS * V::LANES) {
                let mut sums = [V::splat(0.0); CHAINS];
                for [pixel, weights] in &taps {
                    for (chain, sum) in sums.iter_mut().enumerate() {
                        let at = first + chain * V::LANES;
                        // SAFETY: both slices hold all channels, and this vector ends by `whole`.
                        let (value, weight) = unsafe {
                            (
                                V::read(pixel.as_ptr().add(at)),
                                V::read(weights.as_ptr().add(at)),
                            )
                        };
                        *sum = value.mul_add(weight, *sum);
                    }
                }
                for (chain, sum) in sums.into_iter().enumerate() {
                    sum.store(&mut output[first + chain * V::LANES..]);
                }
            }
            each_span::<V>(
                channels - whole,
                #[inline(always)]
                |span| {
                    let mut sum = V::splat(0.0);
                    for [pixel, weights] in &taps {
                        sum = (span.load::<V>(&pixel[whole..]))
                            .mul_add(span.load(&weights[whole..]), sum);
                    }
                    span.store(sum, &mut output[whole..]);
                },
            );
            self.ending
                .finish(self.index * windows.across() + x, self.bias, output);
        }
    }
}
