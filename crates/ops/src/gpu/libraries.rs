//! Lends CubeCL's buffers to NVIDIA's libraries, in the order of CubeCL's stream.

use crate::{Ops, arms::Arm, profile};
use burn::{backend::DispatchDevice, tensor::DType};
use burn_cubecl::{CubeDevice, tensor::CubeTensor};
use burnmark_core::nvidia::libraries::{Float, Libraries, Library, Task};
use cubecl::bytes::Bytes;
use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{LazyLock, Mutex, PoisonError},
};

/// A task, and the tensors at its addresses.
pub(super) type Call<'a> = (Task, Vec<&'a CubeTensor>);
type Outcome = Result<(), String>;

/// For tests: the libraries on `LD_LIBRARY_PATH` compute on the host, and so can serve any backend.
fn has_stand_in() -> bool {
    static IS_SET: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("BURNMARK_STAND_IN").is_some());
    *IS_SET
}

/// Why `arm` cannot run here, if it is a library's. No library is loaded to find out.
pub(crate) fn obstacle(ops: &Ops, arm: Arm) -> Option<String> {
    let library = match arm {
        Arm::CublasLt => Library::CublasLt,
        Arm::Cudnn => Library::Cudnn,
        _ => return None,
    };
    match ops.device().as_dispatch() {
        DispatchDevice::Cube(CubeDevice::Cuda(_)) => library.find().err(),
        _ if has_stand_in() => library.find().err(),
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
        _ => through_host(calls),
    });
    if let Err(cause) = outcome {
        panic!("{name} failed: {cause}");
    }
}

fn with_libraries(ordinal: usize, work: impl FnOnce(&mut Libraries) -> Outcome) -> Outcome {
    static OPEN: Mutex<BTreeMap<usize, Libraries>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    work(match open.entry(ordinal) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(Libraries::open(ordinal)?),
    })
}

/// On CubeCL's own thread, where every earlier launch has reached the driver and no other comes between.
#[cfg(feature = "cuda")]
fn on_card(ordinal: usize, calls: &[Call]) -> Outcome {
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
        // SAFETY: CubeCL's buffers are in the primary context, outputs are new ones, and no graph is
        // being recorded. They are held until the tasks are queued, and any later use waits for those.
        with_libraries(ordinal, |libraries| unsafe { libraries.run(&tasks) })
    };
    client.exclusive(lend).map_err(|cause| cause.to_string())?
}

/// Gives the stand-in a copy of each whole buffer, and writes the copies back.
fn through_host(calls: &[Call]) -> Outcome {
    assert!(has_stand_in(), "only a stand-in can read the host's memory");
    for (task, tensors) in calls {
        let client = &tensors[0].client;
        let read = client.read(tensors.iter().map(|it| it.handle.clone()).collect());
        let read = read.map_err(|cause| cause.to_string())?;
        let mut copies = Vec::from_iter(read.iter().map(|bytes| bytes.to_vec()));
        let addresses = copies
            .iter_mut()
            .map(|copy| copy.as_mut_ptr() as u64)
            .collect();
        with_libraries(0, |libraries| {
            // SAFETY: the stand-in works on host memory, and the copies outlive the wait.
            unsafe { libraries.run(&[(*task, addresses)]) }.and(libraries.wait())
        })?;
        for (tensor, copy) in tensors.iter().zip(copies) {
            client.write(&tensor.handle, Bytes::from_bytes_vec(copy));
        }
    }
    Ok(())
}
