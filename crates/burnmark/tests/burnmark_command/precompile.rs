//! `precompile`: waves of compiling, with the runs timed between them.
//! A stand-in that is timed while another still compiles crashes.

use crate::sandbox::{Sandbox, signal, wait_until};
use std::process::Stdio;

const SUITE: &str =
    "precompile = true\nbackend = 'wgpu'\nrepeats = 1\n[[benchmark]]\nworkload = 'alpha'\n";

/// What each process was started for, and with which value of `flag`.
fn starts(sandbox: &Sandbox, flag: &str) -> Vec<String> {
    let start = |(line, value): (String, String)| match line.contains("--compile-only") {
        true => format!("compile {value}"),
        false => format!("time {value}"),
    };
    let lines = sandbox.journal().into_iter();
    lines.zip(sandbox.values(flag)).map(start).collect()
}

#[test]
fn cells_compile_side_by_side_and_once_only() {
    let sandbox = Sandbox::new();
    let suite = format!("{SUITE}compile = 'in-company'\nbatch-size = [1, 2]");
    sandbox
        .run(&suite, "--jobs 2")
        .expect(0, &["compiled alpha wgpu tuned batch-size=2"]);
    sandbox
        .run(&suite, "--set repeats=2")
        .expect(0, &[])
        .without("compiled");
    let mut all = starts(&sandbox, "--batch-size");
    all[..2].sort();
    assert_eq!(
        all,
        [
            "compile 1",
            "compile 2",
            "time 1",
            "time 2",
            "time 1",
            "time 2"
        ]
    );
    let journal = sandbox.journal();
    assert!(
        journal
            .iter()
            .all(|line| line.ends_with("cache=out/.kernel-cache/default"))
    );

    std::fs::remove_dir_all(sandbox.path("out/.kernel-cache")).unwrap();
    sandbox
        .run(&suite, "--set repeats=3")
        .expect(0, &["preparing 2 cells"]);
}

#[test]
fn a_compile_that_fails_is_logged_and_fails_nothing() {
    let sandbox = Sandbox::new();
    let output = sandbox.run(&format!("{SUITE}compile = 'fail'"), "");
    let output = output.expect(
        0,
        &["failed, so its run does that itself", "2,000 samples/s"],
    );
    let log = output
        .stderr
        .split_whitespace()
        .find(|word| word.ends_with("preparation.log"));
    assert_eq!(sandbox.read(log.unwrap()), "no such instruction\n");
}

#[test]
fn on_cpu_only_the_twins_export_is_prepared() {
    let sandbox = Sandbox::new();
    let suite = format!("{SUITE}implementation = ['tuned', 'pytorch', 'numpy']");
    sandbox
        .run(&suite, "--set backend=cpu")
        .expect(0, &["preparing 1 cell,", "2.00× PyTorch"]);
    let journal = sandbox.journal();
    assert!(
        journal[1].contains("--export") && journal.len() == 4,
        "{journal:?}"
    );
}

#[test]
fn the_rows_behind_a_straggler_are_timed_and_it_continues_later() {
    let sandbox = Sandbox::new();
    // The straggler outlasts the time limit, which holds for timed runs alone.
    let suite = format!("{SUITE}compile = ['ok', 'hang', 'last']\ntime-limit = 1.5");
    sandbox.write("suite.toml", &suite);
    let mut command = sandbox.command("run suite.toml --out out --jobs 2 --budget 6s");
    let mut visit = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let times_compiled = || {
        starts(&sandbox, "--compile")
            .iter()
            .filter(|it| *it == "compile hang")
            .count()
    };
    wait_until(|| times_compiled() == 3);
    signal(&visit, "TERM");
    visit.wait().unwrap();

    sandbox.write("journal.release", "");
    sandbox.run(&suite, "").expect(0, &["2 runs kept"]);
    let mut timed = starts(&sandbox, "--compile");
    timed.retain(|start| start.starts_with("time"));
    assert_eq!(timed, ["time ok", "time last", "time hang"]);
    assert_eq!(times_compiled(), 4);
}
