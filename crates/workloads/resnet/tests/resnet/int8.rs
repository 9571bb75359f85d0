//! `--precision int8`, and `bf16` on `cpu`.

use super::{colours, metric, resnet, run, small};
use burnmark_core::testing::{Finished, real_data};
use std::{fs, path::Path};

const INFER: &str = "--mode infer --image-size 40 --batch-size 3 --steps 1";

fn int8(flags: &str) -> Finished {
    run(
        &small("bottleneck"),
        None,
        &format!("{INFER} --precision int8 {flags}"),
    )
}

#[test]
fn either_method_stays_near_f32_in_a_smaller_model() {
    for method in ["percentile", "entropy"] {
        let finished = int8(&format!("--calibrate 4 --calibrate-by {method}"));
        let record = finished.checked();
        let baseline = record.baseline.unwrap();
        assert!(
            baseline.distance.is_some_and(|it| it > 0.0 && it < 0.1),
            "{method}: {baseline:?}"
        );
        assert!(2 * record.model.unwrap().bytes < baseline.model_bytes);
        assert_eq!(record.settings["precision"], "int8");
        assert!(finished.stdout().contains("that of f32"));
    }
}

#[test]
fn the_check_finds_a_wrong_integer_kernel() {
    for fault in [
        "int8_conv_norm_relu:output",
        "int8_conv_norm_relu:output-row",
        "int8_linear:output",
    ] {
        let mut command = resnet(&format!(
            "{INFER} --precision int8 --calibrate 1 --model resnet18"
        ));
        Finished::run(command.env("BURNMARK_FAULT", fault))
            .assert_refused(1, &["exact integer arithmetic"]);
    }
}

#[test]
fn saved_scales_give_the_same_outputs_and_serve_no_other_model() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("scales.json");
    let stored = format!("--calibration {}", file.display());
    let distance = |flags: &str| int8(flags).checked().baseline.unwrap().distance;
    assert_eq!(
        distance(&format!("{stored} --calibrate 1")),
        distance(&stored)
    );
    assert_ne!(distance(&stored), distance(""));

    let other = format!("{INFER} --precision int8 --model resnet18 {stored}");
    Finished::run(&mut resnet(&other)).assert_refused(2, &["scales.json", "other weights"]);
    let text = fs::read_to_string(&file).unwrap();
    for (changed, phrase) in [
        (text.replacen("[1.0", "[2.0", 1), "were changed"),
        (text[..99].into(), "no calibration"),
    ] {
        fs::write(&file, changed).unwrap();
        int8(&stored).assert_refused(2, &["scales.json", phrase]);
    }
}

#[test]
fn what_int8_cannot_do_is_refused_with_the_reason() {
    int8("--mode train").assert_refused(2, &["int8 is for inference"]);
    int8("--precision f32 --calibrate 2").assert_refused(2, &["add --precision int8"]);
    int8("--implementation stock").assert_refused(3, &["stock Burn has no int8"]);
    int8("--backend wgpu").assert_refused(3, &["integer dot products", "--backend cpu"]);
}

#[test]
fn eval_scores_f32_too_and_warns_where_no_other_images_calibrate_it() {
    let folder = tempfile::tempdir().unwrap();
    colours(folder.path(), &["a", "b"], 4);
    let eval = |flags: &str| {
        run(
            Path::new("resnet18"),
            Some(folder.path()),
            &format!("--mode eval --image-size 32 {flags}"),
        )
    };
    let (plain, finished) = (eval("").checked(), eval("--precision int8"));
    assert_eq!(
        finished.checked().baseline.unwrap().evaluations,
        plain.evaluations
    );
    assert!(finished.stderr().contains("then scored on"));
}

#[test]
fn resnet_50_loses_at_most_four_of_300_photographs() {
    let (Some(sample), Some(others)) = (real_data("imagenet/sample"), real_data("imagenette"))
    else {
        return;
    };
    let (folder, model) = (
        tempfile::tempdir().unwrap(),
        Path::new("microsoft/resnet-50"),
    );
    let flags = format!(
        "--precision int8 --no-check --calibration {}/scales.json",
        folder.path().display()
    );
    run(
        model,
        Some(&others),
        &format!("{flags} --mode infer --steps 1 --calibrate 4"),
    )
    .ok();
    let classes = sample.with_file_name("synsets.txt");
    let record = run(
        model,
        Some(&sample),
        &format!("{flags} --mode eval --classes {}", classes.display()),
    )
    .ok();
    let in_f32 = record.baseline.as_ref().unwrap().evaluations[0].metrics["top1"].unwrap();
    assert!(in_f32 > 0.92 && 300.0 * (in_f32 - metric(&record, "top1")) < 4.5);
}

#[test]
fn bf16_rounds_the_products_of_our_kernels_and_passes_its_check() {
    for mode in ["train", "infer"] {
        let record = run(
            &small("bottleneck"),
            None,
            // With fewer values in a batch norm, the gradients are mostly rounding.
            &format!("--mode {mode} --image-size 64 --batch-size 8 --steps 1 --precision bf16"),
        )
        .checked();
        assert!(
            record
                .tuned_operators
                .iter()
                .any(|it| it.name == "conv_norm_relu")
        );
        assert!(record.check.error.unwrap() > 1e-4, "{mode} ran in f32");
    }
}
