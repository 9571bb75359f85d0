//! Operators and optimizers, each with a stock and a tuned arm.
//!
//! The stock arm is Burn's best public call. An [`Ops`] value picks the arm, so one copy of each
//! model serves both.

#[cfg(feature = "gpu")]
#[doc(hidden)]
pub mod arms;
mod attention;
mod choice;
mod conv;
mod dropout;
mod embedding;
#[doc(hidden)]
pub mod faults;
mod feed_forward;
#[cfg(feature = "gpu")]
pub mod gpu;
mod host;
mod layer;
mod layer_norm;
mod linear;
mod linear_cross_entropy;
mod logit;
mod loss;
pub mod mandel;
pub mod matmul;
pub mod optimizer;
pub mod parameters;
#[doc(hidden)]
pub mod profile;
#[cfg(feature = "gpu")]
pub mod runtime;
mod tape;
pub mod tensor_file;
mod watch;

pub use attention::AttentionOptions;
pub use choice::{Implementation, Ops, Precision};
pub use conv::{BatchNorm, ConvNorm, Maps, Shortcut};
pub use embedding::Lookup;
