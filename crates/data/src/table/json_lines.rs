//! JSON lines as a table: each line is an object, and its keys name the columns.

use super::{Row, Separator};
use crate::text::quoted;
use serde_json::{Map, Value};

/// Whether a file with this first line is JSON.
pub(crate) fn is_json(first_line: &str) -> bool {
    let start: String = first_line.chars().filter(|c| *c != ' ').take(3).collect();
    ["{", "["].contains(&start.as_str()) || start.starts_with("{\"") || start == "[{\""
}

pub(crate) fn object(line: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(line).map_err(|cause| {
        format!(
            "the line is not one whole JSON object (column {}); correct it, or save the file as \
             JSON lines, with one object on each line",
            cause.column()
        )
    })
}

/// The keys of a file's first objects.
#[derive(Default)]
pub(super) struct Keys(Vec<String>);

impl Keys {
    pub fn learn(&mut self, line: &str) -> Result<(), String> {
        let mut new = object(line)?;
        new.retain(|key, _| !self.0.contains(key));
        self.0.extend(new.into_iter().map(|(key, _)| key));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn header(&self, number: u64) -> Row {
        let mut row = Row::default();
        row.restart(number, Separator::Comma);
        self.0.iter().for_each(|key| row.push(key));
        row
    }

    pub fn split(&self, number: u64, line: &str, row: &mut Row) -> Result<(), String> {
        let mut object = object(line)?;
        row.restart(number, Separator::Comma);
        for key in &self.0 {
            match object.remove(key).unwrap_or_default() {
                Value::Null => row.push(""),
                Value::String(text) => row.push(&text),
                other => row.push(&other.to_string()),
            }
        }
        match object
            .keys()
            .find(|key| key.to_lowercase().starts_with("label"))
        {
            Some(key) => Err(format!(
                "the first lines have no {}; give it on all or none",
                quoted(key)
            )),
            None => Ok(()),
        }
    }
}
