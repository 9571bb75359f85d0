//! Examples on the host and on the device, and the tensors that a model makes of them.

use burn::tensor::{DType, Device, Element, Int, Shape, Tensor, TensorData};
#[cfg(feature = "gpu")]
use burnmark_ops::gpu::graph::{self, Inlet};
use burnmark_ops::parameters::Arrays;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What the harness does with any batch. It cannot be named outside, so it is sealed.
pub trait HostBatch: Clone {
    type Input;

    /// Some of its examples.
    fn select(&self, rows: &[usize]) -> Self;

    /// Moves it to where `device` copies from fastest. This comes before a step's clock starts.
    fn stage(&mut self, _device: &Device) {}

    fn upload(&self, device: &Device) -> Self::Input;

    /// [`Self::upload`], beside whatever a GPU is still computing.
    fn upload_aside(&self, device: &Device) -> Self::Input {
        self.upload(device)
    }

    /// As a twin reads it.
    fn export(&self) -> Arrays;

    /// A graph can be fed plain arrays alone.
    fn plain(&self) -> Option<&Batch> {
        None
    }

    fn plain_input(_input: &Self::Input) -> Option<&Input> {
        None
    }

    /// Of the same shape, with other examples in most rows.
    fn reshuffled(&self) -> Self {
        self.clone()
    }
}

/// Named arrays of f32 or i32 that have one row for each example. Clones share the values.
#[derive(Clone, Debug, Default)]
pub struct Batch(Vec<Array>);

#[derive(Clone, Debug)]
struct Array {
    name: &'static str,
    data: TensorData,
    is_cached: bool,
}

impl Array {
    fn select(&self, rows: &[usize]) -> Self {
        let (bytes, mut shape) = (self.data.as_bytes(), self.data.shape().clone());
        let width = bytes.len() / std::mem::replace(&mut shape[0], rows.len());
        let picked = Vec::from_iter(rows.iter().map(|row| &bytes[row * width..][..width]));
        let data = TensorData::from_bytes_vec(picked.concat(), shape, self.data.dtype());
        Self {
            data: shared(data),
            ..*self
        }
    }

    fn upload(&self, device: &Device) -> Flat {
        let (dtype, length) = (self.data.dtype(), self.data.num_elements());
        let flat = TensorData::from_bytes(self.data.bytes().clone(), [length], dtype);
        match dtype {
            DType::F32 => Flat::Floats(Tensor::from_data(flat, (device, dtype))),
            _ => Flat::Ints(Tensor::from_data(flat, (device, dtype))),
        }
    }
}

fn shared(data: TensorData) -> TensorData {
    let (bytes, shape, dtype) = data.into_parts();
    TensorData::from_bytes(bytes.shared(), shape, dtype)
}

impl Batch {
    #[must_use]
    pub fn with<E: Element>(
        self,
        name: &'static str,
        values: Vec<E>,
        shape: impl Into<Shape>,
    ) -> Self {
        self.add(name, TensorData::new(values, shape), false)
    }

    /// Adds what the objective could compute itself. A selection of rows leaves it out, so the
    /// check's reference computes it afresh.
    #[must_use]
    pub fn with_cached(
        self,
        name: &'static str,
        values: Vec<f32>,
        shape: impl Into<Shape>,
    ) -> Self {
        self.add(name, TensorData::new(values, shape), true)
    }

    fn add(mut self, name: &'static str, data: TensorData, is_cached: bool) -> Self {
        let fits = self.0.is_empty() || data.shape()[0] == self.rows();
        assert!(fits, "`{name}` needs a row for each example of its batch");
        let data = shared(data);
        self.0.push(Array {
            name,
            data,
            is_cached,
        });
        self
    }

