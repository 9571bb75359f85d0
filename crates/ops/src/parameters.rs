//! A model's tensors and gradients by name, such as `mlp.0.weight`.
//!
//! Names, unlike Burn's parameter ids, are the same in every process and in the twins.

use crate::{Ops, profile::note_wait};
use burn::{
    backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps},
    module::{Module, ModuleMapper, ModuleVisitor, Param},
    tensor::{DType, Device, Tensor, TensorData},
};
use burnmark_core::{Error, ErrorKind, Result};
use std::{collections::BTreeMap, fmt::Display};

/// Tensors on the host.
pub type Arrays = BTreeMap<String, TensorData>;

/// Work on each float tensor of a model, whatever its rank.
pub trait Visit {
    fn visit<const D: usize>(&mut self, name: String, tensor: &Tensor<D>);
}

/// A replacement for each float tensor of a model.
pub trait Replace {
    fn replace<const D: usize>(&mut self, name: String, tensor: Tensor<D>) -> Tensor<D>;
}

pub fn visit(model: &impl Module, visitor: &mut impl Visit) {
    model.visit(&mut Named(Vec::new(), visitor));
}

pub fn replace<M: Module>(model: M, replacer: &mut impl Replace) -> M {
    model.map(&mut Named(Vec::new(), replacer))
}

struct Named<'a, T>(Vec<String>, &'a mut T);

impl<T: Visit> ModuleVisitor for Named<'_, T> {
    fn enter_module(&mut self, name: &str, _container: &str) {
        self.0.push(name.into());
    }

    fn exit_module(&mut self, _name: &str, _container: &str) {
        self.0.pop();
    }

    fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
        self.1.visit(self.0.join("."), parameter);
    }
}

impl<T: Replace> ModuleMapper for Named<'_, T> {
    fn enter_module(&mut self, name: &str, _container: &str) {
        self.0.push(name.into());
    }

    fn exit_module(&mut self, _name: &str, _container: &str) {
        self.0.pop();
    }

    fn map_float<const D: usize>(&mut self, parameter: Param<Tensor<D>>) -> Param<Tensor<D>> {
        parameter.map(|tensor| {
            // The replacer works outside autodiff, and its result is a new leaf of the graph.
            let (autodiff, trained) = (tensor.is_autodiff(), tensor.is_require_grad());
            let replaced = self.1.replace(self.0.join("."), tensor.inner());
            match autodiff {
                true => replaced.autodiff().set_require_grad(trained),
                false => replaced,
            }
        })
    }
}

/// Why our GPU kernels refuse a tensor.
pub(crate) const INDEX_LIMIT: &str = "our kernels index at most 4,294,967,295 values";

/// The error for a device that failed to deliver. It has no variant for running out of memory.
pub fn device_failure(cause: impl Display) -> Error {
    let cause = cause.to_string();
    let lowercase = cause.to_lowercase();
    // CubeCL's words for a buffer that no amount of free memory would hold.
    if ["can't allocate buffer of size", "buffertoobig", INDEX_LIMIT]
        .iter()
        .any(|sign| lowercase.contains(sign))
    {
        return Error::unavailable(format!(
            "a tensor is over the device's limit for one buffer; lower --batch-size or the size ({cause})"
        ));
    }
    let signs = [
        "out of memory",
        "out-of-memory",
        "out_of_memory",
        "outofmemory",
        "allocate",
    ];
    if signs.iter().any(|sign| lowercase.contains(sign)) {
        let message =
            format!("the device ran out of memory; lower --batch-size or the size ({cause})");
        return Error::new(ErrorKind::OutOfMemory, message);
    }
    Error::internal(format!("the backend failed: {cause}"))
}

/// Waits for a tensor and reads it as f32.
pub fn read<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>> {
    note_wait();
    let values: Vec<f32> = tensor.try_into_vec_as().map_err(device_failure)?;
    // While kernels are only compiled, memory holds anything, which must not look like divergence.
    #[cfg(feature = "gpu")]
    if cubecl::dry_run::dry_run() {
        return Ok(vec![1.0; values.len()]);
    }
    Ok(values)
}

/// Waits for all that a device has been given.
pub fn sync(device: &Device) -> Result<()> {
    note_wait();
    device.sync().map_err(device_failure)
}

pub(crate) fn read_any(tensor: DispatchTensor) -> Result<TensorData> {
    // `try_into_data` would put a GPU's read off until the bytes are used, and by then an update
    // in place may have changed them.
    let shape = tensor.shape();
    Ok(TensorData::new(
        read(Tensor::<1>::from_dispatch(tensor))?,
        shape,
    ))
}

/// Puts an f32 array of any rank on a device.
pub(crate) fn upload_any(array: TensorData, device: &Device) -> DispatchTensor {
    Dispatch::float_from_data(array, device.as_dispatch())
}

/// The values of an array that is known to hold f32.
pub fn floats(array: &TensorData) -> &[f32] {
    array.as_slice().expect("weights and gradients are f32")
}

