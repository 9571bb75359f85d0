//! Max pooling. As in PyTorch, the first of equal values wins, and so does any NaN.

use super::Windows;
use crate::{pieces::filled, simd::vectorized};
use rayon::prelude::*;

/// The largest value of each window and channel, and which tap held it.
pub fn forward(windows: &Windows, input: &[f32]) -> (Vec<f32>, Vec<u8>) {
    assert_eq!(input.len(), windows.input_length());
    assert!(windows.kernel.pow(2) <= 256, "a tap must fit a byte");
    let (channels, line) = (windows.channels, windows.across() * windows.channels);
    let mut output = filled(windows.count() * channels, line, |_, line| {
        line.fill(f32::NEG_INFINITY)
    });
    let mut winners = vec![0; output.len()];
    (output.par_chunks_mut(line), winners.par_chunks_mut(line))
        .into_par_iter()
        .enumerate()
        .for_each(|(index, (largest, winners))| {
            let (image, y) = (index / windows.down(), index % windows.down());
            let pixels = largest
                .chunks_exact_mut(channels)
                .zip(winners.chunks_exact_mut(channels));
            for (x, (largest, winners)) in pixels.enumerate() {
                for down in windows.taps_inside(y, windows.height) {
                    let line = image * windows.height + windows.pixel(y, down);
                    for across in windows.taps_inside(x, windows.width) {
                        let pixel = line * windows.width + windows.pixel(x, across);
                        let tap = (down * windows.kernel + across) as u8;
                        challenge(largest, winners, &input[pixel * channels..], tap);
                    }
                }
            }
        });
    (output, winners)
}

fn challenge(largest: &mut [f32], winners: &mut [u8], values: &[f32], tap: u8) {
    vectorized(
        #[inline(always)]
        || {
            for ((largest, winner), &value) in largest.iter_mut().zip(winners).zip(values) {
                let wins = (value > *largest) | value.is_nan();
                (*largest, *winner) = if wins {
                    (value, tap)
                } else {
                    (*largest, *winner)
                };
            }
        },
    );
}

/// The gradient of the input.
pub fn backward(windows: &Windows, output_gradient: &[f32], winners: &[u8]) -> Vec<f32> {
    let channels = windows.channels;
    assert_eq!(output_gradient.len(), windows.count() * channels);
    assert_eq!(winners.len(), output_gradient.len());
    let length = windows.width * channels;
    filled(windows.input_length(), length, |index, line| {
        let (image, y) = (index / windows.height, index % windows.height);
        for (row, down) in windows.covering(y) {
            let first = (image * windows.down() + row) * windows.across();
            for x in 0..windows.across() {
                let window = (first + x) * channels;
                for across in windows.taps_inside(x, windows.width) {
                    reward(
                        &mut line[windows.pixel(x, across) * channels..][..channels],
                        &output_gradient[window..],
                        &winners[window..],
                        (down * windows.kernel + across) as u8,
                    );
                }
            }
        }
    })
}

fn reward(sums: &mut [f32], gradients: &[f32], winners: &[u8], tap: u8) {
    vectorized(
        #[inline(always)]
        || {
            for ((sum, &gradient), &winner) in sums.iter_mut().zip(gradients).zip(winners) {
                *sum += if winner == tap { gradient } else { 0.0 };
            }
        },
    );
}
