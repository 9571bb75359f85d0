//! A binary's life: parse, open the device, run, and leave a record and an exit code.

use crate::{
    command_line::{self, Parsed, Rejection, settings},
    devices::{self, KernelCache, Opened},
    ranks::{self, Placement, Ranks},
    recorder::Recorder,
    run::Run,
    summary,
};
use burnmark_core::{About, Error, ErrorKind, Result, record::Record, terminal};
use burnmark_ops::parameters::device_failure;
use clap::{Command, Parser};
use serde::Serialize;
use std::{
    ffi::OsString,
    io::{self, Write},
    panic::{self, AssertUnwindSafe},
    process::ExitCode,
    sync::Mutex,
    thread,
};

/// Burn's graphs are walked and dropped recursively.
const STACK_BYTES: usize = 64 << 20;

/// A workload's own code, given its flags.
type Body<F> = fn(F, &mut Run) -> Result<()>;

/// Runs `workload` with its own flags `F`, beside the flags that every binary has.
/// It must be the first thing that the program does.
pub fn main_as<F: Parser + Serialize + Send>(about: About, workload: Body<F>) -> ExitCode {
    as_process(F::command(), Some(about), workload)
}

/// [`main_as`], for a workload that does not say who it is.
pub fn main<F: Parser + Serialize + Send>(workload: Body<F>) -> ExitCode {
    as_process(F::command(), None, workload)
}

/// [`main`] for given arguments, the first of which is the program's name. Returns the exit code.
pub fn main_with<F: Parser + Serialize + Send>(
    arguments: impl IntoIterator<Item = impl Into<OsString>>,
    workload: Body<F>,
) -> u8 {
    let arguments = arguments.into_iter().map(Into::into).collect();
    exit_code(&F::command(), arguments, None, workload)
}

pub(crate) fn as_process<F: Parser + Serialize + Send>(
    own: Command,
    about: Option<About>,
    workload: impl FnOnce(F, &mut Run) -> Result<()> + Send,
) -> ExitCode {
    silence_panics();
    // SAFETY: this is the first thing that a binary does, so no other thread exists yet.
    unsafe {
        devices::prepare_environment();
        crate::recorder::allocator::keep_freed_memory();
    }
    #[cfg(feature = "gpu")]
    if let Some(code) = crate::run::tuning::serve_if_child() {
        return code;
    }
    exit_code(&own, std::env::args_os().collect(), about, workload).into()
}

fn exit_code<F: Parser + Serialize + Send>(
    own: &Command,
    arguments: Vec<OsString>,
    about: Option<About>,
    workload: impl FnOnce(F, &mut Run) -> Result<()> + Send,
) -> u8 {
    let joined = ranks::join();
    let ranks = joined.clone().unwrap_or_else(|_| Ranks::alone());
    let result = match command_line::parse(own, arguments) {
        Ok(parsed) => {
            joined.and_then(|_| without_panics(|| start(own, parsed, about, &ranks, workload)))
        }
        Err(Rejection::Ours(error)) => Err(error),
        Err(Rejection::Clap(error)) => {
            if ranks.is_first() {
                error.print().ok();
            }
            ranks.leave(Ok(()), report).ok();
            return error.exit_code() as u8;
        }
    };
    let result = ranks.leave(result, report);
    result.map_or_else(|error| error.kind.exit_code(), |()| 0)
}

fn report(error: &Error) {
    match error.kind {
        ErrorKind::Interrupted => terminal::tell(error),
        _ => terminal::tell(format_args!("error: {error}")),
    }
}

fn start<F: Parser + Serialize + Send>(
    own: &Command,
    mut parsed: Parsed<F>,
    about: Option<About>,
    ranks: &Ranks,
    workload: impl FnOnce(F, &mut Run) -> Result<()> + Send,
) -> Result<()> {
    let mut record = Record {
        workload: parsed.workload.clone(),
        about,
        ..Record::default()
    };
    if let Some(shell) = parsed.common.completions {
        let (mut script, mut command) = (Vec::new(), command_line::command(own));
        clap_complete::generate(shell, &mut command, parsed.workload, &mut script);
        return print(&String::from_utf8_lossy(&script), ranks);
    }
    if parsed.common.describe {
        return print(&format!("{:#}\n", serde_json::json!(record.about())), ranks);
    }
    let placement = Placement::find(ranks)?;
    if !parsed.given.contains("threads") {
        parsed.common.threads = placement.threads();
    }
    record.settings = settings::of(&parsed.common)?;
    record.settings.extend(settings::of(&parsed.own)?);
    if parsed.common.is_int8 {
        record
            .settings
            .insert("precision".into(), command_line::INT8.into());
    }
    in_pool(parsed.common.threads, || {
        execute(parsed, record, ranks, &placement, workload)
    })
}

/// The run itself takes one of the pool's threads, so that parallel loops wake one thread less.
fn in_pool(threads: usize, body: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    let mut handles = Vec::new();
    let builder = rayon::ThreadPoolBuilder::new().num_threads(threads);
    let pool = builder.spawn_handler(|worker| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn(|| worker.run()).map(|it| handles.push(it))
    });
    let result = match pool.build() {
        Ok(pool) => without_panics(|| pool.install(body)),
        Err(cause) => Err(Error::usage(format!(
            "cannot start {threads} threads ({cause}); lower --threads"
        ))),
    };
    // A thread that has looked for GPUs runs Mesa's EGL destructors as it ends. Were the process
    // to exit meanwhile, both would free the same memory.
    handles.into_iter().for_each(|handle| drop(handle.join()));
    result
}

fn execute<F>(
    parsed: Parsed<F>,
    record: Record,
    ranks: &Ranks,
    placement: &Placement,
    workload: impl FnOnce(F, &mut Run) -> Result<()> + Send,
) -> Result<()> {
    let common = &parsed.common;
    let cache = KernelCache::open(common.compile_only)?;
    if common.list_devices {
        return print(&devices::listing(common.json, common.peaks), ranks);
    }
    if !record.about().trains {
        ranks.require_alone(&record.workload)?;
    }
    let mut recorder = Recorder::open(record, common, ranks)?;
    let result = without_panics(|| {
        ranks.wait_for_all()?;
        let (opened, gpus) =
            Opened::for_rank(common.backend, common.device, placement.local_index)?;
        let mut run = Run::start(&mut recorder, common, parsed.given, opened, &cache, ranks)?;
        if common.compile_only && run.ops().on_cpu() {
            return Ok(());
        }
        for warning in placement.warnings(common.threads, gpus) {
            run.warn(warning);
        }
        workload(parsed.own, &mut run)?;
        run.conclude()?;
        ranks.wait_for_all()
    });
    let mut result = recorder.close(result);
    if !common.leaves_record() {
        return result;
    }
    if common.is_traced() {
        result = result.and_then(|()| recorder.merge_traces(ranks));
    }
    if common.json {
        print(&recorder.record.to_json(), ranks)?;
    } else if result.is_ok() {
        print(&summary::render(&recorder.record, &recorder.folder), ranks)?;
    }
    result
}

fn print(text: &str, ranks: &Ranks) -> Result<()> {
    if !ranks.is_first() {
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
