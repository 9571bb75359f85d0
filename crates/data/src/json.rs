//! JSON in and out, with errors that name the file and the place.

use burnmark_core::{Error, Result, files};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, error::Category};
use std::path::Path;

/// Parses `text`, which came from `path` and should hold `what`.
pub(crate) fn parse<T: DeserializeOwned>(path: &Path, text: &str, what: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| failure(path, &cause, what))
}

/// Like [`parse`], for a list of values, or for one or more values in a row as in JSON lines.
pub(crate) fn parse_all<T: DeserializeOwned>(
    path: &Path,
    text: &str,
    what: &str,
) -> Result<Vec<T>> {
    if text
        .trim_start()
        .chars()
        .next()
        .is_none_or(|first| first == '[')
    {
        return parse(path, text, what);
    }
    let values = serde_json::Deserializer::from_str(text).into_iter();
    values
        .collect::<Result<_, _>>()
        .map_err(|cause| failure(path, &cause, what))
}

fn failure(path: &Path, cause: &serde_json::Error, what: &str) -> Error {
    let advice = match cause.classify() {
        Category::Eof => "the JSON is empty or cut short; fetch the file again".into(),
        Category::Data => format!("this is not the layout of {what}; check the file"),
        Category::Syntax | Category::Io => "the JSON is broken; correct it there".into(),
    };
    // A message about a wrong type quotes the value, which may be a whole paragraph.
    let place = format!(" at line {} column {}", cause.line(), cause.column());
    let detail: String = cause
        .to_string()
        .replace(&place, "")
        .chars()
        .take(120)
        .collect();
    Error::input(path, format!("{detail}{place}: {advice}"))
}

/// A value as text, without the quotes around a string.
pub(crate) fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

pub(crate) fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    files::write_atomically_with(path, |file| {
        serde_json::to_writer_pretty(&mut *file, value)?;
        writeln!(file)
    })
}
