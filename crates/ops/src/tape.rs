//! Gives a kernel a hand-written backward pass, as PyTorch's `autograd.Function` does.

use crate::{
    faults::{self, Fault},
    host::Values,
};
use burn::{
    backend::{
        Autodiff, Backend, BackendTensor, DispatchKindConversion, DispatchTensor,
        autodiff::{
            checkpoint::{base::Checkpointer, strategy::NoCheckpointing},
            grads::Gradients,
            ops::{Backward, NodeGuard, Ops, OpsKind},
        },
        tensor::FloatTensor,
    },
    tensor::Tensor,
};
use std::{fmt, marker::PhantomData};

/// How one backend's kernels hold a tensor.
pub(crate) trait Carrier: Sized + 'static {
    type Backend: Backend;

    fn of_primitive(tensor: FloatTensor<Self::Backend>) -> Self;

    fn into_primitive(self) -> FloatTensor<Self::Backend>;
}

/// `values`, spoiled if the operator's `fault` is the one for this `place`.
fn at<V: Carrier>(place: Fault, fault: Option<Fault>, values: V) -> V {
    match fault == Some(place) {
        true => place.spoil(values),
        false => values,
    }
}

/// One input of an operator, of any rank.
pub(crate) type Input = Option<DispatchTensor>;

pub(crate) fn input<const D: usize>(tensor: &Tensor<D>) -> Input {
    Some(tensor.clone().into_dispatch())
}

/// Where an operator's inputs stand in the autodiff graph. It holds none of their values.
pub(crate) struct Tape<const N: usize, V = Values> {
    /// `None` outside autodiff.
    nodes: Option<[NodeGuard; N]>,
    wanted: [bool; N],
    carrier: PhantomData<V>,
}

impl<const N: usize, V: Carrier> Tape<N, V>
where
    DispatchTensor:
        DispatchKindConversion<V::Backend> + DispatchKindConversion<Autodiff<V::Backend>>,
{
    /// An absent input, such as a missing bias, is `None`.
    pub fn new(inputs: [Input; N]) -> Self {
        let inputs = inputs.map(|input| {
            match <DispatchTensor as DispatchKindConversion<Autodiff<V::Backend>>>::try_into_backend(
                input?,
            ) {
                Ok(BackendTensor::Float(tensor)) => Some(tensor),
                _ => None,
            }
        });
        // Burn wants a node in every place; a repeated one is harmless, as it is given no gradient.
        let filler = inputs.iter().flatten().next();
        let inputs = inputs.each_ref().map(Option::as_ref);
        Self {
            nodes: filler.map(|filler| inputs.map(|input| input.unwrap_or(filler).node())),
            wanted: inputs.map(|input| input.is_some_and(|input| input.is_tracked())),
            carrier: PhantomData,
        }
    }

    /// Which inputs need a gradient.
    pub fn wanted(&self) -> [bool; N] {
        self.wanted
    }

    /// Makes `output` the operator's result. `backward` turns the output's gradient into one for
    /// each wanted input; it is dropped at once, with all it holds, if none is wanted.
    pub fn finish<const D: usize>(
        self,
        output: V,
        backward: impl FnOnce(V) -> [Option<V>; N] + Send + 'static,
    ) -> Tensor<D> {
        let fault = faults::current();
        let output = at(Fault::OutputRow, fault, at(Fault::Output, fault, output));
        let Some(nodes) = self.nodes else {
            return Tensor::from_primitive::<V::Backend>(output.into_primitive());
        };
        let step = Step(Box::new(backward), self.wanted, fault);
        let output = output.into_primitive();
        let tracked = match step
            .prepare::<NoCheckpointing>(nodes)
            .compute_bound()
            .stateful()
        {
            OpsKind::Tracked(step) => step.finish((), output),
            OpsKind::UnTracked(step) => step.finish(output),
        };
        Tensor::from_primitive::<Autodiff<V::Backend>>(tracked)
    }
}

type BackwardPass<const N: usize, V> = dyn FnOnce(V) -> [Option<V>; N] + Send;

struct Step<const N: usize, V>(Box<BackwardPass<N, V>>, [bool; N], Option<Fault>);

impl<const N: usize, V> fmt::Debug for Step<N, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a hand-written backward pass")
    }
}

impl<const N: usize, V: Carrier> Backward<V::Backend, N> for Step<N, V> {
    type State = ();

    fn backward(self, step: Ops<(), N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let Self(backward, wanted, fault) = self;
        let incoming = V::of_primitive(gradients.consume::<V::Backend>(&step.node));
        let outgoing = backward(at(Fault::GradientRow, fault, incoming));
        for (input, (parent, gradient)) in step.parents.into_iter().zip(outgoing).enumerate() {
            if let Some(parent) = parent.filter(|_| wanted[input]) {
                let gradient = gradient.expect("a gradient for each wanted input");
                let gradient = at(Fault::Gradient(input), fault, gradient);
                gradients.register::<V::Backend>(parent.id, gradient.into_primitive());
            }
        }
    }
}
