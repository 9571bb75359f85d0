//! The workloads on files and models as people have them. Each input in `files/` is made up, after
//! a public bug report. Scores that are given as numbers are those of `transformers` 5.27.

mod hub;
mod images;
mod models;
mod ratings;
mod tables;
mod text;

use burnmark_core::{
    record::Record,
    testing::{Finished, succeed, workload},
};
use serde_json::Value;
use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};
use tempfile::TempDir;

/// A copy of `files/` to run in and to change, with caches of its own.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inputs/files/.");
        project.copy(files, ".");
        project
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn new_path(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        self.path(name)
    }

    fn copy(&self, from: impl AsRef<Path>, to: &str) {
        let paths = [self.path(from), self.new_path(to)];
        succeed(Command::new("cp").arg("-R").args(paths));
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.new_path(name), content).unwrap();
    }

    /// Sets one key of a JSON file.
    fn set(&self, name: &str, key: &str, value: Value) {
        let mut fields: Value = serde_json::from_str(&self.read(name)).unwrap();
        fields[key] = value;
        self.write(name, fields.to_string());
    }

    /// The workload and flags in `line`, on `cpu`.
    fn command(&self, line: &str) -> Command {
        let (name, flags) = line.split_once(' ').unwrap();
        let flags = format!("{flags} --backend cpu --threads 1");
        let mut command = workload(env!("CARGO_BIN_EXE_burnmark-bundle"), &flags);
        command.arg0(name).current_dir(self.0.path());
        command.env("XDG_CACHE_HOME", self.path("cache"));
        command.env("HF_HUB_CACHE", self.path("cache/hub"));
        command.env_remove("BURNMARK_DATA");
        command
    }

    fn run(&self, line: &str) -> Finished {
        Finished::run(&mut self.command(line))
    }

    /// Holds `line` with each of `others` as its data to the same with `clean`, and gives that run.
    #[track_caller]
    fn assert_read_as(&self, line: &str, clean: &str, others: &[&str]) -> Record {
        let run = |data: &str| self.run(&format!("{line} --data {data}")).ok();
        let outcome = |record: &Record| {
            let (data, scores) = (record.data.clone().unwrap(), record.best.clone().unwrap());
            (data.fingerprint, data.train_examples, scores.metrics)
        };
        let expected = run(clean);
        for other in others {
            assert_eq!(outcome(&run(other)), outcome(&expected), "{other}");
        }
        expected
    }
}

/// To the four decimals that a summary shows.
#[track_caller]
fn assert_scores(record: &Record, examples: u64, expected: &[(&str, f64)]) {
    let scores = record.evaluations.last().unwrap();
    assert_eq!(scores.examples, examples);
    for (name, value) in expected {
        let found = scores.metrics[*name].unwrap();
        assert!((found - value).abs() < 6e-5, "{name}: {found}");
    }
}

#[track_caller]
fn assert_warns(record: &Record, phrase: &str) {
    let warnings = &record.warnings;
    let is_there = warnings.iter().any(|it| it.message.contains(phrase));
    assert!(is_there, "no {phrase:?} in {warnings:?}");
}

/// A file that a run left in its folder.
fn written(run: &Finished, name: &str) -> String {
    run.ok();
    fs::read_to_string(run.folder.path().join(name)).unwrap()
}

const SENTIMENT: &str = "bert-glue --mode eval --model models/sentiment";
/// Of that model on `sentiment/clean.tsv`.
const PERFECT: &[(&str, f64)] = &[("accuracy", 1.0), ("loss", 0.0050)];
const COLOURS: &str = "resnet --mode eval --model models/colours";
const NCF: &str = "ncf --epochs 1 --factors 4 --layers 8,4 --valid-negative 20 --no-check";
