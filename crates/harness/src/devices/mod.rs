//! Finds and opens devices, and says what to do about one that is missing.

#[cfg(feature = "cuda")]
mod cuda;
mod environment;
#[cfg(feature = "gpu")]
mod gpu_peaks;
mod listing;
mod opened;
mod peaks;
#[cfg(feature = "wgpu")]
mod wgpu;

pub(crate) use environment::{KernelCache, prepare_environment};
pub(crate) use listing::listing;
pub use opened::Backend;
pub(crate) use opened::Opened;
