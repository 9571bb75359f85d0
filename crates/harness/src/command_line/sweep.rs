//! A run times one batch size. Given several, it names the command that sweeps them.

use super::{given, values};
use burnmark_core::{Error, Result};
use clap::{Command, builder::ValueParser};
use std::ffi::OsString;

const BATCH_SIZE: &str = "batch_size";

pub(super) fn refuse(command: Command, arguments: &[OsString]) -> Result<()> {
    let command = command.mut_args(|flag| match flag.get_id() == BATCH_SIZE {
        true => flag.value_parser(ValueParser::string()),
        false => flag.required(false),
    });
    let Ok(matches) = command.clone().try_get_matches_from(arguments) else {
        return Ok(());
    };
    let sizes = matches.try_get_one::<String>(BATCH_SIZE).ok().flatten();
    let sizes = Vec::from_iter(sizes.iter().flat_map(|it| it.split(',')).map(str::trim));
    // `1,024` is more likely one size than two.
    let is_size = |text: &&str| !text.starts_with('0') && values::count(text).is_ok();
    if sizes.len() < 2 || !sizes.iter().all(is_size) {
        return Ok(());
    }
    let mut words = vec!["burnmark".into(), "run".into(), program(&command)];
    let given = given(&matches);
    for flag in command.get_arguments() {
        let id = flag.get_id().as_str();
        let Some(long) = flag.get_long().filter(|_| given.contains(id)) else {
            continue;
        };
        let raw = matches.get_raw(id).into_iter().flatten();
        let value = Vec::from_iter(raw.map(|it| it.to_string_lossy())).join(",");
        match id {
            "json" => {}
            "out" => words.extend(["--out".into(), value]),
            BATCH_SIZE => words.extend(["--set".into(), format!("{long}=[{}]", sizes.join(","))]),
            _ => words.extend(["--set".into(), format!("{long}={value}")]),
        }
    }
    let line = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    Err(Error::usage(format!(
        "a run times one --batch-size; to sweep these, run:\n{line}"
    )))
}

/// Its name where `burnmark` will find it by that, and otherwise its path.
fn program(command: &Command) -> String {
    let name = command.get_name();
    let is_found = |own: &std::path::PathBuf| {
        ["burnmark", name]
            .iter()
            .all(|it| own.with_file_name(it).is_file())
    };
    match std::env::current_exe() {
        Ok(own) if !is_found(&own) => own.to_string_lossy().into_owned(),
        _ => name.into(),
    }
}
