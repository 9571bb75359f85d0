//! A run's folder, its record, and the listeners to its events.

pub(crate) mod allocator;
mod journal;
mod origin;
mod progress;

use crate::{
    command_line::{CommonFlags, settings},
    ranks::Ranks,
};
use burnmark_core::{
    Error, Result,
    events::{Event, Listener},
    files, logs,
    record::{self, Record, Status, Warning},
    step_table::StepTable,
    terminal,
    timing::{Clock, WallClock},
};
use journal::{Journal, mark_ended};
use progress::Progress;
use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};
use tempfile::TempDir;

pub(crate) struct Recorder {
    pub folder: PathBuf,
    pub record: Record,
    pub clock: WallClock,
    pub listeners: Vec<Box<dyn Listener>>,
    /// Rank 0 alone prints.
    speaks: bool,
    /// `None` where no record is left: in an export, in compiling, and on ranks other than 0.
    journal: Option<Arc<Journal>>,
    /// The folder of a run whose files nobody keeps.
    _scratch: Option<TempDir>,
}

impl Recorder {
    /// Claims the folder, and writes `record` there as `running`.
    pub fn open(record: Record, flags: &CommonFlags, ranks: &Ranks) -> Result<Self> {
        let record = begun(record, flags, ranks);
        let keeps_files = ranks.is_first() && !flags.compile_only;
        let scratch = (!keeps_files).then(tempfile::tempdir).transpose();
        let scratch = scratch.map_err(|cause| Error::output(&std::env::temp_dir(), cause))?;
        let named = || Path::new("runs").join(format!("{}-{}", record.workload, record.run_id));
        let chosen = flags.export.as_deref().or(flags.out.as_deref());
        let folder =
            (scratch.as_ref().map(TempDir::path).or(chosen)).map_or_else(named, Into::into);
        let keeps_record = keeps_files && flags.export.is_none();
        claim(&folder, keeps_record)?;
        let mut recorder = Self {
            folder,
            record,
            clock: WallClock::start(),
            listeners: Vec::new(),
            speaks: ranks.is_first(),
            journal: None,
            _scratch: scratch,
        };
        if keeps_record {
            recorder.journal = Some(Journal::start(recorder.folder.clone(), &recorder.record)?);
            recorder.listen(StepTable::create(&recorder.folder)?);
            recorder.listen(Progress::default());
        }
        Ok(recorder)
    }

    pub fn listen(&mut self, listener: impl Listener + 'static) {
        self.listeners.push(Box::new(listener));
    }

    pub fn tell(&self, line: &str) {
        if self.speaks {
            terminal::tell(line);
        }
    }

    pub fn warn(&mut self, warning: Warning) {
        let kept = Warning::new(settings::without_folders(&warning.message), &warning.remedy);
        if !self.record.warnings.contains(&kept) {
            self.show(&warning);
            self.record.warnings.push(kept);
        }
    }

    fn show(&self, warning: &Warning) {
        self.tell(&format!("warning: {}; {}", warning.message, warning.remedy));
    }

    pub fn emit(&mut self, event: Event<'_>) -> Result<()> {
        broadcast(&mut self.listeners, &self.clock, event)
    }

    /// Saves the record as it stands, and sends it with an event.
    pub fn announce(&mut self, event: fn(&Record) -> Event<'_>) -> Result<()> {
        self.save()?;
        broadcast(&mut self.listeners, &self.clock, event(&self.record))
    }

    pub fn save(&self) -> Result<()> {
        self.journal
            .as_ref()
            .map_or(Ok(()), |journal| journal.save(&self.record))
    }

    /// Fails once the user has asked the run to stop.
    pub fn poll(&self) -> Result<()> {
        self.journal
            .as_ref()
            .map_or(Ok(()), |journal| journal.poll())
    }

    /// While it is on, a signal waits for the next [`Self::poll`]. Returns the earlier value.
    pub fn set_polling(&self, polling: bool) -> bool {
        self.journal
            .as_ref()
            .is_some_and(|journal| journal.set_polling(polling))
    }

    /// Adds the other ranks' finished traces to that of rank 0.
    pub fn merge_traces(&self, ranks: &Ranks) -> Result<()> {
        let path = self.folder.join(logs::TRACE_FILE);
        for rank in 1..ranks.count {
            let own = (ranks.index == rank)
                .then(|| std::fs::read(&path))
                .transpose();
            let own = own.map_err(|cause| Error::input(&path, cause))?;
            let trace = ranks.broadcast(rank, &own.unwrap_or_default())?;
            if ranks.is_first() {
                logs::append_trace(&path, &trace).map_err(|cause| Error::output(&path, cause))?;
            }
        }
        Ok(())
    }

    /// Writes the final record, and passes on the run's error, or else any from closing.
    pub fn close(&mut self, result: Result<()>) -> Result<()> {
        match &result {
            Ok(()) => self.record.status = Status::Ok,
            Err(error) => mark_ended(&mut self.record, error),
        }
        let known = self.record.warnings.len();
        for listener in &mut self.listeners {
            listener.amend(&mut self.record);
        }
        self.record.warnings[known..]
            .iter()
            .for_each(|it| self.show(it));
        let flushed = broadcast(
            &mut self.listeners,
            &self.clock,
            Event::Finished(&self.record),
        );
        if let (Ok(()), Err(error)) = (&result, &flushed) {
            mark_ended(&mut self.record, error);
        }
        let saved = self.save();
        result.and(flushed).and(saved)
    }
}

/// Every listener gets the event, even if an earlier one fails.
fn broadcast(
    listeners: &mut [Box<dyn Listener>],
    clock: &WallClock,
    event: Event<'_>,
) -> Result<()> {
    let at = clock.now();
    let results: Vec<_> = listeners
        .iter_mut()
        .map(|listener| listener.on(at, event))
        .collect();
    results.into_iter().collect()
}

/// Of two runs that are given one folder at once, one creates the record and the other is refused.
fn claim(folder: &Path, keeps_record: bool) -> Result<()> {
    files::create_folder(folder).map_err(|error| Error::usage(error.message))?;
    let path = folder.join(record::FILE_NAME);
    let taken = match keeps_record {
        true => File::create_new(path).is_err_and(|it| it.kind() == io::ErrorKind::AlreadyExists),
        false => path.exists(),
    };
    if taken {
        let folder = folder.display();
        return Err(Error::usage(format!(
            "{folder} already holds a run; give another --out"
        )));
    }
    Ok(())
}

fn begun(record: Record, flags: &CommonFlags, ranks: &Ranks) -> Record {
    let now = jiff::Timestamp::now();
    let nonce = RandomState::new().hash_one(std::process::id()) >> 40;
    Record {
        schema: record::SCHEMA,
        run_id: format!("{}-{nonce:06x}", now.strftime("%Y%m%d-%H%M%S")),
        started_at: format!("{now:.3}"),
        implementation: flags.implementation.name().into(),
        ranks: ranks.count as u32,
        environment: origin::environment(),
        ..record
    }
}
