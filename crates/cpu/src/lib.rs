//! Threaded vector kernels on plain slices.

pub mod gemm;
pub mod mandel;
pub mod peak;
pub mod simd;
