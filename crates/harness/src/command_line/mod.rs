//! From the command line and `--config` to typed flags.

mod common;
mod config_file;
pub(crate) mod serving;
pub(crate) mod settings;
mod sweep;
pub mod values;

pub(crate) use common::{CommonFlags, INT8};

use burnmark_core::Error;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, parser::ValueSource};
use serving::ServingFlags;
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
    Ours(Error),
}

/// A workload's `own` flags, and those that the harness adds.
pub(crate) fn command(own: &Command) -> Command {
    // Adding the common flags would replace the workload's description with theirs.
    let about = own.get_about().cloned().unwrap_or_default();
    let own = match ServingFlags::suit(own) {
        true => ServingFlags::augment_args(own.clone()),
        false => own.clone(),
    };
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

pub(crate) fn parse<F: FromArgMatches>(
    own: &Command,
    arguments: Vec<OsString>,
) -> Result<Parsed<F>, Rejection> {
    let mut arguments: Vec<_> = arguments.into_iter().map(with_hyphens).collect();
    sweep::refuse(command(own), &arguments).map_err(Rejection::Ours)?;
    // The file may hold a flag that is required, so this first look must not insist on any.
    let lenient = command(own).mut_args(|flag| flag.required(false));
    let typed = lenient
        .try_get_matches_from(&arguments)
        .map_err(Rejection::Clap)?;
    if let Some(path) = typed.get_one::<PathBuf>("config") {
        let from_file = config_file::arguments(path, &command(own), &given(&typed));
        arguments.splice(1..1, from_file.map_err(Rejection::Ours)?);
    }
    let matches = command(own)
        .try_get_matches_from(arguments)
        .map_err(Rejection::Clap)?;
    let mut common = CommonFlags::from_arg_matches(&matches).map_err(Rejection::Clap)?;
    common.is_int8 = says(&matches, "precision", INT8);
    if ServingFlags::suit(own) && says(&matches, "mode", serving::MODE) {
        common.serving = Some(ServingFlags::from_arg_matches(&matches).map_err(Rejection::Clap)?);
    }
    let given = given(&matches);
    let has_load =
        ServingFlags::suit(own) && ServingFlags::NAMES.iter().any(|it| given.contains(*it));
    let conflict: String = if has_load && common.serving.is_none() {
        "--rate, --max-wait and --latency-bound describe a server; add --mode serve".into()
    } else if common.is_int8
        && !own
            .get_arguments()
            .any(|flag| flag.get_id() == "calibrate_by")
    {
        format!("{} has no int8; use --precision f32", own.get_name())
    } else {
        return Ok(Parsed {
            workload: own.get_name().to_string(),
            own: F::from_arg_matches(&matches).map_err(Rejection::Clap)?,
            common,
            given,
        });
    };
    Err(Rejection::Ours(Error::usage(conflict)))
}

/// For a value that its flag's released type has no variant for.
fn says(matches: &ArgMatches, flag: &str, value: &str) -> bool {
    let typed = matches
        .try_get_raw(flag)
        .ok()
        .flatten()
        .and_then(Iterator::last);
    typed.is_some_and(|typed| typed.eq_ignore_ascii_case(value))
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
