use crate::{assert_mentions, folder_of, jpeg, load, options, picture, write};
use burnmark_core::{ErrorKind, random::Seed};
use burnmark_data::images::{
    Filter, ImageBatch, ImageData, Loader, LoaderOptions, View, reference_pixels,
};
use image::ImageFormat;
use proptest::{prelude::*, test_runner::RngSeed};
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

fn pixels(batches: Vec<ImageBatch>) -> Vec<f32> {
    batches.into_iter().flat_map(|batch| batch.pixels).collect()
}

#[test]
fn a_seed_gives_the_same_pixels_at_any_worker_count_batch_size_or_start() {
    let data = ImageData::synthetic(Seed::new(1), 16, 23);
    let set = data.training().unwrap();
    let run = |seed, workers, batch_size| {
        let options = options(16, View::Augmented(Seed::new(seed)));
        pixels(load(set, batch_size, LoaderOptions { workers, ..options }).unwrap())
    };
    let first = run(5, 1, 23);
    assert_eq!(first.len(), 23 * 16 * 16 * 3);
    assert_eq!(first, run(5, 7, 4));
    assert_ne!(first, run(6, 1, 23));
    let resumed = Loader::start(set, [vec![22]], options(16, View::Augmented(Seed::new(5))));
    let last = resumed.unwrap().next().unwrap().unwrap();
    assert!(first.ends_with(&last.pixels));
    assert!(last.cost.bytes > 0 && !last.cost.decode.is_zero());
}

#[test]
fn an_endless_plan_is_drawn_only_a_little_ahead() {
    let data = ImageData::synthetic(Seed::new(1), 16, 8);
    let drawn = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&drawn);
    let plan = std::iter::repeat_with(move || {
        counter.fetch_add(1, Ordering::Relaxed);
        (0..8).collect()
    });
    let loader = Loader::start(data.training().unwrap(), plan, options(16, View::Centre));
    assert_eq!(loader.unwrap().take(5).count(), 5);
    assert_eq!(drawn.load(Ordering::Relaxed), 7);
}

#[test]
fn synthetic_classes_can_be_told_apart_after_augmentation() {
    const SIZE: usize = 32;
    let data = ImageData::synthetic(Seed::new(3), SIZE as u32, 100);
    // Mean colour, and whether rows or columns differ more.
    let features = |image: &[f32]| {
        let colour = |c: usize| image[c..].iter().step_by(3).sum::<f32>() / (SIZE * SIZE) as f32;
        let change = |step: usize| -> f32 {
            let pairs = image.iter().zip(&image[step..]);
            pairs.map(|(a, b)| (a - b).abs()).sum()
        };
        let rows = f32::from(change(4 * 3 * SIZE) > change(4 * 3));
        [colour(0) - colour(1), colour(1) - colour(2), rows]
    };
    let examples = |set, view| -> Vec<([f32; 3], u32)> {
        let batch = load(set, 100, options(SIZE as u32, view))
            .unwrap()
            .remove(0);
        let images = batch.pixels.chunks(SIZE * SIZE * 3).map(features);
        images.zip(batch.labels).collect()
    };
    let known = examples(data.training().unwrap(), View::Augmented(Seed::new(0)));
    let unseen = examples(data.evaluation(), View::Centre);
    let right = unseen.iter().filter(|(a, label)| {
        let distance = |b: &[f32; 3]| (0..3).map(|n| (a[n] - b[n]).powi(2)).sum::<f32>();
        let nearest = known
            .iter()
            .min_by(|x, y| distance(&x.0).total_cmp(&distance(&y.0)));
        nearest.unwrap().1 == *label
    });
    assert!(right.count() * 10 >= unseen.len() * 8);
}

#[test]
fn a_bad_image_is_named_with_its_cause() {
    let (whole, png) = (jpeg(0), picture(0, ImageFormat::Png));
    let mut huge_jpeg = whole.clone();
    let frame = whole.windows(2).position(|w| w == [0xFF, 0xC0]).unwrap();
    huge_jpeg[frame + 5..frame + 9].fill(0xF0);
    let mut huge_bmp = picture(0, ImageFormat::Bmp);
    huge_bmp[18..26].copy_from_slice(&[0, 0x40, 0, 0, 0, 0x40, 0, 0]);
    let holed = [&whole[..whole.len() - 600], &whole[whole.len() - 100..]].concat();
    let padded = [&whole[..frame], &[7; 9], &whole[frame..whole.len() - 300]].concat();
    let cases: [(&[u8], &str); 9] = [
        (&[], "empty"),
        (b"<html>not found</html>", "not JPEG, PNG"),
        (&whole[..whole.len() - 300], "cut short"),
        (&whole[..40], "cut short"),
        (&padded, "cut short"),
        (&holed, "JPEG"),
        (&png[..png.len() / 2], "damaged PNG"),
        (
            &huge_jpeg,
            "61680 x 61680 pixels, and the limit is 100 million",
        ),
        (&huge_bmp, "16384 x 16384"),
    ];
    for (content, cause) in cases {
        let folder = folder_of(&["cat/good.jpg"]);
        write(folder.path(), "cat/bad.jpg", content);
        let data = ImageData::open_unlabelled(folder.path()).unwrap();
        let error = load(data.evaluation(), 2, options(8, View::Centre)).expect_err(cause);
        assert_eq!(error.kind, ErrorKind::Input);
        assert_mentions(&error.message, &["cat/bad.jpg", cause, "--skip-bad"]);
    }
}

