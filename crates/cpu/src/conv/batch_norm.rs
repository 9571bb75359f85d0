//! Batch normalisation of channels-last maps, fused with the residual and the ReLU that follow it.

use crate::{gemm::Epilogue, pieces::filled, simd::vectorized};
use rayon::prelude::*;

/// The values that a task handles, in whole pixels. It sums them in `f32`; tasks add up in `f64`.
fn piece(channels: usize) -> usize {
    (16 * 1024 / channels).max(32) * channels
}

/// The mean and the biased variance of each channel.
#[derive(Clone, Debug)]
pub struct Moments {
    pub mean: Vec<f32>,
    pub variance: Vec<f32>,
}

impl Moments {
    /// Reads the maps once. Each piece is summed about its first pixel, so that a mean far from
    /// zero does not drown the variance.
    pub fn of(maps: &[f32], channels: usize) -> Self {
        let pieces = maps.chunks(piece(channels));
        let sums: Vec<_> = (maps.par_chunks(piece(channels)))
            .map(|piece| sums_about_first(piece, channels))
            .collect();
        let (mut firsts, mut seconds) = (vec![0.0; channels], vec![0.0; channels]);
        for (piece, [sums, squares]) in pieces.zip(sums) {
            let pixels = (piece.len() / channels) as f64;
            for channel in 0..channels {
                let centre = f64::from(piece[channel]) - f64::from(maps[channel]);
                let sum = f64::from(sums[channel]);
                firsts[channel] += sum + pixels * centre;
                seconds[channel] +=
                    f64::from(squares[channel]) + centre * (2.0 * sum + pixels * centre);
            }
        }
        let pixels = (maps.len() / channels) as f64;
        let (mean, variance) = (0..channels)
            .map(|channel| {
                let offset = firsts[channel] / pixels;
                let variance = (seconds[channel] / pixels - offset * offset).abs();
                ((f64::from(maps[channel]) + offset) as f32, variance as f32)
            })
            .unzip();
        Self { mean, variance }
    }
}

fn sums_about_first(piece: &[f32], channels: usize) -> [Vec<f32>; 2] {
    let (mut sums, mut squares) = (vec![0.0; channels], vec![0.0; channels]);
    vectorized(
        #[inline(always)]
        || {
            for pixel in piece.chunks_exact(channels) {
                let totals = sums.iter_mut().zip(&mut squares);
                for ((sum, square), (value, first)) in totals.zip(pixel.iter().zip(piece)) {
                    *sum += value - first;
                    *square += (value - first) * (value - first);
                }
            }
        },
    );
    [sums, squares]
}

/// A normalisation with known moments, folded into one scale and one shift for each channel.
pub struct Norm {
    mean: Vec<f32>,
    inverse_deviation: Vec<f32>,
    scale: Vec<f32>,
    shift: Vec<f32>,
    relu: bool,
}

