//! Examples on the host and on the device, and the tensors that a model makes of them.

use burn::tensor::{DType, Device, Element, Int, Shape, Tensor, TensorData};
use burnmark_ops::parameters::Arrays;

/// What the harness does with any batch. It cannot be named outside, so it is sealed.
pub trait HostBatch: Clone {
    type Input;

    /// Some of its examples.
    fn select(&self, rows: &[usize]) -> Self;

    /// Moves it to where `device` copies from fastest. This comes before a step's clock starts.
    fn stage(&mut self, _device: &Device) {}

    fn upload(&self, device: &Device) -> Self::Input;

    /// As a twin reads it.
    fn export(&self) -> Arrays;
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
        kept.fold(Self::default(), |batch, Array { name, data, .. }| {
            let (bytes, mut shape) = (data.as_bytes(), data.shape().clone());
            let width = bytes.len() / std::mem::replace(&mut shape[0], rows.len());
            let picked = Vec::from_iter(rows.iter().map(|row| &bytes[row * width..][..width]));
            let data = TensorData::from_bytes_vec(picked.concat(), shape, data.dtype());
            batch.add(name, data, false)
        })
    }

    /// Each array goes flat: CubeCL would copy a matrix row by row, and images pixel by pixel.
    pub fn upload(&self, device: &Device) -> Input {
        let upload = |Array { data, .. }: &Array| {
            let (dtype, length) = (data.dtype(), data.num_elements());
            let flat = TensorData::from_bytes(data.bytes().clone(), [length], dtype);
            match dtype {
                DType::F32 => Flat::Floats(Tensor::from_data(flat, (device, dtype))),
                _ => Flat::Ints(Tensor::from_data(flat, (device, dtype))),
            }
        };
        Input {
            tensors: self.0.iter().map(upload).collect(),
            host: self.clone(),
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

    fn export(&self) -> Arrays {
        self.arrays()
    }
}

/// A [`Batch`] on a device. Each array comes in its own shape, or flat as a tensor of rank 1.
pub struct Input {
    host: Batch,
    tensors: Vec<Flat>,
}

enum Flat {
    Floats(Tensor<1>),
    Ints(Tensor<1, Int>),
}

impl Input {
    pub fn host(&self) -> &Batch {
        &self.host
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
