//! Operators and optimizers, each with a stock and a tuned arm.
//!
//! The stock arm is Burn's best public call. An [`Ops`] value picks the arm, so one copy of each
//! model serves both.

mod additive;
#[cfg(feature = "gpu")]
#[doc(hidden)]
pub mod arms;
mod attention;
mod choice;
mod conv;
mod decoding;
mod dropout;
mod embedding;
#[doc(hidden)]
pub mod faults;
mod feed_forward;
mod gated_residual;
mod gates;
#[cfg(feature = "gpu")]
pub mod gpu;
mod host;
#[doc(hidden)]
pub mod int8;
mod layer;
mod layer_norm;
mod linear;
mod linear_cross_entropy;
mod logit;
mod loss;
mod lstm;
pub mod mandel;
pub mod matmul;
pub mod merging;
pub mod optimizer;
mod packing;
pub mod parameters;
#[doc(hidden)]
pub mod profile;
#[cfg(feature = "gpu")]
pub mod runtime;
mod tape;
pub mod tensor_file;
mod text_conv;
pub mod transport;
mod watch;

pub use attention::{AttentionOptions, counting};
pub use choice::{Implementation, Ops, Precision};
#[doc(hidden)]
pub use conv::FoldedConv;
pub use conv::{BatchNorm, ConvNorm, Maps, Shortcut};
pub use decoding::{Past, Reordering};
pub use embedding::Lookup;
pub use gated_residual::Gate;
pub use lstm::LstmOptions;
