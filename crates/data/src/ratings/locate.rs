//! Finding the ratings from the file or folder that the user named.

use crate::{
    packed::inner_name,
    split_files::{self, DEV, split_and_ending},
    text::{file_name, folder_name, list_folder},
};
use burnmark_core::{Error, Result, record::Warning};
use std::path::{Path, PathBuf};

const MOVIELENS_NAMES: [&str; 3] = ["u.data", "ratings.dat", "ratings.csv"];
const PAPER_ENDINGS: [&str; 3] = ["train.rating", "test.rating", "test.negative"];
const ITEM_LISTS: &str = "train.txt";

pub(super) enum Files {
    One(PathBuf),
    /// The training ratings, test ratings and test negatives of He et al. (2017).
    Paper([PathBuf; 3]),
}

/// The set's files and its name.
pub(super) fn locate(path: &Path) -> Result<(Files, String)> {
    let path = &crate::local_path(path)?;
    let file = if path.is_dir() {
        only_set_in(path)?
    } else {
        path.to_owned()
    };
    let name = file_name(&file);
    let lower_case = name.to_ascii_lowercase();
    let by_folder = || folder_name(&file).unwrap_or_else(|| name.clone());
    let ending = PAPER_ENDINGS.iter().find(|end| lower_case.ends_with(*end));
    let Some(ending) = ending.filter(|_| file.exists()) else {
        let standard = MOVIELENS_NAMES.contains(&inner_name(&file).as_str())
            || inner_name(&file).contains("-of-");
        let set = if standard { by_folder() } else { name };
        return Ok((Files::One(file), set));
    };

    let prefix = &name[..name.len() - ending.len()];
    let neighbours = list_folder(&file.with_file_name("."))?;
    let [train, test, negatives] = PAPER_ENDINGS.map(|ending| {
        let wanted = format!("{prefix}{ending}");
        let found = (neighbours.iter().map(|path| file_name(path)))
            .find(|name| name.eq_ignore_ascii_case(&wanted));
        found.map(|name| file.with_file_name(name)).ok_or_else(|| {
            let cause = "this file is missing, and the NCF paper's layout needs all three";
            Error::input(&file.with_file_name(wanted), cause)
        })
    });
    let set = match prefix.trim_end_matches('.') {
        "" => by_folder(),
        prefix => prefix.to_owned(),
    };
    let files = Files::Paper([train?, test?, negatives?]);
    Ok((files, format!("{set} (NCF split)")))
}

/// Says so if `file` is the training part of a split whose other parts are not used.
pub(super) fn unread_test_lists(file: &Path) -> Option<Warning> {
    let (split, ending) = split_and_ending(file);
    let neighbours = list_folder(&file.with_file_name("."))
        .ok()
        .filter(|_| split == "train")?;
    let others = ["test"].iter().chain(&DEV).map(|&name| name.into());
    let unread = split_files::find(&neighbours, others, &[&ending]).ok()??;
    Some(Warning::new(
        format!(
            "{} is not read: each user's last item in {} is held out instead",
            file_name(&unread),
            file_name(file)
        ),
        "do not compare the scores with those published for that split",
    ))
}

fn only_set_in(folder: &Path) -> Result<PathBuf> {
    let paths = list_folder(folder)?;
    let named = |is_it: fn(&str) -> bool| {
        let found = paths.iter().filter(|path| is_it(&inner_name(path)));
        Some(Vec::from_iter(found)).filter(|found| !found.is_empty())
    };
    let found = named(|name| MOVIELENS_NAMES.contains(&name) || name.ends_with(PAPER_ENDINGS[0]))
        .or_else(|| named(|name| name.ends_with(".inter") || name.contains("ratings.")))
        .or_else(|| named(|name| name == ITEM_LISTS))
        .unwrap_or_default();
    let export = split_files::find(
        &paths,
        ["train".into()],
        &["parquet", "jsonl", "csv", "tsv"],
    )?;
    if let Some(file) = export.filter(|_| found.is_empty()) {
        return Ok(file);
    }
    let cause = match found.as_slice() {
        [only] => return Ok(only.to_path_buf()),
        [] => "the folder holds no u.data, ratings.dat, ratings.csv, *.train.rating, *.inter or \
               train.txt; name the ratings file, or the folder that holds it"
            .to_owned(),
        several => {
            let names: Vec<String> = several.iter().map(|path| file_name(path)).collect();
            format!("the folder holds {}; name one of them", names.join(" and "))
        }
    };
    Err(Error::input(folder, cause))
}
