//! Dropout where no neighbouring operator takes it in.

use crate::{
    Ops,
    host::Values,
    tape::{Tape, input},
};
use burn::tensor::{Tensor, TensorData};
use burnmark_cpu::{dropout::Mask, simd::vectorized};
use rayon::prelude::*;

const VALUES_PER_TASK: usize = 1 << 15;

impl Ops {
    pub fn dropout<const D: usize>(&self, x: Tensor<D>, probability: f64) -> Tensor<D> {
        let op = self.operator("dropout");
        let x = op.input(x);
        op.output(match self.on_cpu().then(|| self.next_mask(probability)) {
            Some(Some(mask)) if self.tuned_on_cpu("dropout") => {
                let tape = Tape::new([input(&x)]);
                tape.finish(masked(Values::of(x), mask), move |gradient| {
                    [Some(masked(gradient, mask))]
                })
            }
            Some(mask) if self.borrows_masks => times_mask(x, mask),
            _ => self.stock_dropout(x, probability),
        })
    }
}

/// What a mask means, in Burn's operations.
pub(crate) fn times_mask<const D: usize>(x: Tensor<D>, mask: Option<Mask>) -> Tensor<D> {
    let Some(mask) = mask else { return x };
    let factors = (0..x.shape().num_elements()).map(|index| mask.factor(index as u32));
    let factors = TensorData::new(factors.collect(), x.dims());
    let factors = Tensor::from_data(factors, (&x.device(), x.dtype()));
    x * factors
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
