//! Against the twin, torchvision, transformers and published weights.

use crate::{BINARY, colours, metric, outside, resnet, run, small};
use burnmark_core::testing::{self, Finished, assert_parity, real_data, succeed};
use serde_json::json;
use std::{ffi::OsStr, fs, path::Path};

const TWIN: &str = "resnet_twin.py";

/// Every update moves the running statistics too, and the twin compares those.
fn small_flags(name: &str, more: &str) -> String {
    let model = small(name);
    let recipe = "--lr-warmup 0 --learning-rate 0.002 --weight-decay 0.1";
    format!("--model {} {recipe} {more}", model.display())
}

#[test]
fn bottlenecks_match_pytorch_on_cpu() {
    // Large enough for Winograd in the first stage, and odd further down.
    let flags = small_flags(
        "bottleneck",
        "--image-size 72 --batch-size 4 --accumulate 2",
    );
    assert_parity(BINARY, &flags, "cpu", TWIN);
}

#[test]
fn basic_blocks_match_pytorch_on_cpu() {
    let flags = small_flags("bare", "--image-size 32 --batch-size 16");
    assert_parity(BINARY, &flags, "cpu", TWIN);
}

#[test]
fn basic_blocks_match_pytorch_on_wgpu() {
    let flags = small_flags("bare", "--image-size 32 --batch-size 16");
    assert_parity(BINARY, &flags, "wgpu", TWIN);
}

/// Exports each model, and has `library` compute the same logits from the same pixels.
fn assert_logits_match(library: &str, models: &[(&OsStr, &str, &str)]) {
    let (folder, mut compare) = (tempfile::tempdir().unwrap(), outside(library));
    for (index, &(model, flags, theirs)) in models.iter().enumerate() {
        let export = folder.path().join(index.to_string());
        let mut command = resnet(&format!("--batch-size 2 --steps 1 {flags}"));
        succeed(
            command
                .arg("--model")
                .arg(model)
                .arg("--export")
                .arg(&export),
        );
        compare.arg(if theirs.is_empty() {
            model
        } else {
            theirs.as_ref()
        });
        compare.arg(export);
    }
    succeed(&mut compare);
}

#[test]
fn presets_and_timm_weights_are_torchvision_s_networks() {
    // With updates, the export has noise in the scales that would otherwise be zero.
    let noisy = "--image-size 33 --export-updates 1";
    let models = [
        ("resnet50".as_ref(), noisy, "resnet50"),
        ("timm/resnet18.a1_in1k".as_ref(), "--mode infer", "resnet18"),
    ];
    assert_logits_match("torchvision", &models);
}

#[test]
fn transformers_agrees_on_its_weights_and_on_ours() {
    let folder = tempfile::tempdir().unwrap();
    let (data, checkpoints) = (
        folder.path().join("data"),
        folder.path().join("checkpoints"),
    );
    colours(&data, &["blue", "green"], 10);
    let flags = format!(
        "--epochs 1 --image-size 40 --checkpoint-dir {}",
        checkpoints.display()
    );
    run(&small("bare"), Some(&data), &flags).checked();
    let (theirs, ours) = (small("bottleneck"), checkpoints.join("snapshot_best"));
    let on_data = format!("--mode infer --data {}", data.display());
    let models = [
        (theirs.as_os_str(), "--mode infer --image-size 64", ""),
        (ours.as_os_str(), on_data.as_str(), ""),
        ("microsoft/resnet-50".as_ref(), "--mode infer", ""),
    ];
    assert_logits_match("transformers", &models);
}

#[test]
fn images_are_prepared_as_the_models_own_settings_say() {
    let (folder, mut compare) = (tempfile::tempdir().unwrap(), outside("pixels"));
    let processor = |kind: &str, mut fields: serde_json::Value| {
        fields["image_processor_type"] = format!("{kind}ImageProcessor").into();
        fields
    };
    let timm = |mode| json!({"input_size": [3, 40, 40], "crop_pct": 0.9, "crop_mode": mode, "interpolation": "bilinear"});
    let settings = [
        processor("ConvNext", json!({"size": {"shortest_edge": 35}})),
        processor("ConvNext", json!({"size": 384, "resample": 2})),
        processor(
            "ConvNext",
            json!({"size": 32, "do_normalize": false, "rescale_factor": 0.01}),
        ),
        processor("ViT", json!({"size": 48, "image_mean": [0.1, 0.2, 0.3]})),
        processor(
            "Bit",
            json!({"size": {"shortest_edge": 44}, "crop_size": 33}),
        ),
        timm("center"),
        timm("squash"),
    ];
    let bare = small("bare");
    for (index, settings) in settings.iter().enumerate() {
        let model = folder.path().join(index.to_string());
        fs::create_dir(&model).unwrap();
        fs::copy(
            bare.join("model.safetensors"),
            model.join("model.safetensors"),
        )
        .unwrap();
        let mut config: serde_json::Value =
            serde_json::from_slice(&fs::read(bare.join("config.json")).unwrap()).unwrap();
        match settings.get("crop_mode") {
            Some(_) => config["pretrained_cfg"] = settings.clone(),
            None => {
                fs::write(model.join("preprocessor_config.json"), settings.to_string()).unwrap()
            }
        }
        fs::write(model.join("config.json"), config.to_string()).unwrap();
        let mut command = resnet("--mode infer --batch-size 1 --steps 1 --model");
        command.arg(&model).arg("--data").arg(small("pictures"));
        succeed(command.arg("--export").arg(model.join("export")));
        compare.arg(model);
    }
    succeed(compare.arg(small("pictures/a/1.png")));
}

#[test]
fn published_weights_score_as_in_pytorch() {
    let Some(imagenet) = real_data("imagenet") else {
        return;
    };
    let mut command = resnet("--mode eval --model microsoft/resnet-50");
    command.arg("--data").arg(imagenet.join("sample"));
    command.arg("--classes").arg(imagenet.join("synsets.txt"));
    let record = Finished::run(&mut command).checked();
    assert_eq!(record.evaluations[0].examples, 300);
    // PyTorch's counts, with a bilinear resize where the model's configuration states bicubic.
    for (name, expected) in [("top1", 278.0), ("top5", 294.0)] {
        let hits = (300.0 * metric(&record, name)).round();
        assert!((hits - expected).abs() <= 4.0, "{name}: {hits}");
    }
}

#[test]
fn the_twin_times_inference_with_folded_norms() {
    let export = tempfile::tempdir().unwrap();
    let mut command = resnet("--mode infer --image-size 32 --steps 2");
    command.arg("--model").arg(small("bottleneck"));
    succeed(command.args([Path::new("--export"), export.path()]));
    let record = Finished::run(&mut testing::twin(TWIN, export.path())).checked();
    assert_eq!(record.measurements[0].work, 16);
}
