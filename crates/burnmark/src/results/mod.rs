//! Records read from disk and gathered into cells, for `compare` and `report`.

mod cell;
mod machine;
pub mod naming;
mod profile;
mod series;

pub use cell::{Cell, Run, is_checked, is_unfinished, marks, status_name};
pub use series::{Figure, Series};

use burnmark_core::{
    Error, Result,
    record::{self, Record},
};
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};
use walkdir::WalkDir;

const MAX_RECORD_BYTES: u64 = 64 << 20;

pub struct Results {
    pub cells: Vec<Cell>,
    /// What could not be read, each with its file and cause.
    pub passed_over: Vec<String>,
}

impl Results {
    /// Reads records, and every `record.json` in folders. Hidden folders are left out.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let (mut runs, mut passed_over) = (Vec::new(), Vec::new());
        let mut seen = HashSet::new();
        for path in paths {
            for file in record_files(path)? {
                match file.and_then(read_run) {
                    // A run copied or named twice would otherwise narrow the intervals.
                    Ok(run) if !seen.insert(run.record.to_json()) => {}
                    Ok(run) => runs.push(run),
                    Err(error) if path.is_file() && paths.len() == 1 => return Err(error),
                    Err(error) => {
                        crate::tell(&format!("warning: passed over {error}"));
                        let folder = path.join("").display().to_string();
                        passed_over.push(error.message.replacen(&folder, "", 1));
                    }
                }
            }
        }
        if runs.is_empty() {
            let cause = "no readable record.json here; name the folder of a run or of a suite";
            return Err(Error::input(&paths[0], cause));
        }
        Ok(Self {
            cells: cell::gather(runs),
            passed_over,
        })
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.cells.iter().flat_map(Cell::all_runs)
    }
}

fn record_files(path: &Path) -> Result<impl Iterator<Item = Result<PathBuf>>> {
    if let Err(cause) = path.metadata() {
        return Err(Error::input(path, format!("{cause}; check the path")));
    }
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
    let visible = walk.into_iter().filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
    });
    Ok(visible.filter_map(move |entry| match entry {
        Ok(entry) if entry.file_type().is_dir() => None,
        Ok(entry) if entry.depth() > 0 && entry.file_name() != record::FILE_NAME => None,
        Ok(entry) => Some(Ok(entry.into_path())),
        Err(cause) => Some(Err(Error::input(cause.path().unwrap_or(path), &cause))),
    }))
}

fn read_run(path: PathBuf) -> Result<Run> {
    if path
        .metadata()
        .is_ok_and(|file| file.len() > MAX_RECORD_BYTES)
    {
        return Err(Error::input(
            &path,
            "over 64 MiB, so no record; check the path",
        ));
    }
    let record = Record::read(&path)?;
    let mut speeds = record.measurements.iter().filter_map(|m| m.throughput);
    if speeds.any(|speed| speed <= 0.0) {
        let cause = "damaged record (a throughput is not above zero); repeat that run";
        return Err(Error::input(&path, cause));
    }
    Ok(Run { path, record })
}
