//! A run's events in the formats that other tools read. docs/logs.md describes each.

mod dllogger;
mod mllog;
mod tensorboard;
pub mod timeline;
mod trace;
mod window;

pub use trace::{TRACE_FILE, TraceOptions, append_trace, create_trace};
pub use window::StepRange;
pub(crate) use window::Window;

use crate::{
    Error, Result,
    events::{Event, Listener},
    record::Record,
};
use jiff::Timestamp;
use serde::Serialize;
use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    time::Duration,
};

/// Often enough to follow a run, and to keep nearly all of a killed one.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

/// A value of `--log`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Dllogger,
    Tensorboard,
    Mllog,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Dllogger, Self::Tensorboard, Self::Mllog];

    pub fn name(self) -> &'static str {
        match self {
            Self::Dllogger => "dllogger",
            Self::Tensorboard => "tensorboard",
            Self::Mllog => "mllog",
        }
    }

    /// Starts this log in a run's folder.
    pub fn create(self, folder: &Path) -> Result<Box<dyn Listener>> {
        Ok(match self {
            Self::Dllogger => Box::new(Log::create(
                folder.join("dllogger.json"),
                dllogger::Lines::default(),
            )?),
            Self::Mllog => Box::new(Log::create(
                folder.join("mllog.txt"),
                mllog::Lines::default(),
            )?),
            Self::Tensorboard => {
                // The usual name ends with the host's, which a run's folder must not give away.
                let name = format!(
                    "events.out.tfevents.{}.burnmark",
                    Timestamp::now().as_second()
                );
                Box::new(Log::create(folder.join(name), tensorboard::Records)?)
            }
        })
    }
}

/// When an event happened.
#[derive(Clone, Copy)]
struct Moment {
    calendar: Timestamp,
    /// Since the run began.
    elapsed: Duration,
}

/// Turns events into a file's bytes.
trait Encoder {
    fn encode(&mut self, when: Moment, event: Event<'_>, out: &mut dyn Write) -> io::Result<()>;

    /// As [`Listener::amend`].
    fn amend(&mut self, _record: &mut Record) {}
}

/// A file that an encoder fills as the run goes.
struct Log<E> {
    path: PathBuf,
    file: BufWriter<File>,
    encoder: E,
    /// The calendar is read once, so that a change of the system's time cannot reorder a log.
    began: Option<Timestamp>,
    flushed: Duration,
    is_prepared: bool,
}

impl<E: Encoder> Log<E> {
    fn create(path: PathBuf, encoder: E) -> Result<Self> {
        let file = File::create(&path).map_err(|cause| Error::output(&path, cause))?;
        Ok(Self {
            path,
            file: BufWriter::new(file),
            encoder,
            began: None,
            flushed: Duration::ZERO,
            is_prepared: false,
        })
    }

    fn write(&mut self, at: Duration, event: Event<'_>) -> io::Result<()> {
        // A kernel is prepared for each of its cases, and the formats take their settings once.
        if matches!(event, Event::Prepared(_)) && std::mem::replace(&mut self.is_prepared, true) {
            return Ok(());
        }
        let when = Moment {
            calendar: *self.began.get_or_insert_with(|| Timestamp::now() - at) + at,
            elapsed: at,
        };
        self.encoder.encode(when, event, &mut self.file)?;
        let frequent = matches!(event, Event::StepStarting { .. } | Event::Step { .. });
        if frequent && at < self.flushed + FLUSH_INTERVAL {
            return Ok(());
        }
        self.flushed = at;
        self.file.flush()
    }
}

impl<E: Encoder> Listener for Log<E> {
    fn on(&mut self, at: Duration, event: Event<'_>) -> Result<()> {
        self.write(at, event)
            .map_err(|cause| Error::output(&self.path, cause))
    }

    fn amend(&mut self, record: &mut Record) {
        self.encoder.amend(record);
    }
}

/// Writes `value` as JSON on one line, behind `prefix`.
fn json_line(out: &mut dyn Write, prefix: &str, value: &impl Serialize) -> io::Result<()> {
    writeln!(out, "{prefix}{}", serde_json::to_string(value)?)
}
