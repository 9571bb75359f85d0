//! Lends `cpu` tensors to kernels as slices, and takes their results back, without copies.

use crate::tape::Carrier;
use burn::{
    backend::{BackendTensor, DispatchTensor, DispatchTensorKind, Flex, flex::FlexTensor},
    tensor::{DType, Int, Shape, Tensor, TensorData},
};
use std::{marker::PhantomData, ops::Deref};

/// A `cpu` tensor's values in row-major order, cut off from autodiff. Cloning shares them.
#[derive(Clone, Debug)]
pub(crate) struct Values<E = f32>(FlexTensor, PhantomData<E>);

impl Values {
    pub fn of<const D: usize>(tensor: Tensor<D>) -> Self {
        Self::of_any(tensor.inner().into_dispatch())
    }

    /// For a tensor of any rank that is outside autodiff.
    pub fn of_any(tensor: DispatchTensor) -> Self {
        Self::contiguous(tensor)
    }

    /// Tells weights apart, for as long as they are held.
    pub fn address(&self) -> usize {
        self.as_ptr().addr()
    }

    /// Copies first if the values are shared.
    pub fn make_mut(&mut self) -> &mut [f32] {
        self.0.storage_mut()
    }

    pub fn into_tensor<const D: usize>(self) -> Tensor<D> {
        Tensor::from_primitive::<Flex>(self.0)
    }

    pub fn new(values: Vec<f32>, shape: impl Into<Shape>) -> Self {
        Self(
            FlexTensor::from_data(TensorData::new(values, shape)),
            PhantomData,
        )
    }
}

impl Carrier for Values {
    type Backend = Flex;

    fn of_primitive(tensor: FlexTensor) -> Self {
        Self::in_order(tensor)
    }

    fn into_primitive(self) -> FlexTensor {
        self.0
    }
}

impl Values<i32> {
    pub fn of_ints<const D: usize>(tensor: Tensor<D, Int>) -> Self {
        Self::contiguous(tensor.inner().cast(DType::I32).into_dispatch())
    }
}

impl<E> Values<E> {
    fn contiguous(tensor: DispatchTensor) -> Self {
        match tensor.kind {
            DispatchTensorKind::Flex(BackendTensor::Float(tensor) | BackendTensor::Int(tensor)) => {
                Self::in_order(tensor)
            }
            _ => unreachable!("host kernels are chosen on `cpu` alone"),
        }
    }

    fn in_order(tensor: FlexTensor) -> Self {
        // The original is dropped on return, so an unshared tensor stays unshared.
        Self(tensor.to_contiguous(), PhantomData)
    }

    pub fn shape(&self) -> Shape {
        self.0.layout().shape().clone()
    }
}

impl<E: burn::tensor::Element + bytemuck::Pod> Deref for Values<E> {
    type Target = [E];

    fn deref(&self) -> &[E] {
        self.0.storage()
    }
}
