//! What a workload is given, and the ways to time a kernel or a loader with it.

mod conclusion;
mod context;
mod export;
mod feed;
mod instruments;
mod limits;
mod measure;
mod serve;
mod stopwatch;
#[cfg(feature = "gpu")]
pub(crate) mod tuning;

pub(crate) use conclusion::CHECKPOINT_MEASUREMENT;
pub use context::Run;
pub use feed::Delivery;
pub use measure::Output;
pub use stopwatch::{EndPhase, Stopwatch};
