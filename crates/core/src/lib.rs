//! Timing, latency, quality metrics and the record of a run. Nothing here needs a tensor.

mod about;
pub mod check;
mod error;
pub mod events;
pub mod files;
pub mod host;
pub mod logs;
pub mod metrics;
pub mod nvidia;
pub mod random;
pub mod record;
pub mod step_table;
pub mod terminal;
#[doc(hidden)]
pub mod testing;
pub mod timing;
pub mod units;

pub use about::{About, Label};
pub use error::{Error, ErrorKind, Result};
