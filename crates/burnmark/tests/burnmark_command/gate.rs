//! `burnmark gate`, on two builds of stand-ins. Its error rates are tested beside its statistics.

use crate::sandbox::{Output, Sandbox};

const SUITE: &str = "repeats = 1\nbackend = 'cpu'\nimplementation = ['tuned', 'pytorch']\n\
                     [[benchmark]]\nworkload = ['alpha', 'beta']\n";
const ANSWER: &str = r#"peak=1000 digest='"outputs": [3, 4], "gradients": [6, 8]'"#;

/// The builds `bin` and `new`. Each of `changes` is a line of shell for the new one's workload.
fn builds(changes: [&str; 2]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("suite.toml", SUITE);
    for (workload, change) in ["alpha", "beta"].into_iter().zip(changes) {
        sandbox.stand_in(&format!("new/{workload}"));
        sandbox.write(&format!("bin/{workload}.sh"), ANSWER);
        sandbox.write(&format!("new/{workload}.sh"), format!("{ANSWER}\n{change}"));
    }
    sandbox
}

fn gate(sandbox: &Sandbox, arguments: &str) -> Output {
    sandbox.burnmark(&format!(
        "gate bin new --suite suite.toml --out out {arguments}"
    ))
}

fn runs(sandbox: &Sandbox) -> [usize; 2] {
    let journal = sandbox.journal();
    ["alpha", "beta"].map(|name| journal.iter().filter(|line| line.starts_with(name)).count() / 2)
}

#[test]
fn only_undecided_cells_are_repeated_and_a_pass_needs_proof() {
    let sandbox = builds(["", "speed=$((1940 + round % 2 * 120))"]);
    gate(&sandbox, "--set repeats=5").expect(
        125,
        &["cannot judge beta train, batch 8, cpu tuned: not proved in 5 runs a side: throughput -5.0%"],
    );
    assert_eq!(runs(&sandbox), [4, 5]);
    gate(&sandbox, "--format markdown").expect(
        0,
        &[
            "- **pass: 2 cells proved within the limits**",
            "| 4 | 1.00× (1.00 to 1.00) |",
            "the answers agree",
        ],
    );
    assert_eq!(runs(&sandbox), [4, 7]);
}

#[test]
fn the_slow_and_the_wrong_workload_are_both_named() {
    let sandbox = builds(["speed=1800", r#"speed=4000 digest='"outputs": [3, 4.01]'"#]);
    gate(&sandbox, "").expect(
        1,
        &[
            "fail: alpha train, batch 8, cpu tuned is beyond its limit: throughput -5.0%",
            "fail: beta train, batch 8, cpu tuned has another answer in B: an error of 2.0e-3 in its outputs",
        ],
    );
    assert_eq!(runs(&sandbox), [5, 1]);
}

#[test]
fn memory_p99_and_cold_start_have_limits_of_their_own() {
    let sandbox = builds(["peak=1200 p99=5", "peak=500 p99=20 cold=300 digest="]);
    let reasons = [
        "limit: memory +10% fail: beta",
        "limit: P99 +50%, cold start +50%",
    ];
    gate(&sandbox, "").expect(1, &reasons);
    gate(
        &sandbox,
        "--memory-limit 25% --p99-limit 150% --cold-start-limit off",
    )
    .expect(0, &["within the limits; answers not compared in 1"]);
}

#[test]
fn what_broke_fails_and_what_never_ran_is_not_judged() {
    gate(&builds(["exit 9", ""]), "--only alpha")
        .expect(1, &["alpha train, batch 8, cpu tuned is failed in B"]);
    gate(&builds(["", ""]), "--set behave=crash")
        .expect(125, &["it has no score in A, and is failed in B"]);
    gate(&builds(["", ""]), "--set backend=cuda")
        .expect(125, &["no cell has a score on both sides"]);
    gate(&builds(["", ""]), "--set behave=hang --budget 0.1s")
        .expect(125, &["2 unfinished records"]);

    let flaky = builds(["", ""]);
    flaky.write("bin/alpha.sh", "[ $round = 2 ] && exit 9");
    gate(&flaky, "").expect(125, &["some of its runs failed in A"]);
}

#[test]
fn runs_of_an_earlier_binary_are_never_taken_for_the_new_ones() {
    let sandbox = builds(["", ""]);
    gate(&sandbox, "--set repeats=1").expect(125, &[]);
    std::fs::remove_file(sandbox.path("new/alpha")).unwrap();
    sandbox.write("new/alpha", "");
    for _ in 0..2 {
        gate(&sandbox, "").expect(2, &["`b/alpha` are of another binary"]);
    }
}
