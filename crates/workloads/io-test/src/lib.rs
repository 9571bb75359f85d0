//! The training image pipeline with no model: how fast can this machine feed one?

mod export;
mod table;

use burn::tensor::{Tensor, TensorData};
use burnmark_core::{About, Error, Result, check::Verdict, random::Seed, timing::Work};
use burnmark_data::images::{
    ImageData, ImageSet, Loader, LoaderOptions, Preprocessing, View, reference_pixels,
};
use burnmark_harness::{Delivery, Run, values};
use burnmark_ops::{Precision, parameters};
use clap::Parser;
use rand::seq::SliceRandom;
use serde::Serialize;
use std::{path::PathBuf, process::ExitCode};

const SYNTHETIC_IMAGES: usize = 100;
const CHECKED_IMAGES: usize = 4;
/// Each of a resize's two passes rounds by half a level of 255, and its weights are rounded too.
const TOLERANCE_LEVELS: f64 = 1.5;
/// The batches in memory at once: those that the loader has in hand, and the one uploaded.
const BATCHES_HELD: f64 = 3.0;

/// Times reading, decoding, cropping, resizing and uploading images, with no model
#[derive(Parser, Serialize)]
#[command(name = "io-test")]
struct Flags {
    /// A folder of images, or one with `train` in it [default: generated JPEGs]
    #[arg(long, value_name = "PATH")]
    #[serde(serialize_with = "values::any_path")]
    data: Option<PathBuf>,
    /// Images in a batch
    #[arg(long, value_name = "N", default_value = "64", value_parser = values::count)]
    batch_size: usize,
    /// The side of the square that each image is cropped and resized to
    #[arg(long, value_name = "N", default_value = "224")]
    image_size: u32,
    /// Threads that load images [default: --threads]
    #[arg(long, value_name = "N", value_parser = values::count)]
    workers: Option<usize>,
    /// Count bad images and pass over them, in place of stopping at the first
    #[arg(long)]
    skip_bad: bool,
}

pub fn main() -> ExitCode {
    let about = About::kernel("images")
        .label("image_size", "{} px")
        .speed_settings(&["workers"])
        .phases(&["read", "decode", "transform"])
        .twins(&["pytorch"]);
    burnmark_harness::main_as(about, io_test)
}

fn io_test(flags: Flags, run: &mut Run) -> Result<()> {
    if run.ops().precision() != Precision::F32 {
        return Err(Error::usage(
            "io-test makes f32 batches; leave out --precision",
        ));
    }
    let options = LoaderOptions {
        preprocessing: Preprocessing::imagenet(flags.image_size),
        view: View::Augmented(run.seed().named("augment")),
        workers: flags.workers.unwrap_or(run.threads()),
        skip_bad: flags.skip_bad,
    };
    run.set_setting("workers", options.workers);
    options.preprocessing.validate()?;
    let batch_bytes = 4.0 * flags.batch_size as f64 * options.preprocessing.values() as f64;
    run.require_tensor(batch_bytes / 4.0, "lower --batch-size or --image-size")?;
    run.require_host_memory(
        BATCHES_HELD * batch_bytes,
        "lower --batch-size or --image-size",
    )?;

    let data = match &flags.data {
        Some(folder) => ImageData::open_unlabelled(folder)?,
        None => ImageData::synthetic(run.seed(), flags.image_size, SYNTHETIC_IMAGES),
    };
    note_data(&data, run);
    let set = data.training()?;
    if run.is_export() {
        return export::write(set, flags.data.is_none(), options, run);
    }

    let seed = run.seed();
    let plan = endless_batches(set.len(), flags.batch_size, seed);
    let mut loader = Loader::start_with_views(set, plan, options)?;
    let (device, side) = (run.device().clone(), flags.image_size as usize);
    let shape = [flags.batch_size, side, side, 3];
    let (mut delivered, mut last_examples) = (0, Vec::new());
    let next = || {
        let batch = loader.next().expect("the plan has no end")?;
        (delivered, last_examples) = (delivered + 1, batch.examples);
        Ok(Delivery {
            batch: batch.pixels,
            bytes: batch.cost.bytes,
            stages: batch.cost.stages().into(),
        })
    };
    // Flat, since CubeCL would copy rows of one pixel each.
    let flat = [shape.iter().product::<usize>()];
    let upload = |pixels| Tensor::<1>::from_data(TensorData::new(pixels, flat), &device);
    let work = Work::new(flags.batch_size as u64, shape);
    let (measurement, uploaded) = run.measure_feed("load", "images", work, next, upload)?;
    drop(loader);
    note_data(&data, run);

    run.check(
        "the last batch on the device, against an f64 transform of its images",
        || {
            let (view, asked) = endless_batches(set.len(), flags.batch_size, seed)
                .nth(delivered - 1)
                .expect("the plan has no end");
            let rows = asked.into_iter().zip(last_examples);
            compare(set, &options.preprocessing, view, rows, uploaded)
        },
    )?;
    table::write(run.folder(), &flags, options.workers, &measurement)
}

fn note_data(data: &ImageData, run: &mut Run) {
    let mut record = data.record();
    record.eval_examples = None;
    run.set_data(record);
    data.warnings()
        .into_iter()
        .for_each(|warning| run.warn(warning));
}

/// Whole batches from one shuffled epoch after another, each with crops of its own.
fn endless_batches(
    images: usize,
    batch_size: usize,
    seed: Seed,
) -> impl Iterator<Item = (View, Vec<usize>)> {
    let mut order = (0..).flat_map(move |epoch| {
        let mut order: Vec<usize> = (0..images).collect();
        order.shuffle(&mut seed.named("order").at(epoch).generator());
        order
    });
    (0..).map(move |batch| {
        let view = View::Augmented(seed.named("augment").at(batch));
        (view, order.by_ref().take(batch_size).collect())
    })
}

/// `rows` gives the example asked for, which decides the crop, and the one loaded in its place.
fn compare(
    set: &ImageSet,
    preprocessing: &Preprocessing,
    view: View,
    rows: impl ExactSizeIterator<Item = (usize, usize)>,
    uploaded: Tensor<1>,
) -> Result<Verdict> {
    let uploaded = parameters::read(uploaded)?;
    let stride = rows.len().div_ceil(CHECKED_IMAGES);
    let images = rows.zip(uploaded.chunks(preprocessing.values()));
    let mut verdict = Verdict::default();
    for (row, ((asked, loaded), pixels)) in images.enumerate().step_by(stride) {
        let image = set.decode(loaded)?;
        let place = preprocessing.place(view, asked, image.width, image.height);
        let expected = reference_pixels(&image, place, preprocessing);
        let levels = (pixels
            .iter()
            .zip(expected)
            .zip(preprocessing.deviation.iter().cycle()))
        .map(|((&ours, exact), &deviation)| {
            (f64::from(ours) - exact).abs() * f64::from(255.0 * deviation)
        });
        let worst = levels.max_by(f64::total_cmp).unwrap_or(f64::INFINITY);
        verdict.compare(
            format!("image {row}, in levels of 255"),
            worst,
            TOLERANCE_LEVELS,
        );
    }
    Ok(verdict)
}
