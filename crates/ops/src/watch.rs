//! A step of the autodiff graph that computes nothing, and tells when the backward pass reaches it.

use burn::{
    backend::{
        Autodiff, Backend, Dispatch, Flex,
        autodiff::{
            checkpoint::{base::Checkpointer, strategy::CheckpointStrategy},
            grads::Gradients,
            ops::{Backward, Ops},
        },
        backend_extension,
        tensor::FloatTensor,
    },
    tensor::Tensor,
};
#[cfg(feature = "gpu")]
use burn_cubecl::CubeBackend;
use std::{fmt, sync::Arc};

/// Gives `tensor` back, deeper in the graph than `after`, which gets no gradient from it. Burn's
/// backward pass takes the deepest steps first.
pub(crate) fn watch_gradient<const D: usize, const A: usize>(
    tensor: Tensor<D>,
    after: Tensor<A>,
    on_gradient: impl Fn() + Send + Sync + 'static,
) -> Tensor<D> {
    if !tensor.is_autodiff() {
        return tensor;
    }
    Tensor::from_dispatch(Dispatch::watch_gradient(
        tensor.into_dispatch(),
        after.into_dispatch(),
        Watcher(Arc::new(on_gradient)),
    ))
}

#[derive(Clone)]
struct Watcher(Arc<dyn Fn() + Send + Sync>);

impl fmt::Debug for Watcher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a watcher of gradients")
    }
}

#[backend_extension(Cube: cfg(feature = "gpu"), Flex, Fusion: cfg(feature = "gpu"), Autodiff)]
trait WatchGradient: Backend {
    #[fusion(default)]
    fn watch_gradient(
        tensor: FloatTensor<Self>,
        _after: FloatTensor<Self>,
        _watcher: Watcher,
    ) -> FloatTensor<Self> {
        tensor
    }
}

impl WatchGradient for Flex {}
#[cfg(feature = "gpu")]
impl WatchGradient for CubeBackend {}

impl<B: Backend, C: CheckpointStrategy> WatchGradient for Autodiff<B, C> {
    fn watch_gradient(
        tensor: FloatTensor<Self>,
        after: FloatTensor<Self>,
        watcher: Watcher,
    ) -> FloatTensor<Self> {
        let step = Backward::<B, 2>::prepare::<C>(watcher, [tensor.node(), after.node()]);
        step.compute_bound().stateless(tensor.into_primitive())
    }
}

impl<B: Backend> Backward<B, 2> for Watcher {
    type State = ();

    fn backward(self, step: Ops<(), 2>, gradients: &mut Gradients, _: &mut Checkpointer) {
        (self.0)();
        let gradient = gradients.consume::<B>(&step.node);
        if let [Some(parent), _] = step.parents {
            gradients.register::<B>(parent.id, gradient);
        }
    }
}
