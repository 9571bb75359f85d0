//! The `mandel` binary and its twin, as a user runs them.

use burnmark_core::{
    record::{Measurement, Status},
    testing::{Finished, succeed, twin, workload},
};

const BINARY: &str = env!("CARGO_BIN_EXE_mandel");

fn run(flags: &str) -> Finished {
    Finished::run(&mut workload(BINARY, &format!("--steps 1 {flags}")))
}

fn iterations_per_pixel(measurement: &Measurement) -> f64 {
    measurement.rates["iterations"] / measurement.throughput.unwrap()
}

#[test]
fn ragged_images_pass_on_each_backend_and_implementation() {
    for backend in ["cpu", "wgpu"] {
        for (implementation, width, height, iterations) in [
            ("tuned", 1, 1, 1),
            ("tuned", 203, 77, 301),
            ("stock", 67, 31, 23),
        ] {
            let size = format!("--width {width} --height {height} --iterations {iterations}");
            let record = run(&format!(
                "--backend {backend} --implementation {implementation} {size}"
            ))
            .checked();
            assert_eq!(record.measurements[0].work, width * height);
            assert_eq!(record.tuned_operators.is_empty(), implementation == "stock");
        }
    }
}

#[test]
fn the_iterations_of_known_regions_are_counted() {
    for (region, expected) in [
        ("--x-min -0.2 --x-max 0.1 --y-min -0.2 --y-max 0.2", 500.0),
        ("--x-min 3 --x-max 4", 1.0),
    ] {
        let record = run(&format!(
            "--backend cpu --width 40 --height 9 --iterations 500 {region}"
        ))
        .checked();
        assert!((iterations_per_pixel(&record.measurements[0]) - expected).abs() < 1e-6);
    }
}

#[test]
fn a_region_that_is_all_chaos_is_not_called_checked() {
    let flags = "--backend cpu --width 20 --height 20 --iterations 2000 \
                 --x-min -0.74365 --x-max -0.74363 --y-min 0.13181 --y-max 0.13183";
    let ours = run(flags);
    ours.assert_unchecked("only 0 of 400 pixels");
    assert!(ours.stdout().contains("SKIPPED: the counts"));
    let export = tempfile::tempdir().unwrap();
    succeed(workload(BINARY, &format!("{flags} --steps 1 --export")).arg(export.path()));
    Finished::run(&mut twin("mandel_twin.py", export.path())).assert_unchecked("only 0 of 400");
}

/// Mesa 22.3 silently ends a loop after 65,535 rounds, of four iterations each here.
#[test]
fn long_loops_give_the_right_counts_or_no_score() {
    for (side, iterations) in [(64, 100_000), (8, 1_000_000)] {
        let size = format!("--width {side} --height {side} --iterations {iterations}");
        let finished = run(&format!("--backend wgpu {size}"));
        let record = finished.record();
        if record.status == Status::Ok {
            let on_cpu = run(&format!("--backend cpu {size}")).checked();
            let ratio = iterations_per_pixel(&record.measurements[0])
                / iterations_per_pixel(&on_cpu.measurements[0]);
            assert!((ratio - 1.0).abs() < 0.01, "{ratio}");
        } else {
            finished.assert_refused(1, &["wrong result"]);
            assert!(record.measurements.is_empty());
        }
    }
}

#[test]
fn the_picture_shows_the_set_in_black_and_the_right_way_up() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new folder/set.PNG");
    let flags = "--backend cpu --steps 1 --width 30 --height 20 --y-min 0 --y-max 2 --image";
    Finished::run(workload(BINARY, flags).arg(&path)).checked();
    let picture = image::open(&path).unwrap().into_rgb8();
    assert_eq!(picture.dimensions(), (30, 20));
    assert_eq!(picture[(20, 19)].0, [0; 3], "the origin is in the set");
    let [red, _, blue] = picture[(20, 0)].0;
    assert_ne!(red, blue, "1.9i is outside it");
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    for (flags, phrase) in [
        ("--width 0", "--width"),
        ("--height -3", "--height"),
        ("--width 65536 --height 65536", "limit"),
        ("--iterations 0", "--iterations"),
        ("--iterations 9999999999", "--iterations"),
        ("--x-min 1 --x-max -1", "--x-min"),
        ("--y-max nan", "--y-max"),
        ("--image set.jpg", "PNG"),
    ] {
        run(flags).assert_refused(2, &[phrase]);
    }
    run("--backend cpu --precision f16").assert_refused(3, &["f32"]);
}

#[test]
fn the_numba_twin_meets_the_same_check_and_does_the_same_work() {
    let (export, size) = (
        tempfile::tempdir().unwrap(),
        "--backend cpu --width 150 --height 100 --iterations 200",
    );
    succeed(workload(BINARY, &format!("{size} --steps 1 --export")).arg(export.path()));
    let numba = Finished::run(&mut twin("mandel_twin.py", export.path())).checked();
    let [numba, ours] =
        [numba, run(size).checked()].map(|record| iterations_per_pixel(&record.measurements[0]));
    assert!((numba / ours - 1.0).abs() < 1e-3, "{numba} and {ours}");
}
