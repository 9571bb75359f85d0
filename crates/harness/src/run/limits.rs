//! Refuses work that plainly cannot fit, before any of it is done.

use super::context::Run;
use burnmark_core::{Error, ErrorKind, Result, host, units};
use burnmark_ops::Implementation;

impl Run<'_> {
    /// Refuses work whose tensors need at least `bytes`, if the device has less.
    pub fn require_device_memory(&self, bytes: f64, remedy: &str) -> Result<()> {
        let device = &self.opened.description;
        if self.ops().on_cpu() || device.software {
            return self.require_host_memory(bytes, remedy);
        }
        let (holder, capacity) = (format!("{} has", device.name), self.opened.capacity_bytes());
        require_memory(bytes, capacity.map(|it| (it, holder.as_str())), remedy)
    }

    /// Refuses work that needs at least `bytes` on the host, if this process may not have as much.
    pub fn require_host_memory(&self, bytes: f64, remedy: &str) -> Result<()> {
        require_memory(bytes, host::memory_limit(), remedy)
    }

    /// Refuses one tensor of this many `values`, in the run's precision, where a GPU cannot hold it
    /// in one buffer or our kernels cannot index it.
    pub fn require_tensor(&self, values: f64, remedy: &str) -> Result<()> {
        let Some(limit) = self.opened.largest_buffer_bytes() else {
            return Ok(());
        };
        let bytes = values * self.flags.precision.dtype().size() as f64;
        let is_ours = self.flags.implementation == Implementation::Tuned;
        let cause = if is_ours && values > f64::from(u32::MAX) {
            let (values, most) = (units::count(values as u64), units::count(u32::MAX.into()));
            format!("a tensor of {values} values, and our GPU kernels index at most {most}")
        } else if bytes > limit as f64 {
            let (bytes, limit) = (units::bytes(bytes), units::bytes(limit as f64));
            let device = &self.opened.description.name;
            format!("a tensor of {bytes}, and the limit for one buffer on {device} is {limit}")
        } else {
            return Ok(());
        };
        Err(Error::unavailable(format!("this needs {cause}; {remedy}")))
    }
}

fn require_memory(needed: f64, limit: Option<(u64, &str)>, remedy: &str) -> Result<()> {
    match limit {
        Some((capacity, holder)) if needed > capacity as f64 => Err(Error::new(
            ErrorKind::OutOfMemory,
            format!(
                "this needs at least {} of memory and {holder} {}; {remedy}",
                units::bytes(needed),
                units::bytes(capacity as f64)
            ),
        )),
        _ => Ok(()),
    }
}
