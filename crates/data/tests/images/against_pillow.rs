//! Writes what the pipeline gives, for against_pillow.py to compare.

use crate::options;
use burnmark_core::{
    random::Seed,
    testing::{python, real_data, repository, succeed},
};
use burnmark_data::images::{Filter, ImageData, Loader, View};
use serde_json::json;
use std::{fs, path::Path};

fn script(command: &str, folder: &Path) -> String {
    let script = repository().join("crates/data/tests/images/against_pillow.py");
    succeed(python().arg(script).arg(command).arg(folder))
}

#[test]
fn pixels_match_pillow_and_torchvision() {
    let [made, results] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    script("make", made.path());
    let folders = [
        (Some(made.path().to_owned()), 1),
        (real_data("awkward-images"), 1),
        (real_data("imagenet/sample"), 12),
        (real_data("cifar10-jpeg"), 500),
    ];
    let mut saved = 0;
    let mut save = |bytes: &[u8]| {
        saved += 1;
        fs::write(results.path().join(saved.to_string()), bytes).unwrap();
        saved.to_string()
    };
    let mut bicubic = options(56, View::Centre);
    bicubic.preprocessing = bicubic.preprocessing.with_crop_fraction(0.95);
    bicubic.preprocessing.filter = Filter::Bicubic;
    bicubic.preprocessing.mean = [0.5, 0.4, 0.3];
    let augmented = options(96, View::Augmented(Seed::new(1)));
    let mut images = Vec::new();
    for (folder, stride) in folders {
        let Some(folder) = folder else { continue };
        let data = ImageData::open_unlabelled(&folder).unwrap();
        let set = data.evaluation();
        for index in (0..set.len()).step_by(stride) {
            let image = set.decode(index).unwrap();
            let views = [options(224, View::Centre), bicubic, augmented].map(|options| {
                let (view, preprocessing) = (options.view, options.preprocessing);
                let place = preprocessing.place(view, index, image.width, image.height);
                let batch = Loader::start(set, [vec![index]], options).unwrap().next();
                let pixels = batch.unwrap().unwrap().pixels.into_iter();
                let bytes: Vec<u8> = pixels.flat_map(f32::to_le_bytes).collect();
                let place = (view != View::Centre).then_some(place);
                json!({"preprocessing": preprocessing, "place": place, "pixels": save(&bytes)})
            });
            images
                .push(json!({"path": set.path(index), "rgb": save(&image.bytes), "views": views}));
        }
    }
    let draws = [(500, 375), (40, 900)].map(|(width, height)| {
        let place = |index| {
            augmented
                .preprocessing
                .place(augmented.view, index, width, height)
        };
        json!({"size": [width, height], "places": (0..1500).map(place).collect::<Vec<_>>()})
    });
    let listing = json!({"images": images, "draws": draws}).to_string();
    fs::write(results.path().join("listing.json"), listing).unwrap();
    let report = script("compare", results.path());
    assert!(
        report.contains(&format!("{} images", images.len())),
        "{report}"
    );
    println!("{report}");
}
