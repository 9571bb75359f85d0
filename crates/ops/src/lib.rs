//! Operators and optimizers, each with a stock and a tuned arm.
//!
//! The stock arm is Burn's best public call. An [`Ops`] value picks the arm, so one copy of each
//! model serves both.

mod choice;
mod embedding;
mod host;
mod linear;
mod loss;
pub mod optimizer;
pub mod parameters;
pub mod runtime;
mod tape;
pub mod tensor_file;

pub use choice::{Implementation, Ops, Precision};
pub use embedding::Lookup;
