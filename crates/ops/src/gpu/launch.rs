//! Queues our kernels among Burn's operations, and sizes their grids.

use super::kernels::UNITS;
use crate::{parameters::INDEX_LIMIT, tape::Carrier};
use burn::{
    backend::{
        BackendTensor, Cube, DispatchTensor, DispatchTensorKind,
        cubecl::dtype_to_storage_type,
        fusion::custom::{
            CustomOpIr, HandleContainer, OperationFn, OperationIr, StreamId, TensorIr, TensorSpec,
        },
        tensor::FloatTensor,
    },
    tensor::{DType, Int, Shape, Tensor},
};
use burn_cubecl::{
    CubeBackend, kernel::into_contiguous, ops::numeric::empty_device_contiguous_dtype,
    tensor::CubeTensor,
};
use cubecl::{
    CubeCount, CubeDim, calculate_cube_count_elemwise, client::Client, ir::ElemType,
    prelude::BufferArg,
};

/// Enough to fill the largest cards; more would only lengthen the sums over parts.
pub(super) const MOST_CUBES: usize = 1024;

/// A GPU tensor of any rank, cut off from autodiff.
#[derive(Clone, Debug)]
pub(crate) struct OnGpu(FloatTensor<Cube>);

impl OnGpu {
    pub fn of<const D: usize>(tensor: Tensor<D>) -> Self {
        Self::of_any(tensor.inner().into_dispatch())
    }

    /// In i32, as an input of a kernel.
    pub fn of_ints<const D: usize>(tensor: Tensor<D, Int>) -> Self {
        Self::of_any(tensor.inner().cast(DType::I32).into_dispatch())
    }

    pub fn of_any(tensor: DispatchTensor) -> Self {
        match tensor.kind {
            DispatchTensorKind::Cube(BackendTensor::Float(tensor) | BackendTensor::Int(tensor)) => {
                Self(tensor)
            }
            _ => unreachable!("GPU kernels are chosen on a GPU alone"),
        }
    }

    pub fn into_tensor<const D: usize>(self) -> Tensor<D> {
        Tensor::from_primitive::<Cube>(self.0)
    }

    pub fn spec(&self) -> TensorSpec {
        TensorSpec::new(self.0.shape.clone(), self.0.dtype)
    }
}

impl Carrier for OnGpu {
    type Backend = Cube;

    fn of_primitive(tensor: FloatTensor<Cube>) -> Self {
        Self(tensor)
    }

    fn into_primitive(self) -> FloatTensor<Cube> {
        self.0
    }
}

pub(crate) fn floats(shape: impl Into<Shape>) -> TensorSpec {
    TensorSpec::new(shape.into(), DType::F32)
}

/// When its turn comes, `fill` gets the inputs, made contiguous, and new outputs to write.
pub(crate) fn queue<const N: usize, const M: usize>(
    name: &'static str,
    inputs: [OnGpu; N],
    outputs: [TensorSpec; M],
    fill: impl Fn(&[CubeTensor; N], &[CubeTensor; M]) + Send + Sync + 'static,
) -> [OnGpu; M] {
    let fill = move |inputs: &[CubeTensor], outputs: &[CubeTensor]| {
        fill(
            inputs.try_into().expect("N inputs"),
            outputs.try_into().expect("M outputs"),
        );
    };
    let outputs = queue_many(name, inputs.into(), outputs.into(), Box::new(fill));
    outputs.try_into().expect("M outputs")
}

/// An index past 32 bits would wrap. Like Burn's own failures, this panic becomes the run's error.
pub(crate) fn require_indexable(values: usize) {
    assert!(values <= u32::MAX as usize, "{INDEX_LIMIT}, not {values}");
}

type Fill = dyn Fn(&[CubeTensor], &[CubeTensor]) + Send + Sync;

pub(super) fn queue_many(
    name: &'static str,
    inputs: Vec<OnGpu>,
    outputs: Vec<TensorSpec>,
    fill: Box<Fill>,
) -> Vec<OnGpu> {
    let shapes = (inputs.iter().map(|it| &it.0.shape)).chain(outputs.iter().map(|it| &it.shape));
    shapes.for_each(|shape| require_indexable(shape.num_elements()));
    let client = inputs[0].0.client.clone();
    let inputs = Vec::from_iter(inputs.into_iter().map(|input| input.0.into_ir()));
    let output =
        |spec: TensorSpec| TensorIr::uninit(client.create_empty_handle(), spec.shape, spec.dtype);
    let outputs = Vec::from_iter(outputs.into_iter().map(output));
    let description = OperationIr::Custom(CustomOpIr::new(name, &inputs, &outputs));
    let operation = OperationFn(move |handles: &mut HandleContainer<_>| {
        let read = |input| into_contiguous(handles.get_float_tensor::<CubeBackend>(input));
        let read = Vec::from_iter(inputs.iter().map(read));
        let written = Vec::from_iter(
            outputs
                .iter()
                .map(|it| empty(&read[0], it.shape.clone(), it.dtype)),
        );
        fill(&read, &written);
        for (output, tensor) in outputs.iter().zip(written) {
            handles.register_float_tensor::<CubeBackend>(&output.id, tensor);
        }
        Ok(())
    });
    let outputs = client.register(StreamId::current(), description, operation);
    outputs.into_iter().map(OnGpu).collect()
}

pub(super) fn empty(beside: &CubeTensor, shape: Shape, dtype: DType) -> CubeTensor {
    empty_device_contiguous_dtype(beside.client.clone(), beside.device.clone(), shape, dtype)
}

pub(crate) fn arg(tensor: &CubeTensor) -> BufferArg {
    tensor.clone().into_buffer_arg()
}

/// The same values, of a contiguous tensor.
pub(super) fn reshaped(tensor: &CubeTensor, shape: impl Into<Shape>) -> CubeTensor {
    let (shape, tensor) = (shape.into(), tensor.clone());
    assert!(tensor.is_contiguous() && shape.num_elements() == tensor.meta.shape().num_elements());
    CubeTensor::new_contiguous(
        tensor.client,
        tensor.device,
        shape,
        tensor.handle,
        tensor.dtype,
    )
}

pub(crate) fn element(tensor: &CubeTensor) -> ElemType {
    dtype_to_storage_type(tensor.dtype)
}

pub(crate) fn cube() -> CubeDim {
    CubeDim::new_1d(UNITS)
}

pub(crate) fn cubes(client: &Client, count: usize) -> CubeCount {
    calculate_cube_count_elemwise(client, count * UNITS as usize, cube())
}
