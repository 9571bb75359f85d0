//! CubeCL's process-wide settings: the stored kernel cache, compiling ahead, and a way around
//! autotuning for tests.

use burn::{backend::DispatchDevice, tensor::Device};
use burnmark_core::{Error, Result, files, host};
use cubecl::{
    client::Client,
    config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig},
    dry_run::DryRun,
    throughput::{MemoryAccess, MemorySpec, ThroughputKey, ThroughputMode, ThroughputValue},
};
use cubecl_environment::persistence;
use std::{path::PathBuf, time::Duration};

/// Stores compiled kernels and tuning results in `BURNMARK_KERNEL_CACHE`, or the user's cache folder.
/// It must come before any GPU is touched. Returns whether that cache existed.
pub fn use_kernel_cache(untuned: bool) -> bool {
    let (config, database) = configuration(untuned);
    CubeClRuntimeConfig::try_set(config);
    database.exists()
}

/// In place of [`use_kernel_cache`]: while the result lives, launches are compiled into the cache
/// and dropped. Other processes may share the card, so nothing that is timed is kept.
pub fn compile_only(untuned: bool) -> Result<DryRun> {
    let (mut config, database) = configuration(untuned);
    config.autotune.disable_cache = true;
    // Any candidate may win once the card is free, so all are compiled.
    config.autotune.disable_short_circuit = !untuned;
    (
        config.autotune.bench.min_samples,
        config.autotune.bench.max_samples,
    ) = (1, 1);
    files::create_folder(&kernel_cache_folder())?;
    let marker = database.with_extension(SHARED_PEAKS);
    std::fs::write(&marker, "").map_err(|cause| Error::output(&marker, cause))?;
    CubeClRuntimeConfig::try_set(config);
    Ok(DryRun::new())
}

/// Ends the name of a file which says that the stored peaks were measured on a shared card.
const SHARED_PEAKS: &str = "shared-peaks";

/// Forgets the peaks that [`compile_only`] left, which autotuning would aim at. CubeCL can only be
/// told to keep none, and would then measure them again for every operation that it tunes.
pub fn forget_shared_peaks(untuned: bool) {
    let marker = configuration(untuned).1.with_extension(SHARED_PEAKS);
    if marker.exists() {
        // Reading the configuration is what points CubeCL at the cache.
        CubeClRuntimeConfig::get();
        let names = persistence::namespaces().into_iter();
        let peaks = names.filter(|name| name.starts_with("throughput/"));
        peaks.for_each(|name| persistence::open(&name).purge());
        std::fs::remove_file(marker).ok();
    }
}

pub(crate) fn kernel_cache_folder() -> PathBuf {
    host::named_kernel_cache().unwrap_or_else(|| host::cache_folder().join("kernels"))
}

/// Also gives the cache's file.
fn configuration(untuned: bool) -> (CubeClRuntimeConfig, PathBuf) {
    let folder = kernel_cache_folder();
    let mut config = CubeClRuntimeConfig::from_current_dir().override_from_env();
    config.compilation.cache = true;
    if untuned {
        // Keeps the false peaks, and the choices made under them, away from real runs.
        config.environment.name = "untuned".into();
    }
    let database = folder.join(cubecl::environment::file_name(&config.environment.name));
    config.environment.path = CacheConfig::Directory(folder);
    (config, database)
}

/// `None` on `cpu`.
pub fn client(device: &Device) -> Option<Client> {
    match device.as_dispatch() {
        DispatchDevice::Cube(device) => Some(device.client()),
        _ => None,
    }
}

/// Makes autotuning accept the first kernel that works, which saves a test half a minute on a
/// software adapter. Autotuning stops at a kernel that nears the device's peak, so this tells it
/// that the peaks are tiny. Needs `use_kernel_cache(true)`.
pub fn skip_autotuning(device: &Device) {
    let Some(client) = client(device) else {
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
        client
            .measure_throughput(ThroughputKey { mode }, || Ok(tiny))
            .ok();
    }
}
