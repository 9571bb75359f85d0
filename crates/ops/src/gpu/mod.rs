//! The tuned arms for GPUs. Burn keeps the products and convolutions; each arm here turns the many
//! small operations around them into one or two kernels.

pub(crate) mod add_norm;
pub(crate) mod batch_norm;
#[allow(dead_code)]
pub(crate) mod buffers;
#[allow(dead_code)]
pub(crate) mod copies;
pub mod kernels;
mod launch;
pub(crate) mod linear;
pub(crate) mod softmax;
pub(crate) mod update;

pub(crate) use buffers::drain;
pub(crate) use launch::{OnGpu, require_indexable};
