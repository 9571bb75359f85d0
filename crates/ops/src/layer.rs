//! Marks where a layer ends, for `--trace-layers`.

use crate::{Ops, watch::watch_gradient};
use burn::tensor::Tensor;
use burnmark_core::logs::timeline::{self, Boundary};
use std::fmt::Display;

impl Ops {
    /// Gives `output` back. In a trace by layer, it first waits for the device and notes that the
    /// layer `name` has ended, and the backward pass will do the same when it comes to the layer.
    pub fn layer<const D: usize>(&self, name: impl Display, output: Tensor<D>) -> Tensor<D> {
        if !timeline::is_by_layer() {
            return output;
        }
        let (name, device) = (name.to_string(), self.device().clone());
        let reach = move |boundary| {
            // A failure of the device shows when the step's result is read.
            device.sync().ok();
            timeline::boundary(boundary, &name);
        };
        reach(Boundary::ForwardEnded);
        watch_gradient(output.clone(), output, move || {
            reach(Boundary::BackwardBegan);
        })
    }
}
