//! Generated JPEGs, so that a run without data still decodes, and still has something to learn.

use super::{
    ImageData, ImageSet,
    set::{Content, Example},
};
use burnmark_core::{random::Seed, record};
use image::{ExtendedColorType, codecs::jpeg::JpegEncoder};
use rand::{Rng, RngExt};
use rayon::prelude::*;
use std::{path::PathBuf, sync::Arc};

/// A class is a tint and a direction of stripes, which every crop and flip keeps.
const TINTS: [(&str, [f32; 3]); 5] = [
    ("red", [165.0, 100.0, 100.0]),
    ("green", [100.0, 165.0, 100.0]),
    ("blue", [100.0, 100.0, 165.0]),
    ("yellow", [155.0, 155.0, 90.0]),
    ("grey", [125.0, 125.0, 125.0]),
];
const DIRECTIONS: [&str; 2] = ["rows", "columns"];
const CLASSES: usize = TINTS.len() * DIRECTIONS.len();
/// The numbers of different files. Longer training lists repeat them.
const TRAINING_FILES: usize = 100;
const EVALUATION_FILES: usize = 40;
/// ImageNet's commonest shape, which is scaled down with image sizes under 224.
const SHAPE_AT_224: [u32; 2] = [500, 375];
/// With the noise below, files of that shape have about 100 kB, as ImageNet's do.
const QUALITY: u8 = 90;
const NOISE_LEVELS: f32 = 30.0;

impl ImageData {
    /// Ten classes of generated JPEGs, of a size that suits `image_size`, held in memory.
    pub fn synthetic(seed: Seed, image_size: u32, train_examples: usize) -> Self {
        let scale = image_size.min(224);
        let shape = SHAPE_AT_224.map(|side| (side * scale / 224).max(16));
        let set = |purpose: &str, files: usize, examples: usize| {
            let seed = seed.named(purpose);
            let files: Vec<Arc<[u8]>> = (0..files.min(examples))
                .into_par_iter()
                .map(|file| generate(seed.at(file as u64), file % CLASSES, shape).into())
                .collect();
            let example = |index: usize| Example {
                content: Content::Memory(Arc::clone(&files[index % files.len()])),
                label: (index % CLASSES) as u32,
            };
            ImageSet::new((0..examples).map(example).collect())
        };
        let name = |class: usize| format!("{}-{}", TINTS[class / 2].0, DIRECTIONS[class % 2]);
        let evaluation = set("evaluation images", EVALUATION_FILES, EVALUATION_FILES);
        let data = Self {
            source: record::Data::SYNTHETIC.into(),
            folder: PathBuf::new(),
            classes: (0..CLASSES).map(name).collect(),
            training: set("training images", TRAINING_FILES, train_examples.max(1)),
            held_out: Some(("val", evaluation)),
            fingerprint: String::new(),
            warnings: Vec::new(),
        };
        data.fingerprinted()
    }
}

fn generate(seed: Seed, class: usize, [width, height]: [u32; 2]) -> Vec<u8> {
    let mut random = seed.generator();
    let tint = TINTS[class / 2].1;
    let tint = tint.map(|level| level + random.random_range(-12.0..12.0));
    let period = height as f32 / random.random_range(5.0..9.0);
    let phase: f32 = random.random();
    // A triangle wave needs no sine, whose last bit differs between platforms.
    let stripes: Vec<f32> = (0..width.max(height))
        .map(|at| ((at as f32 / period + phase).fract() - 0.5).abs() * 160.0 - 40.0)
        .collect();
    let mut pixels = Vec::with_capacity((width * height * 3) as usize);
    for y in 0..height as usize {
        for x in 0..width as usize {
            let noise = (f32::from(random.next_u32() as u8) / 255.0 - 0.5) * 2.0 * NOISE_LEVELS;
            let shade = stripes[[y, x][class % 2]] + noise;
            pixels.extend(tint.map(|level| (level + shade) as u8));
        }
    }
    let mut file = Vec::new();
    JpegEncoder::new_with_quality(&mut file, QUALITY)
        .encode(&pixels, width, height, ExtendedColorType::Rgb8)
        .expect("the pixels match the shape, and memory takes any write");
    file
}
