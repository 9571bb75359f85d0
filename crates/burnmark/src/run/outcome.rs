//! Turning whatever became of a process into a record that says so.

use super::process::Ending;
use crate::{
    flags::{BACKEND, IMPLEMENTATION},
    suite::PlannedCell,
    twins, units,
};
use burnmark_core::{
    About, ErrorKind, Result, files, host,
    record::{self, Failure, Record, Status, SuiteRun},
};
use serde_json::{Value, json};
use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::ExitStatus,
    time::Duration,
};

/// Why a run has no result.
#[derive(Clone, Debug)]
pub struct Fault {
    pub status: Status,
    pub failure: Failure,
}

impl Fault {
    fn new(status: Status, kind: &str, message: impl AsRef<str>) -> Self {
        let failure = Failure {
            kind: kind.to_owned(),
            message: without_absolute_paths(message.as_ref()),
        };
        Self { status, failure }
    }

    fn failed(kind: &str, message: String) -> Self {
        Self::new(Status::Failed, kind, message)
    }

    pub fn unavailable(message: impl AsRef<str>) -> Self {
        Self::new(Status::Unavailable, ErrorKind::Unavailable.name(), message)
    }

    pub fn out_of_budget() -> Self {
        let message = "the time budget ended first; run the suite again into the same --out";
        Self::new(Status::Interrupted, "budget", message)
    }

    /// What an ending and the log say, for a process that left no finished record.
    pub fn of(ending: Ending, limit: Duration, log: &Path) -> Self {
        match ending {
            Ending::Interrupted => Self::new(
                Status::Interrupted,
                ErrorKind::Interrupted.name(),
                "interrupted; run the suite again into the same --out",
            ),
            Ending::TimedOut => Self::new(
                Status::Timeout,
                "timeout",
                format!(
                    "stopped at its time limit of {}; raise it with --set time-limit=..., or \
                     choose a smaller shape",
                    units::duration(limit)
                ),
            ),
            Ending::Exited(status) => Self::of_exit(status, &last_words(log)),
        }
    }

    fn of_exit(status: ExitStatus, said: &str) -> Self {
        let lacked_memory = ["memory allocation of", "out of memory", "MemoryError"];
        let no_memory = |cause: &str| {
            let message = format!("{cause}; lower the batch size or the shape");
            Self::failed(ErrorKind::OutOfMemory.name(), message)
        };
        match (status.code(), status.signal()) {
            (_, Some(libc::SIGKILL)) => no_memory("killed, most likely for lack of memory"),
            (Some(2), _) => Self::failed(
                ErrorKind::Usage.name(),
                format!("{said}; check the suite against the workload's --help"),
            ),
            (Some(3), _) => Self::unavailable(said),
            _ if said.starts_with("ModuleNotFoundError") => {
                Self::unavailable(format!("{said}: {}", twins::not_installed()))
            }
            _ if lacked_memory.iter().any(|words| said.contains(words)) => no_memory(said),
            _ => Self::failed(
                "crash",
                format!(
                    "ended without a result ({status}){}{said}; read the log beside its folder, \
                     and try again with --retry-failed",
                    if said.is_empty() { "" } else { ": " }
                ),
            ),
        }
    }
}

/// The line of a log that best says what went wrong: the last `error:`, else the last of all.
fn last_words(log: &Path) -> String {
    const TAIL_BYTES: u64 = 16 << 10;
    let mut tail = Vec::new();
    let read = File::open(log).and_then(|mut file| {
        let start = file.metadata()?.len().saturating_sub(TAIL_BYTES);
        file.seek(SeekFrom::Start(start))?;
        file.read_to_end(&mut tail)
    });
    if let Err(cause) = read {
        return format!("its log is unreadable ({cause})");
    }
    let text = String::from_utf8_lossy(&tail);
    let lines = text.lines().map(str::trim).rev();
    let mut lines = lines.filter(|line| !line.is_empty() && !line.starts_with("note:"));
    let error = lines.clone().find_map(|line| line.strip_prefix("error: "));
    let line = error.or_else(|| lines.next()).unwrap_or_default();
    line.chars().take(500).collect()
}

/// Cuts each absolute path to its last part, since records are made to be published.
fn without_absolute_paths(message: &str) -> String {
    let shorten = |word: &str| {
        let path = word.trim_start_matches(['\'', '"', '`', '(']);
        match path.rsplit_once('/') {
            Some((_, name)) if path.starts_with('/') && !name.is_empty() => {
                format!("{}{name}", &word[..word.len() - path.len()])
            }
            _ => word.to_owned(),
        }
    };
    message
        .split(' ')
        .map(shorten)
        .collect::<Vec<_>>()
        .join(" ")
}

/// Marks the record in `folder` as part of the suite, writing one if the process left none.
pub fn settle(
    folder: &Path,
    cell: &PlannedCell,
    place: SuiteRun,
    fault: Option<Fault>,
) -> Result<Record> {
    let path = folder.join(record::FILE_NAME);
    let written = Record::read(&path).and_then(|_| {
        let bytes = std::fs::read(&path).unwrap_or_default();
        serde_json::from_slice(&bytes).map_err(|cause| burnmark_core::Error::input(&path, cause))
    });
    // Edited as plain JSON, so that fields known only to another build are kept.
    let mut fields: Value = written.unwrap_or_else(|_| json!(blank(cell, &place)));
    fields["suite"] = json!(place);
    if let Some(Fault { status, failure }) = fault {
        fields["status"] = json!(status);
        fields["error"] = json!(failure);
        fields["measurements"] = json!([]);
    }
    files::create_folder(folder)?;
    files::write_atomically(&path, format!("{fields:#}\n").as_bytes())?;
    Record::read(&path)
}

fn blank(cell: &PlannedCell, place: &SuiteRun) -> Record {
    Record {
        schema: record::SCHEMA,
        run_id: format!("{}-{}-{}", place.id, cell.folder_name(), place.round),
        started_at: format!("{:.0}", jiff::Timestamp::now()),
        workload: cell.workload().to_owned(),
        about: Some(About::clone(&cell.about)),
        implementation: cell.flags[IMPLEMENTATION].clone(),
        ranks: 1,
        settings: [(BACKEND.to_owned(), json!(cell.flags[BACKEND]))].into(),
        environment: host::environment(),
        ..Record::default()
    }
}
