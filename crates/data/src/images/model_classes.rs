//! Matching class folders to the outputs that a model's `config.json` names.

use super::classes::composed;
use crate::{
    json,
    table::plain_name,
    text::{self, MIB, quoted},
};
use burnmark_core::{Error, Result, record::Warning};
use serde::Deserialize;
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::Path,
};

#[derive(Deserialize)]
struct Config {
    id2label: Option<BTreeMap<u32, String>>,
    /// timm's.
    label_names: Option<Vec<String>>,
}

/// A name for each of the model's outputs, among them all `folders`. Where the model does not say,
/// the folders in their own order.
pub(super) fn order(config: &Path, folders: Vec<String>) -> Result<(Vec<String>, Option<Warning>)> {
    let stated: Config = json::parse(config, &text::read(config, 64 * MIB)?.0, "a model's config")?;
    let labels = stated.id2label.map(|labels| labels.into_values().collect());
    let labels = labels.or(stated.label_names).unwrap_or_default();
    let labels = Vec::from_iter(labels.into_iter().map(composed));
    let is_named = (labels.iter()).any(|label| !label.starts_with("LABEL_"));

    let by_name = outputs_by_name(&labels, &folders);
    let by_number = Vec::from_iter(folders.iter().map(|folder| folder.parse::<usize>().ok()));
    let is_numbered = by_number.iter().all(Option::is_some) && by_name.iter().all(Option::is_none);
    let outputs = if is_numbered { by_number } else { by_name };
    let is_sorted = (0..)
        .zip(&outputs)
        .all(|(at, it)| it.is_none_or(|it| it == at));
    let distinct =
        HashSet::<&usize>::from_iter(outputs.iter().flatten().filter(|&&it| it < labels.len()));
    // Without names, nothing shows whether the model learnt `10` as class 10 or, sorted as text, 2.
    if distinct.len() == folders.len() && (is_named || !is_numbered || outputs.is_sorted()) {
        // No folder's name has a slash, so these are taken for none.
        let mut names = Vec::from_iter(labels.iter().map(|label| format!("/{label}")));
        for (folder, output) in folders.into_iter().zip(outputs.into_iter().flatten()) {
            names[output] = folder;
        }
        return Ok((names, None));
    }
    if !is_sorted && !labels.is_empty() {
        let unsure = (folders.iter().zip(&outputs)).find(|(_, output)| output.is_none());
        let cause = format!(
            "`id2label` does not settle which output the folder {} stands for; list the folders \
             in the model's order with --classes",
            quoted(unsure.map_or(&folders[folders.len() - 1], |(folder, _)| folder))
        );
        return Err(Error::input(config, cause));
    }
    // ImageNet's models name in words the classes that its folders name by number, in sorted order.
    let is_synset = |name: &String| {
        name.len() == 9
            && name
                .strip_prefix('n')
                .is_some_and(|it| it.parse::<u32>().is_ok())
    };
    let warning = (is_named && !folders.iter().all(is_synset)).then(|| {
        Warning::new(
            "`id2label` does not name all class folders, so they are taken in sorted order, or a \
             parquet file's",
            "if the model's order is another, list the folders in that order with --classes",
        )
    });
    Ok((folders, warning))
}

/// For each folder, the one output that has its name: exactly, or else in another spelling.
fn outputs_by_name(labels: &[String], folders: &[String]) -> Vec<Option<usize>> {
    let spellings: [fn(&str) -> String; 3] = [
        |name| name.into(),
        plain_name,
        |name| plain_name(name.split(',').next().unwrap_or_default()),
    ];
    let indexes = spellings.map(|spell| {
        let mut index = HashMap::new();
        for (output, label) in labels.iter().enumerate() {
            index
                .entry(spell(label))
                .and_modify(|it| *it = None)
                .or_insert(Some(output));
        }
        index
    });
    let output = |folder: &String| {
        let mut ways = spellings.iter().zip(&indexes);
        *ways.find_map(|(spell, index)| index.get(&spell(folder)))?
    };
    folders.iter().map(output).collect()
}
