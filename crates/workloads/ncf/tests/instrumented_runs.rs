//! `--log`, `--trace` and `--profile-steps`, which every binary has from the harness.

use burnmark_core::testing::{Finished, TraceSpan, python, repository, succeed, workload};
use std::{fs, process::Command};

const PHASES: [&str; 5] = ["upload", "forward", "loss", "backward", "update"];
const LAYERS: [&str; 4] = ["embeddings", "mlp.0", "mlp.1", "output"];
/// Eight updates an epoch.
const SHORT_FIT: &str = "--backend cpu --epochs 2 --batch-size 12500 --accumulate 2 --negative-samples 1 --valid-negative 20";

fn ncf(flags: &str) -> Command {
    let mut command = workload(env!("CARGO_BIN_EXE_ncf"), flags);
    command.args(["--factors", "4", "--layers", "16,16,8"]);
    command
}

fn of<'a>(spans: &'a [TraceSpan], category: &str) -> Vec<&'a TraceSpan> {
    spans
        .iter()
        .filter(|span| span.category == category)
        .collect()
}

fn inside<'a>(spans: &'a [TraceSpan], category: &str, parent: &TraceSpan) -> Vec<&'a str> {
    let children = of(spans, category)
        .into_iter()
        .filter(|span| parent.holds(span));
    children.map(|span| span.name.as_str()).collect()
}

/// The name and the milliseconds of each row of metrics.csv.
fn step_times(run: &Finished) -> Vec<(String, f64)> {
    let table = csv::Reader::from_path(run.folder.path().join("metrics.csv"));
    let rows = table.unwrap().into_records().map(Result::unwrap);
    rows.map(|row| (row[0].to_owned(), row[3].parse().unwrap()))
        .collect()
}

