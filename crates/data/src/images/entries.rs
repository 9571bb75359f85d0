//! What a folder holds, less litter, and which of its files are images.

use super::decode::starts_like_an_image;
use burnmark_core::{Error, Result};
use std::{
    ffi::OsStr,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

/// What systems and archivers leave behind, besides names that start with a dot.
const LITTER: [&str; 7] = [
    "__MACOSX",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
    "Thumbs.db",
    "desktop.ini",
];
/// A file so named must decode. Formats that cannot are listed so that they are not left out unsaid.
const IMAGE_EXTENSIONS: [&str; 18] = [
    "jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "webp", "tif", "tiff", "ppm", "pgm", "pbm",
    "pnm", "heic", "heif", "avif", "jxl",
];

/// The folders and the files directly in `folder`, sorted, without hidden ones.
pub(super) fn entries(folder: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let unreadable = |cause| {
        let remedy = "give a readable folder of images, or a zip or tar archive of one";
        Error::input(folder, format!("{cause}; {remedy}"))
    };
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        if !is_hidden(&entry.file_name()) {
            paths.push(entry.path());
        }
    }
    paths.sort_unstable();
    // Passing over a class's broken link would renumber the classes after it.
    let broken = |path: &&PathBuf| path.extension().is_none() && !path.exists();
    if let Some(link) = paths.iter().find(broken) {
        return Err(Error::input(link, "it links to nothing; mend or remove it"));
    }
    Ok(paths.into_iter().partition(|path| path.is_dir()))
}

pub(super) fn is_named(path: &Path, names: &[&str]) -> bool {
    is_one_of(path.file_name().unwrap_or_default(), names)
}

fn is_one_of(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|other| name.eq_ignore_ascii_case(other))
}

pub(super) fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || is_one_of(name, &LITTER)
}

pub(super) fn has_image_extension(path: &Path) -> bool {
    is_one_of(path.extension().unwrap_or_default(), &IMAGE_EXTENSIONS)
}

/// Only files with another name are opened, so listing a large set stays quick.
pub(super) fn is_image(path: &Path) -> bool {
    let mut start = Vec::new();
    has_image_extension(path)
        || File::open(path)
            .and_then(|file| file.take(16).read_to_end(&mut start))
            .is_ok_and(|_| starts_like_an_image(&start))
}
