//! Finding the pairs of files, such as `train.en` and `train.de`.

use crate::{
    local_path,
    packed::inner_name,
    split_files::DEV,
    text::{file_name, folder_name, list_folder},
};
use burnmark_core::{Error, Result};
use std::path::{Path, PathBuf};

/// The source's file and the target's, for each split that there is.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Places {
    pub name: String,
    /// Or the one pair that was named.
    pub train: Option<[PathBuf; 2]>,
    pub validation: Option<[PathBuf; 2]>,
    /// Each with its files' common name.
    pub tests: Vec<(String, [PathBuf; 2])>,
}

impl Places {
    /// Two files that are named outright.
    pub fn of_pair(files: [PathBuf; 2]) -> Self {
        Self {
            name: file_name(&files[0]),
            train: Some(files),
            ..Self::default()
        }
    }

    /// In a folder, or from either file of a pair. Their names have the `languages` between dots.
    pub fn find(path: &Path, languages: [&str; 2]) -> Result<Self> {
        let path = &local_path(path)?;
        let paths = list_folder(&if path.is_file() {
            path.with_file_name(".")
        } else {
            path.clone()
        })?;
        let own = languages
            .into_iter()
            .find_map(|language| stem(path, language));
        let mut pairs = Vec::new();
        for (source, name) in paths
            .iter()
            .filter_map(|it| Some((it, stem(it, languages[0])?)))
        {
            if path.is_file() && own.as_ref() != Some(&name) {
                continue;
            }
            let target = paths
                .iter()
                .find(|it| stem(it, languages[1]).as_ref() == Some(&name));
            let missing = || {
                Error::input(
                    source,
                    format!(
                        "no file beside it has .{} in place of .{}; add it, or check --target-language",
                        languages[1], languages[0]
                    ),
                )
            };
            pairs.push((
                name.clone(),
                [source.clone(), target.ok_or_else(missing)?.clone()],
            ));
        }
        let none = || {
            let [source, target] = languages;
            let cause = format!(
                "found no files like train.{source} and train.{target}; give --source-language and \
                 --target-language, or two files with --data and --translations"
            );
            Error::input(path, cause)
        };
        if path.is_file() {
            return Ok(Self::of_pair(pairs.pop().ok_or_else(none)?.1));
        }
        let has = |name: &str, words: &[&str]| {
            name.split(['.', '_', '-'])
                .any(|part| words.contains(&part))
        };
        let mut only = |words: &[&str]| {
            let mut found = pairs.extract_if(.., |(name, _)| has(name, words));
            match (found.next(), found.next()) {
                (Some((one, _)), Some((other, _))) => Err(Error::input(
                    path,
                    format!(
                        "both {one} and {other} could be its {} files; remove one pair",
                        words[0]
                    ),
                )),
                (first, _) => Ok(first.map(|it| it.1)),
            }
        };
        let (mut train, validation) = (only(&["train", "training"])?, only(&DEV)?);
        if train.is_none() && validation.is_none() && pairs.len() == 1 {
            train = pairs.pop().map(|it| it.1);
        }
        if train.is_none() && validation.is_none() && pairs.is_empty() {
            return Err(none());
        }
        Ok(Self {
            name: folder_name(&paths[0]).unwrap_or_default(),
            train,
            validation,
            tests: pairs,
        })
    }
}

/// The name before the language, which only `.txt` and `.gz` may follow.
fn stem(path: &Path, language: &str) -> Option<String> {
    let name = inner_name(path);
    let name = name.strip_suffix(".txt").unwrap_or(&name);
    Some(
        name.strip_suffix(&format!(".{}", language.to_lowercase()))?
            .into(),
    )
}
