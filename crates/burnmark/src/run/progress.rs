//! A line for each run that ends, an estimate of the time left, and a bar on a terminal.

use crate::{results::naming, suite::PlannedCell, table::one_line, units};
use burnmark_core::record::{Record, Status};
use indicatif::{ProgressBar, ProgressStyle};
use std::{collections::HashMap, time::Duration};

pub struct Progress {
    bar: ProgressBar,
    /// How long the latest run of each cell took, by the name of the cell's folder.
    durations: HashMap<String, Duration>,
    done: usize,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}");
        let bar = ProgressBar::new(0).with_style(style.expect("the template is valid"));
        bar.enable_steady_tick(Duration::from_secs(1));
        Self {
            bar,
            durations: HashMap::new(),
            done: 0,
        }
    }

    /// `waiting` is the number of runs after this one.
    pub fn started(&self, cell: &PlannedCell, waiting: usize) {
        self.bar.set_length((self.done + 1 + waiting) as u64);
        self.bar.set_position(self.done as u64);
        self.bar.set_message(one_line(&cell.label()));
    }

    pub fn ended<'a>(
        &mut self,
        (cell, round): (&PlannedCell, u32),
        record: &Record,
        took: Duration,
        waiting: impl ExactSizeIterator<Item = &'a PlannedCell>,
    ) {
        self.done += 1;
        if record.status == Status::Ok {
            self.durations.insert(cell.folder_name(), took);
        }
        let mut line = format!(
            "[{}/{}] {}, run {round} of {}: {}",
            self.done,
            self.done + waiting.len(),
            cell.label(),
            cell.repeats,
            result(record)
        );
        if let Some(left) = self.time_left(waiting) {
            line += &format!(" (about {} left)", units::duration(left));
        }
        self.say(&line);
    }

    pub fn preparing(&self, jobs: usize, width: usize) {
        let cells = units::counted(jobs, "cell");
        let line = format!("preparing {cells}, {} at a time", width.min(jobs));
        self.say(&line);
        self.bar.set_message(line);
    }

    pub fn prepared(&self, cell: &PlannedCell, took: Duration) {
        let verb = if cell.is_twin() {
            "exported"
        } else {
            "compiled"
        };
        self.say(&format!(
            "{verb} {} in {}",
            cell.label(),
            units::duration(took)
        ));
    }

    pub fn say(&self, line: &str) {
        self.bar.suspend(|| crate::tell(line));
    }

    /// A cell that has not run yet is taken to last as long as the mean of those that have.
    fn time_left<'a>(&self, waiting: impl Iterator<Item = &'a PlannedCell>) -> Option<Duration> {
        let total: Duration = self.durations.values().sum();
        let mean = total.checked_div(self.durations.len() as u32)?;
        let expected =
            |cell: &PlannedCell| *self.durations.get(&cell.folder_name()).unwrap_or(&mean);
        waiting.map(expected).reduce(|sum, time| sum + time)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn result(record: &Record) -> String {
    let mut measurements = record.measurements.iter();
    let speed = measurements.find_map(|m| Some(units::rate(m.throughput?, &m.unit)));
    match (&record.error, speed) {
        (None, Some(speed)) => (record.target.iter())
            .map(|target| naming::reached(target, target.reached_s))
            .chain([speed])
            .chain(crate::results::marks(record).map(str::to_owned))
            .collect::<Vec<_>>()
            .join(", "),
        (None, None) => crate::results::status_name(record),
        (Some(error), _) => format!("{}: {}", crate::results::status_name(record), error.message),
    }
}
