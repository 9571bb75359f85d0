//! Cross-entropy over many classes, such as a vocabulary.

use crate::{
    row_math::softmax,
    simd::{self, Kernel, Lanes},
};
use rayon::prelude::*;

/// The loss of each row of `logits`, which are replaced with that loss's gradient.
pub fn losses_and_slopes(logits: &mut [f32], classes: usize, labels: &[i32]) -> Vec<f32> {
    (logits.par_chunks_exact_mut(classes).zip_eq(labels))
        .map(|(row, &label)| {
            let own = row[label as usize];
            let log_total = simd::dispatch(Softmax(row));
            row[label as usize] -= 1.0;
            log_total - own
        })
        .collect()
}

struct Softmax<'a>(&'a mut [f32]);

impl Kernel for Softmax<'_> {
    type Output = f32;

    #[inline(always)]
    fn run<V: Lanes>(self) -> f32 {
        let (highest, total) = softmax::<V>(self.0);
        highest + total.ln()
    }
}
