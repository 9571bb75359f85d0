//! The `transport-sweep` binary, as a user runs it.

use burnmark_core::testing::{self, Finished};

const BINARY: &str = env!("CARGO_BIN_EXE_transport-sweep");

fn run(flags: &str) -> Finished {
    Finished::run(&mut testing::workload(
        BINARY,
        &format!("--steps 1 --warmup-steps 0 {flags}"),
    ))
}

fn figure(flags: &str, name: &str) -> f64 {
    run(flags).checked().measurements[0].figures[name]
}

#[test]
fn the_unscattered_pulse_has_its_closed_form() {
    for (size, expected) in [(16, 10.023760), (64, 40.667046)] {
        let flags = format!("--backend cpu --size {size} --iterations 1");
        let found = figure(&flags, "unscattered_intensity");
        assert!((found / expected - 1.0).abs() < 1e-5, "{size}: {found}");
    }
}

#[test]
fn every_arm_scatters_alike() {
    let intensity = |arm: &str| {
        figure(
            &format!("--size 5 --iterations 3 --backend {arm}"),
            "intensity",
        )
    };
    let tuned = intensity("cpu");
    assert!(tuned > 1.1 * figure("--size 5 --iterations 1 --backend cpu", "intensity"));
    for arm in ["cpu --implementation stock", "wgpu"] {
        assert!((intensity(arm) / tuned - 1.0).abs() < 1e-4, "{arm}");
    }
}

#[test]
fn a_gpu_takes_a_launch_for_each_wavefront() {
    testing::assert_launches_within(BINARY, "--size 4 --iterations 1", 3 * 4 - 2 + 6);
}

#[test]
fn the_twin_gives_the_same_flux() {
    let export = tempfile::tempdir().unwrap();
    testing::succeed(
        testing::workload(BINARY, "--backend cpu --size 6 --steps 1 --export").arg(export.path()),
    );
    Finished::run(&mut testing::twin("transport_sweep_twin.py", export.path())).checked();
}

#[test]
fn what_it_cannot_run_is_refused() {
    run("--backend cpu --size 257").assert_refused(2, &["256"]);
    run("--backend cpu --precision bf16").assert_refused(3, &["f32"]);
}
