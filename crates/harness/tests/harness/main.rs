//! The harness as workloads use it, in one executable because each that links Burn is slow to build.

mod arms;
mod examples;
mod parts;
mod serving;
mod wrong_kernels;
