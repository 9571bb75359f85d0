//! Flags and messages as a record holds them: without the paths of this machine.

use burnmark_core::{Error, Result};
use serde::Serialize;
use serde_json::Value;
use std::{collections::BTreeMap, path::Path};

pub type Settings = BTreeMap<String, Value>;

pub fn of(flags: &impl Serialize) -> Result<Settings> {
    let fields = match serde_json::to_value(flags) {
        Ok(Value::Object(fields)) => fields,
        Ok(_) => Default::default(),
        Err(cause) => {
            let message = format!("a record cannot hold these flags ({cause}); rename the path");
            return Err(Error::usage(message));
        }
    };
    let shortened = |value| match value {
        // A Hugging Face id has a slash too, but names no file.
        Value::String(text) if Path::new(&text).is_absolute() || Path::new(&text).exists() => {
            last_part(&text).into()
        }
        other => other,
    };
    let fields = fields.into_iter();
    Ok(fields
        .map(|(name, value)| (name, shortened(value)))
        .collect())
}

fn last_part(path: &str) -> &str {
    Path::new(path)
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or(path)
}

/// Cuts each absolute path in a message down to its last part.
pub fn without_folders(message: &str) -> String {
    // The user's own paths go first, since they may hold blanks.
    let arguments = std::env::args_os().filter_map(|argument| argument.into_string().ok());
    let message = arguments.fold(message.to_string(), |message, argument| {
        let value = argument
            .split_once("=/")
            .map_or(&*argument, |(flag, _)| &argument[flag.len() + 1..]);
        match Path::new(value).is_absolute() {
            true => message.replace(value.trim_end_matches('/'), last_part(value)),
            false => message,
        }
    });
    let words = message.split_inclusive([' ', '\n', '(', '`', '"', '\'']);
    words
        .map(|word| {
            if word.starts_with('/') {
                last_part(word)
            } else {
                word
            }
        })
        .collect()
}
