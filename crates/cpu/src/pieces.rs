//! New vectors that threads write piece by piece.

use rayon::prelude::*;
use std::mem::MaybeUninit;

/// `length` values, from `fill(index, piece)` for each piece of `piece_length`.
///
/// A piece is zeroed just before it is handed over, which brings it into that thread's cache.
/// Zeroing the whole vector first would be a pass over memory on one thread.
pub(crate) fn filled(
    length: usize,
    piece_length: usize,
    fill: impl Fn(usize, &mut [f32]) + Sync,
) -> Vec<f32> {
    let mut values = Vec::with_capacity(length);
    (values.spare_capacity_mut()[..length].par_chunks_mut(piece_length))
        .enumerate()
        .for_each(|(index, piece)| {
            piece.fill(MaybeUninit::new(0.0));
            // SAFETY: the line above has initialised the piece.
            fill(index, unsafe { piece.assume_init_mut() });
        });
    // SAFETY: the pieces cover `length` values.
    unsafe { values.set_len(length) };
    values
}

/// Zeros, written by all threads.
pub(crate) fn zeros(length: usize) -> Vec<f32> {
    filled(length, 1 << 14, |_, _| ())
}
