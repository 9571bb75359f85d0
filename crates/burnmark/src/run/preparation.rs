//! Compiling kernels and making exports on every core, in waves between which the runs are timed.
//!
//! A wave works down the queue. Without a budget it finishes all that there is. With one, it stops
//! once the next run is ready, so that what comes first in a suite is timed first.

use super::{
    commands,
    folder::{self, Layout},
    process::{Children, Interrupt},
    progress::Progress,
    runner::Run,
};
use crate::{suite::PlannedCell, units};
use burnmark_core::{Error, Result, files};
use std::{
    collections::{HashSet, VecDeque},
    fs::{self, File},
    time::{Duration, Instant},
};

/// A wave lasts this share of the time left at least, since a job that is cut off has to load its
/// model again.
const SHORTEST_WAVE: f64 = 1.0 / 6.0;
/// A job that takes more than this share of the time left lets the rows behind it go first.
const PATIENCE: f64 = 1.0 / 3.0;
/// Without a budget, a wave in which no job has ended for this long is taken to hang.
const LONGEST_SILENCE: Duration = Duration::from_secs(30 * 60);

pub struct Preparation<'a> {
    layout: &'a Layout,
    /// The jobs that may run at once.
    width: usize,
    /// Names of jobs, as are the other sets.
    done: HashSet<String>,
    /// Their cells do the work themselves, and give the reason if it fails again.
    abandoned: HashSet<String>,
    stragglers: HashSet<String>,
    /// When the stragglers hold up the queue again.
    stragglers_return: Option<Instant>,
}

/// Twins that replay one export share its job.
pub fn job_name(cell: &PlannedCell) -> String {
    match cell.is_twin() {
        true => cell.export_name(),
        false => cell.folder_name(),
    }
}

pub fn is_wanted(cell: &PlannedCell) -> bool {
    cell.precompile && (cell.is_twin() || cell.is_on_gpu())
}

impl<'a> Preparation<'a> {
    /// Takes up the compiles that earlier attempts finished with the same binaries.
    pub fn new(layout: &'a Layout, cells: &[PlannedCell], width: usize) -> Self {
        let is_compiled = |cell: &&PlannedCell| {
            let mark = layout.compiled_mark(cell);
            let mark = mark.and_then(|mark| fs::read_to_string(mark).ok());
            mark.is_some() && mark == cell.programs.stamp(cell.workload())
        };
        Self {
            layout,
            width,
            done: cells.iter().filter(is_compiled).map(job_name).collect(),
            abandoned: HashSet::new(),
            stragglers: HashSet::new(),
            stragglers_return: None,
        }
    }

    pub fn is_done(&self, cell: &PlannedCell) -> bool {
        self.done.contains(&job_name(cell))
    }

    pub fn finish(&mut self, cell: &PlannedCell) -> Result<()> {
        self.done.insert(job_name(cell));
        let Some(mark) = self.layout.compiled_mark(cell).filter(|_| !cell.is_twin()) else {
            return Ok(());
        };
        mark.parent().map(files::create_folder).transpose()?;
        let stamp = cell.programs.stamp(cell.workload()).unwrap_or_default();
        files::write_atomically(&mark, stamp.as_bytes())
    }

    fn is_ready(&self, cell: &PlannedCell) -> bool {
        !is_wanted(cell) || self.is_done(cell) || self.abandoned.contains(&job_name(cell))
    }

    /// The place in the queue of the run to time now. None where a wave must come first.
    pub fn next_run(&self, queue: &VecDeque<Run>) -> Option<usize> {
        let may_overtake = self.stragglers_return.is_none_or(|at| Instant::now() < at);
        let round = queue.front()?.1;
        let mut overtaken: Vec<&PlannedCell> = Vec::new();
        for (place, &(cell, _)) in queue.iter().take_while(|run| run.1 == round).enumerate() {
            if overtaken.iter().any(|other| other.shares_row_with(cell)) {
                continue;
            } else if self.is_ready(cell) {
                return Some(place);
            } else if !may_overtake || !self.stragglers.contains(&job_name(cell)) {
                return None;
            }
            overtaken.push(cell);
        }
        None
    }

