//! Readers for the data sets that the workloads use.

pub mod fingerprint;
