//! Readers for the data sets that the workloads use.

// These panic once nobody reads the stream; `terminal::tell` does not.
#![deny(clippy::print_stderr, clippy::print_stdout)]

mod bad_rows;
pub mod breakout;
pub mod catalog;
pub mod corpus;
pub mod fingerprint;
pub mod glue;
pub mod hub;
pub mod images;
mod json;
pub mod labelled;
mod lock;
pub mod packed;
pub mod parallel;
mod place;
pub mod ratings;
pub mod relations;
pub mod series;
pub mod sky;
mod split_files;
pub mod squad;
mod table;
pub mod text;
pub mod tokenizer;
pub mod vectors;

pub use place::local_path;
