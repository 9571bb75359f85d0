//! Ctrl-C and SIGTERM: the run leaves a record and exits with 130, wherever it is.

use super::allocator;
use crate::command_line::settings::without_folders;
use burnmark_core::{
    Error, ErrorKind, Result,
    record::{Failure, Record, Status},
    terminal::tell,
};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
};
use std::{
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

fn interrupted() -> Error {
    Error::new(ErrorKind::Interrupted, "interrupted")
}

/// The record on disk, which the run and the thread that waits for signals both write.
pub(crate) struct Journal {
    folder: PathBuf,
    saved: Mutex<Record>,
    signalled: AtomicBool,
    /// Whether the run is in a loop that polls, and so can stop in good order.
    polling: AtomicBool,
}

impl Journal {
    pub fn start(folder: PathBuf, record: &Record) -> Result<Arc<Self>> {
        let journal = Arc::new(Self {
            folder,
            saved: Mutex::default(),
            signalled: AtomicBool::new(false),
            polling: AtomicBool::new(false),
        });
        let mut signals = Signals::new([SIGINT, SIGTERM])
            .map_err(|cause| Error::internal(format!("cannot watch for Ctrl-C: {cause}")))?;
        journal.save(record)?;
        let watched = Arc::clone(&journal);
        std::thread::spawn(move || signals.forever().for_each(|_| watched.on_signal()));
        Ok(journal)
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        let mut saved = self.lock();
        allocator::prepare_for_failure(record, &self.folder);
        saved.clone_from(record);
        record.write(&self.folder)
    }

    /// Returns the earlier value.
    pub fn set_polling(&self, polling: bool) -> bool {
        self.polling.swap(polling, SeqCst)
    }

    pub fn poll(&self) -> Result<()> {
        match self.signalled.load(SeqCst) {
            true => Err(interrupted()),
            false => Ok(()),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Record> {
        self.saved.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn on_signal(&self) {
        let repeated = self.signalled.swap(true, SeqCst);
        let mut record = self.lock();
        if record.status != Status::Running {
            return;
        }
        // Written at once, since SIGKILL may follow before a slow step ends.
        let mut stopped = record.clone();
        mark_ended(&mut stopped, &interrupted());
        stopped.write(&self.folder).ok();
        if repeated || !self.polling.load(SeqCst) {
            *record = stopped;
            tell("interrupted");
            // SAFETY: this only ends the process. Unlike `exit`, it runs no library's destructors
            // under the threads that still use them.
            unsafe { libc::_exit(ErrorKind::Interrupted.exit_code().into()) }
        }
        tell("stopping after this step; interrupt again to stop at once");
    }
}

/// Gives a record the status and error of a run that did not end well.
pub(crate) fn mark_ended(record: &mut Record, error: &Error) {
    record.status = match error.kind {
        ErrorKind::Interrupted => Status::Interrupted,
        ErrorKind::Unavailable => Status::Unavailable,
        _ => Status::Failed,
    };
    record.error = Some(Failure {
        kind: error.kind.name().into(),
        message: without_folders(&error.message),
    });
    if record.status == Status::Failed {
        // A failed run gets no score.
        record.measurements.clear();
        record.operator_profile.clear();
        record.evaluations.clear();
        (record.best, record.target) = (None, None);
    }
}
