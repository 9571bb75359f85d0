//! Pooling of channels-last maps. Each unit writes one of `count` vectors.

use super::{windows::Windows, *};

/// As in PyTorch, the first of equal values wins, and so does any NaN. `winners` gets its tap.
#[cube(launch)]
pub fn max_pool<F: Float, N: Size>(
    maps: &[Vector<F, N>],
    output: &mut [Vector<F, N>],
    winners: &mut [Vector<F, N>],
    windows: &Windows,
    count: usize,
    #[comptime] notes_winners: bool,
    #[define(F)] _element: ElemType,
) {
    if ABSOLUTE_POS < count {
        let (image, top, left) = windows.corner(ABSOLUTE_POS / windows.channels);
        let (channel, padding) = (ABSOLUTE_POS % windows.channels, windows.padding());
        let mut best = Floats::<N>::new(0.0f32);
        let mut winner = Floats::<N>::new(0.0f32);
        #[unroll]
        for tap in 0..comptime!(windows.kernel * windows.kernel) {
            // A tap on the padding repeats the nearest pixel, which changes no maximum.
            let row = clamp(
                top + tap / windows.kernel,
                padding,
                windows.height + padding - 1,
            );
            let column = clamp(
                left + tap % windows.kernel,
                padding,
                windows.width + padding - 1,
            );
            let at = windows.pixel(image, row, column) * windows.channels + channel;
            let values = Floats::<N>::cast_from(maps[at]);
            let own =
                Floats::<N>::new(f32::cast_from((row - top) * windows.kernel + column - left));
            if comptime!(tap == 0) {
                best = values;
                winner = own;
            } else {
                let wins = values.greater_than(&best).or(values.is_nan());
                best = select_many(wins, values, best);
                winner = select_many(wins, own, winner);
            }
        }
        output[ABSOLUTE_POS] = Vector::<F, N>::cast_from(best);
        if comptime!(notes_winners) {
            winners[ABSOLUTE_POS] = Vector::<F, N>::cast_from(winner);
        }
    }
}

#[cube(launch)]
pub fn max_pool_backward<F: Float, N: Size>(
    incoming: &[Vector<F, N>],
    winners: &[Vector<F, N>],
    outgoing: &mut [Vector<F, N>],
    windows: &Windows,
    count: usize,
    #[define(F)] _element: ElemType,
) {
    if ABSOLUTE_POS < count {
        let (image, row, column) = windows.place(ABSOLUTE_POS / windows.channels);
        let channel = ABSOLUTE_POS % windows.channels;
        let zero = Floats::<N>::new(0.0f32);
        let mut sum = Floats::<N>::new(0.0f32);
        #[unroll]
        for up in 0..windows.overlap() {
            #[unroll]
            for back in 0..windows.overlap() {
                let (holds, window, tap) = windows.holder((image, row, column), up, back);
                if holds {
                    let at = window * windows.channels + channel;
                    let own = Floats::<N>::new(f32::cast_from(tap));
                    let won = Floats::<N>::cast_from(winners[at]).equal(&own);
                    sum += select_many(won, Floats::<N>::cast_from(incoming[at]), zero);
                }
            }
        }
        outgoing[ABSOLUTE_POS] = Vector::<F, N>::cast_from(sum);
    }
}

/// The mean over each image's `pixels`. `channels` is in vectors.
#[cube(launch)]
pub fn mean_pool<F: Float, N: Size>(
    maps: &[Vector<F, N>],
    output: &mut [Vector<F, N>],
    pixels: usize,
    channels: usize,
    count: usize,
    #[define(F)] _element: ElemType,
) {
    if ABSOLUTE_POS < count {
        let first = ABSOLUTE_POS / channels * pixels * channels + ABSOLUTE_POS % channels;
        let mut sum = Floats::<N>::new(0.0f32);
        for pixel in 0..pixels {
            sum += Floats::<N>::cast_from(maps[first + pixel * channels]);
        }
        let mean = sum / Floats::<N>::new(f32::cast_from(pixels));
        output[ABSOLUTE_POS] = Vector::<F, N>::cast_from(mean);
    }
}

#[cube(launch)]
pub fn mean_pool_backward<F: Float, N: Size>(
    incoming: &[Vector<F, N>],
    outgoing: &mut [Vector<F, N>],
    pixels: usize,
    channels: usize,
    count: usize,
    #[define(F)] _element: ElemType,
) {
    if ABSOLUTE_POS < count {
        let at = ABSOLUTE_POS / channels / pixels * channels + ABSOLUTE_POS % channels;
        let share = Floats::<N>::cast_from(incoming[at]) / Floats::<N>::new(f32::cast_from(pixels));
        outgoing[ABSOLUTE_POS] = Vector::<F, N>::cast_from(share);
    }
}
