//! JSON in and out, with errors that name the file and the place.

use burnmark_core::{Error, Result, files};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::error::Category;
use std::path::Path;

/// Parses `text`, which came from `path` and should hold `what`.
pub(crate) fn parse<T: DeserializeOwned>(path: &Path, text: &str, what: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| {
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
    })
}

pub(crate) fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    files::write_atomically_with(path, |file| {
        serde_json::to_writer_pretty(&mut *file, value)?;
        writeln!(file)
    })
}
