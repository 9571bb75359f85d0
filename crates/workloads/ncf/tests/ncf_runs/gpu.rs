//! Counts, compiling ahead and a GPU's limits, on whatever adapter there is.

use crate::{SMALL_MODEL, SmallSet, ncf, run};
use burnmark_core::testing::{Finished, succeed};
use std::{collections::BTreeSet, fs};

#[test]
fn a_step_counts_its_batch_and_the_launches_of_its_profile() {
    let set = SmallSet::new();
    let mut command = set.ncf("--backend wgpu --steps 2 --profile-ops");
    let record = Finished::run(command.env("BURNMARK_ARMS", "step=eager")).checked();
    let counts = record.measurements[0].counts.unwrap();
    // A user, an item and a label for each of 64 samples, and a page of dropout keys.
    assert_eq!(counts.uploaded_bytes, Some(64 * 3 * 4 + 512));
    assert!(counts.allocated_bytes.unwrap() >= record.model.unwrap().bytes);
    assert_eq!(counts.waits, Some(1));

    let rows = &record.operator_profile;
    let optimizer = rows.iter().find(|row| row.name == "optimizer").unwrap();
    // Of its ten tensors, only the last bias cannot be read in vectors.
    assert_eq!(optimizer.kernels.iter().map(|it| it.calls).sum::<u64>(), 3);
    // Waiting at each operator's edge can only keep fusion from joining kernels.
    let launches: u64 = rows
        .iter()
        .flat_map(|row| &row.kernels)
        .map(|it| it.calls)
        .sum();
    assert!((launches * 3 / 4..=launches).contains(&counts.launches.unwrap()));
}

#[test]
fn a_training_step_of_the_published_layers_keeps_to_its_launches() {
    let mut command = ncf("--backend wgpu --users 30 --items 500 --batch-size 64 --steps 1");
    let record = Finished::run(command.env("BURNMARK_ARMS", "step=eager")).checked();
    let launches = record.measurements[0].counts.unwrap().launches.unwrap();
    assert!(launches <= 45, "{launches}");
}

#[test]
fn compiling_ahead_covers_a_run_s_kernels_and_leaves_no_record() {
    let folder = tempfile::tempdir().unwrap();
    let command = |log: &str, flags: &str| {
        let mut command = ncf(&format!(
            "--backend wgpu {SMALL_MODEL} --mode infer --steps 1 {flags}"
        ));
        command
            .current_dir(folder.path())
            .env("BURNMARK_KERNEL_CACHE", folder.path().join("cache"))
            .env("CUBECL_DEBUG_LOG", folder.path().join(log));
        command
    };
    // By CubeCL's log, since lavapipe stores a shader only once it has run.
    let kernels_in = |log: &str| {
        let log = fs::read_to_string(folder.path().join(log)).unwrap();
        let names = log.lines().filter(|line| line.starts_with("name: "));
        BTreeSet::from_iter(names.map(str::to_owned))
    };
    assert_eq!(succeed(&mut command("ahead.log", "--compile-only")), "");
    assert!(!folder.path().join("runs").exists());

    let record = Finished::run(&mut command("run.log", "")).checked();
    assert_eq!(record.environment.kernel_cache.as_deref(), Some("warm"));
    assert!(kernels_in("run.log").len() > 3);
    assert_eq!(kernels_in("ahead.log"), kernels_in("run.log"));
}

#[test]
fn a_tensor_that_a_gpu_cannot_take_is_refused_with_the_limit() {
    let huge = |flags: &str| run(&format!("--backend wgpu --batch-size 16777216 {flags}"));
    huge("").assert_refused(
        3,
        &[
            "4,294,967,296 values",
            "at most 4,294,967,295",
            "--batch-size",
        ],
    );
    huge("--implementation stock").assert_refused(3, &["16.0 GiB", "limit for one buffer"]);
}

#[test]
fn the_synthetic_set_takes_a_given_shape() {
    let record =
        run("--backend cpu --factors 2 --layers 4 --users 30 --items 500 --steps 1").checked();
    // Both tables of each side are two wide, and the last layer takes 2 + 4 inputs.
    assert_eq!(record.model.unwrap().parameters, (30 + 500) * 4 + 7);
}
