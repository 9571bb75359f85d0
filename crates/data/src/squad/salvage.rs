//! What can be read of a file of questions in which some are malformed.

use super::layout::{Entry, Paragraph, Part};
use crate::{bad_rows::BadRows, json, table, text::is_blank};
use burnmark_core::{Error, Result};
use serde::Deserialize;
use serde_json::Value;
use std::path::Path;

/// JSON that is broken is beyond help, unless it has an object on each line.
pub(super) fn parts(path: &Path, text: &str, bad_rows: &mut BadRows) -> Result<Vec<Part>> {
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !is_blank(line));
    let values: Vec<Value> = match lines.clone().next().map(|(_, line)| table::object(line)) {
        Some(Ok(_)) => {
            let mut values = Vec::new();
            for (number, line) in lines {
                match table::object(line) {
                    Ok(object) => values.push(object.into()),
                    Err(cause) => bad_rows.meet(Error::input_at(path, number, cause))?,
                }
            }
            values
        }
        _ => json::parse_all(path, text, "SQuAD")?,
    };
    let mut all = Value::from(values);
    let mut faults = Vec::new();
    prune(&mut all, "data", &mut faults);
    for fault in faults {
        bad_rows.meet(Error::input(path, fault))?;
    }
    Vec::deserialize(all).map_err(|cause| Error::input(path, cause))
}

/// Removes the faulty items of the list under `key`, the innermost first.
fn prune(list: &mut Value, key: &str, faults: &mut Vec<String>) {
    let Value::Array(items) = list else { return };
    items.retain_mut(|item| {
        for inner in ["data", "paragraphs", "qas"] {
            if let Some(list) = item.get_mut(inner) {
                prune(list, inner, faults);
            }
        }
        let fault = match key {
            "qas" => Entry::deserialize(&*item).err().map(|it| it.to_string()),
            "paragraphs" => Paragraph::deserialize(&*item)
                .err()
                .map(|it| it.to_string()),
            _ => match Part::deserialize(&*item) {
                Ok(part) => part
                    .add_to(&mut Vec::new())
                    .err()
                    .map(|it| format!("an object has no {it}")),
                Err(cause) => Some(cause.to_string()),
            },
        };
        let Some(fault) = fault else { return true };
        // A paragraph takes its questions with it.
        let questions = item["qas"].as_array().map_or(1, |all| all.len().max(1));
        faults.extend(std::iter::repeat_n(
            fault.chars().take(120).collect(),
            questions,
        ));
        false
    });
}
