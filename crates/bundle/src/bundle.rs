//! Runs the workload whose name it was started under, so that the archive holds Burn only once.

use std::{path::PathBuf, process::ExitCode};

type Main = fn() -> ExitCode;

const WORKLOADS: &[(&str, Main)] = include!(concat!(env!("OUT_DIR"), "/workloads.rs"));

fn main() -> ExitCode {
    let started_as = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    match WORKLOADS
        .iter()
        .find(|(name, _)| started_as.ends_with(name))
    {
        Some((_, main)) => main(),
        None => {
            let example = WORKLOADS[0].0;
            eprintln!(
                "error: this program runs the workload that it is named after; name it, or a link to it, `{example}` or the like"
            );
            ExitCode::from(2)
        }
    }
}
