//! The names that a split's file goes by, such as `dev.tsv` and `validation-00000-of-00001.parquet`.

use crate::{
    packed::inner_name,
    text::{file_name, list_folder},
};
use burnmark_core::{Error, Result};
use std::path::{Path, PathBuf};

/// In order of preference.
pub(crate) const DEV: [&str; 4] = ["dev", "validation", "valid", "val"];

/// The split that a file holds, and the file's ending.
pub(crate) fn split_and_ending(path: &Path) -> (String, String) {
    let name = inner_name(path);
    let (stem, ending) = name.rsplit_once('.').unwrap_or((&name, ""));
    let numbered = stem
        .split_once("-of-")
        .and_then(|(first, _)| first.rsplit_once('-'));
    let sharded = numbered.filter(|(_, shard)| shard.parse::<u32>().is_ok());
    (
        sharded.map_or(stem, |(split, _)| split).into(),
        ending.into(),
    )
}

/// The file of the first of `splits` that has one, with the first ending that it comes in.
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
            let name = inner_name(first);
            if name.contains("-of-") && !name.contains("-of-00001") {
                let cause = "this split is in several shards, and one file is read; join them";
                return Err(Error::input(first, cause));
            }
            return Ok(Some(first.clone()));
        }
    }
    Ok(None)
}

/// What lies in the folder where Hugging Face's repositories keep their splits, if `paths` has it.
pub(crate) fn in_data_folder(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let is_it = |path: &&PathBuf| {
        ["data", "plain_text", "squad_v2"].contains(&file_name(path).as_str()) && path.is_dir()
    };
    paths
        .iter()
        .find(is_it)
        .map_or(Ok(Vec::new()), |folder| list_folder(folder))
}
