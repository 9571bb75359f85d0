//! The `ranks` axis, and the report of its scaling.

use crate::sandbox::{Output, Sandbox};
use serde_json::json;

const SUITE: &str =
    "repeats = 1\n[[benchmark]]\nworkload = 'alpha'\nbackend = 'cpu'\nranks = [1, 2]\n";

#[test]
fn several_ranks_are_started_by_mpirun_or_are_unavailable() {
    let sandbox = Sandbox::new();
    sandbox.write("suite.toml", SUITE);
    let plan = || {
        Output::of(
            sandbox
                .command("run suite.toml --dry-run")
                .env("PATH", sandbox.path("bin")),
        )
    };
    plan().expect(0, &["several ranks need mpirun"]);
    sandbox.stand_in("bin/mpirun");
    let plan = plan()
        .expect(0, &["--oversubscribe -np 2"])
        .without("--ranks");
    assert_eq!(plan.stdout.matches("mpirun").count(), 1);
}

#[test]
fn efficiency_is_against_one_rank_with_the_same_threads() {
    let sandbox = Sandbox::new();
    for (threads, throughput) in [(1, 100.0), (2, 190.0)] {
        sandbox.add_runs(
            "all",
            &[throughput],
            json!({"settings": {"threads": threads, "global_batch_size": 8}}),
        );
    }
    let rank = json!({"steps": 10, "communication_s": 0.03, "wait_s": 0.01, "communication_bytes": 20 << 20});
    let settings = json!({"threads": 1, "global_batch_size": 16, "compress": "f16"});
    sandbox.add_runs(
        "all",
        &[170.0],
        json!({"ranks": 2, "environment": {"cores": 1}, "settings": settings, "measurement": {"by_rank": [rank, rank]}}),
    );
    let figures = "170 samples/s Efficiency: 85% Communication: 3.00 ms Wait for ranks: 1.00 ms \
                   Exchanged: 2.00 MiB";
    sandbox.burnmark("report all").expect(0, &[figures]);
    sandbox
        .burnmark("report all --format html")
        .expect(0, &["<h2>Ranks</h2>", "85%"]);
}
