//! Finding a data set's splits: under wrapping folders, and by the names that people give them.

use super::entries::{entries, has_image_extension, is_hidden, is_named};
use crate::text::file_name;
use burnmark_core::{Error, Result};
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

pub(super) const TRAINING: [&str; 2] = ["train", "training"];
/// In order of preference.
pub(super) const HELD_OUT: [&str; 5] = ["val", "valid", "validation", "test", "testing"];
/// These name a split only beside a training folder.
const ALSO_HELD_OUT: [&str; 3] = ["dev", "eval", "evaluation"];
/// As deep as `train` lies in ImageNet's `ILSVRC/Data/CLS-LOC/train`.
const DEEPEST_SPLIT: usize = 4;

/// Whether a folder is known to be a class, and so no wrapping around classes.
pub(super) type IsClass<'a> = &'a dyn Fn(&Path) -> bool;

pub(super) struct Splits {
    pub folders: Vec<PathBuf>,
    pub training: Option<PathBuf>,
    /// The folders that may hold images to score, in order of preference.
    pub held_out: Vec<PathBuf>,
}

impl Splits {
    pub fn in_folder(folder: &Path) -> Result<Self> {
        let (folders, _) = entries(folder)?;
        let named = |names: &[&str]| -> Vec<PathBuf> {
            let with = |name| folders.iter().filter(move |path| is_named(path, &[name]));
            names.iter().copied().flat_map(with).cloned().collect()
        };
        let paired = folders
            .iter()
            .filter(|path| has_partner(path, &folders))
            .cloned();
        // One without folders inside is a class: trains are also vehicles.
        let training = named(&TRAINING)
            .into_iter()
            .chain(paired)
            .find(|it| has_folders(it));
        let mut held_out = named(&HELD_OUT);
        for word in HELD_OUT
            .iter()
            .chain(&ALSO_HELD_OUT)
            .filter(|_| training.is_some())
        {
            let is_new =
                |path: &&PathBuf| !held_out.contains(path) && Some(*path) != training.as_ref();
            let found = folders
                .iter()
                .filter(|path| without(path, &[word]).is_some());
            held_out.extend(Vec::from_iter(found.filter(is_new).cloned()));
        }
        Ok(Self {
            folders,
            training,
            held_out,
        })
    }

    fn are_found(&self) -> bool {
        self.training.is_some() || self.held_out.iter().any(|it| has_folders(it))
    }
}

/// The folder that holds the splits, or else the classes.
pub(super) fn set_folder(folder: &Path, is_class: IsClass) -> Result<PathBuf> {
    if Splits::in_folder(folder)?.are_found() {
        return Ok(folder.to_owned());
    }
    let mut sets = Vec::new();
    for entry in
        visible(folder, DEEPEST_SPLIT).filter(|it| it.depth() > 1 && it.file_type().is_dir())
    {
        let (path, above) = (entry.path(), entry.path().parent().unwrap_or(folder));
        let holds_images = || visible(path, 3).any(|it| has_image_extension(it.path()));
        if without(path, &TRAINING).is_some()
            && has_partner(path, &entries(above)?.0)
            && holds_images()
        {
            sets.push(above.to_owned());
        }
    }
    sets.sort();
    sets.dedup();
    match &sets[..] {
        [only] if Splits::in_folder(only)?.are_found() => Ok(only.clone()),
        [] | [_] => match wrapped(folder, is_class)? {
            Some(inner) => set_folder(&inner, is_class),
            None => Ok(folder.to_owned()),
        },
        [one, other, ..] => {
            let (one, other) = (file_name(one), file_name(other));
            let cause = format!(
                "`{one}` and `{other}` each hold splits of their own; name one data set, and have \
                 its classes inside its splits, as in train/cat/1.jpg"
            );
            Err(Error::input(folder, cause))
        }
    }
}

/// The only folder in `folder`, if it is no class and holds folders in place of images.
pub(super) fn wrapped(folder: &Path, is_class: IsClass) -> Result<Option<PathBuf>> {
    let Ok([only]) = <[PathBuf; 1]>::try_from(entries(folder)?.0) else {
        return Ok(None);
    };
    let (folders, files) = entries(&only)?;
    let wraps = !folders.is_empty() && !files.iter().any(|file| has_image_extension(file));
    // Following a link here could go round for ever.
    Ok((wraps && !only.is_symlink() && !is_class(&only)).then_some(only))
}

/// Whether a split's images lie in no class folder.
pub(super) fn is_flat(split: &Path, is_class: IsClass) -> Result<bool> {
    let holders = [
        "images",
        "img",
        "unknown",
        "unlabeled",
        "unlabelled",
        &file_name(split),
    ];
    Ok(match &entries(split)?.0[..] {
        [] => true,
        [only] => is_named(only, &holders) && !is_class(only) && !has_folders(only),
        _ => false,
    })
}

/// `val` or `test`, for a held-out folder or its file of labels.
pub(super) fn kind_of(path: &Path) -> Option<&'static str> {
    let (validation, test) = HELD_OUT.split_at(3);
    let has = |words| without(path, words).is_some();
    (has(test).then_some("test")).or((has(validation) || has(&ALSO_HELD_OUT)).then_some("val"))
}

/// Whether this is a training folder with a held-out one named alike, as `seg_train` has `seg_test`.
fn has_partner(path: &Path, folders: &[PathBuf]) -> bool {
    let Some(rest) = without(path, &TRAINING) else {
        return false;
    };
    let held_out = [&HELD_OUT[..], &ALSO_HELD_OUT].concat();
    folders
        .iter()
        .any(|other| without(other, &held_out).as_ref() == Some(&rest))
}

/// The other words of a name that has one of `words`.
fn without(path: &Path, words: &[&str]) -> Option<Vec<String>> {
    let apart = |name: String, word: &&str| name.replace(word, &format!(" {word}"));
    let name = ["set", "data", "images"]
        .iter()
        .fold(file_name(path).to_lowercase(), apart);
    let mut all = Vec::from_iter(name.split(|c: char| !c.is_alphabetic()).map(String::from));
    all.remove(all.iter().position(|word| words.contains(&word.as_str()))?);
    Some(all)
}

fn has_folders(folder: &Path) -> bool {
    entries(folder).is_ok_and(|(folders, _)| !folders.is_empty())
}

/// What cannot be read is passed over here, and reported when the images are listed.
fn visible(folder: &Path, depth: usize) -> impl Iterator<Item = walkdir::DirEntry> {
    let walk = WalkDir::new(folder)
        .min_depth(1)
        .max_depth(depth)
        .follow_links(true);
    walk.into_iter()
        .filter_entry(|it| !is_hidden(it.file_name()))
        .flatten()
}
