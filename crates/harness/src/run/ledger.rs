//! A run's folder, its record, and the listeners to its events.

use crate::{
    command_line::{CommonFlags, settings::Settings},
    interrupt::{Journal, mark_ended},
    progress::Progress,
    ranks::ranks,
};
use burnmark_core::{
    Error, Result,
    events::{Event, Listener},
    files, host, logs,
    record::{self, Environment, Record, Status},
    step_table::StepTable,
    timing::{Clock, WallClock},
};
use std::{
    hash::{BuildHasher, RandomState},
    path::{Path, PathBuf},
    sync::Arc,
};
use tempfile::TempDir;

pub(crate) struct Ledger {
    pub folder: PathBuf,
    pub record: Record,
    pub clock: WallClock,
    pub listeners: Vec<Box<dyn Listener>>,
    /// `None` for an export and for ranks other than 0, which leave no record.
    journal: Option<Arc<Journal>>,
    /// The folder of a rank other than 0, whose files nobody keeps.
    _scratch: Option<TempDir>,
}

impl Ledger {
    /// Claims the folder, and writes the record as `running`.
    pub fn open(workload: &str, flags: &CommonFlags, settings: Settings) -> Result<Self> {
        let record = new_record(workload, flags, settings);
        let scratch = (!ranks().is_first()).then(tempfile::tempdir).transpose();
        let scratch = scratch.map_err(|cause| Error::output(&std::env::temp_dir(), cause))?;
        let chosen = flags.export.as_deref().or(flags.out.as_deref());
        let chosen = scratch
            .as_ref()
            .map(TempDir::path)
            .or(chosen)
            .map(Path::to_path_buf);
        let folder = chosen
            .unwrap_or_else(|| Path::new("runs").join(format!("{workload}-{}", record.run_id)));
        if folder.join(record::FILE_NAME).exists() {
            let folder = folder.display();
            return Err(Error::usage(format!(
                "{folder} already holds a run; give another --out"
            )));
        }
        files::create_folder(&folder).map_err(|error| Error::usage(error.message))?;
        let mut ledger = Self {
            folder,
            record,
            clock: WallClock::start(),
            listeners: Vec::new(),
            journal: None,
            _scratch: scratch,
        };
        if flags.export.is_none() && ranks().is_first() {
            ledger
                .listeners
                .push(Box::new(StepTable::create(&ledger.folder)?));
            ledger.listeners.push(Box::new(Progress::default()));
            ledger.journal = Some(Journal::start(ledger.folder.clone(), &ledger.record)?);
        }
        Ok(ledger)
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

    /// While it is on, a signal waits for the next [`Ledger::poll`]. Returns the earlier value.
    pub fn set_polling(&self, polling: bool) -> bool {
        self.journal
            .as_ref()
            .is_some_and(|journal| journal.set_polling(polling))
    }

    /// Adds the other ranks' finished traces to that of rank 0.
    pub fn merge_traces(&self) -> Result<()> {
        let path = self.folder.join(logs::TRACE_FILE);
        for rank in 1..ranks().count {
            let own = (ranks().index == rank)
                .then(|| std::fs::read(&path))
                .transpose();
            let own = own.map_err(|cause| Error::input(&path, cause))?;
            let trace = ranks().broadcast(rank, &own.unwrap_or_default())?;
            if ranks().is_first() {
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
        self.record.warnings[known..].iter().for_each(super::show);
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

fn new_record(workload: &str, flags: &CommonFlags, settings: Settings) -> Record {
    let now = jiff::Timestamp::now();
    let nonce = RandomState::new().hash_one(std::process::id()) >> 40;
    Record {
        schema: record::SCHEMA,
        run_id: format!("{}-{nonce:06x}", now.strftime("%Y%m%d-%H%M%S")),
        started_at: format!("{now:.3}"),
        workload: workload.into(),
        implementation: flags.implementation.name().into(),
        ranks: ranks().count as u32,
        settings,
        environment: Environment {
            commit: option_env!("BUILT_COMMIT").map(String::from),
            burn_version: option_env!("BUILT_BURN_VERSION").map(String::from),
            burn_source: option_env!("BUILT_BURN_SOURCE").map(String::from),
            ..host::environment()
        },
        ..Record::default()
    }
}
