//! The bundle under each name that the archive gives it, and through it the check of every workload.

mod planted;
mod shapes;
mod toys;

use std::{fs, os::unix::process::CommandExt, path::Path, process::Command};

/// One timed step of the workload and flags in `line`, whose paths lie in `folder`.
fn one_step(line: &str, folder: &Path) -> Command {
    let (name, flags) = line.split_once(' ').unwrap_or((line, ""));
    let flags = format!("{flags} --steps 1 --threads 1");
    let mut bundle =
        burnmark_core::testing::workload(env!("CARGO_BIN_EXE_burnmark-bundle"), &flags);
    bundle.arg0(name).current_dir(folder);
    bundle
}

#[test]
fn it_is_each_workload_that_it_lists_and_refuses_other_names() {
    let run = |name: &str| {
        let mut bundle = Command::new(env!("CARGO_BIN_EXE_burnmark-bundle"));
        bundle
            .arg0(format!("bin/{name}"))
            .arg("--version")
            .output()
            .unwrap()
    };
    let manifest =
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml")).unwrap();
    let names = Vec::from_iter(
        manifest
            .lines()
            .filter_map(|line| Some(line.split_once(" = { path")?.0)),
    );
    assert!(names.contains(&"ncf"));
    for name in names {
        assert!(
            run(name).stdout.starts_with(format!("{name} ").as_bytes()),
            "{name}"
        );
    }
    assert_eq!(run("other").status.code(), Some(2));
}
