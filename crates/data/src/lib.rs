//! Readers for the data sets that the workloads use.

mod fields;
pub mod fingerprint;
pub mod hub;
pub mod images;
pub mod ratings;
pub mod text;
