//! Threaded vector kernels on plain slices.

pub mod dropout;
pub mod embedding;
pub mod conv;
pub mod gemm;
pub mod linear;
pub mod mandel;
pub mod peak;
mod pieces;
pub mod simd;
pub mod update;
