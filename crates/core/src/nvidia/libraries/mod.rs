//! Products by cuBLASLt and convolutions by cuDNN, on plain addresses in a card's memory.

/// Declares a struct of C functions, each of which gives a status that is 0 for success, and of
/// methods that turn any other status into words.
macro_rules! functions {
    ($table:ident: $($method:ident = $symbol:ident($($argument:ident: $type:ty),*);)*) => {
        struct $table {
            $($method: unsafe extern "C" fn($($type),*) -> std::ffi::c_int,)*
        }

        #[allow(clippy::too_many_arguments)]
        impl $table {
            fn load(path: &std::path::Path) -> Outcome<&'static Self> {
                let failure = |cause: libloading::Error| {
                    let source = std::error::Error::source(&cause);
                    format!("{} did not load: {}", path.display(), source.unwrap_or(&cause))
                };
                // SAFETY: NVIDIA's libraries are made to be loaded this way, and each use of this
                // macro states the signatures of their headers. None is ever unloaded.
                unsafe {
                    let library = libloading::Library::new(path).map_err(failure)?;
                    let library = std::mem::ManuallyDrop::new(library);
                    Ok(Box::leak(Box::new(Self {
                        $($method: *library.get(stringify!($symbol)).map_err(failure)?,)*
                    })))
                }
            }

            $(unsafe fn $method(&self, $($argument: $type),*) -> Outcome {
                // SAFETY: the caller keeps the contract of the C function.
                match unsafe { (self.$method)($($argument),*) } {
                    0 => Ok(()),
                    status => Err(format!("{} gave status {status}", stringify!($symbol))),
                }
            })*
        }
    };
}

mod cublas_lt;
mod cudnn;
mod stream;

pub use cublas_lt::{Epilogue, Factor, Product};
pub use cudnn::{Convolution, Pass};

use super::{driver_version, toolkit};
use cublas_lt::CublasLt;
use cudnn::Cudnn;
use std::{
    collections::HashMap,
    ffi::c_void,
    path::{Path, PathBuf},
    sync::OnceLock,
};
use stream::{Memory, Stream};

/// Errors are in words, for the record.
type Outcome<T = ()> = Result<T, String>;
type Pointer = *mut c_void;

/// How many of a library's proposals for a task are timed.
const CANDIDATES: usize = 8;
const ROUNDS: usize = 2;
const LAUNCHES_IN_A_ROUND: usize = 3;
/// A proposal must take less than this share of the time of one that the library ranks higher.
const CLEARLY_FASTER: f32 = 0.98;
/// No kernel gains from a greater one, in bytes.
const BEST_ALIGNMENT: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    CublasLt,
    Cudnn,
}

