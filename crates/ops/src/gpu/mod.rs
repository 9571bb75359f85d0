//! The tuned arms for GPUs. Products are Burn's or NVIDIA's; each arm here turns the many small
//! operations around them into one or two kernels.

pub(crate) mod add_norm;
pub(crate) mod batch_norm;
pub(crate) mod buffers;
pub(crate) mod conv;
pub(crate) mod copies;
pub(crate) mod cublas_lt;
pub(crate) mod dropout;
pub(crate) mod embedding;
pub(crate) mod flash;
#[doc(hidden)]
pub mod graph;
pub mod kernels;
mod keys;
pub(crate) mod launch;
pub(crate) mod layout;
pub(crate) mod libraries;
pub(crate) mod linear;
pub(crate) mod logit;
pub(crate) mod loss;
pub(crate) mod lstm;
pub(crate) mod pool;
pub(crate) mod softmax;

pub(crate) use buffers::drain;
#[doc(hidden)]
pub use keys::Keys;
pub(crate) use keys::Mask;
pub(crate) use launch::{OnGpu, require_indexable};
