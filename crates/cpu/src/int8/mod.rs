//! Dense layers and convolutions on 8-bit integers, with sums in 32 bits.
//!
//! Activations are unsigned, with a zero point, and weights are signed, with a step for each
//! filter. Every instruction set gives the same sums.

mod audit;
mod bytes;
mod dots;
mod layer;
mod narrow;
mod ranges;
mod weights;

pub use audit::{Answer, Audit};
pub use bytes::{Bytes, Quantizer, Scale};
pub use dots::Instructions;
pub use layer::{Ending, Layer};
pub use ranges::{Extremes, Histogram, Method};
pub use weights::Weights;
