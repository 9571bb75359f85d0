//! The binary, as a user runs it.

use burnmark_core::testing::{Finished, real_data, succeed, twin, workload};
use std::{collections::BTreeMap, fs, path::Path, process::Command};

fn io_test(flags: &str) -> Command {
    let flags = format!("--image-size 32 --steps 4 {flags}");
    workload(env!("CARGO_BIN_EXE_io-test"), &flags)
}

/// A folder with six generated JPEGs, and one that is cut short. They come from an export.
fn folder_with_a_bad_image() -> tempfile::TempDir {
    let [export, folder] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    succeed(io_test("--backend cpu --export").arg(export.path()));
    for index in 0..7 {
        let file = fs::read(export.path().join(format!("synthetic-{index}.jpg"))).unwrap();
        let kept = if index == 1 {
            file.len() / 2
        } else {
            file.len()
        };
        fs::write(folder.path().join(format!("{index}.jpg")), &file[..kept]).unwrap();
    }
    folder
}

fn table(folder: &Path) -> BTreeMap<String, f64> {
    let text = fs::read_to_string(folder.join("io_test.csv")).unwrap();
    let (names, values) = text.trim_end().split_once('\n').unwrap();
    let values = values.split(',').map(|value| value.parse().unwrap());
    names.split(',').map(String::from).zip(values).collect()
}

#[test]
fn generated_jpegs_are_timed_and_checked_on_each_backend() {
    for backend in ["cpu", "wgpu"] {
        let run = Finished::run(&mut io_test(&format!("--backend {backend} --workers 3")));
        let (record, table) = (run.checked(), table(run.folder.path()));
        assert_eq!(record.data.unwrap().source, "synthetic");
        let load = &record.measurements[0];
        assert_eq!((load.work, load.unit.as_str()), (4 * 64, "images"));
        assert_eq!((table["workers"], table["images"]), (3.0, 256.0));
        assert_eq!(Some(table["images_per_s"]), load.throughput);
        assert_eq!(table["p90_ms"], load.latency_ms.as_ref().unwrap().p90);
        let shares =
            ["read", "decode", "transform", "upload"].map(|it| table[&format!("{it}_share")]);
        assert!(shares.iter().all(|&share| share > 0.0));
        assert!((shares.iter().sum::<f64>() - 1.0).abs() < 1e-9);
    }
}

#[test]
fn every_epoch_reads_and_decodes_each_awkward_file_again() {
    let Some(folder) = real_data("awkward-images") else {
        return;
    };
    let files = fs::read_dir(&folder)
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().len());
    let bytes = files.sum::<u64>() as f64;
    let mut command = io_test("--backend cpu --batch-size 8 --workers 2 --trace --data");
    let run = Finished::run(command.arg(folder));
    let load = &run.checked().measurements[0];
    assert!((load.rates["bytes"] * load.timed_s - 4.0 * bytes).abs() < 1.0);
    let (spans, _) = run.trace();
    let decodes: Vec<_> = spans.iter().filter(|span| span.name == "decode").collect();
    assert!(decodes.len() >= 6 * 8);
    assert!(
        decodes
            .iter()
            .all(|span| ["loader 0", "loader 1"].contains(&&*span.track))
    );
}

#[test]
fn a_bad_image_stops_the_run_or_is_counted() {
    let folder = folder_with_a_bad_image();
    let run = |flags| Finished::run(io_test(flags).arg("--data").arg(folder.path()));
    run("--backend cpu").assert_refused(2, &["1.jpg", "cut short", "--skip-bad"]);
    let record = run("--backend cpu --skip-bad").checked();
    assert_eq!(record.data.as_ref().unwrap().skipped, 1);
    assert!(
        record
            .warnings
            .iter()
            .any(|it| it.message.contains("(1.jpg: "))
    );
    assert!(!record.to_json().contains(folder.path().to_str().unwrap()));
}

#[test]
fn senseless_flags_are_refused() {
    for (flags, code, phrase) in [
        ("--workers 0", 2, "--workers"),
        ("--workers 100000", 2, "--workers"),
        ("--precision f16", 2, "f32"),
        ("--pipelined", 2, "--pipelined"),
        ("--data no/such/folder", 2, "no/such/folder"),
        ("--batch-size 4000000000", 1, "--batch-size"),
    ] {
        let run = Finished::run(&mut io_test(&format!("--backend cpu {flags}")));
        run.assert_refused(code, &[phrase]);
    }
}

#[test]
fn the_twin_does_the_same_work_and_gets_the_same_pixels() {
    let (folder, export) = (folder_with_a_bad_image(), tempfile::tempdir().unwrap());
    let flags = "--backend cpu --workers 1 --batch-size 7 --skip-bad --data";
    succeed(
        io_test(flags)
            .arg(folder.path())
            .arg("--export")
            .arg(export.path()),
    );
    let ours = Finished::run(io_test(flags).arg(folder.path())).checked();
    let theirs = Finished::run(&mut twin("io_test_twin.py", export.path())).checked();
    assert_eq!(theirs.data, ours.data);
    let [ours, theirs] = [ours, theirs].map(|record| {
        let load = &record.measurements[0];
        (
            load.name.clone(),
            load.work,
            (load.rates["bytes"] * load.timed_s).round(),
        )
    });
    assert_eq!(theirs, ours);
}
