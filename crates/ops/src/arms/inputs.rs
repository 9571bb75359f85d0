//! Made-up inputs for trying an operator, and one pass of it over them.

use super::{Case, Contest};
use crate::{Ops, gpu::OnGpu, tape::Tape};
use burn::{
    backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps},
    tensor::{DType, Distribution, Int, Tensor, TensorData},
};
use burnmark_core::random::Seed;
use rand::RngExt;

/// Gives every pass the same tensors, in the order in which the first pass asked for them.
pub struct Inputs {
    ops: Ops,
    training: bool,
    made: Vec<DispatchTensor>,
    taken: usize,
    /// This pass's inputs that get a gradient. Their rank is not 1, and is never used.
    leaves: Vec<Tensor<1>>,
}

impl Inputs {
    pub(super) fn new(ops: &Ops, case: &Case) -> Self {
        Self {
            ops: ops.clone(),
            training: case.training,
            made: Vec::new(),
            taken: 0,
            leaves: Vec::new(),
        }
    }

    /// In f32, within ±1.
    pub fn floats<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        self.leaf(shape, 1.0, DType::F32)
    }

    /// In the run's precision, within ±1.
    pub fn lowered<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        self.leaf(shape, 1.0, self.ops.precision().dtype())
    }

    /// In f32, as [outputs, ..], and small enough to keep the outputs' size.
    pub fn weights<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        let inputs: usize = shape[1..].iter().product();
        self.leaf(shape, (3.0 / inputs as f64).sqrt(), DType::F32)
    }

    /// Low ids are far more common than high ones, as popular words and items are.
    pub fn ids(&mut self, count: usize, below: usize) -> Tensor<1, Int> {
        let mut generator = Seed::new(self.taken as u64).generator();
        let ids = Tensor::from_dispatch(self.next(|ops| {
            let id = |_| (generator.random::<f64>().powi(3) * below as f64) as i32;
            let ids = TensorData::new((0..count).map(id).collect(), [count]);
            Tensor::<1, Int>::from_data(ids, (ops.device(), DType::I32)).into_dispatch()
        }));
        if self.training { ids.autodiff() } else { ids }
    }

    /// An input of the operator's own making, which gets no gradient.
    pub fn constant<const D: usize>(&mut self, make: impl FnOnce(&Ops) -> Tensor<D>) -> Tensor<D> {
        let tensor = Tensor::from_dispatch(self.next(|ops| make(ops).into_dispatch()));
        match self.training {
            true => tensor.autodiff(),
            false => tensor,
        }
    }

    fn next(&mut self, make: impl FnOnce(&Ops) -> DispatchTensor) -> DispatchTensor {
        if self.taken == self.made.len() {
            self.made.push(make(&self.ops));
        }
        self.taken += 1;
        self.made[self.taken - 1].clone()
    }

    fn leaf<const D: usize>(&mut self, shape: [usize; D], bound: f64, dtype: DType) -> Tensor<D> {
        let tensor =
            self.constant(|ops| random(ops, shape.iter().product(), bound, dtype).reshape(shape));
        if !self.training {
            return tensor;
        }
        let leaf = tensor.require_grad();
        (self.leaves).push(Tensor::from_dispatch(leaf.clone().into_dispatch()));
        leaf
    }

    /// The output, and then each gradient.
    pub(super) fn pass(
        &mut self,
        contest: &Contest,
        case: &Case,
        ops: &Ops,
    ) -> Vec<DispatchTensor> {
        self.taken = 0;
        let output = (contest.call)(&ops.with_dropout(Seed::new(0)), case, self);
        let values = Tensor::<1>::from_dispatch(output.clone()).inner();
        let mut results = vec![values.into_dispatch()];
        if self.training {
            let (shape, dtype) = (output.shape(), output.dtype());
            let incoming = OnGpu::of_any(self.next(|ops| {
                let flat = random(ops, shape.num_elements(), 1.0, dtype);
                Dispatch::float_reshape(flat.into_dispatch(), shape)
            }));
            // Hands the operator its gradient at no cost, where a loss would add to every arm's time.
            let root = OnGpu::of(Tensor::<1>::empty([1], (ops.device(), DType::F32)));
            let root: Tensor<1> = Tape::new([Some(output)]).finish(root, |_| [Some(incoming)]);
            let mut gradients = root.backward();
            let found = self.leaves.drain(..);
            let found = found.filter_map(|leaf| leaf.grad_remove(&mut gradients));
            results.extend(found.map(Tensor::into_dispatch));
        }
        results
    }
}

fn random(ops: &Ops, count: usize, bound: f64, dtype: DType) -> Tensor<1> {
    let distribution = Distribution::Uniform(-bound, bound);
    Tensor::<1>::random([count], distribution, (ops.device(), DType::F32)).cast(dtype)
}
