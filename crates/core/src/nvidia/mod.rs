//! NVIDIA's compiler, profiler and sensors, through libraries that are loaded at run time if they are there.
//!
//! Each loader takes the folder of the libraries; an empty one leaves the search to the system.

mod driver;
mod profiler;
mod sensors;
mod toolkit;

pub use profiler::Profiler;
pub use sensors::{Card, Sensors};
#[doc(hidden)]
pub use toolkit::Toolkit;
