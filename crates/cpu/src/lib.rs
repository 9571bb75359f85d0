//! Threaded vector kernels on plain slices.

pub mod attention;
pub mod conv;
pub mod cross_entropy;
pub mod dropout;
pub mod embedding;
mod feed_forward;
pub mod gelu;
pub mod gemm;
pub mod layer_norm;
pub mod linear;
pub mod mandel;
pub mod peak;
mod pieces;
mod row_math;
pub mod simd;
pub mod update;
