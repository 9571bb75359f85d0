//! Readers for the data sets that the workloads use.

pub mod corpus;
pub mod fingerprint;
pub mod glue;
pub mod hub;
pub mod images;
mod json;
mod lock;
pub mod packed;
pub mod ratings;
mod split_files;
pub mod squad;
mod table;
pub mod text;
pub mod tokenizer;
