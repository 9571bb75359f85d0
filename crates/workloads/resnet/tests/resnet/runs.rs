//! Training, saving and scoring.

use crate::{BINARY, colours, metric, resnet, run, small};
use burnmark_core::testing::{Finished, put_nan_in_best, repository, workload};
use std::fs;

#[test]
fn presets_have_the_published_sizes() {
    // torchvision's counts of parameters and of multiply-adds, in thousands of millions.
    for (preset, parameters, products) in [
        ("resnet18", 11_689_512, 1.81),
        ("resnet34", 21_797_672, 3.66),
        ("resnet50", 25_557_032, 4.09),
        ("resnet101", 44_549_160, 7.80),
        ("resnet152", 60_192_808, 11.51),
    ] {
        let flags = "--mode infer --batch-size 1 --steps 1 --no-check";
        let record = run(preset.as_ref(), None, flags).ok();
        assert_eq!(record.model.unwrap().parameters, parameters);
        let infer = &record.measurements[0];
        let counted = infer.flops_per_s.unwrap() / infer.throughput.unwrap() / 2e9;
        assert!((counted - products).abs() < 0.005, "{preset}: {counted}");
    }
}

#[test]
fn a_training_step_of_resnet_50_s_depth_launches_at_most_700_kernels() {
    let flags = "--backend wgpu --mode train --steps 1 --image-size 32 --batch-size 8 --no-check";
    let record = Finished::run(workload(BINARY, flags).arg("--model").arg(small("deep"))).ok();
    let launches = record.measurements[0].counts.unwrap().launches.unwrap();
    // Each of the 53 layers has at least three products and two passes of its norm.
    assert!((5 * 53..=700).contains(&launches), "{launches}");
}

#[test]
fn the_published_recipe_runs() {
    let mut command = resnet("--mode train --steps 1 --image-size 64 --batch-size 2 --config");
    command.arg(repository().join("bench-configs/resnet50-imagenet.toml"));
    let record = Finished::run(command.args(["--learning-rate", "0.008"])).checked();
    assert_eq!(record.measurements[0].work, 8);
}

#[test]
fn a_fresh_head_learns_and_is_scored_by_class_name() {
    let folder = tempfile::tempdir().unwrap();
    let (data, checkpoints) = (
        folder.path().join("data"),
        folder.path().join("checkpoints"),
    );
    colours(&data.join("train"), &["blue", "green", "red"], 16);
    colours(&data.join("val"), &["blue", "green", "red"], 3);
    let flags = "--epochs 12 --image-size 40 --batch-size 16 --checkpoint-dir";
    let flags = format!("{flags} {}", checkpoints.display());
    let fit = run(&small("bottleneck"), Some(&data), &flags);
    assert!(fit.stderr().contains("a fresh one, for 3 classes"));
    let best = fit.checked().best.unwrap();
    assert_eq!(best.examples, 9);
    assert_eq!([best.metrics["top1"], best.metrics["top5"]], [Some(1.0); 2]);

    let again = run(&checkpoints, Some(&data), "--mode eval --batch-size 16").checked();
    assert_eq!(again.settings["image_size"], 40);
    assert_eq!(again.evaluations[0].metrics, best.metrics);

    // Without our list of folders, the labels in config.json number the classes.
    let labelled = folder.path().join("labelled");
    fs::create_dir(&labelled).unwrap();
    for file in [
        "config.json",
        "model.safetensors",
        "preprocessor_config.json",
    ] {
        fs::copy(
            checkpoints.join("snapshot_best").join(file),
            labelled.join(file),
        )
        .unwrap();
    }
    let config = fs::read_to_string(labelled.join("config.json")).unwrap();
    fs::write(
        labelled.join("config.json"),
        config.replace("\"blue\"", "\"sky\""),
    )
    .unwrap();
    let renamed = folder.path().join("renamed");
    colours(&renamed, &["sky", "green", "red"], 3);
    assert_eq!(
        metric(
            &run(&labelled, Some(&renamed), "--mode eval").checked(),
            "top1"
        ),
        1.0
    );

    // Numbered by their own order, these two classes would be 0 and 1.
    let fewer = data.join("val");
    fs::remove_dir_all(fewer.join("blue")).unwrap();
    let record = run(&checkpoints, Some(&fewer), "--mode eval").checked();
    assert_eq!(
        (record.evaluations[0].examples, metric(&record, "top1")),
        (6, 1.0)
    );
}

#[test]
fn a_resumed_run_repeats_an_uninterrupted_one_at_any_worker_count() {
    let folder = tempfile::tempdir().unwrap();
    let fit = |name: &str, flags: &str| {
        let recipe = "--image-size 32 --batch-size 100 --lr-decay none --lr-warmup 0 --no-check";
        let checkpoints = folder.path().join(name);
        let flags = format!(
            "{recipe} {flags} --checkpoint-dir {}",
            checkpoints.display()
        );
        run(&small("bare"), None, &flags)
            .ok()
            .evaluations
            .pop()
            .unwrap()
    };
    let whole = fit("whole", "--epochs 2 --workers 1");
    fit("parts", "--epochs 1 --workers 2");
    let resumed = fit("parts", "--epochs 2 --workers 3 --resume");
    assert_eq!((resumed.update, resumed.metrics), (12, whole.metrics));
}

#[test]
fn half_precision_passes_its_check() {
    for precision in ["f16", "bf16"] {
        let flags = format!("--steps 1 --image-size 64 --precision {precision}");
        run(&small("bare"), None, &flags).checked();
    }
}

#[test]
fn a_bad_image_stops_the_run_or_is_counted() {
    let data = tempfile::tempdir().unwrap();
    colours(data.path(), &["blue", "green"], 10);
    fs::write(data.path().join("green/1.bmp"), "BM and no more").unwrap();
    let flags = "--epochs 1 --image-size 32 --no-check";
    run(&small("bare"), Some(data.path()), flags).assert_refused(2, &["1.bmp"]);
    let record = run(
        &small("bare"),
        Some(data.path()),
        &format!("{flags} --skip-bad"),
    )
    .ok();
    assert_eq!(record.data.unwrap().skipped, 1);
    assert!(
        record
            .warnings
            .iter()
            .any(|it| it.message.contains("1.bmp"))
    );
}

#[test]
fn weights_with_nan_get_no_score() {
    let (data, saved) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    colours(data.path(), &["blue", "green"], 10);
    let run = |flags: &str| {
        let flags = format!("{flags} --checkpoint-dir {}", saved.path().display());
        run(&small("bare"), Some(data.path()), &flags)
    };
    run("--epochs 1 --image-size 32 --no-check").ok();
    put_nan_in_best(saved.path(), "bn1.bias");
    let scored = run("--mode eval --implementation stock");
    scored.assert_refused(1, &["`bn1.bias` is not finite"]);
    assert_eq!(scored.record().best, None);
}

#[test]
fn two_stages_end_with_the_weights_of_the_unsplit_model() {
    if burnmark_core::testing::has_mpi(BINARY) {
        let model = small("bottleneck").display().to_string();
        let data = tempfile::tempdir().unwrap();
        colours(&data.path().join("train"), &["blue", "green"], 8);
        colours(&data.path().join("val"), &["blue", "green"], 2);
        let recipe = "--image-size 64 --learning-rate 0.002 --lr-warmup 0";
        let flags = format!("{recipe} --data {}", data.path().display());
        burnmark_core::testing::assert_stages_match_one_process(BINARY, &model, &flags);
    }
}
