//! The names that a split's file goes by, such as `dev.tsv` and `validation-00000-of-00001.parquet`.

use crate::{
    packed::inner_name,
    text::{file_name, list_folder},
};
use burnmark_core::{Error, Result};
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

/// In order of preference.
pub(crate) const DEV: [&str; 4] = ["dev", "validation", "valid", "val"];

/// The split that a file holds, and the file's ending.
pub(crate) fn split_and_ending(path: &Path) -> (String, String) {
    let name = inner_name(path);
    let (stem, ending) = name.rsplit_once('.').unwrap_or((&name, ""));
    let split = shard_of(stem).map_or(stem, |(split, ..)| split);
    (split.into(), ending.into())
}

/// The split, the number or `*`, and the count, in `train-00001-of-00004` and what may follow it.
fn shard_of(stem: &str) -> Option<(&str, &str, usize)> {
    let (first, rest) = stem.split_once("-of-")?;
    let (split, number) = first.rsplit_once('-')?;
    let count = rest.split(['-', '.']).next()?.parse().ok()?;
    (number == "*" || number.parse::<u32>().is_ok()).then_some((split, number, count))
}

/// The files that a path of [`find`] stands for, in order: itself, or all shards of its split.
pub(crate) fn shards(path: &Path) -> Result<Vec<PathBuf>> {
    let Some((_, "*", count)) = shard_of(&inner_name(path)) else {
        return Ok(vec![path.into()]);
    };
    let mut paths = list_folder(&path.with_file_name("."))?;
    paths.retain(|other| split_and_ending(other) == split_and_ending(path));
    let number = |other: &PathBuf| {
        let name = inner_name(other);
        let (_, number, _) = shard_of(&name).filter(|shard| shard.2 == count)?;
        number.parse::<usize>().ok()
    };
    let numbers = BTreeSet::from_iter(paths.iter().filter_map(number));
    if numbers.len() != count || paths.len() != count {
        let cause = format!(
            "the folder has {} files of this split, which has {count} shards; fetch any that is \
             missing, and remove any other",
            paths.len()
        );
        return Err(Error::input(path, cause));
    }
    paths.sort_by_key(number);
    Ok(paths
        .iter()
        .map(|it| path.with_file_name(file_name(it)))
        .collect())
}

/// The file of the first of `splits` that has one, with the first ending that it comes in.
/// A split in several shards has `*` in place of their numbers.
pub(crate) fn find(
    paths: &[PathBuf],
    splits: impl IntoIterator<Item = String>,
    endings: &[&str],
) -> Result<Option<PathBuf>> {
    for split in splits {
        for &ending in endings {
            let wanted = (split.clone(), ending.to_owned());
            let mut found = paths.iter().filter(|path| split_and_ending(path) == wanted);
            let Some(first) = found.next() else { continue };
            return Ok(Some(match shard_of(&inner_name(first)) {
                Some((.., count @ 2..)) => {
                    first.with_file_name(format!("{split}-*-of-{count:05}.{ending}"))
                }
                _ => first.clone(),
            }));
        }
    }
    Ok(None)
}

/// What lies in the folder where Hugging Face's repositories keep their splits, if `paths` has it.
pub(crate) fn in_data_folder(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let folder = paths.iter().find(|path| is_data_folder(path));
    folder.map_or(Ok(Vec::new()), |folder| list_folder(folder))
}

pub(crate) fn is_data_folder(path: impl AsRef<Path>) -> bool {
    let path = path.as_ref();
    ["data", "plain_text", "squad_v2"].contains(&file_name(path).as_str()) && path.is_dir()
}
