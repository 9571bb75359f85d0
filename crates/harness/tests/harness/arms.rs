//! Faults planted in arms and in graphs, on the software adapter.

use crate::examples::example;
use burnmark_core::{
    record::{Record, TunedOperator},
    testing::Finished,
};
use std::process::Command;

fn faulty(flags: &str) -> Command {
    example("faulty_arms", &format!("--backend wgpu --steps 2 {flags}"))
}

fn entry(record: &Record, name: &str) -> TunedOperator {
    let mut entries = record.tuned_operators.iter();
    entries.find(|it| it.name == name).unwrap().clone()
}

fn reason(entry: &TunedOperator, arm: &str) -> String {
    let mut others = entry.passed_over.iter();
    others.find(|it| it.arm == arm).unwrap().reason.clone()
}

#[test]
fn a_wrong_a_slow_and_a_crashing_arm_each_lose_and_the_cache_remembers_it() {
    let cache = tempfile::tempdir().unwrap();
    let run = |seconds: &str| {
        let mut command = faulty("--fault arms");
        command.env("BURNMARK_KERNEL_CACHE", cache.path());
        Finished::run(command.env("BURNMARK_TUNING_SECONDS", seconds)).checked()
    };
    let record = run("600");
    let double = entry(&record, "double");
    assert_eq!(
        (double.arm.as_deref(), double.measured),
        (Some("stock"), true)
    );
    assert!(double.margin.unwrap() > 1.0);
    for (arm, why) in [
        ("products", "wrong: its output is off by 5.0e-3"),
        ("ours", "slower"),
        ("flash", "crashed a child process"),
    ] {
        assert!(reason(&double, arm).starts_with(why), "{double:?}");
    }
    assert!(entry(&record, "update").measured);
    // With no time for trials, all that it knows is from the cache.
    assert_eq!(run("0").tuned_operators, record.tuned_operators);
}

#[test]
fn a_wrong_arm_that_is_forced_fails_the_check() {
    let forced = |arms: &str| Finished::run(faulty("--fault arms").env("BURNMARK_ARMS", arms));
    forced("double=products").assert_refused(1, &["wrong result"]);
    forced("double=cudnn").assert_refused(2, &["double=cudnn", "double=stock|products|ours|flash"]);
}

#[test]
fn the_check_notices_a_frozen_key_and_a_stale_input() {
    for fault in ["frozen-key", "stale-input"] {
        let mut command = faulty(&format!("--fault {fault}"));
        Finished::run(command.env("BURNMARK_ARMS", "step=graph")).assert_refused(
            1,
            &["wrong result", "a replayed step against an ordinary one"],
        );
    }
}

#[test]
fn a_step_that_cannot_be_replayed_is_issued_as_usual() {
    for (fault, why) in [("frozen-key", "wrong"), ("reads-host", "on the host")] {
        let record = Finished::run(&mut faulty(&format!("--fault {fault} --no-check"))).ok();
        let step = entry(&record, "step");
        assert_eq!(step.arm.as_deref(), Some("eager"));
        assert!(reason(&step, "graph").contains(why), "{step:?}");
    }
}
