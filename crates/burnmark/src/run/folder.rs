//! A suite's output folder: what makes it one, and where each run goes.

use crate::{
    flags::BUILD,
    suite::{Plan, PlannedCell},
};
use burnmark_core::{Error, Result, files, record};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

const MANIFEST: &str = "suite.json";

/// The paths inside a suite's folder.
#[derive(Clone, Debug)]
pub struct Layout(pub PathBuf);

impl Layout {
    pub fn cell(&self, cell: &PlannedCell) -> PathBuf {
        self.0.join(cell.folder_name())
    }

    pub fn run(&self, cell: &PlannedCell, round: u32) -> PathBuf {
        self.cell(cell).join(round.to_string())
    }

    pub fn record(&self, cell: &PlannedCell, round: u32) -> PathBuf {
        self.run(cell, round).join(record::FILE_NAME)
    }

    /// Beside the run's folder, which the workload wants to find empty.
    pub fn log(&self, cell: &PlannedCell, round: u32) -> PathBuf {
        self.cell(cell).join(format!("{round}.log"))
    }

    /// Hidden, as is the kernel cache, so that reports do not look for records there.
    pub fn exports(&self) -> PathBuf {
        self.0.join(".exports")
    }

    pub fn export(&self, cell: &PlannedCell) -> PathBuf {
        self.exports().join(cell.export_name())
    }

    /// Makes way for an export, which an earlier process may have left half written.
    pub fn clear_export(&self, cell: &PlannedCell) -> Result<()> {
        remove(&self.export(cell))?;
        files::create_folder(&self.exports())
    }

    /// The folder's own, for a cell that does not use the user's.
    pub fn kernel_cache(&self, cell: &PlannedCell) -> Option<PathBuf> {
        let build = cell.flags.get(BUILD).map(String::as_str);
        let name = build.or(cell.precompile.then_some("default"))?;
        Some(self.0.join(".kernel-cache").join(name))
    }

    /// Says that a cell's kernels are in the cache. It lies in that cache, and is lost with it.
    pub fn compiled_mark(&self, cell: &PlannedCell) -> Option<PathBuf> {
        let marks = self.kernel_cache(cell)?.join("compiled");
        Some(marks.join(cell.folder_name()))
    }

    /// What was printed while the cell was compiled or exported beforehand.
    pub fn preparation_log(&self, cell: &PlannedCell) -> PathBuf {
        self.cell(cell).join("preparation.log")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub suite: String,
    pub id: String,
    /// The size and time of each binary, by which a resumed suite notices a rebuild.
    programs: BTreeMap<String, String>,
}

/// The right to write in a suite's folder, held until it is dropped.
pub struct Claim {
    pub manifest: Manifest,
    /// The binaries that have changed since the suite began.
    pub rebuilt: Vec<String>,
    _lock: File,
}

impl Claim {
    /// Starts a suite in a new or empty folder, or takes up the one that it holds.
    pub fn take(folder: &Path, suite: &str, plan: &Plan) -> Result<Self> {
        files::create_folder(folder)?;
        let lock = File::open(folder).map_err(|cause| Error::output(folder, cause))?;
        // A file system without locks is no reason to refuse.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            let cause = "another burnmark is running here; wait for it, or choose another --out";
            return Err(Error::input(folder, cause));
        }
        let mut manifest = Manifest::read(folder)?.unwrap_or_else(|| Manifest {
            suite: suite.to_owned(),
            id: format!("{:x}", jiff::Timestamp::now().as_microsecond()),
            programs: BTreeMap::new(),
        });
        if manifest.suite != suite {
            let cause = format!(
                "it holds the suite `{}`; choose another --out",
                manifest.suite
            );
            return Err(Error::input(folder, cause));
        }
        Ok(Self {
            rebuilt: manifest.note_programs(plan),
            manifest,
            _lock: lock,
        })
    }

    /// Marks the folder as this suite's, with the binaries as they are now.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let text = serde_json::json!(self.manifest).to_string() + "\n";
        files::write_atomically(&folder.join(MANIFEST), text.as_bytes())
    }
}

impl Manifest {
    fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(MANIFEST);
        if let Ok(bytes) = fs::read(&path) {
            return serde_json::from_slice(&bytes).map(Some).map_err(|cause| {
                Error::input(&path, format!("damaged ({cause}); choose another --out"))
            });
        }
        let entries = fs::read_dir(folder).map_err(|cause| Error::input(folder, cause))?;
        let mut names = entries.flatten().map(|entry| entry.file_name());
        if names.all(|name| name.to_string_lossy().starts_with(MANIFEST) || name == ".DS_Store") {
            return Ok(None);
        }
        let cause = "it holds other files and no suite to resume; give --out a new or empty folder";
        Err(Error::input(folder, cause))
    }

    fn note_programs(&mut self, plan: &Plan) -> Vec<String> {
        let mut rebuilt = Vec::new();
        for cell in plan.cells.iter().filter(|cell| !cell.is_twin()) {
            let Some(stamp) = cell.programs.stamp(cell.workload()) else {
                continue;
            };
            let name = match cell.flags.get(BUILD) {
                Some(build) => format!("{build}/{}", cell.workload()),
                None => cell.workload().to_owned(),
            };
            let earlier = self.programs.insert(name.clone(), stamp.clone());
            if earlier.is_some_and(|earlier| earlier != stamp) {
                rebuilt.push(name);
            }
        }
        rebuilt
    }
}

/// Removes a folder that may not exist.
pub fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
            Err(Error::output(folder, cause))
        }
        _ => Ok(()),
    }
}
