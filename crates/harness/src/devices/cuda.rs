//! CUDA needs a driver, NVRTC and the toolkit's headers at run time. Burn panics without any of them.

use burn::tensor::Device;
use burnmark_core::{
    Error, Result,
    nvidia::{Toolkit, driver_version},
    record,
};
use cudarc::{driver, nvrtc};
use std::sync::OnceLock;

/// NVRTC and headers that suit this machine's driver, if it has one. The search starts no thread.
pub(super) fn toolkit() -> Option<&'static Toolkit> {
    static FOUND: OnceLock<Option<Toolkit>> = OnceLock::new();
    (FOUND.get_or_init(|| Toolkit::find(driver_version()?))).as_ref()
}

pub(super) fn count() -> Result<usize> {
    let missing = |cause: &str| {
        Err(Error::unavailable(format!(
            "{cause}, or use --backend wgpu or cpu"
        )))
    };
    // SAFETY: this loads NVIDIA's library by its usual name, as Burn is about to.
    if !unsafe { driver::sys::is_culib_present() } {
        return missing("no CUDA driver (libcuda) was found; install NVIDIA's driver");
    }
    for library in toolkit().into_iter().flat_map(|toolkit| &toolkit.libraries) {
        // SAFETY: loading NVRTC runs only its own initialisers. It stays loaded, and is then found
        // by name, wherever it lies.
        std::mem::forget(unsafe { libloading::Library::new(library) });
    }
    // SAFETY: as for the driver.
    if !unsafe { nvrtc::sys::is_culib_present() } {
        return missing(
            "CUDA's run-time compiler NVRTC (libnvrtc) was not found, from 12.8 up to the driver's \
             version; install the CUDA toolkit or PyTorch, or put it on LD_LIBRARY_PATH",
        );
    }
    let count = match driver::CudaContext::device_count() {
        Ok(count @ 1..) => count as usize,
        Ok(_) => {
            return missing(
                "the CUDA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES",
            );
        }
        Err(cause) => {
            return missing(&format!(
                "the CUDA driver did not start ({:?}); check nvidia-smi",
                cause.0
            ));
        }
    };
    let toolkit = cubecl::cuda::install::cuda_path();
    if !toolkit.is_some_and(|folder| folder.join("include/cuda_runtime.h").exists()) {
        return missing(
            "NVRTC needs CUDA's headers; set CUDA_PATH to the folder that holds include/cuda_runtime.h",
        );
    }
    Ok(count)
}

pub(super) fn open(index: usize) -> (Device, record::Device) {
    let device = Device::cuda(index);
    let description = record::Device {
        engine: "burn-cuda".into(),
        name: device
            .identity()
            .map_or_else(|| "CUDA device".into(), |identity| identity.name),
        driver: driver_version().map(|[major, minor]| format!("CUDA {major}.{minor}")),
        // Burn has no switch for it: autotuning takes a TF32 kernel wherever one is fastest.
        tf32_permitted: true,
        ..Default::default()
    };
    (device, description)
}
