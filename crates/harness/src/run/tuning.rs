//! Lets a run on a GPU measure its operators' arms, and is the child process for the risky ones.

use super::context::Run;
use crate::devices::{Backend, KernelCache, Opened};
use burnmark_core::{Error, Result};
use burnmark_ops::{
    Implementation, Ops, Precision,
    arms::{self, Tuning},
};
use clap::ValueEnum;
use std::{
    env,
    process::{Command, ExitCode},
    sync::OnceLock,
    time::Duration,
};

/// In a child: the backend, the device's index and the precision.
const CHILD: &str = "BURNMARK_TRIAL_CHILD";
const BUDGET: Duration = Duration::from_secs(300);

/// Set in a program that has looked whether it is the child, and so can be started as one.
static CAN_BE_CHILD: OnceLock<()> = OnceLock::new();

pub(super) fn with_arms(run: &Run, cache: &KernelCache) -> Result<Ops> {
    let (ops, record) = (run.ops().clone(), run.record());
    let precision = ops.precision().name();
    let task = format!("{} {} {precision}", run.backend().name(), run.opened.index);
    let (build, child) = (&record.environment, CAN_BE_CHILD.get());
    let child = child.and_then(|()| env::current_exe().ok());
    // An arm that a planted error loses must not stay lost.
    let fault = burnmark_ops::faults::faulty_operator()?;
    let tuning = Tuning {
        circumstances: format!(
            "{:?} {:?} {:?} {:?} {precision} {fault:?}",
            record.device, build.burnmark_version, build.commit, build.burn_source
        ),
        tolerances: run.arithmetic().tolerances(),
        budget: budget()?,
        child: child.map(|program| {
            Box::new(move || {
                let mut command = Command::new(&program);
                // The archive's one executable goes by the name that it was started under.
                #[cfg(unix)]
                std::os::unix::process::CommandExt::arg0(
                    &mut command,
                    env::args_os().next().unwrap_or_default(),
                );
                command.env(CHILD, &task);
                command
            }) as _
        }),
    };
    // Tests skip Burn's tuning, and name a budget if they want ours.
    let measures = !cache.untuned || env::var_os("BURNMARK_TUNING_SECONDS").is_some();
    let forced = env::var_os("BURNMARK_ARMS").unwrap_or_default();
    ops.with_arms(measures.then_some(tuning), &forced.to_string_lossy())
}

fn budget() -> Result<Duration> {
    let Some(given) = env::var_os("BURNMARK_TUNING_SECONDS") else {
        return Ok(BUDGET);
    };
    let seconds = given.to_str().and_then(|it| it.trim().parse().ok());
    seconds.map(Duration::from_secs).ok_or_else(|| {
        Error::usage(format!(
            "BURNMARK_TUNING_SECONDS is {given:?}; give a whole number of seconds, or unset it"
        ))
    })
}

/// `None` unless this process is such a child.
pub(crate) fn serve_if_child() -> Option<ExitCode> {
    CAN_BE_CHILD.get_or_init(|| ());
    let task = env::var(CHILD).ok()?;
    Some(serve(&task).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn serve(task: &str) -> Option<()> {
    let [backend, index, precision] = Vec::from_iter(task.split(' ')).try_into().ok()?;
    let backend = Backend::from_str(backend, false).ok()?;
    let precision = Precision::ALL
        .into_iter()
        .find(|it| it.name() == precision)?;
    let cache = KernelCache::open(false).ok()?;
    let (opened, _) = Opened::for_rank(backend, index.parse().ok()?, 0).ok()?;
    if cache.untuned {
        burnmark_ops::runtime::skip_autotuning(&opened.device);
    }
    arms::serve(&Ops::new(&opened.device, Implementation::Tuned, precision)).ok()
}
