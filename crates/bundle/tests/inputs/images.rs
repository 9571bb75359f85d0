//! Images. The model `colours` has the outputs red, green and blue, and `images.tgz` holds 12
//! training and 6 validation images of them.

use crate::{COLOURS, Project, assert_scores};
use burnmark_core::testing::succeed;
use serde_json::json;
use std::{fs, process::Command};

const RIGHT: &[(&str, f64)] = &[("top1", 1.0)];

/// With the archive's `train` and `val` in `wrapping/images`.
fn project() -> Project {
    let project = Project::new();
    fs::create_dir(project.path("wrapping")).unwrap();
    let mut tar = Command::new("tar");
    tar.args(["xzf", "../images/images.tgz"]);
    succeed(tar.current_dir(project.path("wrapping")));
    project
}

#[test]
fn the_models_labels_number_the_folders_in_any_format_or_wrapping() {
    let project = project();
    for (number, colour) in ["red", "green", "blue"].iter().enumerate() {
        let folder = format!("wrapping/images/val/{colour}");
        project.copy(folder, &format!("numbered/{number}"));
    }
    for data in [
        "wrapping",
        "wrapping/images/val",
        "numbered",
        "images/images.tgz",
        "images/tif",
        "images/ppm",
        "images/validation.parquet",
    ] {
        let run = project.run(&format!("{COLOURS} --data {data} --no-check"));
        assert_scores(&run.ok(), 6, RIGHT);
        assert!(run.stdout().contains("3 classes"), "{data}");
    }
}

#[test]
fn a_model_without_names_has_the_order_of_the_parquet_file() {
    let project = Project::new();
    let unnamed = json!({"0": "LABEL_0", "1": "LABEL_1", "2": "LABEL_2"});
    project.set("models/colours/config.json", "id2label", unnamed);
    let run = project.run(&format!("{COLOURS} --data images/validation.parquet"));
    assert_scores(&run.ok(), 6, RIGHT);
}

#[test]
fn training_finds_the_classes_under_a_wrapping_folder_and_refuses_one() {
    let project = project();
    project.copy("wrapping/images/train", "amazon/images");
    project.copy("wrapping/images/train/red", "alone/red");
    let fit = |data: &str| {
        let flags = "--epochs 1 --batch-size 6 --no-check --data";
        project.run(&format!("resnet --model models/colours {flags} {data}"))
    };
    for (data, counts) in [
        ("amazon", "11 training examples, 1 evaluation examples"),
        ("wrapping", "12 training examples, 6 evaluation examples"),
    ] {
        let summary = fit(data).stdout();
        assert!(
            summary.contains(&format!("{counts}, 3 classes")),
            "{summary}"
        );
    }
    fit("alone").assert_refused(2, &["one class"]);
}

#[test]
fn flat_validation_folders_are_scored_by_their_label_files_or_refused() {
    let project = project();
    let (mut solution, mut annotations) = ("ImageId,PredictionString\n".to_owned(), String::new());
    for (number, colour) in "blue green red blue green red".split(' ').enumerate() {
        let image = format!("wrapping/images/val/{colour}/{colour}{}.png", number / 3);
        project.copy(&image, &format!("imagenet/val/val_{number}.png"));
        project.copy(&image, &format!("tiny/val/images/val_{number}.png"));
        solution += &format!("val_{number},{colour} 0 0 32 32\n");
        annotations += &format!("val_{number}.png\t{colour}\t0\t0\t32\t32\n");
    }
    for (set, file, labels) in [
        ("imagenet", "imagenet/LOC_val_solution.csv", solution),
        ("tiny", "tiny/val/val_annotations.txt", annotations),
    ] {
        project.copy("wrapping/images/train", &format!("{set}/train"));
        let run = || project.run(&format!("{COLOURS} --data {set} --no-check"));
        run().assert_refused(2, &["val", "no classes to score"]);
        project.write(file, labels);
        assert_scores(&run().ok(), 6, RIGHT);
    }
}
