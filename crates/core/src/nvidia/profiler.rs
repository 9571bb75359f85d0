//! The CUDA profiler's start and stop, and NVTX ranges.

use super::driver::Driver;
use crate::{
    Result,
    events::{Event, Listener},
    logs::{StepRange, Window},
    record::{Record, Warning},
};
use libloading::Library;
use std::{
    env,
    ffi::{CString, c_char, c_int},
    mem::ManuallyDrop,
    path::{Path, PathBuf},
    time::Duration,
};

/// The library's name in recent toolkits, and in older ones.
const NVTX_LIBRARIES: [&str; 2] = ["libnvtx3interop.so.1", "libnvToolsExt.so.1"];

/// Tells Nsight to record a range of steps, and names each of them.
pub struct Profiler {
    window: Window,
    /// The error says in words why there is none.
    driver: Result<Driver, String>,
    ranges: Option<Ranges>,
    /// Elsewhere, the libraries' absence needs no word.
    on_cuda: bool,
    is_recording: bool,
    is_in_step: bool,
}

impl Profiler {
    /// `cuda_ordinal` is the run's GPU, if its backend is `cuda`.
    pub fn load(folder: &Path, steps: StepRange, cuda_ordinal: Option<usize>) -> Self {
        Self {
            window: Window::new(steps),
            driver: Driver::load(folder, cuda_ordinal.unwrap_or(0)),
            ranges: Ranges::load(folder),
            on_cuda: cuda_ordinal.is_some(),
            is_recording: false,
            is_in_step: false,
        }
    }
}

impl Listener for Profiler {
    fn on(&mut self, _: Duration, event: Event<'_>) -> Result<()> {
        // Whatever follows a step's start is its end, or its failure.
        if let Some(ranges) = self.ranges.filter(|_| std::mem::take(&mut self.is_in_step)) {
            ranges.pop();
        }
        self.window.follow(event);
        if self.is_recording != self.window.is_open() {
            self.is_recording = self.window.is_open();
            if let Ok(driver) = &self.driver
                && let Err(cause) = driver.set_profiling(self.is_recording)
            {
                self.driver = Err(cause);
            }
        }
        if let Event::StepStarting {
            measurement,
            number,
        } = event
            && let Some(ranges) = self.ranges.filter(|_| self.is_recording)
        {
            ranges.push(&format!("{measurement} step {number}"));
            self.is_in_step = true;
        }
        Ok(())
    }

    fn amend(&mut self, record: &mut Record) {
        record.warnings.extend(self.window.misses());
        if !self.on_cuda {
            return;
        }
        if let Err(cause) = &self.driver {
            record.warnings.push(Warning::new(
                format!("the CUDA profiler could not be controlled: {cause}"),
                "profile the whole run, without --capture-range",
            ));
        }
        if self.ranges.is_none() {
            record.warnings.push(Warning::new(
                "steps have no NVTX ranges, as the library was not found",
                format!("put {} on LD_LIBRARY_PATH", NVTX_LIBRARIES.join(" or ")),
            ));
        }
    }
}

/// NVTX's stack of named ranges on the calling thread.
#[derive(Clone, Copy)]
struct Ranges {
    push: unsafe extern "C" fn(*const c_char) -> c_int,
    pop: unsafe extern "C" fn() -> c_int,
}

impl Ranges {
    /// Looks in `folder`, then in the toolkit under `CUDA_PATH`.
    fn load(folder: &Path) -> Option<Self> {
        let toolkit = env::var_os("CUDA_PATH").map_or("/usr/local/cuda".into(), PathBuf::from);
        let folders = [
            folder.to_owned(),
            toolkit.join("lib64"),
            toolkit.join("lib"),
        ];
        let mut paths = (folders.iter()).flat_map(|at| NVTX_LIBRARIES.map(|name| at.join(name)));
        // SAFETY: NVTX does nothing when it is loaded. The signatures are nvToolsExt.h's, and the
        // pointers stay valid because the library is never unloaded.
        paths.find_map(|path| unsafe {
            let library = ManuallyDrop::new(Library::new(path).ok()?);
            Some(Self {
                push: *library.get("nvtxRangePushA").ok()?,
                pop: *library.get("nvtxRangePop").ok()?,
            })
        })
    }

    fn push(self, name: &str) {
        let name = CString::new(name).unwrap_or_default();
        // SAFETY: the string is terminated, and NVTX copies it.
        unsafe { (self.push)(name.as_ptr()) };
    }

    fn pop(self) {
        // SAFETY: it takes no argument, and an empty stack only makes it return an error.
        unsafe { (self.pop)() };
    }
}
