//! Cross-entropy over many classes, such as a vocabulary.

use crate::{
    row_math::{softmax, sum},
    simd::{self, Kernel, Lanes},
};
use rayon::prelude::*;

/// The loss of each row of `logits`, which are replaced with that loss's gradient.
pub fn losses_and_slopes(logits: &mut [f32], classes: usize, labels: &[i32]) -> Vec<f32> {
    smoothed_losses_and_slopes(logits, classes, labels, 0.0)
}

/// The same, with the share `smoothing` of each label spread over all classes.
pub fn smoothed_losses_and_slopes(
    logits: &mut [f32],
    classes: usize,
    labels: &[i32],
    smoothing: f32,
) -> Vec<f32> {
    (logits.par_chunks_exact_mut(classes).zip_eq(labels))
        .map(|(row, &label)| {
            let own = (1.0 - smoothing) * row[label as usize];
            let rest = simd::dispatch(Softmax(row, smoothing / classes as f32));
            row[label as usize] -= 1.0 - smoothing;
            rest - own
        })
        .collect()
}

/// A row, and the share of the label that every class gets.
struct Softmax<'a>(&'a mut [f32], f32);

impl Kernel for Softmax<'_> {
    type Output = f32;

    #[inline(always)]
    fn run<V: Lanes>(self) -> f32 {
        let Self(row, share) = self;
        if share == 0.0 {
            let (highest, total) = softmax::<V>(row);
            return highest + total.ln();
        }
        let logits = sum(
            row.len(),
            #[inline(always)]
            |span| span.load::<V>(row),
        );
        let (highest, total) = softmax::<V>(row);
        row.iter_mut().for_each(|slope| *slope -= share);
        highest + total.ln() - share * logits
    }
}
