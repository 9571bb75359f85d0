//! Timing, latency, quality metrics and the record of a run. Nothing here needs a tensor.

mod error;
pub mod files;
pub mod random;
pub mod record;

pub use error::{Error, ErrorKind, Result};
