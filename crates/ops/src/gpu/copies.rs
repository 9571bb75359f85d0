//! Weights in half precision and side by side, without a cast or a copy in each pass.

use super::{
    OnGpu,
    buffers::{ALIGNMENT, part, queue_buffers, view},
};
use crate::{
    Ops,
    parameters::{self, Visit},
    tape::{Carrier, Tape, input},
};
use burn::{
    backend::fusion::custom::{TensorId, TensorSpec},
    module::Module,
    tensor::{DType, Tensor},
};
use burn_cubecl::tensor::CubeTensor;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// Many weights in one buffer, beside the half-precision copy that their update keeps.
#[derive(Debug)]
pub(crate) struct Arena {
    pub weights: CubeTensor,
    pub halves: Option<CubeTensor>,
}

/// Why a copy of a weight stays true.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// It never changes.
    Fixed,
    /// It lies in this arena, from this value on.
    Placed(Arc<Arena>, usize),
}

#[derive(Debug, Default)]
pub(crate) struct Copies(Mutex<Known>);

#[derive(Debug, Default)]
struct Known {
    sources: HashMap<TensorId, Source>,
    lowered: HashMap<TensorId, OnGpu>,
    joined: HashMap<Vec<TensorId>, OnGpu>,
}

impl Copies {
    pub fn of(sources: impl IntoIterator<Item = (TensorId, Source)>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Known {
            sources: sources.into_iter().collect(),
            ..Known::default()
        })))
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn id_of<const D: usize>(tensor: &Tensor<D>) -> TensorId {
    OnGpu::of(tensor.clone()).into_primitive().id
}

impl Ops {
    /// The operators for passes over a model whose weights do not change meanwhile.
    #[doc(hidden)]
    #[must_use]
    pub fn for_fixed(&self, model: &impl Module) -> Self {
        struct Ids(Vec<(TensorId, Source)>);
        impl Visit for Ids {
            fn visit<const D: usize>(&mut self, _: String, tensor: &Tensor<D>) {
                self.0.push((id_of(tensor), Source::Fixed));
            }
        }
        let mut ids = Ids(Vec::new());
        if self.is_tuned_on_gpu() {
            parameters::visit(model, &mut ids);
        }
        self.with_copies(Copies::of(ids.0))
    }

    /// The weight in the run's precision, outside autodiff.
    pub(crate) fn lowered_weight<const D: usize>(&self, weight: &Tensor<D>) -> Tensor<D> {
        let (id, cast) = (id_of(weight), || self.lowered(weight.clone().inner()));
        let mut known = self.copies.known();
        let source = known.sources.get(&id).cloned();
        let Some(source) = source.filter(|_| weight.dtype() != self.precision().dtype()) else {
            return cast();
        };
        let lowered = known.lowered.entry(id).or_insert_with(|| match source {
            Source::Fixed => OnGpu::of(cast()),
            Source::Placed(arena, first) => {
                let halves = arena
                    .halves
                    .as_ref()
                    .expect("a half-precision run keeps them");
                view(self.device(), part(halves, first, weight.shape()))
            }
        });
        lowered.clone().into_tensor()
    }

    /// Weights of one shape, one after another along their first axis.
    pub(crate) fn joined<const D: usize, const N: usize>(
        &self,
        parts: [Tensor<D>; N],
    ) -> Tensor<D> {
        let tape = Tape::new(parts.each_ref().map(input));
        let (shape, device) = (parts[0].shape(), self.device().clone());
        let size = shape.num_elements();
        tape.finish(self.joined_values(parts), move |gradient: OnGpu| {
            let mut parts = if size.is_multiple_of(ALIGNMENT) {
                let specs = vec![TensorSpec::new(shape.clone(), DType::F32); N];
                queue_buffers("split", &device, vec![gradient], specs, move |whole| {
                    Vec::from_iter((0..N).map(|index| part(&whole[0], index * size, shape.clone())))
                })
            } else {
                let parts = gradient.into_tensor::<D>().chunk(N, 0);
                parts.into_iter().map(OnGpu::of).collect()
            }
            .into_iter();
            std::array::from_fn(|_| parts.next())
        })
    }

    fn joined_values<const D: usize, const N: usize>(&self, parts: [Tensor<D>; N]) -> OnGpu {
        let (ids, mut known) = (Vec::from_iter(parts.iter().map(id_of)), self.copies.known());
        if let Some(joined) = known.joined.get(&ids) {
            return joined.clone();
        }
        let (size, mut shape) = (parts[0].shape().num_elements(), parts[0].shape());
        shape[0] *= N;
        let copied = || OnGpu::of(Tensor::cat(parts.map(Tensor::inner).into(), 0));
        let sources = ids.iter().map(|id| known.sources.get(id).cloned());
        let Some(sources) = sources.collect::<Option<Vec<_>>>() else {
            return copied();
        };
        let follows = |pair: &[Source]| match pair {
            [Source::Placed(arena, first), Source::Placed(same, next)] => {
                Arc::ptr_eq(arena, same) && first + size == *next
            }
            _ => matches!(pair, [Source::Fixed, Source::Fixed]),
        };
        if !sources.windows(2).all(follows) {
            return copied();
        }
        let joined = match &sources[0] {
            Source::Fixed => copied(),
            Source::Placed(arena, first) => {
                view(self.device(), part(&arena.weights, *first, shape))
            }
        };
        let id = joined.clone().into_primitive().id;
        known.sources.insert(id, sources[0].clone());
        known.joined.insert(ids, joined.clone());
        joined
    }
}