/// The gradients of a normalisation's parameters.
pub struct Gradients {
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Norm {
    pub fn new(moments: &Moments, weight: &[f32], bias: &[f32], epsilon: f32, relu: bool) -> Self {
        let Moments { mean, variance } = moments;
        assert!([variance.len(), weight.len(), bias.len()] == [mean.len(); 3]);
        let inverse_deviation: Vec<_> = (variance.iter())
            .map(|variance| (variance + epsilon).sqrt().recip())
            .collect();
        let scale: Vec<_> = (weight.iter().zip(&inverse_deviation))
            .map(|(weight, inverse)| weight * inverse)
            .collect();
        let shift = (bias.iter().zip(mean).zip(&scale))
            .map(|((bias, mean), scale)| bias - mean * scale)
            .collect();
        Self {
            mean: mean.clone(),
            inverse_deviation,
            scale,
            shift,
            relu,
        }
    }

    /// What it multiplies each channel by, and then adds.
    pub fn scale_and_shift(&self) -> [&[f32]; 2] {
        [&self.scale, &self.shift]
    }

    /// What [`Self::forward`] does, in place and as the epilogue of a convolution.
    pub fn epilogue<'a>(&'a self, residual: Option<&'a [f32]>) -> Box<Epilogue<'a>> {
        Box::new(move |pixel, channel, values| {
            let residual = residual.map(|maps| &maps[pixel * self.scale.len() + channel..]);
            vectorized(
                #[inline(always)]
                || self.finish(channel, values.iter_mut().map(|at| (*at, at)), residual),
            );
        })
    }

    /// `relu(norm(input) + residual)`.
    pub fn forward(&self, input: &[f32], residual: Option<&[f32]>) -> Vec<f32> {
        assert!(residual.is_none_or(|residual| residual.len() == input.len()));
        let channels = self.scale.len();
        let piece = (4096 / channels).max(1) * channels;
        filled(input.len(), piece, |index, output| {
            vectorized(
                #[inline(always)]
                || {
                    for (pixel, output) in output.chunks_exact_mut(channels).enumerate() {
                        let at = index * piece + pixel * channels;
                        let values = input[at..].iter().copied().zip(output);
                        self.finish(0, values, residual.map(|maps| &maps[at..]));
                    }
                },
            );
        })
    }

    #[inline(always)]
    fn finish<'a>(
        &self,
        first_channel: usize,
        values: impl Iterator<Item = (f32, &'a mut f32)>,
        residual: Option<&[f32]>,
    ) {
        let floor = if self.relu { 0.0 } else { f32::NEG_INFINITY };
        // Unlike `max`, this keeps a NaN, so that a diverged run is noticed.
        let activate = |value: f32| if value < floor { floor } else { value };
        let factors = (self.scale[first_channel..].iter()).zip(&self.shift[first_channel..]);
        let places = values.zip(factors);
        match residual {
            Some(residual) => {
                for (((value, target), (scale, shift)), residual) in places.zip(residual) {
                    *target = activate(value * scale + shift + residual);
                }
            }
            None => {
                for ((value, target), (scale, shift)) in places {
                    *target = activate(value * scale + shift);
                }
            }
        }
    }

    /// The backward pass of [`Self::forward`], where the moments were those of `input`.
    ///
    /// It allocates no maps: `input` is replaced by its gradient, and `gradient`, which comes as
    /// that of the output, by that of the residual. Only a ReLU needs `output`.
    pub fn backward(&self, gradient: &mut [f32], input: &mut [f32], output: &[f32]) -> Gradients {
        assert!(gradient.len() == input.len() && (!self.relu || output.len() == input.len()));
        let channels = self.scale.len();
        let piece = piece(channels);
        let sums: Vec<_> = (gradient.par_chunks_mut(piece), input.par_chunks(piece))
            .into_par_iter()
            .enumerate()
            .map(|(index, (gradient, input))| {
                let output = self.relu.then(|| &output[index * piece..]);
                self.gradient_sums(gradient, input, output)
            })
            .collect();
        let [bias, mut weight] = [0, 1].map(|which| {
            let mut totals = vec![0.0; channels];
            for piece in &sums {
                for (total, &sum) in totals.iter_mut().zip(&piece[which]) {
                    *total += f64::from(sum);
                }
            }
            Vec::from_iter(totals.into_iter().map(|total| total as f32))
        });
        let pixels = (input.len() / channels) as f32;
        let (mut slope, mut offset) = (vec![0.0; channels], vec![0.0; channels]);
        for channel in 0..channels {
            weight[channel] *= self.inverse_deviation[channel];
            slope[channel] = weight[channel] * self.inverse_deviation[channel] / pixels;
            offset[channel] = bias[channel] / pixels;
        }
        (input.par_chunks_mut(piece), gradient.par_chunks(piece))
            .into_par_iter()
            .for_each(|(input, gradient)| self.project(input, gradient, &slope, &offset));
        Gradients { weight, bias }
    }

    /// Clears the gradient where the ReLU was shut. Then sums it, plain and times the centred input.
    fn gradient_sums(
        &self,
        gradient: &mut [f32],
        input: &[f32],
        output: Option<&[f32]>,
    ) -> [Vec<f32>; 2] {
        let channels = self.scale.len();
        let (mut sums, mut products) = (vec![0.0; channels], vec![0.0; channels]);
        vectorized(
            #[inline(always)]
            || {
                for (pixel, gradient) in gradient.chunks_exact_mut(channels).enumerate() {
                    let at = pixel * channels;
                    if let Some(output) = output {
                        for (gradient, &output) in gradient.iter_mut().zip(&output[at..]) {
                            *gradient = if output <= 0.0 { 0.0 } else { *gradient };
                        }
                    }
                    let centred = input[at..].iter().zip(&self.mean).map(|(x, mean)| x - mean);
                    let totals = sums.iter_mut().zip(&mut products);
                    for ((sum, product), (gradient, x)) in totals.zip(gradient.iter().zip(centred))
                    {
                        *sum += gradient;
                        *product += gradient * x;
                    }
                }
            },
        );
        [sums, products]
    }

    /// Takes from the gradient what a change of the mean or of the variance undoes.
    fn project(&self, input: &mut [f32], gradient: &[f32], slope: &[f32], offset: &[f32]) {
        let channels = self.scale.len();
        vectorized(
            #[inline(always)]
            || {
                let (mean, scale) = (&self.mean[..channels], &self.scale[..channels]);
                let (slope, offset) = (&slope[..channels], &offset[..channels]);
                let pixels = input.chunks_exact_mut(channels);
                for (input, gradient) in pixels.zip(gradient.chunks_exact(channels)) {
                    for c in 0..channels {
                        let undone = offset[c] + (input[c] - mean[c]) * slope[c];
                        input[c] = (gradient[c] - undone) * scale[c];
                    }
                }
            },
        );
    }
}
