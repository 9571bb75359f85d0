//! Weights that `cpu` lays out for its products once, and not again in each.

use crate::{
    Implementation, Ops,
    host::Values,
    parameters::{self, Visit},
};
use burn::{module::Module, tensor::Tensor};
use burnmark_cpu::gemm::{Matrix, Packed, PackedLayer};
use std::{
    any::{Any, TypeId},
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

/// A model's matrices and filters by address, with their names. It holds them, so their memory can
/// be neither reused nor changed in place.
#[derive(Default)]
pub(crate) struct Names(HashMap<usize, (String, Values)>);

impl Names {
    pub fn of(model: &impl Module) -> Self {
        let mut names = Self::default();
        parameters::visit(model, &mut names);
        names
    }

    pub fn get(&self, weight: &Values) -> Option<&str> {
        let (name, own) = self.0.get(&weight.address())?;
        (own.shape() == weight.shape()).then_some(name)
    }
}

impl Visit for Names {
    fn visit<const D: usize>(&mut self, name: String, tensor: &Tensor<D>) {
        if D > 1 && tensor.dtype() == burn::tensor::DType::F32 {
            let values = Values::of(tensor.clone());
            self.0.insert(values.address(), (name, values));
        }
    }
}

#[derive(Default)]
pub(crate) struct PackedWeights {
    /// If known, the only weights that are kept: one that each pass computes would fill the memory.
    names: Option<Names>,
    entries: Mutex<HashMap<(TypeId, Vec<usize>), Entry>>,
}

/// What was made, and what from, for the reason that [`Names`] gives.
type Entry = (Arc<dyn Any + Send + Sync>, Vec<Values>);

impl fmt::Debug for PackedWeights {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("packed weights")
    }
}

impl Ops {
    /// The operators for many passes over one model, as in decoding. They keep a second copy of
    /// every weight that they meet, so training must not use them.
    #[must_use]
    pub fn keeping_weights(&self) -> Self {
        let mut ops = self.clone();
        ops.packed = Some(Arc::default());
        ops
    }

    /// The same for the weights of `model` alone.
    #[doc(hidden)]
    #[must_use]
    pub fn keeping_weights_of(&self, model: &impl Module) -> Self {
        let mut ops = self.clone();
        if self.on_cpu() && self.implementation() == Implementation::Tuned {
            ops.packed = Some(Arc::new(PackedWeights {
                names: Some(Names::of(model)),
                entries: Mutex::default(),
            }));
        }
        ops
    }

    /// What `make` gives for these tensors, of which the first is the weight, in this `form`.
    /// None unless these operators keep that weight.
    pub(crate) fn kept<T: Any + Send + Sync>(
        &self,
        sources: &[&Values],
        form: &[usize],
        make: impl FnOnce() -> T,
    ) -> Option<Arc<T>> {
        let kept = self.packed.as_ref()?;
        if let Some(names) = &kept.names {
            names.get(sources[0])?;
        }
        let addresses = sources.iter().map(|it| it.address());
        let key = [&Vec::from_iter(addresses), &sources[0].shape()[..], form].concat();
        let key = (TypeId::of::<T>(), key);
        let lock = || kept.entries.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((made, _)) = lock().get(&key) {
            return made.clone().downcast().ok();
        }
        let (made, sources) = (Arc::new(make()), sources.iter().map(|&it| it.clone()));
        lock().insert(key, (made.clone(), sources.collect()));
        Some(made)
    }

    /// The transpose of a matrix, packed.
    pub(crate) fn packed(&self, weight: &Values) -> Arc<Packed> {
        let pack = || Packed::new(transposed(weight));
        (self.kept(&[weight], &[], pack)).unwrap_or_else(|| Arc::new(pack()))
    }

    /// Lends the transpose of a matrix for a product with `rows` rows. It is packed if it is kept.
    pub(crate) fn with_factor<T>(
        &self,
        weight: &Values,
        rows: usize,
        product: impl FnOnce(Matrix) -> T,
    ) -> T {
        let factor = transposed(weight);
        let form = [PackedLayer::form(factor, rows)];
        match self.kept(&[weight], &form, || PackedLayer::new(factor, rows)) {
            Some(packed) => product(packed.matrix()),
            None => product(factor),
        }
    }
}

fn transposed(weight: &Values) -> Matrix<'_> {
    let [outputs, inputs] = weight.shape().dims();
    Matrix::new(weight, outputs, inputs).t()
}
