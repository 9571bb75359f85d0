//! What io_test_twin.py needs: the files, and a few crops with their f64 results to check itself by.

use crate::{CHECKED_IMAGES, TOLERANCE_LEVELS};
use burn::tensor::TensorData;
use burnmark_core::{Error, Result, files};
use burnmark_data::images::{ImageSet, LoaderOptions, reference_pixels};
use burnmark_harness::Run;
use burnmark_ops::parameters::Arrays;
use serde_json::json;
use std::path;

pub fn write(set: &ImageSet, is_synthetic: bool, options: LoaderOptions, run: &Run) -> Result<()> {
    let mut buffer = Vec::new();
    let mut paths = Vec::new();
    for index in 0..set.len() {
        let mut path = set.path(index);
        if is_synthetic {
            files::write_atomically(&run.folder().join(&path), set.read(index, &mut buffer)?)?;
        } else {
            path = path::absolute(&path).map_err(|cause| Error::input(&path, cause))?;
        }
        let unfit = || Error::input(&path, "an export needs names in UTF-8; rename it");
        paths.push(path.to_str().ok_or_else(unfit)?.to_owned());
    }

    let preprocessing = options.preprocessing;
    let (mut crops, mut expected) = (Vec::new(), Arrays::new());
    for index in 0..set.len() {
        let image = match set.decode(index) {
            Err(_) if options.skip_bad => continue,
            image => image?,
        };
        let place = preprocessing.place(options.view, index, image.width, image.height);
        let pixels = reference_pixels(&image, place, &preprocessing);
        let pixels: Vec<f32> = pixels.into_iter().map(|value| value as f32).collect();
        let side = preprocessing.size as usize;
        expected.insert(index.to_string(), TensorData::new(pixels, [side, side, 3]));
        crops.push(json!({"index": index, "crop": place.crop, "flipped": place.flipped}));
        if crops.len() == CHECKED_IMAGES {
            break;
        }
    }
    run.export_arrays("expected", &expected)?;
    run.export(json!({
        "files": paths,
        "preprocessing": preprocessing,
        "crops": crops,
        "tolerance_levels": TOLERANCE_LEVELS,
    }))
}
