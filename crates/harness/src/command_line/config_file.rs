//! `--config`: a TOML file whose keys are flags' names.

use burnmark_core::{Error, Result, files};
use clap::{Arg, Command};
use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::Path,
};
use toml::{Spanned, Value};

/// The file's entries as arguments, less those that the flags `given` on the command line override.
pub(super) fn arguments(
    path: &Path,
    command: &Command,
    given: &BTreeSet<String>,
) -> Result<Vec<OsString>> {
    let text = files::read_settings_text(path)?;
    let fault_at = |offset: usize, cause: String| {
        let line = text.as_bytes()[..offset]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count();
        Error::input_at(path, line as u64 + 1, cause)
    };
    let entries: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
        let cause = format!(
            "{}; write TOML, such as `backend = \"cpu\"`",
            error.message()
        );
        fault_at(error.span().map_or(0, |span| span.start), cause)
    })?;
    let (mut arguments, mut seen) = (Vec::new(), BTreeSet::new());
    for (key, value) in entries {
        let fault =
            |cause: String| fault_at(key.span().start, format!("`{}` {cause}", key.get_ref()));
        let name = key.get_ref().replace('_', "-");
        let mut flags = command.get_arguments();
        let Some(flag) = flags.find(|flag| is_named(flag, &name) && name != "config") else {
            return Err(fault(format!(
                "is not a setting; see `{} --help`",
                command.get_name()
            )));
        };
        if !seen.insert(flag.get_id()) {
            return Err(fault("is given twice; keep one".into()));
        }
        let words = words(flag, &name, value).map_err(fault)?;
        check_alone(command, &words).map_err(fault)?;
        if !is_overridden(flag, command, given) {
            arguments.extend(words.into_iter().map(OsString::from));
        }
    }
    Ok(arguments)
}

fn is_named(flag: &Arg, name: &str) -> bool {
    flag.get_long() == Some(name) || flag.get_all_aliases().unwrap_or_default().contains(&name)
}

fn is_overridden(flag: &Arg, command: &Command, given: &BTreeSet<String>) -> bool {
    let excludes = |one: &Arg, other: &Arg| command.get_arg_conflicts_with(one).contains(&other);
    let mut typed = command
        .get_arguments()
        .filter(|other| given.contains(other.get_id().as_str()));
    typed.any(|other| other == flag || excludes(flag, other) || excludes(other, flag))
}

fn words(flag: &Arg, name: &str, value: Value) -> Result<Vec<String>, String> {
    if !flag.get_action().takes_values() {
        let on = value.as_bool().ok_or("takes true or false")?;
        return Ok(on.then(|| format!("--{name}")).into_iter().collect());
    }
    let values = match value {
        Value::Array(values) if flag.get_value_delimiter().is_some() && !values.is_empty() => {
            values
        }
        value => vec![value],
    };
    let texts = values.into_iter().map(|value| match value {
        Value::String(text) => Ok(text),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        other => Err(format!(
            "takes a number or a quoted text, not this {}",
            other.type_str()
        )),
    });
    let delimiter = flag.get_value_delimiter().unwrap_or_default().to_string();
    let joined = texts.collect::<Result<Vec<_>, _>>()?.join(&delimiter);
    Ok(vec![format!("--{name}={joined}")])
}

/// Parses one entry by itself, so that a bad value is reported with its line.
fn check_alone(command: &Command, words: &[String]) -> Result<(), String> {
    use clap::error::ErrorKind::{InvalidValue, ValueValidation};
    match command
        .clone()
        .no_binary_name(true)
        .try_get_matches_from(words)
    {
        Err(error) if matches!(error.kind(), InvalidValue | ValueValidation) => {
            let message = error.to_string();
            let cause = message.trim_start_matches("error: ").lines();
            let cause: Vec<_> = cause
                .take_while(|line| !line.is_empty())
                .map(str::trim)
                .collect();
            Err(format!("has an {}", cause.join(" ")))
        }
        _ => Ok(()),
    }
}
