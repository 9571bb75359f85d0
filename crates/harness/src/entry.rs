//! A binary's life: parse, open the device, run, and leave a record and an exit code.

use crate::{
    Run,
    command_line::{self, Parsed, Rejection, settings},
    devices::{self, Opened},
    ranks::{self, Placement, ranks},
    run::Ledger,
    summary,
};
use burnmark_core::{Error, ErrorKind, Result};
use burnmark_ops::{parameters::device_failure, runtime};
use clap::Parser;
use serde::Serialize;
use std::{
    ffi::OsString,
    io::{self, Write},
    panic::{self, AssertUnwindSafe},
    process::ExitCode,
    sync::Mutex,
};

/// Burn's graphs are walked and dropped recursively.
const STACK_BYTES: usize = 64 << 20;

/// Runs `workload` with its own flags `F`, beside the flags that every binary has.
pub fn main<F: Parser + Serialize + Send>(workload: fn(F, &mut Run) -> Result<()>) -> ExitCode {
    silence_panics();
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // Without a desktop, the Mesa layer that this turns off prints a false error at each look
        // for adapters.
        // SAFETY: this is the first thing that a binary does, so no other thread exists yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    main_with(std::env::args_os(), workload).into()
}

/// [`main`] for given arguments, the first of which is the program's name. Returns the exit code.
pub fn main_with<F: Parser + Serialize + Send>(
    arguments: impl IntoIterator<Item = impl Into<OsString>>,
    workload: fn(F, &mut Run) -> Result<()>,
) -> u8 {
    let joined = ranks::join();
    let result = match command_line::parse(arguments.into_iter().map(Into::into).collect()) {
        Ok(parsed) => joined.and_then(|()| without_panics(|| start(parsed, workload))),
        Err(Rejection::Config(error)) => Err(error),
        Err(Rejection::Clap(error)) => {
            if ranks().is_first() {
                error.print().ok();
            }
            ranks().leave(Ok(()), report).ok();
            return error.exit_code() as u8;
        }
    };
    let result = ranks().leave(result, report);
    result.map_or_else(|error| error.kind.exit_code(), |()| 0)
}

fn report(error: &Error) {
    let label = if error.kind == ErrorKind::Interrupted {
        ""
    } else {
        "error: "
    };
    eprintln!("{label}{error}");
}

fn start<F: Parser + Serialize + Send>(
    mut parsed: Parsed<F>,
    workload: fn(F, &mut Run) -> Result<()>,
) -> Result<()> {
    if let Some(shell) = parsed.common.completions {
        let mut script = Vec::new();
        clap_complete::generate(
            shell,
            &mut command_line::command::<F>(),
            parsed.workload,
            &mut script,
        );
        return print(&String::from_utf8_lossy(&script));
    }
    let placement = Placement::find()?;
    if !parsed.given.contains("threads") {
        parsed.common.threads = placement.threads();
    }
    // The run itself takes one of the pool's threads, so that parallel loops wake one thread less.
    let threads = parsed.common.threads;
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .stack_size(STACK_BYTES)
        .build();
    let pool = pool.map_err(|cause| {
        Error::usage(format!(
            "cannot start {threads} threads ({cause}); lower --threads"
        ))
    })?;
    pool.install(|| execute(parsed, &placement, workload))
}

fn execute<F: Serialize>(
    parsed: Parsed<F>,
    placement: &Placement,
    workload: fn(F, &mut Run) -> Result<()>,
) -> Result<()> {
    let Parsed {
        workload: name,
        common,
        own,
        given,
    } = parsed;
    let untuned = devices::is_untuned();
    let cache_existed = runtime::use_kernel_cache(untuned);
    if common.list_devices {
        return print(&devices::listing(common.json, common.peaks));
    }
    let mut settings = settings::of(&common);
    settings.extend(settings::of(&own));
    // Of the workloads, those that train a model have this setting.
    if ranks().are_several() && !settings.contains_key("compress") {
        return Err(Error::usage(format!(
            "{name} trains no model, so it runs as one process; leave out mpirun"
        )));
    }
    let mut ledger = Ledger::open(&name, &common, settings)?;
    let result = without_panics(|| {
        ranks().wait_for_all()?;
        let (opened, gpus) =
            Opened::for_rank(common.backend, common.device, placement.local_index)?;
        let mut run = Run::start(&mut ledger, &common, given, opened)?;
        run.note_kernel_cache(cache_existed, untuned);
        for warning in placement.warnings(common.threads, gpus) {
            run.warn(warning);
        }
        workload(own, &mut run)?;
        run.conclude()?;
        ranks().wait_for_all()
    });
    let mut result = ledger.close(result);
    if common.is_traced() && common.export.is_none() {
        result = result.and_then(|()| ledger.merge_traces());
    }
    if common.export.is_some() {
        return result;
    }
    if common.json {
        print(&ledger.record.to_json())?;
    } else if result.is_ok() {
        print(&summary::render(&ledger.record, &ledger.folder))?;
    }
    result
}

fn print(text: &str) -> Result<()> {
    if !ranks().is_first() {
        return Ok(());
    }
    match io::stdout().write_all(text.as_bytes()) {
        // As when piped into `head`.
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(|cause| Error::output("standard output".as_ref(), cause)),
    }
}

/// The last two panics: a backend's thread often fails first, and ours only on finding it gone.
static PANICS: Mutex<[Option<String>; 2]> = Mutex::new([None, None]);

/// Burn reports many failures by panicking. `BURNMARK_BACKTRACE=1` shows where.
fn silence_panics() {
    if std::env::var_os("BURNMARK_BACKTRACE").is_some() {
        return;
    }
    panic::set_hook(Box::new(|info| {
        if let Ok(mut panics) = PANICS.lock() {
            *panics = [panics[1].take(), info.payload_as_str().map(String::from)];
        }
    }));
}

fn without_panics(body: impl FnOnce() -> Result<()>) -> Result<()> {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        let panics = PANICS
            .lock()
            .map(|panics| panics.clone())
            .unwrap_or_default();
        let causes: Vec<_> = panics.into_iter().flatten().collect();
        let mut error = device_failure(causes.join("; then "));
        if error.kind == ErrorKind::Internal {
            error.message += "; run again with BURNMARK_BACKTRACE=1 to see where";
        }
        Err(error)
    })
}
