//! Threaded vector kernels on plain slices.

pub mod additive;
pub mod attention;
mod caches;
pub mod conv;
pub mod cross_entropy;
pub mod decoding;
pub mod dropout;
pub mod embedding;
mod feed_forward;
pub mod gated_residual;
pub mod gates;
pub mod gelu;
pub mod gemm;
#[doc(hidden)]
pub mod int8;
pub mod layer_norm;
pub mod linear;
pub mod lstm;
pub mod mandel;
pub mod merging;
pub mod peak;
mod pieces;
mod row_math;
mod shares;
pub mod simd;
pub mod text_conv;
pub mod transport;
pub mod update;
