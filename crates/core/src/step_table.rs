//! `metrics.csv`: each step's time and loss.

use crate::{
    Error, Result,
    events::{Event, Listener},
};
use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

const COLUMNS: [&str; 8] = [
    "measurement",
    "step",
    "epoch",
    "step_ms",
    "wait_ms",
    "work",
    "loss",
    "cold",
];
/// Often enough to follow a run, and to keep nearly all of a killed one.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

pub struct StepTable {
    path: PathBuf,
    writer: csv::Writer<File>,
    flushed: Duration,
}

impl StepTable {
    pub fn create(folder: &Path) -> Result<Self> {
        let path = folder.join("metrics.csv");
        let writer = csv::Writer::from_path(&path)
            .and_then(|mut writer| writer.write_record(COLUMNS).map(|()| writer))
            .map_err(|cause| Error::output(&path, cause))?;
        Ok(Self {
            path,
            writer,
            flushed: Duration::ZERO,
        })
    }

    fn write(&mut self, at: Duration, event: Event<'_>) -> csv::Result<()> {
        if let Event::Step {
            measurement,
            epoch,
            sample,
        } = event
        {
            let ms = |time: Duration| time.as_nanos() as f64 / 1e6;
            self.writer.serialize((
                measurement,
                sample.number,
                epoch,
                ms(sample.time),
                ms(sample.wait),
                sample.work.units,
                sample.loss,
                sample.cold,
            ))?;
            if at < self.flushed + FLUSH_INTERVAL {
                return Ok(());
            }
        }
        self.flushed = at;
        Ok(self.writer.flush()?)
    }
}

impl Listener for StepTable {
    fn on(&mut self, at: Duration, event: Event<'_>) -> Result<()> {
        self.write(at, event)
            .map_err(|cause| Error::output(&self.path, cause))
    }
}
