//! Hugging Face's parquet files of images, unpacked once into a folder for each class.

use super::{classes::composed, entries::entries};
use crate::{
    json::{self, plain},
    packed::{self, Rows},
    split_files::{self, DEV, split_and_ending},
    text::{self, MIB, file_name, list_folder},
};
use burnmark_core::{Error, Result, files};
use indicatif::HumanBytes;
use parquet::record::{Field, Row};
use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    path::{Path, PathBuf},
};

const LABELS: [&str; 4] = ["label", "labels", "fine_label", "class"];
/// Beside the unpacked images: their class folders, in the order of the files' numbers.
const ORDER: &str = ".exported-classes.json";

/// The images of the parquet file or files at `path`, as folders. Any other path comes back as it is.
pub(super) fn as_folders(path: &Path) -> Result<PathBuf> {
    let splits = splits(path)?;
    if splits.is_empty() {
        return Ok(path.into());
    }
    let sources = Vec::from_iter(splits.iter().flat_map(|(_, files)| files).cloned());
    let sizes = sources.iter().filter_map(|file| file.metadata().ok());
    let limit = packed::unpacked_limit(sizes.map(|file| file.len()).sum());
    packed::unpacked_once(path, &sources, &file_name(path), |folder| {
        let mut writer = Writer {
            images: 0,
            bytes: 0,
            limit,
            classes: BTreeMap::new(),
        };
        splits.iter().try_for_each(|(split, files)| {
            let unpack = |file: &PathBuf| writer.unpack(file, &folder.join(split));
            files.iter().try_for_each(unpack)
        })?;
        json::write(
            &folder.join(ORDER),
            &Vec::from_iter(writer.classes.values()),
        )
    })
}

/// The classes of a folder from [`as_folders`], if its files numbered them.
pub(super) fn numbered_classes(folder: &Path) -> Result<Option<Vec<String>>> {
    let path = folder.join(ORDER);
    if !path.is_file() {
        return Ok(None);
    }
    let names: Vec<String> = json::parse(&path, &text::read(&path, 64 * MIB)?.0, "classes")?;
    Ok((!names.is_empty()).then(|| names.into_iter().map(composed).collect()))
}

/// The name of each split's folder, and its files. One file alone is no split.
fn splits(path: &Path) -> Result<Vec<(&'static str, Vec<PathBuf>)>> {
    if path.is_file() && split_and_ending(path).1 == "parquet" {
        return Ok(vec![("", vec![path.into()])]);
    }
    let is_export =
        |(folders, _): (Vec<PathBuf>, _)| folders.iter().all(split_files::is_data_folder);
    if !entries(path).is_ok_and(is_export) {
        return Ok(Vec::new());
    }
    let mut paths = list_folder(path)?;
    paths.extend(split_files::in_data_folder(&paths)?);
    let mut splits = Vec::new();
    for (folder, names) in [
        ("train", &["train"][..]),
        ("val", &DEV),
        ("test", &["test"]),
    ] {
        let names = names.iter().map(|&name| name.into());
        if let Some(found) = split_files::find(&paths, names, &["parquet"])? {
            splits.push((folder, split_files::shards(&found)?));
        }
    }
    Ok(splits)
}

struct Writer {
    images: u64,
    bytes: u64,
    limit: u64,
    classes: BTreeMap<u64, String>,
}

impl Writer {
    fn unpack(&mut self, path: &Path, split: &Path) -> Result<()> {
        let unreadable = |cause| Error::input(path, cause);
        let mut rows = File::open(path).and_then(Rows::new).map_err(unreadable)?;
        let (mut has_names, mut number) = (false, 0);
        while let Some(row) = rows.next_row().map_err(unreadable)? {
            number += 1;
            let fault = |cause: &str| Error::input_at(path, number, cause);
            let image = image(&row).ok_or_else(|| {
                fault("no column holds an image's bytes; export the set with its images embedded")
            })?;
            let label = LABELS
                .iter()
                .find_map(|name| row.get_column_iter().find(|it| it.0 == name));
            if !has_names {
                let names = label.map_or(&[][..], |(column, _)| rows.class_names(column));
                let names = Vec::from_iter(names.iter().map(|name| folder_name(&plain(name))));
                if HashSet::<&String>::from_iter(&names).len() < names.len() {
                    return Err(fault("two classes have one name; rename one"));
                }
                self.classes.extend((0..).zip(names.clone()));
                has_names = true;
            }
            // An image without a label lies in no class folder.
            let label = label.map(|(_, label)| label.to_json_value());
            let class = match label.filter(|label| !label.is_null() && *label != -1) {
                Some(label) if label.is_array() || label.is_object() => {
                    return Err(fault("the image has a list of labels; give it one"));
                }
                Some(label) => {
                    let as_written = folder_name(&plain(&label));
                    match label.as_u64() {
                        Some(class) => self.classes.entry(class).or_insert(as_written).clone(),
                        None => as_written,
                    }
                }
                None => String::new(),
            };
            self.bytes += image.len() as u64;
            if self.bytes > self.limit {
                let limit = HumanBytes(self.limit);
                return Err(fault(&format!(
                    "the images are over the limit of {limit} unpacked; save them as files"
                )));
            }
            self.write(image, &split.join(class))?;
        }
        Ok(())
    }

    fn write(&mut self, image: &[u8], folder: &Path) -> Result<()> {
        // With an image's extension, a broken one is a bad image and no stray file.
        let extension = image::guess_format(image).map_or("jpg", |it| it.extensions_str()[0]);
        let file = folder.join(format!("{:08}.{extension}", self.images));
        self.images += 1;
        files::create_folder(folder)?;
        fs::write(&file, image).map_err(|cause| Error::output(&file, cause))
    }
}

/// `datasets` stores an image as a group of `bytes` and `path`.
fn image(row: &Row) -> Option<&[u8]> {
    row.get_column_iter().find_map(|(_, field)| match field {
        Field::Bytes(bytes) => Some(bytes.data()),
        Field::Group(group) => image(group),
        _ => None,
    })
}

/// A name that is neither a path nor hidden.
fn folder_name(class: &str) -> String {
    let name = class.replace(['/', '\0'], "_");
    match name.is_empty() || name.starts_with('.') {
        true => format!("_{name}"),
        false => name,
    }
}