impl Library {
    /// Its file, if there is one that suits this machine's driver. The file is not loaded.
    pub fn find(self) -> Outcome<&'static Path> {
        static FOUND: [OnceLock<Option<PathBuf>>; 2] = [const { OnceLock::new() }; 2];
        let search = || toolkit::find_library(&self.files(driver_version()?[0]));
        FOUND[self as usize]
            .get_or_init(search)
            .as_deref()
            .ok_or_else(|| {
                let name = match self {
                    Self::CublasLt => "cuBLASLt",
                    Self::Cudnn => "cuDNN 9",
                };
                format!("{name} was not found; install PyTorch, or put it on LD_LIBRARY_PATH")
            })
    }

    /// Its names, best first, under a driver for this major version of CUDA.
    pub(super) fn files(self, driver: u32) -> Vec<String> {
        match self {
            // The versions whose headers the calls here were held to.
            Self::CublasLt => ((12..=driver.min(13)).rev())
                .map(|major| format!("libcublasLt.so.{major}"))
                .collect(),
            Self::Cudnn => vec!["libcudnn.so.9".into()],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Float {
    /// Products of these may run as TF32, as Burn's and the twins' may.
    F32,
    F16,
    Bf16,
}

/// Sums are in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// At the addresses of the left factor, the right one, the output and any bias.
    Product(Product),
    /// At the addresses of the maps, the filters and the output, or of their gradients.
    Convolution(Convolution, Pass),
}

/// One way to do a task.
trait Plan {
    fn workspace_bytes(&self) -> usize;

    /// # Safety
    /// As for [`Libraries::run`], and `workspace` has room for [`Plan::workspace_bytes`].
    unsafe fn launch(&self, addresses: &[u64], workspace: u64) -> Outcome;
}

/// The libraries on one card. Each is loaded by its first task.
pub struct Libraries {
    stream: Stream,
    cublas_lt: Option<CublasLt>,
    cudnn: Option<Cudnn>,
    /// By task and alignment.
    plans: HashMap<(Task, u64), Box<dyn Plan>>,
    /// All plans share it, since one stream runs them in turn.
    workspace: Memory,
}

// SAFETY: the handles may pass between threads if they are used by one at a time, which `&mut self`
// ensures, and every shared part of a plan is owned from within this value.
unsafe impl Send for Libraries {}

impl Libraries {
    /// On the card with this CUDA ordinal.
    pub fn open(ordinal: usize) -> Outcome<Self> {
        let stream = Stream::open(ordinal)?;
        Ok(Self {
            workspace: stream.allocate(0)?,
            stream,
            cublas_lt: None,
            cudnn: None,
            plans: HashMap::new(),
        })
    }

    /// Queues the tasks after all that the card's primary context has been given, and before all
    /// that it will be given. The host waits only at a new task, whose candidates are timed.
    ///
    /// # Safety
    /// Each address is that of an array of the task's shape in that context, no output overlaps
    /// another array, and no stream of the context is being recorded into a graph.
    pub unsafe fn run(&mut self, tasks: &[(Task, Vec<u64>)]) -> Outcome {
        let stream = self.stream;
        stream.in_order(|| {
            for (task, addresses) in tasks {
                let bits = addresses.iter().fold(BEST_ALIGNMENT, |bits, at| bits | at);
                let key = (*task, 1 << bits.trailing_zeros());
                if !self.plans.contains_key(&key) {
                    let candidates = self.candidates(key, addresses)?;
                    // SAFETY: the caller vouches for the addresses.
                    let plan = unsafe { self.fastest(candidates, addresses) }?;
                    if plan.workspace_bytes() > self.workspace.bytes {
                        self.workspace = stream.allocate(plan.workspace_bytes())?;
                    }
                    self.plans.insert(key, plan);
                }
                // SAFETY: as above, and the workspace has only grown since the plan was chosen.
                unsafe { self.plans[&key].launch(addresses, self.workspace.address) }?;
            }
            Ok(())
        })
    }

    fn candidates(
        &mut self,
        (task, alignment): (Task, u64),
        addresses: &[u64],
    ) -> Outcome<Vec<Box<dyn Plan>>> {
        let stream = self.stream.handle;
        match task {
            Task::Product(product) => {
                let open = || CublasLt::open(Library::CublasLt.find()?, stream);
                let library = self.cublas_lt.map_or_else(open, Ok)?;
                (self.cublas_lt.insert(library)).plans(&product, alignment, addresses)
            }
            Task::Convolution(convolution, pass) => {
                let open = || Cudnn::open(Library::Cudnn.find()?, stream);
                let library = self.cudnn.map_or_else(open, Ok)?;
                (self.cudnn.insert(library)).plans(&convolution, pass, alignment)
            }
        }
    }

    /// A candidate that finds no room, or refuses to run, is passed over. Running one again and
    /// again does no harm, since no task reads its output.
    ///
    /// # Safety
    /// As for [`Libraries::run`].
    unsafe fn fastest(
        &self,
        candidates: Vec<Box<dyn Plan>>,
        addresses: &[u64],
    ) -> Outcome<Box<dyn Plan>> {
        let mut workspace = self.stream.allocate(0)?;
        let mut refusal = "the library has no kernel for this shape".to_owned();
        let mut timed = Vec::new();
        for plan in candidates {
            let mut warm_up = || {
                if plan.workspace_bytes() > workspace.bytes {
                    workspace = self.stream.allocate(plan.workspace_bytes())?;
                }
                // SAFETY: the caller vouches for the addresses, and the workspace has room.
                unsafe { plan.launch(addresses, workspace.address) }
            };
            match warm_up() {
                Ok(()) => timed.push((plan, f32::INFINITY)),
                Err(cause) => refusal = cause,
            }
        }
        // In rounds, so that a clock that is still rising favours no candidate.
        for _ in 0..ROUNDS {
            for (plan, least) in &mut timed {
                // SAFETY: as for the first launch.
                let launch = |_| unsafe { plan.launch(addresses, workspace.address) };
                let round = || (0..LAUNCHES_IN_A_ROUND).try_for_each(launch);
                *least = least.min(self.stream.milliseconds_of(round)?);
            }
        }
        let best =
            (timed.into_iter()).reduce(|best, next| match next.1 < best.1 * CLEARLY_FASTER {
                true => next,
                false => best,
            });
        Ok(best.ok_or(refusal)?.0)
    }
}

/// The real libraries, which PyTorch brings, can describe a task without a card.
#[cfg(test)]
fn real(library: Library) -> Option<PathBuf> {
    let found = toolkit::find_library(&library.files(u32::MAX));
    if found.is_none() {
        crate::testing::skip(&format!("{library:?} is not installed"));
    }
    found
}
