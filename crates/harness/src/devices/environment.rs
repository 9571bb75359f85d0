//! What the whole process needs before any GPU is touched.

use burnmark_core::{Result, host};
use std::{ffi::OsString, path::PathBuf};

/// Each driver's variable for its own cache of compiled kernels, and a folder for it.
const DRIVER_CACHES: [(&str, &str); 3] = [
    ("MESA_SHADER_CACHE_DIR", "mesa"),
    ("__GL_SHADER_DISK_CACHE_PATH", "nvidia-gl"),
    ("CUDA_CACHE_PATH", "cuda"),
];

/// Sets the variables that the drivers and CubeCL read.
///
/// # Safety
///
/// No other thread may exist.
pub(crate) unsafe fn prepare_environment() {
    let mut variables: Vec<(&str, OsString)> = Vec::new();
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // Without a desktop, the Mesa layer that this turns off prints a false error at each look
        // for adapters.
        variables.push(("NODEVICE_SELECT", "1".into()));
    }
    // A cache that is named is one that may be carried to another host, and must then be whole.
    if let Some(cache) = host::named_kernel_cache() {
        for (name, driver) in DRIVER_CACHES {
            let folder: PathBuf = cache.join("drivers").join(driver);
            if std::env::var_os(name).is_none() && std::fs::create_dir_all(&folder).is_ok() {
                variables.push((name, folder.into()));
            }
        }
    }
    #[cfg(feature = "cuda")]
    variables.extend(super::cuda::toolkit().map(|it| ("CUDA_PATH", it.root.clone().into())));
    for (name, value) in variables {
        // SAFETY: the caller promises that nothing else reads the environment.
        unsafe { std::env::set_var(name, value) };
    }
}

/// CubeCL's store of compiled kernels and tuning results, as this process uses it.
#[derive(Default)]
pub(crate) struct KernelCache {
    pub existed: bool,
    /// Whether `BURNMARK_UNTUNED=1` asks for the first kernel that works, as tests do.
    pub untuned: bool,
    #[cfg(feature = "gpu")]
    _compiling: Option<cubecl::dry_run::DryRun>,
}

impl KernelCache {
    #[cfg(not(feature = "gpu"))]
    pub fn open(_compile_only: bool) -> Result<Self> {
        Ok(Self::default())
    }

    #[cfg(feature = "gpu")]
    pub fn open(compile_only: bool) -> Result<Self> {
        use burnmark_ops::runtime;
        let untuned = is_untuned();
        let compiling = compile_only.then(|| runtime::compile_only(untuned));
        let cache = Self {
            _compiling: compiling.transpose()?,
            existed: runtime::use_kernel_cache(untuned),
            untuned,
        };
        if !compile_only {
            runtime::forget_shared_peaks(untuned);
        }
        Ok(cache)
    }
}

#[cfg(feature = "gpu")]
pub(super) fn is_untuned() -> bool {
    std::env::var_os("BURNMARK_UNTUNED").is_some_and(|value| value == "1")
}
