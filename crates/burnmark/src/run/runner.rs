//! Working through a plan's runs, one timed process at a time.

use super::{
    Options, commands,
    folder::{self, Layout, Manifest},
    outcome::{self, Fault},
    preparation::Preparation,
    process::{self, Ending, Interrupt},
    progress::Progress,
};
use crate::{
    suite::{Plan, PlannedCell},
    units::counted,
};
use burnmark_core::{
    Error, ErrorKind, Result, files, host,
    record::{Record, Status, SuiteRun},
};
use std::{
    collections::{HashSet, VecDeque},
    fs::File,
    path::Path,
    process::Command,
    time::Instant,
};

/// A cell and a round.
pub type Run<'a> = (&'a PlannedCell, u32);

/// How the suite went, the runs of earlier attempts included.
#[derive(Debug, Default)]
pub struct Tally {
    pub ok: usize,
    pub failed: usize,
    pub interrupted: bool,
}

pub struct Runner<'a> {
    layout: &'a Layout,
    manifest: &'a Manifest,
    plan: &'a Plan,
    queue: VecDeque<Run<'a>>,
    preparation: Preparation<'a>,
    deadline: Option<Instant>,
    interrupt: Interrupt,
    tally: Tally,
}

impl<'a> Runner<'a> {
    /// Queues the runs that the folder does not hold yet.
    pub fn new(
        plan: &'a Plan,
        layout: &'a Layout,
        manifest: &'a Manifest,
        options: &Options,
    ) -> Result<Self> {
        let interrupt = Interrupt::listen()
            .map_err(|cause| Error::internal(format!("cannot listen for Ctrl-C: {cause}")))?;
        let mut runner = Self {
            layout,
            manifest,
            plan,
            queue: VecDeque::new(),
            preparation: Preparation::new(
                layout,
                &plan.cells,
                options.jobs.map_or_else(host::cores, usize::from),
            ),
            deadline: options.budget.map(|budget| Instant::now() + budget),
            interrupt,
            tally: Tally::default(),
        };
        let mut kept = Vec::new();
        for run @ (cell, round) in plan.runs() {
            match Record::read(&layout.record(cell, round)) {
                Ok(record) if stands(&record, options.retry_failed) => kept.push((run, record)),
                _ => runner.queue.push_back(run),
            }
        }
        for (run, record) in &kept {
            // The runner was killed between the end of this process and marking its record.
            if record.suite.is_none() {
                runner.settle(*run, None)?;
            }
            runner.account(run.0, record);
        }
        if !kept.is_empty() {
            let (kept, left) = (counted(kept.len(), "run"), runner.queue.len());
            crate::tell(&format!("resuming: {kept} kept, {left} to go"));
        }
        Ok(runner)
    }

    pub fn finish(mut self) -> Result<Tally> {
        folder::remove(&self.layout.exports())?;
        let worked = self.work();
        folder::remove(&self.layout.exports())?;
        worked?;
        self.tally.interrupted = self.interrupt.arrived();
        Ok(self.tally)
    }

    fn work(&mut self) -> Result<()> {
        let mut progress = Progress::new();
        while !self.queue.is_empty() && !self.interrupt.arrived() && !self.is_out_of_budget() {
            let place = self.preparation.next_run(&self.queue);
            let Some(run @ (cell, _)) = place.and_then(|place| self.queue.remove(place)) else {
                (self.preparation).wave(&self.queue, self.deadline, &self.interrupt, &progress)?;
                continue;
            };
            progress.started(cell, self.queue.len());
            let started = Instant::now();
            let fault = self.attempt(run)?;
            let record = self.settle(run, fault)?;
            self.account(cell, &record);
            self.preparation.drop_spent_export(cell, &self.queue)?;
            let waiting = self.queue.iter().map(|run| run.0);
            progress.ended(run, &record, started.elapsed(), waiting);
        }
        drop(progress);
        if self.is_out_of_budget() && !self.queue.is_empty() {
            let left = counted(self.queue.len(), "run");
            crate::tell(&format!("the time budget has ended with {left} to go"));
            // A cell that never started still gets its row.
            for &run in self.queue.iter().filter(|run| run.1 == 1) {
                self.settle(run, Some(Fault::out_of_budget()))?;
            }
        }
        Ok(())
    }

