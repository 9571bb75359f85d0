//! Suites: a TOML file of benchmarks, and the cells that its axes multiply into.

mod file;
mod plan;

pub use file::{Override, Suite};
pub use plan::{Build, Plan, PlannedCell};
