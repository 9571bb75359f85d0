//! The `ncf` binary, and through it the harness, as a user runs them.

mod bad_endings;
mod checkpoints;
mod gpu;
mod graphs;
mod modes;
mod refusals;
mod twin;

use burnmark_core::testing::{self, Finished};
use std::{fmt::Write, fs, path::PathBuf, process::Command};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_ncf");
/// Small enough for a software adapter, and ragged.
const SMALL_MODEL: &str = "--factors 6 --layers 20,12,7";

fn ncf(flags: &str) -> Command {
    testing::workload(BINARY, flags)
}

fn run(flags: &str) -> Finished {
    Finished::run(&mut ncf(flags))
}

/// 40 users who each rate 12 of 150 items, in the layout of `u.data`.
struct SmallSet(TempDir);

impl SmallSet {
    fn new() -> Self {
        let mut text = String::new();
        for (user, place) in (0..40).flat_map(|user| (0..12).map(move |place| (user, place))) {
            let item = (user * 7 + place * (1 + user % 4)) % 150;
            writeln!(text, "{user}\t{item}\t5\t{}", 880_000_000 + place).unwrap();
        }
        let set = Self(tempfile::tempdir().unwrap());
        fs::write(set.path("u.data"), text).unwrap();
        set
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The small model on this set.
    fn ncf(&self, flags: &str) -> Command {
        let mut command = ncf(&format!(
            "--backend cpu {SMALL_MODEL} --batch-size 64 {flags}"
        ));
        command.arg("--data").arg(self.path("u.data"));
        command.current_dir(self.0.path());
        command
    }

    fn run(&self, flags: &str) -> Finished {
        Finished::run(&mut self.ncf(flags))
    }
}
