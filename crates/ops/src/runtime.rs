//! CubeCL's process-wide settings: the stored kernel cache, and a way around autotuning for tests.

use burn::{backend::DispatchDevice, tensor::Device};
use cubecl::{
    config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig},
    throughput::{MemoryAccess, MemorySpec, ThroughputKey, ThroughputMode, ThroughputValue},
};
use std::{path::PathBuf, time::Duration};

/// Stores compiled kernels and tuning results in `BURNMARK_KERNEL_CACHE`, or the user's cache folder.
/// It must come before any GPU is touched. Returns whether that cache existed.
pub fn use_kernel_cache(untuned: bool) -> bool {
    let folder = std::env::var_os("BURNMARK_KERNEL_CACHE").filter(|path| !path.is_empty());
    let folder = folder.map_or_else(
        || burnmark_core::host::cache_folder().join("kernels"),
        PathBuf::from,
    );
    let mut config = CubeClRuntimeConfig::from_current_dir().override_from_env();
    config.compilation.cache = true;
    if untuned {
        // Keeps the false peaks, and the choices made under them, away from real runs.
        config.environment.name = "untuned".into();
    }
    let existed = folder
        .join(cubecl::environment::file_name(&config.environment.name))
        .exists();
    config.environment.path = CacheConfig::Directory(folder);
    CubeClRuntimeConfig::try_set(config);
    existed
}

/// Makes autotuning accept the first kernel that works, which saves a test half a minute on a
/// software adapter. Autotuning stops at a kernel that nears the device's peak, so this tells it
/// that the peaks are tiny. Needs `use_kernel_cache(true)`.
pub fn skip_autotuning(device: &Device) {
    let DispatchDevice::Cube(device) = device.as_dispatch() else {
        return;
    };
    let mut modes = vec![ThroughputMode::Launch];
    for float in [cubecl::ir::FloatKind::F32, cubecl::ir::FloatKind::F16] {
        modes.push(ThroughputMode::ComputeDirect {
            dtype: float.into(),
        });
    }
    for access in [MemoryAccess::Copy, MemoryAccess::Read, MemoryAccess::Write] {
        modes
            .extend((0..36).map(|bits| ThroughputMode::Memory(MemorySpec::new(access, 1 << bits))));
    }
    let tiny = ThroughputValue {
        ops_count: 1000,
        duration: Duration::from_secs(1000),
    };
    for mode in modes {
        device
            .client()
            .measure_throughput(ThroughputKey { mode }, || Ok(tiny))
            .ok();
    }
}
