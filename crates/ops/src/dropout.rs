//! Dropout where no neighbouring operator takes it in.

use crate::{
    Ops,
    host::Values,
    tape::{Tape, input},
};
use burn::tensor::Tensor;
use burnmark_cpu::{dropout::Mask, simd::vectorized};
use rayon::prelude::*;

const VALUES_PER_TASK: usize = 1 << 15;

impl Ops {
    pub fn dropout<const D: usize>(&self, x: Tensor<D>, probability: f64) -> Tensor<D> {
        let op = self.operator("dropout");
        let x = op.input(x);
        op.output(match self.next_mask(probability) {
            Some(mask) if self.tuned_on_cpu("dropout") => {
                let tape = Tape::new([input(&x)]);
                tape.finish(masked(Values::of(x), mask), move |gradient| {
                    [Some(masked(gradient, mask))]
                })
            }
            _ => self.stock_dropout(x, probability),
        })
    }
}

fn masked(mut values: Values, mask: Mask) -> Values {
    let tasks = values.make_mut().par_chunks_mut(VALUES_PER_TASK);
    tasks.enumerate().for_each(|(task, values)| {
        vectorized(
            #[inline(always)]
            || mask.apply(task * VALUES_PER_TASK, values),
        );
    });
    values
}