    pub fn rows(&self) -> usize {
        self.0.first().map_or(0, |array| array.data.shape()[0])
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|array| array.name == name)
    }

    pub fn shape(&self, name: &str) -> &[usize] {
        self.0[self.place(name)].data.shape()
    }

    pub fn values<E: Element>(&self, name: &str) -> &[E] {
        let values = self.0[self.place(name)].data.as_slice();
        values.unwrap_or_else(|_| panic!("the batch's `{name}` is of another type"))
    }

    /// The rows `rows`, in that order.
    #[must_use]
    pub fn select(&self, rows: &[usize]) -> Self {
        let kept = self.0.iter().filter(|array| !array.is_cached);
        Self(kept.map(|array| array.select(rows)).collect())
    }

    /// Each array goes flat: CubeCL would copy a matrix row by row, and images pixel by pixel.
    pub fn upload(&self, device: &Device) -> Input {
        self.beside(self.0.iter().map(|it| it.upload(device)).collect())
    }

    fn beside(&self, tensors: Vec<Flat>) -> Input {
        Input {
            tensors,
            host: self.clone(),
            was_read_on_host: AtomicBool::new(false),
        }
    }

    /// By name, as a twin reads them.
    pub fn arrays(&self) -> Arrays {
        let entry = |array: &Array| (array.name.into(), array.data.clone());
        self.0.iter().map(entry).collect()
    }

    fn place(&self, name: &str) -> usize {
        let place = self.0.iter().position(|array| array.name == name);
        place.unwrap_or_else(|| panic!("the batch has no `{name}`"))
    }
}

impl HostBatch for Batch {
    type Input = Input;

    fn select(&self, rows: &[usize]) -> Self {
        self.select(rows)
    }

    fn stage(&mut self, device: &Device) {
        device.staging(self.0.iter_mut().map(|array| &mut array.data));
        let arrays = std::mem::take(&mut self.0).into_iter();
        self.0.extend(arrays.map(|array| Array {
            data: shared(array.data),
            ..array
        }));
    }

    fn upload(&self, device: &Device) -> Input {
        self.upload(device)
    }

    #[cfg(feature = "gpu")]
    fn upload_aside(&self, device: &Device) -> Input {
        self.beside(graph::aside(|| {
            self.0.iter().map(|it| it.upload(device)).collect()
        }))
    }

    fn export(&self) -> Arrays {
        self.arrays()
    }

    fn plain(&self) -> Option<&Batch> {
        Some(self)
    }

    fn plain_input(input: &Input) -> Option<&Input> {
        Some(input)
    }

    /// With some rows twice, since a mean over the batch would not see a new order.
    fn reshuffled(&self) -> Self {
        let rows = Vec::from_iter((0..self.rows()).map(|row| self.rows() - 1 - row / 2));
        Self(self.0.iter().map(|array| array.select(&rows)).collect())
    }
}

#[cfg(feature = "gpu")]
impl Batch {
    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|it| it.data.as_bytes().len()).sum()
    }

    pub(super) fn is_laid_out_as(&self, other: &Self) -> bool {
        let layout = |it: &Array| (it.name, it.data.shape().clone(), it.data.dtype());
        (self.0.iter().map(layout)).eq(other.0.iter().map(layout))
    }

    pub(super) fn fill(&self, inlets: &[Inlet]) {
        for (array, inlet) in self.0.iter().zip(inlets) {
            inlet.fill(array.data.bytes().clone());
        }
    }
}

#[cfg(feature = "gpu")]
impl Input {
    pub(super) fn inlets(&self, device: &Device) -> Vec<Inlet> {
        let inlet = |flat: &Flat| match flat.clone() {
            Flat::Floats(it) => Inlet::of(it.inner().into_dispatch(), device),
            Flat::Ints(it) => Inlet::of(it.inner().into_dispatch(), device),
        };
        self.tensors.iter().map(inlet).collect()
    }

    pub(super) fn was_read_on_host(&self) -> bool {
        self.was_read_on_host.load(Relaxed)
    }
}

/// A [`Batch`] on a device. Each array comes in its own shape, or flat as a tensor of rank 1.
pub struct Input {
    host: Batch,
    tensors: Vec<Flat>,
    was_read_on_host: AtomicBool,
}

