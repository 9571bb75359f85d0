//! What the operating system says about this machine and this process.

use crate::record::Environment;
use std::path::PathBuf;
use sysinfo::{
    CpuRefreshKind, MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System,
};

/// The machine's part of a record's environment.
pub fn environment() -> Environment {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let brand = system.cpus().first().map(|cpu| cpu.brand().trim());
    Environment {
        cpu: brand.filter(|brand| !brand.is_empty()).map(String::from),
        cores: Some(cores() as u32),
        memory_bytes: memory_bytes(),
        os: System::long_os_version(),
        architecture: Some(std::env::consts::ARCH.into()),
        burnmark_version: Some(env!("CARGO_PKG_VERSION").into()),
        ..Environment::default()
    }
}

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Which cores this process is bound to, in any form; empty where the system does not say.
pub fn allowed_cores() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let list = status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    list.unwrap_or_default().into()
}

/// The machine's name, which must stay out of records.
pub fn name() -> String {
    System::host_name().unwrap_or_default()
}

/// Physical memory, or the container's limit where that is lower.
pub fn memory_bytes() -> Option<u64> {
    let ram = MemoryRefreshKind::nothing().with_ram();
    let system = System::new_with_specifics(RefreshKind::nothing().with_memory(ram));
    let physical = Some(system.total_memory()).filter(|&bytes| bytes > 0)?;
    let limit = system.cgroup_limits().map(|limits| limits.total_memory);
    Some(physical.min(limit.unwrap_or(physical)))
}

/// The most memory that this process may take, and the words that lead up to that figure.
pub fn memory_limit() -> Option<(u64, &'static str)> {
    let of_process = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: the pointer is valid for one `rlimit`, which a failure leaves as it is.
        unsafe { libc::getrlimit(resource, &mut limit) };
        (limit.rlim_cur, "`ulimit` allows this process")
    });
    let of_group = control_group_bytes().map(|bytes| (bytes, "this container or job is allowed"));
    let limits = [(memory_bytes()?, "this machine has")].into_iter();
    (limits.chain(of_group).chain(of_process)).min_by_key(|limit| limit.0)
}

/// The lowest limit of this process's control group and those above it, as Slurm and systemd set.
fn control_group_bytes() -> Option<u64> {
    let (mut system, id) = (System::new(), sysinfo::get_current_pid().ok()?);
    let nothing = ProcessRefreshKind::nothing();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, nothing);
    Some(system.process(id)?.cgroup_limits()?.total_memory)
}

/// This process's resident size now.
pub fn resident_bytes() -> Option<u64> {
    // Far quicker than the portable way, which matters between a step's phases.
    if let Ok(sizes) = std::fs::read_to_string("/proc/self/statm") {
        let pages: u64 = sizes.split(' ').nth(1)?.parse().ok()?;
        // SAFETY: it reads a constant of the system.
        return Some(pages * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64);
    }
    let (mut system, id) = (System::new(), sysinfo::get_current_pid().ok()?);
    system.refresh_processes(ProcessesToUpdate::Some(&[id]), false);
    Some(system.process(id)?.memory())
}

/// The largest resident size that this process has had.
pub fn peak_resident_bytes() -> Option<u64> {
    // On Linux, getrusage would include the peak of the process that started this one.
    if let Ok(status) = std::fs::read_to_string("/proc/self/status") {
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?;
        let kibibytes: u64 = line.split_whitespace().next()?.parse().ok()?;
        return Some(kibibytes * 1024);
    }
    let mut usage = std::mem::MaybeUninit::<libc::rusage>::uninit();
    // SAFETY: the pointer is valid for one `rusage`, which the call fills when it returns 0.
    let usage = unsafe {
        (libc::getrusage(libc::RUSAGE_SELF, usage.as_mut_ptr()) == 0).then(|| usage.assume_init())
    }?;
    cfg!(target_os = "macos").then_some(usage.ru_maxrss as u64)
}

/// Where Burnmark keeps compiled kernels and the twins' Python environment.
pub fn cache_folder() -> PathBuf {
    let configured = std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
    let base = configured.map(PathBuf::from);
    let base = base.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    base.unwrap_or_else(std::env::temp_dir).join("burnmark")
}

/// The folder that `BURNMARK_KERNEL_CACHE` names, if it does.
pub fn named_kernel_cache() -> Option<PathBuf> {
    let named = std::env::var_os("BURNMARK_KERNEL_CACHE").filter(|path| !path.is_empty());
    named.map(PathBuf::from)
}
