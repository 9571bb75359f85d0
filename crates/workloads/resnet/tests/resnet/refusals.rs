//! Models and data that do not go together.

use crate::{colours, run, small};
use std::fs;

#[test]
fn flags_that_cannot_work() {
    let data = tempfile::tempdir().unwrap();
    colours(data.path(), &["blue", "green"], 1);
    let model = small("bottleneck");
    run("resnet51".as_ref(), None, "").assert_refused(2, &["resnet51", "resnet152"]);
    run(&model, None, "--mode eval").assert_refused(2, &["--data"]);
    run(&model, None, "--mode infer --fresh-head").assert_refused(2, &["--fresh-head"]);
    run(&model, Some(data.path()), "--mode eval").assert_refused(2, &["12 classes", "--classes"]);
}

#[test]
fn configurations_that_do_not_describe_the_weights() {
    let (source, folder) = (small("bottleneck"), tempfile::tempdir().unwrap());
    let weights = "model.safetensors";
    fs::copy(source.join(weights), folder.path().join(weights)).unwrap();
    let original = fs::read(source.join("config.json")).unwrap();
    for (key, value, phrase) in [
        ("model_type", r#""vit""#, "use a ResNet"),
        ("architecture", r#""resnet50d""#, "resnet50d"),
        ("downsample_in_bottleneck", "true", "v1.5"),
        ("depths", "[1, 1, 1, 1]", "no place for"),
        ("depths", "[1, 3, 1, 1]", "is missing"),
        ("depths", "[1, 0, 1, 1]", "out of range"),
        ("depths", "[1, 1]", "config.json"),
        ("embedding_size", "32", "has shape"),
        (
            "pretrained_cfg",
            r#"{"interpolation": "nearest"}"#,
            "bicubic",
        ),
        ("pretrained_cfg", r#"{"crop_mode": "border"}"#, "crop_mode"),
        ("pretrained_cfg", r#"{"std": [0, 1, 1]}"#, "not zero"),
    ] {
        let mut config: serde_json::Value = serde_json::from_slice(&original).unwrap();
        config[key] = serde_json::from_str(value).unwrap();
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        run(folder.path(), None, "--image-size 32 --steps 1").assert_refused(2, &[phrase]);
    }
}
