//! What this binary was built from.

use burnmark_core::{host, record::Environment};
use std::process::Command;

pub(super) fn environment() -> Environment {
    Environment {
        commit: (option_env!("BURNMARK_COMMIT").map(String::from)).or_else(commit_when_linked),
        burn_version: option_env!("BUILT_BURN_VERSION").map(String::from),
        burn_source: option_env!("BUILT_BURN_SOURCE").map(String::from),
        ..host::environment()
    }
}

/// Asked of the checkout's reflog. Built in, it would relink every binary after each commit.
fn commit_when_linked() -> Option<String> {
    let linked = std::env::current_exe().and_then(|path| path.metadata()?.modified());
    let linked = jiff::Timestamp::try_from(linked.ok()?).ok()?;
    let then = format!("HEAD@{{{}}}", linked.strftime("%F %T +0000"));
    let mut git = Command::new("git");
    git.args([
        "-C",
        env!("CARGO_MANIFEST_DIR"),
        "rev-parse",
        "--short=12",
        &then,
    ]);
    let output = git.output().ok().filter(|it| it.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}
