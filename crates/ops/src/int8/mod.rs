//! int8 inference on `cpu`: dense layers and convolutions on bytes, by calibrated ranges.
//!
//! Norms, softmax, attention's two products and a transformer's residuals stay in f32.

mod calibration;
mod layers;

pub use burnmark_cpu::int8::{Audit, Instructions, Method};
pub use calibration::{Range, Ranges};
pub(crate) use {calibration::Observer, layers::Quantized};

/// A head with fewer outputs stays in f32. It costs nothing, and its logits decide the answer.
const FEWEST_OUTPUTS: usize = 16;

/// Where a layer's activations are measured.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Input,
    Output,
}

impl Side {
    fn of(self, weight: &str) -> String {
        let layer = weight.trim_end_matches(".weight");
        match self {
            Self::Input => format!("{layer} input"),
            Self::Output => format!("{layer} output"),
        }
    }
}
