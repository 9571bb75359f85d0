//! Marks where a layer ends, for `--trace-layers`.

use crate::Ops;
use burn::{
    backend::{
        Autodiff, Backend, Dispatch, Flex,
        autodiff::{
            checkpoint::{base::Checkpointer, strategy::CheckpointStrategy},
            grads::Gradients,
            ops::{self, Backward, OpsKind, unary},
        },
        backend_extension,
        tensor::FloatTensor,
    },
    tensor::{Device, Tensor},
};
use burn_cubecl::CubeBackend;
use burnmark_core::logs::timeline::{self, Boundary};
use std::fmt::Display;

impl Ops {
    /// Gives `output` back. In a trace by layer, it first waits for the device and notes that the
    /// layer `name` has ended, and the backward pass will do the same when it comes to the layer.
    pub fn layer<const D: usize>(&self, name: impl Display, output: Tensor<D>) -> Tensor<D> {
        if !timeline::is_by_layer() {
            return output;
        }
        let layer = Layer {
            name: name.to_string(),
            device: self.device().clone(),
        };
        layer.reach(Boundary::ForwardEnded);
        Tensor::from_dispatch(Dispatch::watch_gradient(output.into_dispatch(), layer))
    }
}

#[derive(Clone, Debug)]
struct Layer {
    name: String,
    device: Device,
}

impl Layer {
    fn reach(&self, boundary: Boundary) {
        // A failure of the device shows when the step's result is read.
        self.device.sync().ok();
        timeline::boundary(boundary, &self.name);
    }
}

#[backend_extension(Cube, Flex, Fusion, Autodiff)]
trait WatchGradient: Backend {
    #[fusion(default)]
    fn watch_gradient(output: FloatTensor<Self>, _layer: Layer) -> FloatTensor<Self> {
        output
    }
}

impl WatchGradient for Flex {}
impl WatchGradient for CubeBackend {}

impl<B: Backend, C: CheckpointStrategy> WatchGradient for Autodiff<B, C> {
    fn watch_gradient(output: FloatTensor<Self>, layer: Layer) -> FloatTensor<Self> {
        let step = Backward::<B, 1>::prepare::<C>(layer, [output.node()]);
        match step.compute_bound().stateful() {
            OpsKind::Tracked(step) => step.finish((), output.into_primitive()),
            OpsKind::UnTracked(step) => step.finish(output.into_primitive()),
        }
    }
}

impl<B: Backend> Backward<B, 1> for Layer {
    type State = ();

    fn backward(self, step: ops::Ops<(), 1>, gradients: &mut Gradients, _: &mut Checkpointer) {
        self.reach(Boundary::BackwardBegan);
        unary::<B, _>(step.parents, step.node, gradients, |gradient| gradient);
    }
}
