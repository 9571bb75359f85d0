//! Products whose factors are rounded to bf16, with sums in `f32`.
//!
//! Two neighbours in depth share the 32 bits of one `f32`, so the micro-kernel runs as it is, on
//! half the steps. Tensors stay in `f32`: a block is rounded once it has been packed.

use super::{
    micro::ROWS,
    pack::{self, Buffer, Strips},
};
use std::cell::Cell;

thread_local! {
    static IS_ON: Cell<bool> = const { Cell::new(false) };
}

/// Rounds the factors of every later product on this thread pool.
pub fn use_in_this_pool() {
    rayon::broadcast(|_| IS_ON.set(true));
}

/// Whether this processor multiplies bf16 itself. Elsewhere that is emulated, which is slow.
pub fn is_native() -> bool {
    #[cfg(target_arch = "x86_64")]
    return crate::simd::Level::current() == crate::simd::Level::Avx512
        && is_x86_feature_detected!("avx512bf16");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

pub(crate) fn is_on() -> bool {
    IS_ON.get()
}

/// To the nearest, and ties to the even one. A NaN stays one.
#[inline(always)]
fn rounded(value: f32) -> u32 {
    let bits = value.to_bits();
    match value.is_nan() {
        true => bits >> 16 | 0x40,
        false => (bits + 0x7fff + (bits >> 16 & 1)) >> 16,
    }
}

#[inline(always)]
fn pair(first: f32, second: f32) -> f32 {
    f32::from_bits(rounded(first) | rounded(second) << 16)
}

/// Pairs two rows. After an odd depth's last row comes none.
#[inline(always)]
fn pair_rows(first: &[f32], second: Option<&[f32]>, target: &mut [f32]) {
    let places = target.iter_mut().zip(first);
    match second {
        Some(second) => (places.zip(second)).for_each(|((to, &a), &b)| *to = pair(a, b)),
        None => places.for_each(|(to, &a)| *to = pair(a, 0.0)),
    }
}

#[inline(always)]
pub(super) fn left<'a>(
    from: Strips,
    [rows, depth]: [usize; 2],
    buffer: &'a mut Buffer,
) -> Strips<'a> {
    let steps = depth.div_ceil(2);
    let values = buffer.aligned(rows.next_multiple_of(ROWS) * steps);
    for (index, strip) in values.chunks_exact_mut(ROWS * steps).enumerate() {
        let height = ROWS.min(rows - index * ROWS);
        let source = &from.values[index * from.strip_step..];
        if from.depth_step == 1 {
            for (row, target) in strip.chunks_exact_mut(steps).take(height).enumerate() {
                let (pairs, last) = source[row * from.row_step..][..depth].as_chunks();
                (target.iter_mut().zip(pairs)).for_each(|(to, &[a, b])| *to = pair(a, b));
                pair_rows(last, None, &mut target[pairs.len()..]);
            }
            continue;
        }
        let at = |step: usize| &source[step * from.depth_step..][..height];
        for (step, target) in (0..depth).step_by(2).zip(strip.chunks_exact_mut(ROWS)) {
            pair_rows(at(step), (step + 1 < depth).then(|| at(step + 1)), target);
        }
    }
    let (row_step, depth_step) = match from.depth_step {
        1 => (steps, 1),
        _ => (1, ROWS),
    };
    Strips {
        values,
        strip_step: ROWS * steps,
        row_step,
        depth_step,
    }
}

#[inline(always)]
pub(super) fn right<'a>(
    panels: &[f32],
    [depth, width]: [usize; 2],
    buffer: &'a mut Buffer,
) -> &'a [f32] {
    let [from, to] = [depth, depth.div_ceil(2)].map(|steps| pack::panel_step(steps, width));
    let values = buffer.aligned(panels.len() / from * to);
    for (source, target) in panels.chunks_exact(from).zip(values.chunks_exact_mut(to)) {
        let pairs = source[..depth * width].chunks(2 * width);
        for (rows, target) in pairs.zip(target.chunks_exact_mut(width)) {
            let (first, second) = rows.split_at(width);
            pair_rows(first, (!second.is_empty()).then_some(second), target);
        }
    }
    values
}
