//! Threaded vector kernels on plain slices.

pub mod gemm;
pub mod simd;
