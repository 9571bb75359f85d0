//! Finds each operator's fastest right arm on the GPU at hand, once for each class of shape.

mod contest;
mod inputs;
mod standing;
mod trial;
mod tuner;
mod worker;

pub use contest::{Arm, Case, Contest, enter};
pub use inputs::Inputs;
pub use standing::Standing;
pub(crate) use trial::Runner;
pub use trial::fastest_times;
pub(crate) use tuner::Tuner;
pub use tuner::Tuning;
pub use worker::serve;

/// Every contest of ours, for the child process that is given one by its name.
static CONTESTS: &[&Contest] = &[
    &crate::attention::CONTEST,
    &crate::conv::contests::CONV,
    &crate::conv::contests::MAX_POOL,
    &crate::conv::contests::MEAN_POOL,
    &crate::conv::contests::NORM_RELU,
    &crate::embedding::CONTEST,
    &crate::layer_norm::CONTEST,
    &crate::linear::CONTEST,
    &crate::logit::CONTEST,
    &crate::loss::BINARY_CROSS_ENTROPY,
    &crate::loss::CROSS_ENTROPY,
    &crate::lstm::CONTEST,
    &crate::matmul::gpu::CONTEST,
];
