//! A backend's device, ready for use, and its limits.

#[cfg(feature = "cuda")]
use super::cuda;
#[cfg(feature = "wgpu")]
use super::wgpu;
use burn::tensor::Device;
use burnmark_core::{Error, Result, host, record};
use burnmark_ops::Precision;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    Auto,
    Cpu,
    Wgpu,
    Cuda,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Wgpu => "wgpu",
            Self::Cuda => "cuda",
        }
    }

    /// How many devices it has here; the error gives the remedy for having none.
    pub(super) fn count(self) -> Result<usize> {
        match self {
            Self::Auto | Self::Cpu => Ok(1),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => wgpu::adapters().map(|adapters| adapters.len()),
            #[cfg(feature = "cuda")]
            Self::Cuda => cuda::count(),
            #[cfg(not(all(feature = "wgpu", feature = "cuda")))]
            _ => Err(Error::unavailable(format!(
                "this build has no {} backend; build without --no-default-features, or use --backend cpu",
                self.name()
            ))),
        }
    }

    /// What `auto` stands for here. A software adapter runs only by name.
    fn resolved(self) -> Self {
        match self {
            Self::Auto if Self::Cuda.count().is_ok() => Self::Cuda,
            #[cfg(feature = "wgpu")]
            Self::Auto if wgpu::has_real_gpu() => Self::Wgpu,
            Self::Auto => Self::Cpu,
            named => named,
        }
    }
}

pub(crate) struct Opened {
    pub backend: Backend,
    /// Among the backend's devices.
    pub index: usize,
    pub device: Device,
    pub description: record::Device,
}

impl Opened {
    pub(super) fn new(backend: Backend, index: usize) -> Result<Self> {
        let count = backend.count()?;
        if index >= count {
            return Err(Error::unavailable(format!(
                "there is no --device {index}: {} has {count}, numbered from 0; see --list-devices",
                backend.name()
            )));
        }
        let (device, mut description) = match backend {
            #[cfg(feature = "wgpu")]
            Backend::Wgpu => wgpu::open(index)?,
            #[cfg(feature = "cuda")]
            Backend::Cuda => cuda::open(index),
            _ => open_cpu(),
        };
        description.backend = backend.name().into();
        Ok(Self {
            backend,
            index,
            device,
            description,
        })
    }

    /// A host's ranks take its GPUs in turn, from `first`. Also returns how many there are to take.
    pub fn for_rank(
        backend: Backend,
        first: usize,
        local_rank: usize,
    ) -> Result<(Self, Option<usize>)> {
        let backend = backend.resolved();
        let gpus = match backend {
            Backend::Auto | Backend::Cpu => None,
            #[cfg(feature = "wgpu")]
            Backend::Wgpu => Some(wgpu::count_like(first)?),
            _ => Some(backend.count()?.saturating_sub(first)),
        };
        let index = first + local_rank % gpus.unwrap_or(1).max(1);
        Ok((Self::new(backend, index)?, gpus))
    }

    pub fn precisions(&self) -> Vec<&'static str> {
        let supported = Precision::ALL
            .into_iter()
            .filter(|it| self.device.supports_dtype(it.dtype()));
        supported.map(Precision::name).collect()
    }

    pub fn require(&self, precision: Precision) -> Result<()> {
        let supported = self.precisions();
        if supported.contains(&precision.name()) {
            return Ok(());
        }
        Err(Error::unavailable(format!(
            "{} on {} cannot compute in {}; use --precision {}, or another --backend",
            self.backend.name(),
            self.description.name,
            precision.name(),
            supported.join(" or ")
        )))
    }

    /// The memory that tensors can take, where that is known.
    pub fn capacity_bytes(&self) -> Option<u64> {
        #[cfg(feature = "gpu")]
        if let Some(client) = self.client().filter(|_| !self.description.software) {
            return client.properties().memory.max_memory();
        }
        host::memory_bytes()
    }

    /// `None` on `cpu`, which has no such limit.
    pub fn largest_buffer_bytes(&self) -> Option<u64> {
        #[cfg(feature = "gpu")]
        if let Some(client) = self.client() {
            return Some(client.properties().memory.max_page_size);
        }
        None
    }

    pub fn lacks_headers(&self) -> bool {
        #[cfg(feature = "cuda")]
        if self.backend == Backend::Cuda {
            return cuda::toolkit().is_some_and(|toolkit| !toolkit.is_complete);
        }
        false
    }

    #[cfg(feature = "gpu")]
    pub(super) fn client(&self) -> Option<cubecl::client::Client> {
        burnmark_ops::runtime::client(&self.device)
    }

    /// The most that the backend's memory pools have held.
    pub fn peak_bytes(&self) -> Option<u64> {
        let reserved = self.device.memory_pool_usage()?.bytes_reserved;
        let pools = self.device.memory_pool_report().unwrap_or_default();
        let released = pools
            .iter()
            .map(|pool| pool.page_size * pool.pages_peak.saturating_sub(pool.pages));
        Some(reserved + released.sum::<u64>()).filter(|&bytes| bytes > 0)
    }
}

fn open_cpu() -> (Device, record::Device) {
    let description = record::Device {
        engine: "flex".into(),
        name: host::environment().cpu.unwrap_or_else(|| "CPU".into()),
        ..Default::default()
    };
    (Device::flex(), description)
}
