//! NVIDIA's compiler, profiler, sensors and kernels, through libraries that are loaded at run time if they are there.
//!
//! Each loader takes the folder of the libraries; an empty one leaves the search to the system.

mod driver;
#[doc(hidden)]
pub mod libraries;
mod profiler;
mod sensors;
mod toolkit;

#[doc(hidden)]
pub use driver::driver_version;
pub use profiler::Profiler;
pub use sensors::{Card, Sensors};
#[doc(hidden)]
pub use toolkit::Toolkit;