#[test]
fn bad_images_are_counted_once_and_passed_over() {
    let folder = folder_of(&["a/1.jpg", "b/1.jpg", "b/3.jpg"]);
    let clean = ImageData::open(folder.path(), None).unwrap();
    for name in ["a/2.jpg", "a/3.jpg", "a/4.jpg", "b/2.jpg"] {
        write(folder.path(), name, "broken");
    }
    let data = ImageData::open(folder.path(), None).unwrap();
    let skipping = |view| LoaderOptions {
        skip_bad: true,
        ..options(8, view)
    };
    let examples = |batches: &[ImageBatch]| -> Vec<Vec<usize>> {
        batches.iter().map(|batch| batch.examples.clone()).collect()
    };
    for (batch_size, expected) in [
        (2, vec![vec![0], vec![4], vec![6]]),
        (7, vec![vec![0, 4, 6]]),
    ] {
        let scored = load(data.evaluation(), batch_size, skipping(View::Centre)).unwrap();
        assert_eq!(examples(&scored), expected);
        let without = load(clean.evaluation(), 3, options(8, View::Centre)).unwrap();
        assert_eq!(pixels(scored), pixels(without));
    }
    let trained = load(
        data.evaluation(),
        4,
        skipping(View::Augmented(Seed::new(0))),
    )
    .unwrap();
    assert_eq!(examples(&trained), [vec![0, 4, 4, 4], vec![4, 6, 6]]);
    assert_eq!(trained[0].labels, [0, 1, 1, 1]);
    assert_eq!(data.record().skipped, 4);
    assert_mentions(&data.warnings()[0].message, &["over: 4 (a/2.jpg"]);

    let hopeless = folder_of(&[]);
    write(hopeless.path(), "a/1.jpg", "broken");
    let hopeless = ImageData::open_unlabelled(hopeless.path()).unwrap();
    let error = load(hopeless.evaluation(), 1, skipping(View::Centre)).unwrap_err();
    assert_mentions(&error.message, &["no other image"]);
}

#[test]
fn senseless_options_are_refused() {
    let data = ImageData::synthetic(Seed::new(1), 16, 1);
    let changes: [fn(&mut LoaderOptions); 4] = [
        |options| options.workers = 0,
        |options| options.preprocessing.size = 0,
        |options| options.preprocessing.resize = 15,
        |options| options.preprocessing.deviation[1] = 0.0,
    ];
    for change in changes {
        let mut options = options(16, View::Centre);
        change(&mut options);
        let error = load(data.evaluation(), 1, options).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Usage);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_shape_is_transformed_as_in_f64(
        (width, height) in (1..90u32, 1..90u32),
        size in 1..40u32,
        fraction in prop_oneof![Just(1.0), 0.5..1.0],
        (seed, augmented, cubic) in any::<(u64, bool, bool)>(),
    ) {
        let folder = folder_of(&[]);
        let noise = |x: u32, y: u32| Seed::new(seed).at(x.into()).at(y.into()).bits().to_le_bytes();
        let picture = image::RgbImage::from_fn(width, height, |x, y| {
            <[u8; 3]>::try_from(&noise(x, y)[..3]).unwrap().into()
        });
        picture.save(folder.path().join("1.png")).unwrap();
        let data = ImageData::open_unlabelled(folder.path()).unwrap();
        let view = if augmented { View::Augmented(Seed::new(seed)) } else { View::Centre };
        let mut options = options(size, view);
        options.preprocessing = options.preprocessing.with_crop_fraction(fraction);
        options.preprocessing.filter = if cubic { Filter::Bicubic } else { Filter::Bilinear };
        let loaded = pixels(load(data.evaluation(), 1, options).unwrap());
        let place = options.preprocessing.place(view, 0, width, height);
        let image = data.evaluation().decode(0).unwrap();
        let expected = reference_pixels(&image, place, &options.preprocessing);
        prop_assert_eq!(loaded.len(), expected.len());
        for (ours, exact) in loaded.iter().zip(expected) {
            // Each of the two passes rounds to a level, which is about 1/57 here.
            prop_assert!((f64::from(*ours) - exact).abs() < 1.3 / 57.0, "{ours} {exact} {place:?}");
        }
    }

    #[test]
    fn damage_gives_an_image_or_an_input_error(
        format in prop::sample::select(vec![
            ImageFormat::Jpeg, ImageFormat::Png, ImageFormat::Gif, ImageFormat::WebP,
        ]),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6),
    ) {
        let mut file = picture(0, format);
        for (at, byte) in damage {
            *at.get_mut(&mut file) = byte;
        }
        let folder = folder_of(&[]);
        write(folder.path(), "1.jpg", file);
        let data = ImageData::open_unlabelled(folder.path()).unwrap();
        if let Err(error) = data.evaluation().decode(0) {
            prop_assert_eq!(error.kind, ErrorKind::Input);
        }
    }
}
