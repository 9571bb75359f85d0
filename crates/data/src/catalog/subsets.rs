//! The parts of large sets that the suites use, chosen alike on every machine.

use crate::text::{self, MIB, file_name, list_folder};
use burnmark_core::{Error, Result, files};
use image::RgbImage;
use serde::Deserialize;
use std::{fs, path::Path};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Changing it changes every subset, and with them the suites' targets.
const SEED: u64 = 0;
const CIFAR_SIDE: usize = 32;
/// A label, then the red, green and blue planes.
const CIFAR_RECORD: usize = 1 + 3 * CIFAR_SIDE * CIFAR_SIDE;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Subset {
    /// 250 training and 50 test images of each class of CIFAR-10's binary version, as PNG files.
    Cifar10,
    /// 30 of each class of a `val` folder.
    Photographs,
}

impl Subset {
    pub fn cut(self, whole: &Path, part: &Path) -> Result<()> {
        match self {
            Self::Cifar10 => {
                let training = [1, 2, 3, 4, 5].map(|number| format!("data_batch_{number}.bin"));
                cifar10(whole, &training, 250, &part.join("train"))?;
                cifar10(whole, &["test_batch.bin".into()], 50, &part.join("test"))
            }
            Self::Photographs => photographs(&whole.join("val"), 30, part),
        }
    }
}

/// The `count` items whose names have the lowest hashes. Unlike a shuffle, that depends on no
/// library's generator.
fn chosen<T>(mut items: Vec<(String, T)>, count: usize, source: &Path) -> Result<Vec<(String, T)>> {
    if items.len() < count {
        let cause =
            format!("a class has fewer than {count} images, so this is not the published set");
        return Err(Error::input(source, cause));
    }
    items.sort_by_cached_key(|(name, _)| xxh3_64_with_seed(name.as_bytes(), SEED));
    items.truncate(count);
    Ok(items)
}

fn cifar10(whole: &Path, batches: &[String], count: usize, split: &Path) -> Result<()> {
    let mut bytes = Vec::new();
    for path in batches.iter().map(|name| whole.join(name)) {
        bytes.extend(fs::read(&path).map_err(|cause| Error::input(&path, cause))?);
    }
    let (records, _) = bytes.as_chunks::<CIFAR_RECORD>();
    let (classes, _) = text::read(&whole.join("batches.meta.txt"), MIB)?;
    for (label, class) in classes.split_whitespace().enumerate() {
        let own = records
            .iter()
            .enumerate()
            .filter(|(_, it)| usize::from(it[0]) == label);
        let named = own.map(|(number, record)| (format!("{number:05}.png"), &record[1..]));
        let folder = split.join(class.replace(['/', '.'], "_"));
        files::create_folder(&folder)?;
        for (name, planes) in chosen(named.collect(), count, whole)? {
            let image = RgbImage::from_fn(CIFAR_SIDE as u32, CIFAR_SIDE as u32, |x, y| {
                let level =
                    |plane| planes[(plane * CIFAR_SIDE + y as usize) * CIFAR_SIDE + x as usize];
                [0, 1, 2].map(level).into()
            });
            let path = folder.join(name);
            image
                .save_with_format(&path, image::ImageFormat::Png)
                .map_err(|cause| Error::output(&path, cause))?;
        }
    }
    Ok(())
}

fn photographs(split: &Path, count: usize, part: &Path) -> Result<()> {
    for class in list_folder(split)? {
        let named = list_folder(&class)?
            .into_iter()
            .map(|path| (file_name(&path), path));
        let folder = part.join(file_name(&class));
        files::create_folder(&folder)?;
        for (name, path) in chosen(named.collect(), count, &class)? {
            fs::rename(path, folder.join(name)).map_err(|cause| Error::output(&folder, cause))?;
        }
    }
    Ok(())
}
