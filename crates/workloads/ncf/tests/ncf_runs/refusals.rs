use crate::{SmallSet, ncf, run};
use burnmark_core::{
    record::Status,
    testing::{Finished, succeed},
};
use std::{
    fs,
    process::{Command, Output, Stdio},
};

#[test]
fn senseless_flags_exit_with_2_and_a_remedy() {
    for (flags, phrase) in [
        ("--batch-size 0", "whole number from 1"),
        ("--steps -3", "whole number from 1"),
        ("--learning-rate nan", "above 0"),
        ("--dropout 1", "below 1"),
        ("--backend metal", "possible values"),
        ("--layers 7,4", "make it even"),
        ("--epochs 1 --steps 5", "--mode train"),
        ("--target 62", "scale to 1"),
        ("--resume", "--checkpoint-dir"),
        ("--global-batch-size 10 --accumulate 3", "does not divide"),
        ("--model no/such", "no such model"),
        ("--mode eval --checkpoint-dir saved", "--data"),
        ("--data no-such-folder", "no-such-folder"),
    ] {
        run(&format!("--backend cpu {flags}")).assert_refused(2, &[phrase]);
    }
}

#[test]
fn a_bad_config_file_is_refused_with_its_line() {
    let set = SmallSet::new();
    for (line, phrase) in [
        ("bacth_size = 3", "`bacth_size` is not a setting"),
        ("topk = 0", "whole number from 1"),
        ("pipelined = 1", "true or false"),
        ("backend = cpu", "write TOML"),
    ] {
        fs::write(set.path("recipe.toml"), format!("seed = 1\n{line}\n")).unwrap();
        set.run("--config recipe.toml")
            .assert_refused(2, &["recipe.toml, line 2", phrase]);
    }
}

#[test]
fn a_config_file_saved_as_utf_16_reads_as_the_clean_one() {
    let set = SmallSet::new();
    let text = "\u{FEFF}# réglages\r\nsteps = 2\r\nnegative_samples = 3\r\n".encode_utf16();
    fs::write(
        set.path("recipe.toml"),
        text.flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    )
    .unwrap();
    assert_eq!(
        set.run("--config recipe.toml").ok().settings["negative_samples"],
        3
    );
}

#[test]
fn a_bad_rating_is_named_with_its_line_and_the_record_holds_no_path() {
    let set = SmallSet::new();
    let ratings = fs::read_to_string(set.path("u.data")).unwrap();
    fs::write(set.path("u.data"), ratings + "7\n").unwrap();
    let run = set.run("");
    run.assert_refused(2, &["u.data, line 481"]);
    assert!(
        run.record()
            .error
            .unwrap()
            .message
            .starts_with("u.data, line 481")
    );
}

#[test]
fn a_folder_that_holds_a_run_is_left_alone() {
    let first = SmallSet::new().run("--steps 1");
    let record = first.ok();
    let second = ncf("--out").arg(first.folder.path()).output().unwrap();
    assert_eq!(second.status.code(), Some(2));
    assert_eq!(first.record(), record);
}

#[test]
fn of_runs_that_race_for_one_folder_one_gets_it() {
    let set = SmallSet::new();
    let start = |_| {
        let mut command = set.ncf("--steps 1 --out contested");
        command.stdout(Stdio::null()).stderr(Stdio::piped());
        command.spawn().unwrap()
    };
    let ends = [(); 4]
        .map(start)
        .map(|run| run.wait_with_output().unwrap());
    let is_refused = |end: &&Output| String::from_utf8_lossy(&end.stderr).contains("holds a run");
    assert_eq!(ends.iter().filter(is_refused).count(), 3);
    assert!(ends.iter().any(|end| end.status.success()));
}

#[test]
fn a_loss_that_is_not_finite_exits_with_1_and_no_score() {
    let run = SmallSet::new().run("--epochs 2 --learning-rate 1e30");
    run.assert_refused(1, &["the loss became", "--learning-rate"]);
    let record = run.record();
    assert_eq!(
        (record.status, record.error.unwrap().kind.as_str()),
        (Status::Failed, "diverged")
    );
    assert_eq!((record.measurements, record.evaluations), (vec![], vec![]));
}

#[test]
fn what_cannot_fit_in_memory_is_refused_up_front() {
    for (flags, remedy) in [
        ("--batch-size 4000000000", "--batch-size"),
        ("--layers 4000000,4000000", "smaller model"),
        ("--negative-samples 4000000000", "--negative-samples"),
        ("--accumulate 1048576 --batch-size 200000", "--accumulate"),
    ] {
        run(&format!("--backend cpu {flags}")).assert_refused(1, &["of memory", remedy]);
    }
}

#[test]
fn a_missing_backend_device_or_precision_exits_with_3() {
    let no_cuda = Finished::run(ncf("--backend cuda").env("CUDA_VISIBLE_DEVICES", ""));
    no_cuda.assert_refused(3, &["CUDA", "--backend"]);
    assert_eq!(no_cuda.stderr().lines().count(), 1);
    assert_eq!(no_cuda.record().status, Status::Unavailable);
    run("--backend wgpu --precision bf16").assert_refused(3, &["bf16", "--precision f32"]);
    run("--backend cpu --device 1").assert_refused(3, &["--list-devices"]);
}

/// `ncf` on `cuda`, with a driver of this version that sees no GPU.
fn with_driver(version: u32) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("driver.c");
    let functions = format!(
        "int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}
         int cuInit(unsigned flags) {{ return 100; }}"
    );
    std::fs::write(&source, functions).unwrap();
    let mut compile = Command::new("cc");
    succeed(
        compile
            .args(["-shared", "-fPIC", "-o"])
            .args([folder.path().join("libcuda.so.1"), source]),
    );
    Finished::run(ncf("--backend cuda").env("LD_LIBRARY_PATH", folder.path()))
}

#[cfg(target_os = "linux")]
#[test]
fn nvrtc_is_found_among_the_wheels_of_pytorch() {
    // The driver is started only once NVRTC has loaded.
    with_driver(13990).assert_refused(3, &["the CUDA driver did not start"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_driver_without_nvrtc_exits_with_3() {
    let system_libraries = Command::new("ldconfig").arg("-p").output();
    if system_libraries.is_ok_and(|list| String::from_utf8_lossy(&list.stdout).contains("libnvrtc"))
    {
        return burnmark_core::testing::skip("this machine has NVRTC");
    }
    // Too old for any NVRTC that is installed.
    with_driver(11000).assert_refused(3, &["NVRTC", "LD_LIBRARY_PATH"]);
}
