//! Activations as bytes.

use super::{narrow::Narrow, weights::STEP};
use crate::{conv::Windows, pieces::filled, simd};
use rayon::prelude::*;

/// A byte stands for `step * (byte - zero)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    pub step: f32,
    pub zero: u8,
}

impl Scale {
    /// Covers the range and 0, which padding needs exactly.
    pub fn covering([low, high]: [f32; 2]) -> Self {
        let (low, high) = (low.min(0.0), high.max(0.0));
        let step = ((high - low) / 255.0).max(1e-12);
        Self {
            step,
            zero: (-low / step).round() as u8,
        }
    }

    #[inline(always)]
    pub fn value(self, byte: u8) -> f32 {
        self.step * (f32::from(byte) - f32::from(self.zero))
    }
}

/// Turns values into bytes. Each channel is first divided by a factor of its own, by which the
/// next layer's weights are multiplied.
#[derive(Clone, Debug)]
pub struct Quantizer {
    pub scale: Scale,
    /// The steps in one unit of each channel.
    pub(super) inverses: Vec<f32>,
}

impl Quantizer {
    pub fn new(scale: Scale, divisors: &[f32]) -> Self {
        let inverses = divisors.iter().map(|it| (it * scale.step).recip());
        Self {
            scale,
            inverses: inverses.collect(),
        }
    }

    /// `shape` is `[images, height, width, channels]`.
    pub fn apply(&self, values: &[f32], shape: [usize; 4]) -> Bytes {
        let channels = self.inverses.len();
        assert!(shape[3] == channels && values.len() == shape.iter().product());
        // So that a pixel of three channels still fills the vectors.
        let inverses = self.inverses.repeat(1024usize.div_ceil(channels));
        let (offsets, piece) = (
            vec![f32::from(self.scale.zero); inverses.len()],
            16 * inverses.len(),
        );
        let mut bytes = Vec::with_capacity(values.len() + STEP);
        let pieces = bytes.spare_capacity_mut()[..values.len()].par_chunks_mut(piece);
        pieces
            .zip(values.par_chunks(piece))
            .for_each(|(bytes, values)| {
                let rows = values.chunks(inverses.len());
                for (output, source) in bytes.chunks_mut(inverses.len()).zip(rows) {
                    simd::dispatch(Narrow {
                        source,
                        factors: &inverses,
                        offsets: &offsets,
                        residual: None,
                        output,
                    });
                }
            });
        // SAFETY: the pieces cover every value, and `Narrow` has written each.
        unsafe { bytes.set_len(values.len()) };
        bytes.extend([0; STEP]);
        Bytes {
            values: bytes,
            shape,
            scale: self.scale,
        }
    }
}

/// Channels-last maps. A dense layer's rows are images of one pixel.
#[derive(Clone, Debug)]
pub struct Bytes {
    /// With [`STEP`] to spare, since a product reads whole steps.
    pub(super) values: Vec<u8>,
    pub shape: [usize; 4],
    pub scale: Scale,
}

impl Bytes {
    fn blank(shape: [usize; 4], scale: Scale) -> Self {
        Self {
            values: vec![scale.zero; shape.iter().product::<usize>() + STEP],
            shape,
            scale,
        }
    }

    pub fn values(&self) -> &[u8] {
        &self.values[..self.values.len() - STEP]
    }

    pub fn values_mut(&mut self) -> &mut [u8] {
        let length = self.values.len() - STEP;
        &mut self.values[..length]
    }

    pub fn floats(&self) -> Vec<f32> {
        const PIECE: usize = 1 << 14;
        filled(self.values().len(), PIECE, |index, floats| {
            for (value, &byte) in floats.iter_mut().zip(&self.values[index * PIECE..]) {
                *value = self.scale.value(byte);
            }
        })
    }

    /// With `margin` pixels of zero on every side.
    pub(super) fn padded(&self, margin: usize) -> Self {
        let [images, height, width, channels] = self.shape;
        let shape = [images, height + 2 * margin, width + 2 * margin, channels];
        let mut padded = Self::blank(shape, self.scale);
        for (index, line) in self.values().chunks(width * channels).enumerate() {
            let down = index / height * shape[1] + index % height + margin;
            padded.values[(down * shape[2] + margin) * channels..][..line.len()]
                .copy_from_slice(line);
        }
        padded
    }

    /// Pads by half the kernel, which is odd.
    #[must_use]
    pub fn max_pool(&self, kernel: usize, stride: usize) -> Self {
        let windows = Windows::new(self.shape, kernel, stride);
        let [images, height, width, channels] = self.shape;
        let (down, across) = (windows.down(), windows.across());
        let mut pooled = Self::blank([images, down, across, channels], self.scale);
        let lines = pooled.values_mut().par_chunks_mut(across * channels);
        lines.enumerate().for_each(|(index, line)| {
            let (image, y) = (index / down, index % down);
            let mut highest = vec![0; width * channels];
            for tap in windows.taps_inside(y, height) {
                let start = (image * height + windows.pixel(y, tap)) * width * channels;
                raise(&mut highest, &self.values[start..]);
            }
            line.fill(0);
            for (x, pixel) in line.chunks_exact_mut(channels).enumerate() {
                for tap in windows.taps_inside(x, width) {
                    raise(pixel, &highest[windows.pixel(x, tap) * channels..]);
                }
            }
        });
        pooled
    }
}

fn raise(highest: &mut [u8], others: &[u8]) {
    (highest.iter_mut().zip(others)).for_each(|(own, &other)| *own = other.max(*own));
}
