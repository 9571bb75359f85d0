//! The models. They know nothing of flags, clocks or backends, and keep PyTorch's names and layouts.

pub mod bert;
pub mod layers;
pub mod neumf;
pub mod resnet;
pub mod weights;
