//! What turns a convolution into products. A row of unfolded maps, or of arranged filters, holds
//! the channels of one tap after another, and then zeros up to its `pitch`.

use super::{windows::Windows, *};

/// A row for each window. `pitch` is in vectors.
#[cube(launch)]
pub fn unfold<F: Float, N: Size>(
    maps: &[Vector<F, N>],
    rows: &mut [Vector<F, N>],
    windows: &Windows,
    pitch: usize,
    count: usize,
    #[define(F)] _element: ElemType,
) {
    if ABSOLUTE_POS < count {
        let (image, top, left) = windows.corner(ABSOLUTE_POS / pitch);
        let tap = ABSOLUTE_POS % pitch / windows.channels;
        let channel = ABSOLUTE_POS % pitch % windows.channels;
        let (row, column) = (top + tap / windows.kernel, left + tap % windows.kernel);
        let mut values = Vector::<F, N>::zeroed();
        if tap < windows.kernel * windows.kernel && windows.is_pixel(row, column) {
            values = maps[windows.pixel(image, row, column) * windows.channels + channel];
        }
        rows[ABSOLUTE_POS] = values;
    }
}

/// The gradient of [`unfold`]: each pixel adds up its places in the rows.
#[cube(launch)]
pub fn fold<F: Float, N: Size>(
    rows: &[Vector<F, N>],
    maps: &mut [Vector<F, N>],
    windows: &Windows,
    pitch: usize,
    count: usize,
    #[define(F)] _element: ElemType,
) {
    if ABSOLUTE_POS < count {
        let (image, row, column) = windows.place(ABSOLUTE_POS / windows.channels);
        let channel = ABSOLUTE_POS % windows.channels;
        let mut sum = Floats::<N>::new(0.0f32);
        #[unroll]
        for up in 0..windows.overlap() {
            #[unroll]
            for back in 0..windows.overlap() {
                let (holds, window, tap) = windows.holder((image, row, column), up, back);
                if holds {
                    let at = window * pitch + tap * windows.channels + channel;
                    sum += Floats::<N>::cast_from(rows[at]);
                }
            }
        }
        maps[ABSOLUTE_POS] = Vector::<F, N>::cast_from(sum);
    }
}

/// From [filters, channels, taps], as the model keeps them, to a row for each filter.
#[cube(launch)]
pub fn arrange_filters<F: Float>(
    filters: &[F],
    rows: &mut [F],
    channels: usize,
    taps: usize,
    pitch: usize,
    count: usize,
    #[define(F)] _element: ElemType,
) {
    if ABSOLUTE_POS < count {
        let (filter, column) = (ABSOLUTE_POS / pitch, ABSOLUTE_POS % pitch);
        let mut value = F::new(0.0f32);
        if column < taps * channels {
            value = filters[(filter * channels + column % channels) * taps + column / channels];
        }
        rows[ABSOLUTE_POS] = value;
    }
}

/// The gradient of [`arrange_filters`], summed over `slices` of `count` values.
#[cube(launch)]
pub fn restore_filters<F: Float>(
    rows: &[F],
    filters: &mut [f32],
    channels: usize,
    taps: usize,
    pitch: usize,
    count: usize,
    slices: usize,
    #[define(F)] _element: ElemType,
) {
    let (filter, column) = (ABSOLUTE_POS / pitch, ABSOLUTE_POS % pitch);
    if ABSOLUTE_POS < count && column < taps * channels {
        let mut sum = 0.0f32;
        for slice in 0..slices {
            sum += f32::cast_from(rows[slice * count + ABSOLUTE_POS]);
        }
        filters[(filter * channels + column % channels) * taps + column / channels] = sum;
    }
}
