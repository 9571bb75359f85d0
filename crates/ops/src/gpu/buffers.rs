//! Moves between Burn's queued tensors and the buffers under them, without a copy.

use super::OnGpu;
use crate::tape::Carrier;
use burn::{
    backend::{
        DispatchDevice,
        fusion::{
            Client, FusionBackend,
            custom::{
                CustomOpIr, HandleContainer, OperationFn, OperationIr, StreamId, TensorIr,
                TensorSpec,
            },
            get_client,
        },
    },
    tensor::{DType, Device, Shape, Tensor},
};
use burn_cubecl::{CubeBackend, kernel::into_contiguous, tensor::CubeTensor};

/// A part of a buffer begins at a multiple of this many values: 256 bytes in half precision, which
/// is the most that a device or a library asks for.
pub(crate) const ALIGNMENT: usize = 128;

pub(crate) fn queue_of(device: &Device) -> Client<<CubeBackend as FusionBackend>::FusionRuntime> {
    match device.as_dispatch() {
        DispatchDevice::Cube(device) => get_client::<CubeBackend>(device),
        _ => unreachable!("only a GPU has a queue"),
    }
}

/// Launches all that Burn has queued, and does not wait for the device.
pub(crate) fn drain(device: &Device) {
    queue_of(device).sync(|| ());
}

pub(crate) fn zeros(device: &Device, count: usize, dtype: DType) -> CubeTensor {
    let zeros = OnGpu::of(Tensor::<1>::zeros([count], (device, dtype)));
    queue_of(device).resolve_tensor_float::<CubeBackend>(zeros.into_primitive())
}

/// The values of a contiguous `whole` from `first` on, which is a multiple of [`ALIGNMENT`].
pub(crate) fn part(whole: &CubeTensor, first: usize, shape: Shape) -> CubeTensor {
    let bytes = |values: usize| (values * whole.dtype.size()) as u64;
    let handle = whole.handle.clone().offset_start(bytes(first));
    let length = bytes(shape.num_elements()).next_multiple_of(16);
    let rest = handle.size_in_used().saturating_sub(length);
    let (client, device) = (whole.client.clone(), whole.device.clone());
    CubeTensor::new_contiguous(client, device, shape, handle.offset_end(rest), whole.dtype)
}

/// When its turn comes, `make` gets the inputs, made contiguous, and gives the outputs' buffers.
pub(crate) fn queue_buffers(
    name: &'static str,
    device: &Device,
    inputs: Vec<OnGpu>,
    outputs: Vec<TensorSpec>,
    make: impl Fn(Vec<CubeTensor>) -> Vec<CubeTensor> + Send + Sync + 'static,
) -> Vec<OnGpu> {
    let queue = queue_of(device);
    let inputs = Vec::from_iter(inputs.into_iter().map(|it| it.into_primitive().into_ir()));
    let output = |it: TensorSpec| TensorIr::uninit(queue.create_empty_handle(), it.shape, it.dtype);
    let outputs = Vec::from_iter(outputs.into_iter().map(output));
    let description = OperationIr::Custom(CustomOpIr::new(name, &inputs, &outputs));
    let operation = OperationFn(move |handles: &mut HandleContainer<_>| {
        let read = |input| into_contiguous(handles.get_float_tensor::<CubeBackend>(input));
        let made = make(inputs.iter().map(read).collect());
        for (output, buffer) in outputs.iter().zip(made) {
            handles.register_float_tensor::<CubeBackend>(&output.id, buffer);
        }
        Ok(())
    });
    let outputs = queue.register(StreamId::current(), description, operation);
    outputs.into_iter().map(OnGpu::of_primitive).collect()
}

/// A tensor that shows whatever the buffer holds when it is used.
pub(crate) fn view(device: &Device, buffer: CubeTensor) -> OnGpu {
    let spec = TensorSpec::new(buffer.meta.shape().clone(), buffer.dtype);
    let make = move |_| vec![buffer.clone()];
    queue_buffers("view", device, Vec::new(), vec![spec], make).remove(0)
}
