//! What passes from one convolutional operator to the next.

use crate::host::Values;
use burn::tensor::Tensor;
use burnmark_cpu::int8::Bytes;
use std::sync::Arc;

/// Feature maps, laid out as their arm wants them: Burn's calls take channels first, and the tuned
/// kernels take them last.
#[derive(Clone, Debug)]
pub struct Maps(Held);

#[derive(Clone, Debug)]
enum Held {
    Floats(Box<Tensor<4>>),
    Int8(Arc<Bytes>),
}

impl Maps {
    pub(super) fn of(tensor: Tensor<4>) -> Self {
        Self(Held::Floats(tensor.into()))
    }

    pub(crate) fn of_bytes(bytes: Arc<Bytes>) -> Self {
        Self(Held::Int8(bytes))
    }

    pub(crate) fn bytes(&self) -> Option<&Arc<Bytes>> {
        match &self.0 {
            Held::Floats(_) => None,
            Held::Int8(bytes) => Some(bytes),
        }
    }

    /// For a pipeline's next stage, whose [`crate::Ops::maps_again`] takes it.
    #[doc(hidden)]
    pub fn into_tensor(self) -> Tensor<4> {
        match self.0 {
            Held::Floats(tensor) => *tensor,
            Held::Int8(bytes) => Values::new(bytes.floats(), bytes.shape).into_tensor(),
        }
    }
}
