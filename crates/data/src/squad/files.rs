//! Finding SQuAD's files in a folder.

use super::Version;
use crate::{
    packed,
    split_files::{self, DEV},
    text::list_folder,
};
use burnmark_core::{Error, Result};
use std::path::{Path, PathBuf};

const ENDINGS: [&str; 3] = ["json", "jsonl", "parquet"];

/// The files of one version in a folder.
#[derive(Debug, PartialEq)]
pub struct Files {
    pub train: Option<PathBuf>,
    pub dev: Option<PathBuf>,
}

impl Files {
    /// Takes the `wanted` version, or else the first there is of 1.1, 2.0 and files without one.
    pub fn in_folder(folder: &Path, wanted: Option<Version>) -> Result<Self> {
        let mut paths = list_folder(&packed::unpacked(folder)?)?;
        paths.extend(split_files::in_data_folder(&paths)?);
        let versions = wanted.map_or(vec![Version::V1, Version::V2], |version| vec![version]);
        let marks = versions.iter().map(|version| format!("-v{version}"));
        for mark in marks.chain([String::new()]) {
            let find = |splits: &[&str]| {
                let stems = splits.iter().map(|split| format!("{split}{mark}"));
                split_files::find(&paths, stems, &ENDINGS)
            };
            let (train, dev) = (find(&["train"])?, find(&DEV)?);
            if train.is_some() || dev.is_some() {
                return Ok(Self { train, dev });
            }
        }
        let ending = format!("-v{}.json", versions[0]);
        let cause =
            format!("the folder holds no train{ending} or dev{ending}; name a JSON file in it");
        Err(Error::input(folder, cause))
    }
}
