//! Max pooling. As in PyTorch, the first of equal values wins, and so does any NaN.

use super::Windows;
use crate::{
    pieces::{filled, zeros},
    simd::{MAX_LANES, vectorized},
};
use rayon::prelude::*;
use std::hint::select_unpredictable;

/// The largest value of each window and channel, and which tap held it.
pub fn forward(windows: &Windows, input: &[f32]) -> (Vec<f32>, Vec<u8>) {
    assert_eq!(input.len(), windows.input_length());
    assert!(windows.kernel.pow(2) <= 256, "a tap must fit a byte");
    let (channels, line) = (windows.channels, windows.across() * windows.channels);
    let mut output = zeros(windows.count() * channels);
    let mut winners = vec![0; output.len()];
    (output.par_chunks_mut(line), winners.par_chunks_mut(line))
        .into_par_iter()
        .enumerate()
        .for_each(|(index, (largest, winners))| {
            let (image, y) = (index / windows.down(), index % windows.down());
            let pixels = largest
                .chunks_exact_mut(channels)
                .zip(winners.chunks_exact_mut(channels));
            let mut taps = Vec::with_capacity(windows.kernel.pow(2));
            for (x, (largest, winners)) in pixels.enumerate() {
                taps.clear();
                for down in windows.taps_inside(y, windows.height) {
                    let line = image * windows.height + windows.pixel(y, down);
                    for across in windows.taps_inside(x, windows.width) {
                        let pixel = line * windows.width + windows.pixel(x, across);
                        let tap = (down * windows.kernel + across) as u32;
                        taps.push((tap, &input[pixel * channels..][..channels]));
                    }
                }
                vectorized(
                    #[inline(always)]
                    || {
                        let whole = channels - channels % MAX_LANES;
                        for first in (0..whole).step_by(MAX_LANES) {
                            contest::<MAX_LANES>(&taps, first, largest, winners);
                        }
                        for first in whole..channels {
                            contest::<1>(&taps, first, largest, winners);
                        }
                    },
                );
            }
        });
    (output, winners)
}

/// Decides `N` channels in registers: a store for each tap would be masked, which AMD does slowly.
#[inline(always)]
fn contest<const N: usize>(
    taps: &[(u32, &[f32])],
    first: usize,
    largest: &mut [f32],
    winners: &mut [u8],
) {
    let (mut best, mut best_tap) = ([f32::NEG_INFINITY; N], [0; N]);
    for &(tap, values) in taps {
        let values = &values[first..][..N];
        for lane in 0..N {
            let wins = (values[lane] > best[lane]) | values[lane].is_nan();
            best[lane] = select_unpredictable(wins, values[lane], best[lane]);
            best_tap[lane] = select_unpredictable(wins, tap, best_tap[lane]);
        }
    }
    largest[first..][..N].copy_from_slice(&best);
    winners[first..][..N].copy_from_slice(&best_tap.map(|tap| tap as u8));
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