    fn is_out_of_budget(&self) -> bool {
        self.deadline.is_some_and(|end| Instant::now() >= end)
    }

    /// Runs a cell once. Without a fault, the workload has left a finished record.
    fn attempt(&mut self, (cell, round): Run) -> Result<Option<Fault>> {
        folder::remove(&self.layout.run(cell, round))?;
        files::create_folder(&self.layout.cell(cell))?;
        let command = match commands::run(cell, self.layout, round) {
            Ok(command) => command,
            Err(error) => return Ok(Some(Fault::unavailable(error.message))),
        };
        let log = self.layout.log(cell, round);
        if cell.is_twin()
            && let Some(fault) = self.export(cell, &log)?
        {
            return Ok(Some(fault));
        }
        let (_, fault) = self.supervise(command, cell, &log)?;
        let record = Record::read(&self.layout.record(cell, round));
        let finished = record.is_ok_and(|record| outcome::is_final(&record));
        Ok((!finished).then_some(fault))
    }

    fn export(&mut self, cell: &PlannedCell, log: &Path) -> Result<Option<Fault>> {
        if self.preparation.is_done(cell) {
            return Ok(None);
        }
        let command = match commands::export(cell, self.layout) {
            Ok(command) => command,
            Err(error) => return Ok(Some(Fault::unavailable(error.message))),
        };
        self.layout.clear_export(cell)?;
        let (succeeded, fault) = self.supervise(command, cell, log)?;
        if !succeeded {
            return Ok(Some(fault));
        }
        self.preparation.finish(cell)?;
        Ok(None)
    }

    /// Whether the process exited with 0, and the fault to record should it have left no result.
    fn supervise(&self, command: Command, cell: &PlannedCell, log: &Path) -> Result<(bool, Fault)> {
        let left = (self.deadline).map(|end| end.saturating_duration_since(Instant::now()));
        let limit = left.map_or(cell.time_limit, |left| left.min(cell.time_limit));
        let file = File::create(log).map_err(|cause| Error::output(log, cause))?;
        let program = command.get_program().display().to_string();
        Ok(
            match process::supervise(command, file, limit, &self.interrupt) {
                Ok(Ending::TimedOut) if limit < cell.time_limit => (false, Fault::out_of_budget()),
                Ok(ending) => (
                    matches!(ending, Ending::Exited(status) if status.success()),
                    Fault::of(ending, limit, log),
                ),
                Err(cause) => {
                    let message = format!("cannot start {program} ({cause}); check that it runs");
                    (false, Fault::unavailable(message))
                }
            },
        )
    }

    fn settle(&self, (cell, round): Run, fault: Option<Fault>) -> Result<Record> {
        let place = SuiteRun {
            name: self.manifest.suite.clone(),
            id: self.manifest.id.clone(),
            round,
            cell: cell.identity.clone(),
        };
        outcome::settle(&self.layout.run(cell, round), cell, place, fault)
    }

    /// Counts a run, and takes off the queue whatever it shows to be pointless.
    fn account(&mut self, cell: &PlannedCell, record: &Record) {
        if record.status == Status::Ok {
            self.tally.ok += 1;
            return;
        }
        let kind = record.error.as_ref().map(|error| error.kind.as_str());
        // A shape beyond the device's limit for one buffer is refused as unavailable.
        let too_large = matches!(record.status, Status::Timeout | Status::Unavailable)
            || kind == Some(ErrorKind::OutOfMemory.name());
        let series = cell.rising_series.as_ref().filter(|_| too_large);
        let no_failure = matches!(record.status, Status::Unavailable | Status::Interrupted);
        // Finding where memory ends is what a rising series is for.
        self.tally.failed += usize::from(!no_failure && series.is_none());

        let from_here = self.plan.cells.iter().skip_while(|c| c.flags != cell.flags);
        let larger = from_here.filter(|c| series.is_some() && c.rising_series.as_ref() == series);
        let pointless: HashSet<_> = larger.chain([cell]).map(|cell| &cell.flags).collect();
        self.queue.retain(|run| !pointless.contains(&run.0.flags));
    }
}

/// Whether an earlier run needs no repeating. What was unavailable may have been installed since.
fn stands(record: &Record, retry_failed: bool) -> bool {
    match record.status {
        Status::Ok => true,
        Status::Unavailable => false,
        _ => outcome::is_final(record) && !retry_failed,
    }
}
