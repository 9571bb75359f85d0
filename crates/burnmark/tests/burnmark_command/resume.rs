//! Running again into the same folder.

use crate::sandbox::{Output, Sandbox, signal, wait_until};
use burnmark_core::record::Status;
use std::process::{Child, Stdio};

const SUITE: &str =
    "repeats = 3\n[[benchmark]]\nworkload = 'alpha'\nimplementation = ['stock', 'tuned']\n";

/// Starts the suite, and returns it with the process id of its fourth run, which hangs.
fn start_and_hang(sandbox: &Sandbox) -> (Child, String) {
    sandbox.write("suite.toml", SUITE);
    sandbox.write("journal.hanging", "");
    let mut command = sandbox.command("run suite.toml --out out");
    let suite = command
        .env("HANG_AT", "4")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until(|| sandbox.read("journal.hanging").ends_with('\n'));
    (suite, sandbox.read("journal.hanging").trim().to_owned())
}

fn is_alive(process: &str) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"));
    status.is_ok_and(|status| !status.contains("zombie"))
}

#[test]
fn a_suite_killed_halfway_resumes_with_nothing_lost_or_repeated() {
    for (name, code) in [("KILL", None), ("INT", Some(130)), ("TERM", Some(130))] {
        let sandbox = Sandbox::new();
        let (mut suite, hanging) = start_and_hang(&sandbox);
        let mut finished = sandbox.records();
        finished.retain(|record| record.status == Status::Ok);
        signal(&suite, name);
        assert_eq!(suite.wait().unwrap().code(), code);
        wait_until(|| !is_alive(&hanging));

        sandbox
            .run(SUITE, "")
            .expect(0, &["resuming: 3 runs kept, 3 to go"]);
        let records = sandbox.records();
        assert_eq!(records.len(), 6);
        assert!(records.iter().all(|record| record.status == Status::Ok));
        assert!(finished.iter().all(|earlier| records.contains(earlier)));
        assert_eq!(
            sandbox.journal().len(),
            7,
            "only the run that was cut short starts twice"
        );
    }
}

#[test]
fn a_second_runner_is_kept_out_of_the_folder() {
    let sandbox = Sandbox::new();
    let (mut suite, _) = start_and_hang(&sandbox);
    let second = sandbox.run(SUITE, "");
    suite.kill().unwrap();
    suite.wait().unwrap();
    second.expect(2, &["another burnmark is running here"]);
}

#[test]
fn a_run_that_ended_just_before_the_runner_did_is_adopted() {
    let sandbox = Sandbox::new();
    sandbox.run(SUITE, "").expect(0, &[]);
    let mut records = sandbox.records();
    let place = records[0].suite.take();
    records[0]
        .write(sandbox.record_files()[0].parent().unwrap())
        .unwrap();
    sandbox.run(SUITE, "").expect(0, &["6 runs kept, 0 to go"]);
    assert_eq!(sandbox.records()[0].suite, place);
}

#[test]
fn more_repeats_and_a_damaged_record_run_only_what_is_missing() {
    let sandbox = Sandbox::new();
    sandbox.run(SUITE, "").expect(0, &[]);
    std::fs::write(&sandbox.record_files()[0], "{").unwrap();
    sandbox
        .run(SUITE, "--set repeats=4")
        .expect(0, &["5 runs kept, 3 to go"]);
    assert_eq!((sandbox.records().len(), sandbox.journal().len()), (8, 9));
}

#[test]
fn failures_stand_until_a_retry_is_asked_for() {
    let sandbox = Sandbox::new();
    let suite = format!("{SUITE}behave = 'crash'");
    for (arguments, starts) in [("", 2), ("", 2), ("--retry-failed", 4)] {
        sandbox
            .run(&suite, arguments)
            .expect(1, &["something broke"]);
        assert_eq!(sandbox.journal().len(), starts);
    }
}

#[test]
fn a_data_set_that_has_arrived_is_taken_up() {
    let sandbox = Sandbox::new();
    let suite = format!("{SUITE}data = '${{BURNMARK_DATA}}/set'");
    sandbox
        .run(&suite, "")
        .expect(3, &["the data set set is missing"]);
    sandbox.write("my data/set/file", "");
    let mut command = sandbox.command("run suite.toml --out out");
    Output::of(command.env("BURNMARK_DATA", "my data"))
        .expect(0, &[])
        .without("missing");
    assert!(sandbox.journal()[0].contains("--data my data/set"));
}

#[test]
fn a_rebuilt_binary_is_noticed() {
    let sandbox = Sandbox::new();
    sandbox.run(SUITE, "").expect(0, &[]).without("has changed");
    std::fs::remove_file(sandbox.path("bin/alpha")).unwrap();
    sandbox.write("bin/alpha", "");
    let output = sandbox.run(SUITE, "--set backend=cpu");
    output.expect(0, &["`alpha` has changed since this suite began"]);
}

#[test]
fn a_folder_of_something_else_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("out/thesis.tex", "");
    sandbox.run(SUITE, "").expect(2, &["it holds other files"]);
    assert_eq!(std::fs::read_dir(sandbox.path("out")).unwrap().count(), 1);

    sandbox.write("other.toml", SUITE);
    sandbox
        .burnmark("run other.toml --out second")
        .expect(0, &[]);
    sandbox
        .burnmark("run suite.toml --out second")
        .expect(2, &["it holds the suite `other`"]);
}

#[test]
fn each_run_has_checkpoints_of_its_own_and_one_cut_short_continues_from_them() {
    let sandbox = Sandbox::new();
    let suite = format!(
        "checkpoint-dir = 'kept'\n{SUITE}repeats = 2\n[[benchmark]]\nworkload = 'beta'\nmode = 'eval'\nrepeats = 1"
    );
    sandbox.run(&suite, "").expect(0, &[]);
    let folders = sandbox.values("--checkpoint-dir");
    assert_eq!(
        [&folders[0], &folders[2]],
        ["kept", "kept"],
        "`eval` reads the first run's"
    );
    assert_eq!(std::collections::BTreeSet::from_iter(&folders).len(), 4);
    assert!(!sandbox.read("journal").contains("--resume"));

    let mut cut_short = sandbox.records().remove(0);
    cut_short.status = Status::Running;
    cut_short
        .write(sandbox.record_files()[0].parent().unwrap())
        .unwrap();
    sandbox.run(&suite, "").expect(0, &["4 runs kept"]);
    assert!(sandbox.journal()[5].contains("kept --implementation stock --resume"));
}
