//! The file behind `--classes`: class folders' names, in the order of their numbers.

use crate::{
    table::{Quotes, Separator, Splitter, plain_name},
    text::{self, MIB, quoted},
};
use burnmark_core::{Error, Result};
use serde_json::Value;
use std::{collections::HashSet, path::Path};
use tokenizers::NormalizedString;

const LIMIT: u64 = 64 * MIB;
const HEADERS: [&str; 12] = [
    "class",
    "classes",
    "classname",
    "label",
    "labels",
    "name",
    "synset",
    "synsets",
    "wnid",
    "id",
    "index",
    "folder",
];

/// Reads a name a line, which other columns may accompany, or a JSON list or index.
pub(super) fn read(path: &Path, is_folder: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let (text, _) = text::read(path, LIMIT)?;
    let text = composed(text);
    let names = if text.trim_start().starts_with(['[', '{']) {
        from_json(&text).map_err(|cause| {
            let remedy = r#"write it as ["cat", "dog"] or {"0": "cat", "1": "dog"}"#;
            Error::input(path, format!("{cause}; {remedy}"))
        })?
    } else {
        from_lines(path, &text, &is_folder)?
    };
    if names.is_empty() {
        let cause = "it lists no class; write one class folder's name on each line";
        return Err(Error::input(path, cause));
    }
    let mut seen = HashSet::new();
    if let Some(name) = names.iter().find(|n| !seen.insert(*n) && is_folder(n)) {
        let cause = format!("{} is listed twice; keep one", quoted(name));
        return Err(Error::input(path, cause));
    }
    Ok(names)
}

/// Accents joined to their letters. macOS keeps them apart in file names, and editors do not.
pub(super) fn composed(text: String) -> String {
    match text.is_ascii() {
        true => text,
        false => NormalizedString::from(text).nfc().get().to_owned(),
    }
}

fn from_lines(path: &Path, text: &str, is_folder: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let mut names: Vec<String> = Vec::new();
    let mut splitters = Separator::ALL.map(|separator| Splitter::new(separator, Quotes::Doubled));
    // Where `dog` has a line to itself, `hot dog` is another class and not a row about dogs.
    let whole: HashSet<&str> = text.lines().map(str::trim).collect();
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        let mut cells = vec![line.to_owned()];
        if !is_folder(line) {
            if line.starts_with('#') || plain_name(line).is_empty() {
                continue;
            }
            for row in splitters.iter_mut().filter_map(|it| it.row(number, line)) {
                let parts = row.iter().filter(|part| !whole.contains(part));
                cells.extend(parts.map(str::to_owned));
            }
        }
        let folder = cells.iter().find(|cell| is_folder(cell));
        let is_header = |cell: &String| HEADERS.contains(&plain_name(cell).as_str());
        // One such word makes a header of the first line only; two also end a title above a table.
        let wanted = if names.is_empty() { 1 } else { 2 };
        let headers: HashSet<_> = cells.iter().filter(|cell| is_header(cell)).collect();
        if folder.is_none() && headers.len() >= wanted && !names.iter().any(|name| is_folder(name))
        {
            names.clear();
            continue;
        }
        // A list that carries its own numbers must agree with its order.
        let stated = cells.iter().filter(|&cell| Some(cell) != folder);
        let stated: Vec<usize> = stated.filter_map(|cell| cell.parse().ok()).collect();
        if let Some(folder) = folder
            && !stated.is_empty()
            && !stated.contains(&names.len())
        {
            let cause = format!(
                "{} has the number {} but is class {} by its place; \
                 sort the list from 0, or keep the names only",
                quoted(folder),
                stated[0],
                names.len()
            );
            return Err(Error::input_at(path, number, cause));
        }
        names.push(folder.map_or(line, String::as_str).to_owned());
    }
    Ok(names)
}

fn from_json(text: &str) -> Result<Vec<String>, String> {
    let entries = match serde_json::from_str(text).map_err(|cause| cause.to_string())? {
        Value::Array(entries) => entries,
        Value::Object(mut index) => (0..index.len())
            .map(|number| {
                let entry = index.remove(&number.to_string());
                entry.ok_or_else(|| format!("there is no class \"{number}\""))
            })
            .collect::<Result<_, _>>()?,
        _ => Vec::new(),
    };
    // Keras' ImageNet index gives each class as its folder's name and a description.
    let name = |(number, entry): (usize, &Value)| {
        let name = entry
            .as_str()
            .or(entry[0].as_str())
            .map(|name| name.trim().to_owned());
        name.ok_or_else(|| format!("class {number} has no name"))
    };
    entries.iter().enumerate().map(name).collect()
}
