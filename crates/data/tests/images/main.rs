//! The image pipeline, against Pillow and torchvision and on folders as people leave them.

mod against_pillow;
mod folders;
mod loading;

use burnmark_core::Result;
use burnmark_data::images::{ImageBatch, ImageSet, Loader, LoaderOptions, Preprocessing, View};
use std::{fs, path::Path};

fn options(size: u32, view: View) -> LoaderOptions {
    LoaderOptions {
        preprocessing: Preprocessing::imagenet(size),
        view,
        workers: 2,
        skip_bad: false,
    }
}

/// The whole set in order.
fn load(set: &ImageSet, batch_size: usize, options: LoaderOptions) -> Result<Vec<ImageBatch>> {
    let order: Vec<usize> = (0..set.len()).collect();
    let batches: Vec<Vec<usize>> = order.chunks(batch_size).map(<[_]>::to_vec).collect();
    Loader::start(set, batches, options)?.collect()
}

/// A small picture whose content depends on `variant`.
fn picture(variant: u8, format: image::ImageFormat) -> Vec<u8> {
    let pixel = |x: u32, y: u32| [x * 37 + y * y, y * 53, x * y].map(|level| level as u8 ^ variant);
    let picture = image::RgbImage::from_fn(48, 36, |x, y| pixel(x, y).into());
    let mut file = std::io::Cursor::new(Vec::new());
    picture.write_to(&mut file, format).unwrap();
    file.into_inner()
}

fn jpeg(variant: u8) -> Vec<u8> {
    picture(variant, image::ImageFormat::Jpeg)
}

fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// A folder with a different JPEG under each of `names`.
fn folder_of(names: &[&str]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, variant) in names.iter().zip(0..) {
        write(folder.path(), name, jpeg(variant));
    }
    folder
}

#[track_caller]
fn assert_mentions(message: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(message.contains(phrase), "no {phrase:?} in: {message}");
    }
}
