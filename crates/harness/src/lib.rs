//! What every benchmark binary shares: flags, devices, timing, checks, checkpoints and the record.
//!
//! A binary calls [`main_as`], sets up its data and model, and hands the work over:
//! [`Run::measure`] and [`Run::check`] for "time this", or [`training::Training::run_parts`] for
//! "train this". It never reads a clock, synchronises or writes a record itself.

mod command_line;
mod devices;
mod entry;
mod inference;
mod ranks;
mod recorder;
mod run;
mod summary;
mod timer;
pub mod training;

pub use command_line::{defaults, values};
pub use devices::Backend;
pub use entry::{main, main_as, main_with};
pub use inference::{InferenceFlags, Pass, infer};
pub use run::{Delivery, EndPhase, Output, Run, Stopwatch};