#[test]
fn the_logs_agree_with_the_record_when_their_own_tools_read_them() {
    let flags = format!("{SHORT_FIT} --no-check --target 1 --log dllogger,tensorboard,mllog");
    let run = Finished::run(&mut ncf(&flags));
    run.ok();
    let script = repository().join("crates/workloads/ncf/tests/read_logs.py");
    assert!(succeed(python().arg(script).arg(run.folder.path())).contains("agree"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_a_clear_error() {
    for (flag, file) in [
        ("--log=dllogger", "dllogger.json"),
        ("--log=mllog", "mllog.txt"),
        ("--trace", "trace.json"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/dev/full", folder.path().join(file)).unwrap();
        let mut command = ncf("--backend cpu --steps 1");
        let output = command
            .args([flag, "--out"])
            .arg(folder.path())
            .output()
            .unwrap();
        let run = Finished { output, folder };
        run.assert_refused(1, &[file, "free disk space"]);
        assert_eq!(run.record().error.unwrap().kind, "output");
    }
}

#[test]
fn a_trace_nests_and_adds_up_to_the_step_times() {
    let run = Finished::run(&mut ncf(&format!("{SHORT_FIT} --trace")));
    run.checked();
    let (spans, counters) = run.trace();
    let (steps, times) = (of(&spans, "step"), step_times(&run));
    assert_eq!(
        (steps.len(), of(&spans, "data").len()),
        (times.len(), times.len())
    );
    let mut shares = Vec::new();
    for (step, (name, ms)) in steps.into_iter().zip(times) {
        assert!(step.name == name && (step.duration() / 1e3 - ms).abs() < 1e-6);
        if name == "eval" {
            assert_eq!(
                inside(&spans, "phase", step),
                ["upload", "forward", "read back"]
            );
            continue;
        }
        let expected = [&PHASES[..4], &PHASES, &["read back"]].concat();
        assert_eq!(inside(&spans, "phase", step), expected);
        let phases = spans
            .iter()
            .filter(|span| step.holds(span) && PHASES.contains(&&*span.name));
        shares.push(phases.map(TraceSpan::duration).sum::<f64>() / step.duration());
    }
    // The median, since the system may pause any one step between its last phase and its end.
    shares.sort_by(f64::total_cmp);
    assert!(
        (0.95..=1.0).contains(&shares[shares.len() / 2]),
        "{shares:?}"
    );
    assert_eq!(counters, ["host memory"]);
    assert!(of(&spans, "layer").is_empty());
}

#[test]
fn layers_show_in_both_passes_and_change_no_loss() {
    for backend in ["cpu", "wgpu"] {
        let flags = format!("--backend {backend} --steps 1 --batch-size 64 --dropout 0 --no-check");
        let [plain, traced] = ["", "--trace-layers"].map(|trace| {
            let run = Finished::run(&mut ncf(&format!("{flags} {trace}")));
            run.ok();
            run
        });
        let last_loss = |run: &Finished| -> f64 {
            let table = fs::read_to_string(run.folder.path().join("metrics.csv")).unwrap();
            table
                .lines()
                .last()
                .unwrap()
                .split(',')
                .nth(6)
                .unwrap()
                .parse()
                .unwrap()
        };
        assert!((last_loss(&plain) - last_loss(&traced)).abs() < 1e-6);
        let (spans, counters) = traced.trace();
        assert_eq!(
            counters.contains(&"device memory".into()),
            backend == "wgpu"
        );
        let mut passes = 0;
        for phase in of(&spans, "phase") {
            let expected = match &*phase.name {
                "forward" => LAYERS.to_vec(),
                "backward" => LAYERS.into_iter().rev().collect(),
                _ => Vec::new(),
            };
            passes += usize::from(!expected.is_empty());
            assert_eq!(inside(&spans, "layer", phase), expected, "{backend}");
        }
        assert_eq!(passes, 6);
    }
}

/// The run, and the time in microseconds and the text of each call that the stand-in got.
#[cfg(target_os = "linux")]
fn profiled(flags: &str) -> (Finished, Vec<f64>, Vec<String>) {
    let libraries = burnmark_core::testing::nvidia_stand_in();
    let calls = libraries.path().join("calls");
    let mut command = ncf(&format!("{flags} --no-check --trace"));
    command.env("LD_LIBRARY_PATH", libraries.path());
    let run = Finished::run(command.env("STAND_IN_CALLS", &calls));
    run.ok();
    let calls = fs::read_to_string(calls).unwrap_or_default();
    let calls = calls.lines().map(|line| line.split_once(' ').unwrap());
    let (times, calls) = calls
        .map(|(time, call)| (time.parse::<f64>().unwrap(), call.into()))
        .unzip();
    (run, times, calls)
}

#[test]
#[cfg(target_os = "linux")]
fn the_profiler_brackets_exactly_the_chosen_steps() {
    let (run, times, calls) = profiled("--backend cpu --steps 8 --profile-steps 4..6");
    let expected = "start,push train step 4,pop,push train step 5,pop,push train step 6,pop,stop";
    assert_eq!(calls.join(","), expected);
    assert!(!run.stderr().contains("--profile-steps"));
    let (spans, _) = run.trace();
    let steps = of(&spans, "step");
    let traced = steps.iter().map(|step| step.duration() / 1e3);
    assert_eq!(steps.len(), 3);
    assert!(
        traced
            .zip(&step_times(&run)[3..])
            .all(|(ms, row)| (ms - row.1).abs() < 1e-6)
    );
    // The two clocks differ by a constant, and some constant must put each step inside its range.
    let ranges = || times[1..].chunks(2).zip(&steps);
    let least = ranges()
        .map(|(range, step)| range[0] - step.start)
        .fold(f64::MIN, f64::max);
    let most = ranges()
        .map(|(range, step)| range[1] - step.end)
        .fold(f64::MAX, f64::min);
    assert!(least <= most, "{times:?} {steps:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_window_spans_epochs_and_closes_when_the_run_is_too_short() {
    let (_, _, calls) = profiled(&format!("{SHORT_FIT} --profile-steps 8..9"));
    let calls = calls.join(",");
    assert!(
        calls.starts_with("start,push train step 8,pop,push eval step 1,pop,"),
        "{calls}"
    );
    assert!(
        calls.ends_with(",pop,push train step 9,pop,stop"),
        "{calls}"
    );

    let (run, _, calls) = profiled("--backend cpu --steps 2 --profile-steps 4..9");
    assert_eq!(calls, ["start", "push train step 4", "pop", "stop"]);
    assert!(
        run.stderr()
            .contains("4..9 was reached only in part: train ran steps 1..4")
    );

    let (run, _, calls) = profiled("--backend cpu --steps 2 --profile-steps 50..60");
    assert!(calls.is_empty() && run.trace().0.is_empty());
    assert!(format!("{:?}", run.record().warnings).contains("50..60 was never reached"));
}

#[test]
fn senseless_flags_are_refused() {
    for (flags, phrase) in [
        ("--profile-steps 0..3", "counting from 1"),
        ("--profile-steps 5..3", "as in 10..15"),
        ("--trace --pipelined", "--pipelined"),
        ("--log wandb", "tensorboard"),
    ] {
        Finished::run(&mut ncf(flags)).assert_refused(2, &[phrase]);
    }
}