/// The number of a model's parameters. Burn's `num_params` counts running statistics too.
pub fn count(model: &impl Module) -> u64 {
    struct Count(u64);
    impl Visit for Count {
        fn visit<const D: usize>(&mut self, name: String, tensor: &Tensor<D>) {
            if !name.contains(".running_") {
                self.0 += tensor.shape().num_elements() as u64;
            }
        }
    }
    let mut count = Count(0);
    visit(model, &mut count);
    count.0
}

/// Copies a model's weights, and its running statistics, to the host.
pub fn weights(model: &impl Module) -> Result<Arrays> {
    struct Collect(BTreeMap<String, DispatchTensor>);
    impl Visit for Collect {
        fn visit<const D: usize>(&mut self, name: String, tensor: &Tensor<D>) {
            self.0.insert(name, tensor.clone().into_dispatch());
        }
    }
    let mut collect = Collect(BTreeMap::new());
    // Running statistics lag by one update until `valid` brings them up to date.
    visit(&model.valid(), &mut collect);
    read_all(&collect.0)
}

pub(crate) fn read_all(tensors: &BTreeMap<String, DispatchTensor>) -> Result<Arrays> {
    let entry =
        |(name, tensor): (&String, &DispatchTensor)| Ok((name.clone(), read_any(tensor.clone())?));
    tensors.iter().map(entry).collect()
}

/// Gives a model these weights, taking from `weights` each one that it uses.
/// The error names the first that is missing or misshapen.
pub fn load<M: Module>(model: M, weights: &mut Arrays) -> Result<M, String> {
    struct Load<'a>(&'a mut Arrays, Option<String>);
    impl Replace for Load<'_> {
        fn replace<const D: usize>(&mut self, name: String, tensor: Tensor<D>) -> Tensor<D> {
            let fault = match self.0.remove(&name) {
                Some(array) if array.shape()[..] == tensor.dims() => {
                    return Tensor::from_data(array, (&tensor.device(), DType::F32));
                }
                Some(array) => format!(
                    "the weight `{name}` has shape {:?}, where the model needs {:?}",
                    &array.shape()[..],
                    tensor.dims()
                ),
                None => format!("the weight `{name}` is missing"),
            };
            self.1.get_or_insert(fault);
            tensor
        }
    }
    let mut load = Load(weights, None);
    let model = replace(model, &mut load);
    load.1.map_or(Ok(model), Err)
}

/// The gradient of each weight that the loss depends on, on the device.
#[derive(Clone, Debug, Default)]
pub struct Gradients(pub(crate) BTreeMap<String, DispatchTensor>);

impl Gradients {
    /// Runs the backward pass.
    pub fn of(loss: &Tensor<1>, model: &impl Module) -> Self {
        Self::of_with::<1>(loss, model, None).0
    }

    /// The same, with the gradient of one more leaf.
    #[doc(hidden)]
    pub fn of_with<const N: usize>(
        loss: &Tensor<1>,
        model: &impl Module,
        leaf: Option<&Tensor<N>>,
    ) -> (Self, Option<Tensor<N>>) {
        struct Take(burn::tensor::Gradients, Gradients);
        impl Visit for Take {
            fn visit<const D: usize>(&mut self, name: String, tensor: &Tensor<D>) {
                if let Some(gradient) = tensor.grad_remove(&mut self.0) {
                    self.1.0.insert(name, gradient.into_dispatch());
                }
            }
        }
        let mut take = Take(loss.backward(), Self::default());
        visit(model, &mut take);
        let of_leaf = leaf.and_then(|it| it.grad_remove(&mut take.0));
        (take.1, of_leaf)
    }

    pub fn from_host(arrays: Arrays, device: &Device) -> Self {
        let upload = |(name, array)| (name, upload_any(array, device));
        Self(arrays.into_iter().map(upload).collect())
    }

    pub fn to_host(&self) -> Result<Arrays> {
        read_all(&self.0)
    }

    #[doc(hidden)]
    pub fn by_name(&mut self) -> &mut BTreeMap<String, DispatchTensor> {
        &mut self.0
    }

    pub fn add(&mut self, other: Self) {
        for (name, gradient) in other.0 {
            let sum = match self.0.remove(&name) {
                Some(earlier) => Dispatch::float_add(earlier, gradient),
                None => gradient,
            };
            self.0.insert(name, sum);
        }
    }

    #[must_use]
    pub fn scaled(self, factor: f32) -> Self {
        let scale = |(name, gradient)| (name, Dispatch::float_mul_scalar(gradient, factor.into()));
        Self(self.0.into_iter().map(scale).collect())
    }

    /// The L2 norm over all of them, left on the device.
    pub fn norm(&self, ops: &Ops) -> Tensor<1> {
        let _op = ops.operator("gradient_norm");
        let sum_of_squares = |gradient: &DispatchTensor| {
            let squares = Dispatch::float_mul(gradient.clone(), gradient.clone());
            Tensor::<1>::from_dispatch(Dispatch::float_sum(squares))
        };
        Tensor::cat(self.0.values().map(sum_of_squares).collect(), 0)
            .sum()
            .sqrt()
    }
}
