//! The few calls of the CUDA driver that the profiler, the sensors and the search for libraries need.

use libloading::Library;
use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    mem::ManuallyDrop,
    path::Path,
    ptr,
};

type Context = *mut c_void;

/// One GPU. Errors are in words, for a warning.
pub(super) struct Driver {
    /// Never unloaded: the driver leaves threads running.
    library: ManuallyDrop<Library>,
    device: c_int,
}

/// Calls a function of the driver, given its arguments with their types as cuda.h declares them.
macro_rules! call {
    ($driver:expr, $name:expr $(, $argument:expr => $type:ty)*) => {{
        let name: &str = $name;
        // SAFETY: each use states the function's signature, and passes pointers to live values.
        let status = unsafe {
            let function = $driver.library.get::<unsafe extern "C" fn($($type),*) -> c_int>(name);
            function.map(|function| function($($argument),*))
        };
        match status {
            Ok(0) => Ok(()),
            Ok(code) => Err(format!("{name} gave CUDA error {code}")),
            Err(_) => Err(format!("the CUDA driver has no {name}")),
        }
    }};
}

impl Driver {
    pub fn load(folder: &Path, ordinal: usize) -> Result<Self, String> {
        // SAFETY: the driver is made to be loaded this way, at any time.
        let library = unsafe { Library::new(folder.join("libcuda.so.1")) };
        let library = library.map_err(|_| "libcuda.so.1 was not found")?;
        let mut driver = Self {
            library: ManuallyDrop::new(library),
            device: 0,
        };
        let mut device = 0;
        call!(driver, "cuInit", 0 => c_uint)?;
        call!(driver, "cuDeviceGet", &mut device => *mut c_int, ordinal as c_int => c_int)?;
        driver.device = device;
        Ok(driver)
    }

    /// The name by which NVML knows this GPU, whatever `CUDA_VISIBLE_DEVICES` says.
    pub fn pci_bus_id(&self) -> Result<String, String> {
        let mut id = [0u8; 32];
        call!(self, "cuDeviceGetPCIBusId",
            id.as_mut_ptr().cast() => *mut c_char, id.len() as c_int => c_int, self.device => c_int)?;
        let id = CStr::from_bytes_until_nul(&id).map_err(|cause| cause.to_string())?;
        Ok(id.to_string_lossy().into_owned())
    }

    pub fn set_profiling(&self, on: bool) -> Result<(), String> {
        // The profiler acts on this thread's context, and Burn's is current on another thread.
        // It stays retained, so that stopping cannot find it gone.
        let mut context: Context = ptr::null_mut();
        call!(self, "cuDevicePrimaryCtxRetain", &mut context => *mut Context, self.device => c_int)?;
        call!(self, "cuCtxPushCurrent_v2", context => Context)?;
        let outcome = call!(
            self,
            if on {
                "cuProfilerStart"
            } else {
                "cuProfilerStop"
            }
        );
        outcome.and(call!(self, "cuCtxPopCurrent_v2", &mut context => *mut Context))
    }
}

/// The newest CUDA that the driver runs, or `None` without a driver.
pub fn driver_version() -> Option<[u32; 2]> {
    let mut version = 0;
    // SAFETY: the driver is made to be loaded this way. The signature is that of cuda.h, the call
    // needs no `cuInit`, and the pointer is valid for one int.
    let status = unsafe {
        let driver = ManuallyDrop::new(Library::new("libcuda.so.1").ok()?);
        let get = driver.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("cuDriverGetVersion");
        get.ok()?(&mut version)
    };
    (status == 0).then(|| [version / 1000, version % 1000 / 10].map(|part| part as u32))
}
