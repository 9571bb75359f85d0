//! From the command line and `--config` to typed flags.

mod common;
mod config_file;
pub(crate) mod settings;
pub mod values;

pub(crate) use common::CommonFlags;

use burnmark_core::Error;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, Parser, parser::ValueSource};
use std::{collections::BTreeSet, ffi::OsString, path::PathBuf};

const VERSION: &str = match cfg!(feature = "mpi") {
    true => concat!(env!("CARGO_PKG_VERSION"), " with MPI"),
    false => env!("CARGO_PKG_VERSION"),
};

/// A workload's own defaults for shared flags: `#[command(mut_args = defaults(&[("epochs", "3")]))]`.
pub fn defaults(values: &'static [(&str, &str)]) -> impl FnMut(Arg) -> Arg {
    move |flag| match values.iter().find(|(name, _)| flag.get_id() == name) {
        Some(&(_, value)) => flag.required(false).default_value(value),
        None => flag,
    }
}

pub(crate) struct Parsed<F> {
    pub workload: String,
    pub common: CommonFlags,
    pub own: F,
    /// The flags that the user gave, by either route.
    pub given: BTreeSet<String>,
}

pub(crate) enum Rejection {
    /// Also `--help` and `--version`.
    Clap(clap::Error),
    Config(Error),
}

pub(crate) fn command<F: Parser>() -> Command {
    // Adding the common flags would replace the workload's description with theirs.
    let own = F::command();
    let about = own.get_about().cloned().unwrap_or_default();
    CommonFlags::augment_args(own)
        .about(about)
        .version(VERSION)
        .args_override_self(true)
        // So that `--steps -1` is refused for its value, and not as an unknown flag.
        .mut_args(|flag| {
            let takes_value = flag.get_action().takes_values();
            flag.allow_negative_numbers(takes_value)
                .ignore_case(takes_value)
        })
}

pub(crate) fn parse<F: Parser>(arguments: Vec<OsString>) -> Result<Parsed<F>, Rejection> {
    let mut arguments: Vec<_> = arguments.into_iter().map(with_hyphens).collect();
    // The file may hold a flag that is required, so this first look must not insist on any.
    let lenient = command::<F>().mut_args(|flag| flag.required(false));
    let typed = lenient
        .try_get_matches_from(&arguments)
        .map_err(Rejection::Clap)?;
    if let Some(path) = typed.get_one::<PathBuf>("config") {
        let from_file = config_file::arguments(path, &command::<F>(), &given(&typed));
        arguments.splice(1..1, from_file.map_err(Rejection::Config)?);
    }
    let typed_flags = || {
        let matches = command::<F>().try_get_matches_from(arguments)?;
        Ok(Parsed {
            workload: F::command().get_name().to_string(),
            common: CommonFlags::from_arg_matches(&matches)?,
            own: F::from_arg_matches(&matches)?,
            given: given(&matches),
        })
    };
    typed_flags().map_err(Rejection::Clap)
}

fn given(matches: &ArgMatches) -> BTreeSet<String> {
    let names = matches.ids().map(|id| id.to_string());
    names
        .filter(|name| matches.value_source(name) == Some(ValueSource::CommandLine))
        .collect()
}

/// `--batch_size=1_0` becomes `--batch-size=1_0`.
fn with_hyphens(argument: OsString) -> OsString {
    match argument.to_str().filter(|text| text.starts_with("--")) {
        Some(text) => {
            let (name, value) = text.split_at(text.find('=').unwrap_or(text.len()));
            (name.replace('_', "-") + value).into()
        }
        None => argument,
    }
}