#[derive(Clone)]
enum Flat {
    Floats(Tensor<1>),
    Ints(Tensor<1, Int>),
}

impl Input {
    /// A model that asks for this is never replayed as a graph.
    pub fn host(&self) -> &Batch {
        self.was_read_on_host.store(true, Relaxed);
        &self.host
    }

    pub fn has(&self, name: &str) -> bool {
        self.host.has(name)
    }

    pub fn shape(&self, name: &str) -> &[usize] {
        self.host.shape(name)
    }

    pub fn floats<const D: usize>(&self, name: &str) -> Tensor<D> {
        match &self.tensors[self.host.place(name)] {
            Flat::Floats(flat) if D == 1 => Tensor::from_dispatch(flat.clone().into_dispatch()),
            Flat::Floats(flat) => flat.clone().reshape(self.dims::<D>(name)),
            Flat::Ints(_) => panic!("the batch's `{name}` holds whole numbers"),
        }
    }

    pub fn ints<const D: usize>(&self, name: &str) -> Tensor<D, Int> {
        match &self.tensors[self.host.place(name)] {
            Flat::Ints(flat) if D == 1 => Tensor::from_dispatch(flat.clone().into_dispatch()),
            Flat::Ints(flat) => flat.clone().reshape(self.dims::<D>(name)),
            Flat::Floats(_) => panic!("the batch's `{name}` holds no whole numbers"),
        }
    }

    fn dims<const D: usize>(&self, name: &str) -> [usize; D] {
        let dims = self.host.shape(name).try_into();
        dims.unwrap_or_else(|_| panic!("the batch's `{name}` is not of rank {D}"))
    }
}

/// A model's outputs, each with a row for every example (`D` = 2), or a loss and then its terms
/// (`D` = 1). One tensor alone becomes `outputs` or `loss`.
#[derive(Clone, Debug)]
pub struct Named<const D: usize>(pub Vec<(&'static str, Tensor<D>)>);

impl<const D: usize> Named<D> {
    /// The tensors in order, of which there are `N`.
    pub fn into_array<const N: usize>(self) -> [Tensor<D>; N] {
        let tensors = Vec::from_iter(self.0.into_iter().map(|(_, tensor)| tensor)).try_into();
        tensors.unwrap_or_else(|all: Vec<_>| panic!("there are {} tensors, not {N}", all.len()))
    }

    pub fn first(mut self) -> Tensor<D> {
        self.0.swap_remove(0).1
    }
}

impl<const D: usize> From<Tensor<D>> for Named<D> {
    fn from(tensor: Tensor<D>) -> Self {
        Self(vec![(if D == 1 { "loss" } else { "outputs" }, tensor)])
    }
}

/// The one with the most operations so far. It has the timed shape, which the check uses.
pub(super) struct Largest<T>(pub Option<(f64, T)>);

impl<T> Largest<T> {
    pub fn consider(&mut self, flops: f64, batch: T) {
        if self.0.as_ref().is_none_or(|(most, _)| flops > *most) {
            self.0 = Some((flops, batch));
        }
    }

    pub fn get(&self) -> Option<&T> {
        self.0.as_ref().map(|(_, batch)| batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selected_rows_reach_the_device_in_their_shape_without_what_was_cached() {
        let batch = Batch::default()
            .with("x", vec![0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0], [3, 1, 2])
            .with("label", vec![7, 8, 9], [3])
            .with_cached("known", vec![0.5; 3], [3]);
        let input = batch.select(&[2, 0]).upload(&Device::flex());
        let x = input.floats::<3>("x");
        assert_eq!(x.dims(), [2, 1, 2]);
        assert_eq!(x.try_into_vec_as::<f32>().unwrap(), [4.0, 5.0, 0.0, 1.0]);
        assert_eq!(
            input.ints::<1>("label").try_into_vec_as::<i32>().unwrap(),
            [9, 7]
        );
        assert!(batch.has("known") && !input.host().has("known"));
    }
}
