//! Long sums that threads share.

use crate::{gemm::Product, simd::vectorized};
use rayon::prelude::*;
use std::ops::Range;

/// Each share has sums of its own, which must be zeroed and added.
pub const MOST_SHARES: usize = 8;

/// Adds up `over(range)` for at most `shares` ranges that cover `0..count`, in parallel.
///
/// Threads that shared a small weight gradient would each read all the activations, so they share
/// those instead. `shares` must depend on the shape alone, for the result's bits depend on it.
pub fn sum_of_shares(
    count: usize,
    shares: usize,
    over: impl Fn(Range<usize>) -> Vec<f32> + Sync,
) -> Vec<f32> {
    let shares = 1 << shares.clamp(1, MOST_SHARES).ilog2();
    let edge = |share: usize| count * share / shares;
    let mut parts: Vec<_> = (0..shares)
        .into_par_iter()
        .map(|share| over(edge(share)..edge(share + 1)))
        .collect();
    let mut sums = parts.swap_remove(0);
    parts.iter().for_each(|part| add(&mut sums, part));
    sums
}

pub fn add(sums: &mut [f32], terms: &[f32]) {
    vectorized(
        #[inline(always)]
        || {
            sums.iter_mut()
                .zip(terms)
                .for_each(|(sum, term)| *sum += term)
        },
    );
}

/// The product over one `share` of `count`. It takes more threads only where the shares leave some idle.
pub fn product_of_share(product: Product, share: usize, count: usize) -> Vec<f32> {
    match count >= share * rayon::current_num_threads() {
        true => product.serial().to_vec(),
        false => product.to_vec(),
    }
}
