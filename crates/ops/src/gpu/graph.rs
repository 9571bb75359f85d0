//! Records a pass's launches once, and replays them on the same buffers.

use super::OnGpu;
use super::buffers::{drain, queue_buffers, queue_of};
use crate::{parameters::device_failure, profile, runtime};
use burn::{
    backend::{BackendTensor, DispatchTensor, DispatchTensorKind, fusion::custom::StreamId},
    tensor::{Bytes, Device},
};
use burn_cubecl::{CubeBackend, tensor::CubeTensor};
use burnmark_core::Result;
use std::panic::{self, AssertUnwindSafe};

/// On a card, Burn's fusion still compiles and tunes after a shape's second pass, and a recording
/// may do neither.
const REHEARSALS: usize = 6;

pub struct Graph {
    graph: cubecl::client::Graph,
    device: Device,
    launches: u64,
}

impl Graph {
    /// Runs `pass` a few times and then records it. Its last result is what each replay writes anew;
    /// it holds nothing until the first.
    pub fn record<T>(device: &Device, mut pass: impl FnMut() -> Result<T>) -> Result<(Self, T)> {
        let client = runtime::client(device).expect("a GPU");
        // Fusion skips what nobody holds, so each result lives until its launches are out.
        let mut launched = || pass().inspect(|_| drain(device));
        drain(device);
        client.graph_prepare().map_err(device_failure)?;
        let recorded = panic::catch_unwind(AssertUnwindSafe(|| {
            for _ in 0..REHEARSALS {
                drop(launched()?);
                // Frees the result's memory for the next pass.
                device.sync().map_err(device_failure)?;
            }
            client.start_capture().map_err(device_failure)?;
            let (result, launches) = profile::launches_of(&mut launched);
            Ok((result?, launches))
        }));
        // This ends the capture however far it came.
        let graph = client.stop_capture();
        let panicked = |_| Err(device_failure("it panicked while a step was recorded"));
        let (result, launches) = recorded.unwrap_or_else(panicked)?;
        let graph = Self {
            graph: graph.map_err(device_failure)?,
            device: device.clone(),
            launches,
        };
        Ok((graph, result))
    }

    /// # Safety
    ///
    /// Every tensor that the recorded pass read or gave must still exist, and this must be the thread
    /// that recorded it.
    pub unsafe fn replay(&self) -> Result<()> {
        drain(&self.device);
        profile::note_launches(self.launches);
        // SAFETY: the caller keeps the pass's inputs and results, and the graph guards the rest.
        unsafe { self.graph.replay() }.map_err(device_failure)
    }

    /// A graph keeps its pass's memory to itself, so a step of another shape needs as much again.
    pub fn has_room(device: &Device) -> bool {
        let most = runtime::client(device).and_then(|it| it.properties().memory.max_memory());
        let taken = device.memory_pool_usage().map(|it| it.bytes_reserved);
        taken
            .zip(most)
            .is_none_or(|(taken, most)| taken < most / 5 * 2)
    }
}

/// Any copy that a layout needs is thus part of the recording.
pub fn contiguous(device: &Device, tensors: Vec<DispatchTensor>) -> Vec<DispatchTensor> {
    let tensors = Vec::from_iter(tensors.into_iter().map(OnGpu::of_any));
    let specs = tensors.iter().map(OnGpu::spec).collect();
    let made = queue_buffers("contiguous", device, tensors, specs, |it| it).into_iter();
    made.map(|it| it.into_tensor::<1>().into_dispatch())
        .collect()
}

/// The buffer under a flat tensor that a graph reads.
pub struct Inlet(CubeTensor);

impl Inlet {
    /// `tensor` is outside autodiff.
    pub fn of(tensor: DispatchTensor, device: &Device) -> Self {
        let queue = queue_of(device);
        Self(match tensor.kind {
            DispatchTensorKind::Cube(BackendTensor::Float(it)) => {
                queue.resolve_tensor_float::<CubeBackend>(it)
            }
            DispatchTensorKind::Cube(BackendTensor::Int(it)) => {
                queue.resolve_tensor_int::<CubeBackend>(it)
            }
            _ => unreachable!("a batch on a GPU holds floats and whole numbers"),
        })
    }

    /// Ordered after all that has been launched, which must include whatever else reads the tensor.
    pub fn fill(&self, bytes: Bytes) {
        profile::note_upload(bytes.len() as u64);
        self.0.client.write(&self.0.handle, bytes);
    }
}

/// Runs `upload` on a stream of its own, beside whatever the device is still computing. CubeCL
/// orders the two streams where the result is first used.
pub fn aside<T: Clone>(upload: impl FnOnce() -> T) -> T {
    thread_local!(static STREAM: StreamId = StreamId::allocate());
    // The clone belongs to this thread's stream, so later ones cost nothing.
    STREAM.with(|stream| stream.executes(upload)).clone()
}

/// Launches all that Burn has queued, so that reading any tensor then waits for all of it.
pub fn launch_queued(device: &Device) {
    if runtime::client(device).is_some() {
        drain(device);
    }
}
