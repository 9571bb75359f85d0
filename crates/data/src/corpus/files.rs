//! Which files of a path hold text to train on, and which are held out.

use crate::text::{file_name, list_folder};
use burnmark_core::{Error, Result, record::Warning};
use std::path::{Path, PathBuf};

/// Deep enough for any dump's shards; a loop of links ends here.
const DEEPEST: usize = 8;

#[derive(Debug, Default)]
pub struct Files {
    pub train: Vec<PathBuf>,
    /// Those with `valid`, `validation`, `val` or `dev` in their path, unless that is all of them.
    pub held_out: Vec<PathBuf>,
    pub warning: Option<Warning>,
}

impl Files {
    /// One file, or all under a folder or in an archive, in order of name.
    pub fn find(path: &Path) -> Result<Self> {
        let path = &crate::local_path(path)?;
        if !path.is_dir() {
            if path.exists() && !path.is_file() {
                let cause = "a pipe cannot be read once for each epoch; save the text to a file";
                return Err(Error::input(path, cause));
            }
            return Ok(Self {
                train: vec![path.into()],
                ..Self::default()
            });
        }
        let mut all = Vec::new();
        collect(path, 0, &mut all)?;
        let is_named = |file: &Path, names: &[&str]| {
            let below = file
                .strip_prefix(path)
                .unwrap_or(file)
                .to_string_lossy()
                .to_lowercase();
            (below.split(|c: char| !c.is_ascii_alphabetic())).any(|word| names.contains(&word))
        };
        let names_training = all.iter().any(|file| is_named(file, &["train"]));
        let (mut files, mut unused) = (Self::default(), Vec::new());
        for file in all {
            if is_paperwork(&file) || (names_training && is_named(&file, &["test"])) {
                unused.push(file_name(&file));
            } else if is_named(&file, &["valid", "validation", "val", "dev"]) {
                files.held_out.push(file);
            } else {
                files.train.push(file);
            }
        }
        if files.train.is_empty() {
            files.train = std::mem::take(&mut files.held_out);
        }
        if files.train.is_empty() {
            return Err(Error::input(
                path,
                "the folder holds no text; give a file or a folder of shards",
            ));
        }
        files.warning = unused.first().map(|first| {
            let others = match unused.len() {
                1 => String::new(),
                count => format!(" and {} more", count - 1),
            };
            Warning::new(
                format!("{first}{others} left out, as notes or test files"),
                "rename any that is text to train on",
            )
        });
        Ok(files)
    }
}

fn collect(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    if depth > DEEPEST {
        let cause = format!("this is over {DEEPEST} folders deep; move the shards up");
        return Err(Error::input(folder, cause));
    }
    for path in list_folder(folder)? {
        if path.is_dir() {
            collect(&path, depth + 1, files)?;
        } else {
            files.push(path);
        }
    }
    Ok(())
}

fn is_paperwork(file: &Path) -> bool {
    let name = file_name(file).to_lowercase();
    ["readme", "license", "licence", "thumbs.db", "desktop.ini"]
        .iter()
        .any(|known| name.starts_with(known))
}
