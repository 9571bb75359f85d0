//! Working through a plan's runs, one timed process at a time.

use super::{
    Session, commands,
    folder::{self, Layout, Manifest},
    outcome::{self, Fault},
    preparation::Preparation,
    process::{self, Ending, Interrupt},
    progress::Progress,
};
use crate::{
    results::is_unfinished,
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
}

pub struct Runner<'a> {
    layout: &'a Layout,
    manifest: &'a Manifest,
    plan: &'a Plan,
    queue: VecDeque<Run<'a>>,
    preparation: Preparation<'a>,
    deadline: Option<Instant>,
    retry_failed: bool,
    interrupt: Interrupt,
    tally: Tally,
}

impl<'a> Runner<'a> {
    /// The budget starts here.
    pub fn new(
        plan: &'a Plan,
        layout: &'a Layout,
        manifest: &'a Manifest,
        session: &Session,
    ) -> Result<Self> {
        let interrupt = Interrupt::listen()
            .map_err(|cause| Error::internal(format!("cannot listen for Ctrl-C: {cause}")))?;
        let cells = counted(plan.cells.len(), "cell");
        crate::tell(&format!(
            "{}: {cells}, into {}",
            manifest.suite,
            layout.0.display()
        ));
        let jobs = session.jobs.map_or_else(host::cores, usize::from);
        Ok(Self {
            layout,
            manifest,
            plan,
            queue: VecDeque::new(),
            preparation: Preparation::new(layout, &plan.cells, jobs),
            deadline: session.budget.map(|budget| Instant::now() + budget),
            retry_failed: session.retry_failed,
            interrupt,
            tally: Tally::default(),
        })
    }

    /// Makes those of `runs` that the folder does not hold yet, until Ctrl-C or the budget's end.
    pub fn run(&mut self, runs: Vec<Run<'a>>) -> Result<Tally> {
        self.enqueue(runs)?;
        folder::remove(&self.layout.exports())?;
        let worked = self.work();
        folder::remove(&self.layout.exports())?;
        worked.map(|()| std::mem::take(&mut self.tally))
    }

    /// After Ctrl-C, says how to go on and gives the exit code.
    pub fn interruption(&self) -> Option<u8> {
        self.interrupt.arrived().then(|| {
            crate::tell(&format!(
                "interrupted; add --out {} to resume",
                self.layout.0.display()
            ));
            ErrorKind::Interrupted.exit_code()
        })
    }

    fn enqueue(&mut self, runs: Vec<Run<'a>>) -> Result<()> {
        let mut kept = Vec::new();
        for run @ (cell, round) in runs {
            match Record::read(&self.layout.record(cell, round)) {
                Ok(record) if stands(&record, self.retry_failed) => kept.push((run, record)),
                _ => self.queue.push_back(run),
            }
        }
        for (run, record) in &kept {
            // The runner was killed between the end of this process and marking its record.
            if record.suite.is_none() {
                self.settle(*run, None)?;
            }
            self.account(run.0, record);
        }
        if !kept.is_empty() {
            let (kept, left) = (counted(kept.len(), "run"), self.queue.len());
            crate::tell(&format!("resuming: {kept} kept, {left} to go"));
        }
        Ok(())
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

    pub fn is_out_of_budget(&self) -> bool {
        self.deadline.is_some_and(|end| Instant::now() >= end)
    }

    /// Runs a cell once. Without a fault, the workload has left a finished record.
    fn attempt(&mut self, (cell, round): Run) -> Result<Option<Fault>> {
        let log = self.layout.log(cell, round);
        let earlier = Record::read(&self.layout.record(cell, round));
        let was_cut_short = log.exists()
            && earlier
                .ok()
                .is_none_or(|it| is_unfinished(&it) || it.status == Status::Timeout);
        folder::remove(&self.layout.run(cell, round))?;
        files::create_folder(&self.layout.cell(cell))?;
        let command = match commands::run(cell, self.layout, round, was_cut_short) {
            Ok(command) => command,
            Err(error) => return Ok(Some(Fault::unavailable(error.message))),
        };
        if cell.is_twin()
            && let Some(fault) = self.export(cell, &log)?
        {
            return Ok(Some(fault));
        }
        let (_, fault) = self.supervise(command, cell, &log)?;
        let record = Record::read(&self.layout.record(cell, round));
        let finished = record.is_ok_and(|record| !is_unfinished(&record));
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
        _ => !is_unfinished(record) && !retry_failed,
    }
}
