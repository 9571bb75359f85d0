//! Finding a task's files in a folder.

use super::Task;
use crate::{
    packed,
    split_files::{self, DEV},
    table::plain_name,
    text::{file_name, list_folder},
};
use burnmark_core::{Error, Result};
use std::path::{Path, PathBuf};

const ENDINGS: [&str; 6] = ["tsv", "csv", "txt", "jsonl", "json", "parquet"];

/// The files of a task's folder.
#[derive(Debug, Default)]
pub struct Files {
    pub train: Option<PathBuf>,
    pub dev: Vec<PathBuf>,
    pub test: Vec<PathBuf>,
}

impl Files {
    /// Looks in the task's folder, in the folder that holds all tasks, or in an archive of either.
    pub fn in_folder(task: Task, folder: &Path) -> Result<Self> {
        let mut paths = list_folder(&packed::unpacked(folder)?)?;
        let is_own = |path: &&PathBuf| plain_name(&file_name(path)) == plain_name(task.name);
        if let Some(own) = paths.iter().filter(|path| path.is_dir()).find(is_own) {
            paths = list_folder(own)?;
        }
        paths.extend(split_files::in_data_folder(&paths)?);
        let all = |splits: &[&str]| -> Result<Vec<PathBuf>> {
            let find = |part| {
                let stems = splits.iter().map(|split| format!("{split}{part}"));
                split_files::find(&paths, stems, &ENDINGS).transpose()
            };
            ["", "_matched", "_mismatched"]
                .into_iter()
                .filter_map(find)
                .collect()
        };
        let files = Self {
            train: split_files::find(&paths, ["train".into()], &ENDINGS)?,
            dev: all(&DEV)?,
            test: all(&["test"])?,
        };
        if files.train.is_none() && files.dev.is_empty() && files.test.is_empty() {
            let cause = format!(
                "the folder holds no train.tsv, dev.tsv or test.tsv, and no folder {task}; \
                 name the task's folder or one of its files"
            );
            return Err(Error::input(folder, cause));
        }
        Ok(files)
    }
}
