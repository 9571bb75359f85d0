//! The `matmul` binary and its twins, as a user runs them.

use burnmark_core::{
    record::Record,
    testing::{Finished, StandInCard, succeed, twin, workload},
};

const BINARY: &str = env!("CARGO_BIN_EXE_matmul");

fn run(flags: &str) -> Finished {
    Finished::run(&mut workload(BINARY, &format!("--steps 2 {flags}")))
}

fn names(record: &Record) -> Vec<&str> {
    record
        .measurements
        .iter()
        .map(|it| it.name.as_str())
        .collect()
}

#[test]
fn each_size_gets_its_work_its_error_and_its_share_of_the_peak() {
    let record = run("--backend cpu --size 3x5x2,64 --size 64 --batch 3").checked();
    assert_eq!(names(&record), ["3x5x2", "64x64x64"]);
    assert_eq!(record.settings["variant"][0], "blocked");
    assert_eq!(record.measurements[0].work, 2 * 3 * (2 * 3 * 5 * 2));
    for measurement in &record.measurements {
        assert!((1e-9..1e-6).contains(&measurement.error.unwrap()));
        assert!(measurement.share_of_peak.unwrap() > 0.0);
    }
}

#[test]
fn stock_is_burns_own_product() {
    let record = run("--backend cpu --size 9 --implementation stock").checked();
    assert_eq!(record.settings["variant"][0], "burn");
    assert!(record.tuned_operators.is_empty());
}

#[test]
fn the_check_follows_each_layout_and_sees_each_precision() {
    for (transpose, precision, errors) in [
        ("left", "f32", 0.0..1e-6),
        ("right", "f16", 1e-4..2e-3),
        ("both", "bf16", 1e-3..2e-2),
    ] {
        let flags = format!("--transpose {transpose} --precision {precision}");
        let record = run(&format!(
            "--backend cpu --size 33x70x21 --batch 2 --variant naive,blocked,burn {flags}"
        ))
        .checked();
        assert_eq!(record.measurements.len(), 3);
        for measurement in &record.measurements {
            assert!(
                errors.contains(&measurement.error.unwrap()),
                "{measurement:?}"
            );
        }
    }
}

#[test]
fn every_variant_runs_on_wgpu() {
    let record = run("--backend wgpu --size 3x5x2 --variant naive,tiled,blocked,burn").checked();
    assert_eq!(
        names(&record),
        ["3x5x2 naive", "3x5x2 tiled", "3x5x2 blocked", "3x5x2 burn"]
    );
}

#[test]
#[cfg(all(target_os = "linux", feature = "cuda"))]
fn tuned_on_cuda_can_take_cublas_lt_and_its_record_says_so() {
    let Some(card) = StandInCard::new() else {
        return;
    };
    let flags = "--backend cuda --steps 2 --size 33x70x21 --batch 2 --transpose right";
    let mut command = workload(BINARY, flags);
    command.env("BURNMARK_ARMS", "matmul=cublaslt");
    let record = Finished::run(card.serve(&mut command)).checked();
    assert_eq!(record.settings["variant"][0], "cublaslt");
    assert_eq!(record.tuned_operators[0].arm.as_deref(), Some("cublaslt"));
}

#[test]
fn sizes_that_make_no_sense_are_refused() {
    for size in [
        "0",
        "-5",
        "4x0x4",
        "4x4",
        "1.5",
        "large",
        "2000000",
        "99999999999999999999999",
    ] {
        run(&format!("--size {size}")).assert_refused(2, &["--size", "MxKxN"]);
    }
    run("--size 1000000").assert_refused(2, &["limit", "--size"]);
    run("--size 1000000x1x1000000 --batch 4000000000").assert_refused(2, &["limit"]);
    run("--batch 0").assert_refused(2, &["--batch"]);
}

#[test]
fn variants_that_cannot_apply_are_refused() {
    run("--backend cpu --variant tiled").assert_refused(3, &["tiled", "wgpu"]);
    run("--implementation stock --variant naive").assert_refused(2, &["stock"]);
}

#[test]
fn both_twins_replay_an_export() {
    let export = tempfile::tempdir().unwrap();
    let flags = "--backend cpu --steps 2 --size 3x5x2,40 --batch 2 --transpose right --export";
    succeed(workload(BINARY, flags).arg(export.path()));
    for library in ["pytorch", "numpy"] {
        let mut twin = twin("matmul_twin.py", export.path());
        let record = Finished::run(twin.args(["--implementation", library])).checked();
        assert_eq!(names(&record), ["3x5x2", "40x40x40"]);
        assert_eq!(record.measurements[0].work, 2 * 2 * (2 * 3 * 5 * 2));
        assert!(record.measurements[1].error.unwrap() < 1e-6);
    }
}

#[test]
fn the_device_list_gives_the_limits_of_the_cpu() {
    let listing = succeed(&mut workload(BINARY, "--list-devices --peaks --json"));
    let listing: serde_json::Value = serde_json::from_str(&listing).unwrap();
    let peaks = &listing["devices"][0]["peaks"];
    for figure in [
        &peaks["flops_per_s"]["f32"],
        &peaks["bytes_per_s"],
        &peaks["launch_s"],
    ] {
        assert!(figure.as_f64().unwrap() > 0.0, "{peaks}");
    }
}
