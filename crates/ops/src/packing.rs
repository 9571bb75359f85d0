//! Weights that `cpu` lays out for its products once, and not again in each.

use crate::{Ops, host::Values};
use burnmark_cpu::gemm::{Matrix, Packed};
use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

/// By address and shape. Each entry holds its weight, whose memory can then be neither reused nor
/// changed in place.
#[derive(Default)]
pub(crate) struct PackedWeights(Mutex<HashMap<[usize; 3], Entry>>);

type Entry = (Values, Arc<Packed>);

impl fmt::Debug for PackedWeights {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("packed weights")
    }
}

impl Ops {
    /// The operators for many small passes over one model, as in decoding. They keep a second copy
    /// of every weight that they meet, so training must not use them.
    #[must_use]
    pub fn keeping_weights(&self) -> Self {
        let mut ops = self.clone();
        ops.packed = Some(Arc::default());
        ops
    }

    /// The transpose of a matrix, packed.
    pub(crate) fn packed(&self, weight: &Values) -> Arc<Packed> {
        let [outputs, inputs] = weight.shape().dims();
        let pack = || Arc::new(Packed::new(Matrix::new(weight, outputs, inputs).t()));
        let Some(kept) = &self.packed else {
            return pack();
        };
        let key = [weight.as_ptr() as usize, outputs, inputs];
        let lock = || kept.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, packed)) = lock().get(&key) {
            return packed.clone();
        }
        let packed = pack();
        lock().insert(key, (weight.clone(), packed.clone()));
        packed
    }

    /// Lends the transpose of a matrix, which is packed if these operators keep their weights.
    pub(crate) fn with_factor<T>(&self, weight: &Values, product: impl FnOnce(Matrix) -> T) -> T {
        let [outputs, inputs] = weight.shape().dims();
        match self.packed {
            Some(_) => product(self.packed(weight).matrix()),
            None => product(Matrix::new(weight, outputs, inputs).t()),
        }
    }
}
