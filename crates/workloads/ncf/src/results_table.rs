//! `valid_results.csv`: one row for each evaluation, in the columns of NVIDIA's NCF.

use burnmark_core::{
    Error, Result,
    events::{Event, Listener},
};
use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

pub struct ResultsTable {
    path: PathBuf,
    writer: csv::Writer<File>,
    k: usize,
    evaluation_began: Duration,
}

impl ResultsTable {
    pub fn create(folder: &Path, k: usize) -> Result<Self> {
        let path = folder.join("valid_results.csv");
        let mut table = Self {
            writer: csv::Writer::from_path(&path).map_err(|cause| Error::output(&path, cause))?,
            path,
            k,
            evaluation_began: Duration::ZERO,
        };
        table.append(["timestamp", "duration", "epoch", "K", "hit_rate", "NDCG"])?;
        Ok(table)
    }

    fn append(&mut self, row: impl serde::Serialize) -> Result<()> {
        let written = self
            .writer
            .serialize(row)
            .and_then(|()| Ok(self.writer.flush()?));
        written.map_err(|cause| Error::output(&self.path, cause))
    }
}

impl Listener for ResultsTable {
    fn on(&mut self, at: Duration, event: Event<'_>) -> Result<()> {
        match event {
            Event::EvaluationStarted { .. } => self.evaluation_began = at,
            Event::Evaluated(evaluation) => self.append((
                format!("{:.3}", jiff::Timestamp::now()),
                (at - self.evaluation_began).as_secs_f64(),
                evaluation.epoch,
                self.k,
                evaluation.metrics["hr"],
                evaluation.metrics["ndcg"],
            ))?,
            _ => {}
        }
        Ok(())
    }
}
