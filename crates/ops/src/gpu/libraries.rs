//! Lends CubeCL's buffers to NVIDIA's libraries, in the order of CubeCL's stream.

use crate::{Ops, arms::Arm, profile};
use burn::{backend::DispatchDevice, tensor::DType};
use burn_cubecl::{CubeDevice, tensor::CubeTensor};
use burnmark_core::nvidia::libraries::{Float, Library, Task};

/// A task, and the tensors at its addresses.
pub(super) type Call<'a> = (Task, Vec<&'a CubeTensor>);

/// Why `arm` cannot run here, if it is a library's. No library is loaded to find out.
pub(crate) fn obstacle(ops: &Ops, arm: Arm) -> Option<String> {
    let library = match arm {
        Arm::CublasLt => Library::CublasLt,
        Arm::Cudnn => Library::Cudnn,
        _ => return None,
    };
    match ops.device().as_dispatch() {
        DispatchDevice::Cube(CubeDevice::Cuda(_)) => library.find().err(),
        _ => Some("it needs --backend cuda".into()),
    }
}

pub(super) fn float(dtype: DType) -> Float {
    match dtype {
        DType::F32 => Float::F32,
        DType::F16 => Float::F16,
        DType::BF16 => Float::Bf16,
        _ => unreachable!("a run has one of three precisions"),
    }
}

/// For an operation of Burn's queue, whose panic becomes the failure of its outputs. The calls share
/// one passage to the libraries' stream and back. Each tensor has the shape that its task states.
pub(super) fn run(calls: &[Call]) {
    // A dry run has given the buffers no memory.
    if cubecl::dry_run::launch_mode().is_skipped() {
        return;
    }
    let (task, first) = (calls[0].0, calls[0].1[0]);
    assert!(
        !first.client.is_capturing(),
        "a graph cannot call a library"
    );
    let name = match task {
        Task::Product(_) => "cuBLASLt",
        Task::Convolution(..) => "cuDNN",
    };
    let outcome = profile::library_call(&first.client, name, || match &first.device {
        #[cfg(feature = "cuda")]
        CubeDevice::Cuda(device) => on_card(device.index, calls),
        _ => unreachable!("a library is chosen on `cuda` alone"),
    });
    if let Err(cause) = outcome {
        panic!("{name} failed: {cause}");
    }
}

/// On CubeCL's own thread, where every earlier launch has reached the driver and no other comes between.
#[cfg(feature = "cuda")]
fn on_card(ordinal: usize, calls: &[Call]) -> Result<(), String> {
    use burnmark_core::nvidia::libraries::Libraries;
    use std::{
        collections::{BTreeMap, btree_map::Entry},
        sync::{Mutex, PoisonError},
    };
    static OPEN: Mutex<BTreeMap<usize, Libraries>> = Mutex::new(BTreeMap::new());
    type Server = <cubecl::cuda::CudaRuntime as cubecl_runtime::runtime::Runtime>::Server;
    let client = &calls[0].1[0].client;
    let lend = || {
        let (mut tasks, mut held) = (Vec::new(), Vec::new());
        for (task, tensors) in calls {
            let mut addresses = Vec::new();
            for tensor in tensors {
                // This also fails for a buffer that a failed launch has left unwritten.
                let buffer = client.get_resource::<Server>(tensor.handle.clone());
                let buffer = buffer.map_err(|cause| cause.to_string())?;
                addresses.push(buffer.resource().ptr);
                held.push(buffer);
            }
            tasks.push((*task, addresses));
        }
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        let libraries = match open.entry(ordinal) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Libraries::open(ordinal)?),
        };
        // SAFETY: CubeCL's buffers are in the primary context, outputs are new ones, and no graph is
        // being recorded. They are held until the tasks are queued, and any later use waits for those.
        unsafe { libraries.run(&tasks) }
    };
    client.exclusive(lend).map_err(|cause| cause.to_string())?
}