    /// No process of the wave is left when it returns.
    pub fn wave(
        &mut self,
        queue: &VecDeque<Run<'a>>,
        deadline: Option<Instant>,
        interrupt: &Interrupt,
        progress: &Progress,
    ) -> Result<()> {
        let began = Instant::now();
        let left = deadline.map(|end| end.saturating_duration_since(began));
        let has_passed =
            |since: Instant, share| left.is_some_and(|left| since.elapsed() >= left.mul_f64(share));
        self.stragglers.clear();
        self.stragglers_return = None;

        let cells = queue
            .iter()
            .map(|run| run.0)
            .filter(|cell| !self.is_ready(cell));
        let jobs = crate::group_by(cells, |cell| job_name(cell));
        progress.preparing(jobs.len(), self.width);
        let mut waiting = jobs.into_iter().map(|(_, cells)| cells[0]);
        let (mut children, mut last_end) = (Children::new(), began);
        while !interrupt.arrived() && !has_passed(began, 1.0) {
            while children.jobs().len() < self.width
                && let Some(cell) = waiting.next()
            {
                self.start(cell, &mut children)?;
            }
            if children.jobs().len() == 0 {
                break;
            } else if let Some(((cell, started), status)) = children.poll() {
                last_end = Instant::now();
                match status.is_ok_and(|status| status.success()) {
                    true => {
                        self.finish(cell)?;
                        progress.prepared(cell, started.elapsed());
                    }
                    false => self.abandon(cell, "failed", progress),
                }
            } else if left.is_none() && last_end.elapsed() >= LONGEST_SILENCE {
                let cause = format!("took over {}", units::duration(LONGEST_SILENCE));
                (children.jobs()).for_each(|job| self.abandon(job.0, &cause, progress));
                break;
            }
            let slow = children.jobs().filter(|job| has_passed(job.1, PATIENCE));
            self.stragglers.extend(slow.map(|job| job_name(job.0)));
            if has_passed(began, SHORTEST_WAVE) && self.next_run(queue).is_some() {
                break;
            }
        }
        drop(children);
        // The rows behind a straggler get as much time as it has just had.
        self.stragglers_return = Some(Instant::now() + began.elapsed());
        Ok(())
    }

    fn start(
        &mut self,
        cell: &'a PlannedCell,
        children: &mut Children<(&'a PlannedCell, Instant)>,
    ) -> Result<()> {
        let mut is_started = false;
        if let Ok(command) = commands::preparation(cell, self.layout) {
            if cell.is_twin() {
                self.layout.clear_export(cell)?;
            }
            files::create_folder(&self.layout.cell(cell))?;
            let path = self.layout.preparation_log(cell);
            let log = File::options().create(true).append(true).open(&path);
            let log = log.map_err(|cause| Error::output(&path, cause))?;
            is_started = children.start((cell, Instant::now()), command, log).is_ok();
        }
        if !is_started {
            self.abandoned.insert(job_name(cell));
        }
        Ok(())
    }

    fn abandon(&mut self, cell: &PlannedCell, cause: &str, progress: &Progress) {
        self.abandoned.insert(job_name(cell));
        progress.say(&format!(
            "preparing {} {cause}, so its run does that itself; see {}",
            cell.label(),
            self.layout.preparation_log(cell).display()
        ));
    }

    /// Frees the disk of an export that no run in the queue replays.
    pub fn drop_spent_export(&mut self, cell: &PlannedCell, queue: &VecDeque<Run>) -> Result<()> {
        let name = cell.export_name();
        let needs_it = |run: &Run| run.0.is_twin() && run.0.export_name() == name;
        if cell.is_twin() && !queue.iter().any(needs_it) {
            self.done.remove(&name);
            folder::remove(&self.layout.export(cell))?;
        }
        Ok(())
    }
}
