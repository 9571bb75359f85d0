//! The task of a user's own table, whose classes are the labels in it.

use super::{Files, Reading, Task, labels::own_spelling, read::Opened};
use crate::{
    packed, split_files,
    table::{self, Row},
};
use burnmark_core::{Error, Result};
use std::{collections::BTreeMap, path::Path};

const NAME: &str = "table";
const MOST_CLASSES: usize = 1000;

/// Each label as it was first written, by [`own_spelling`].
type Labels = BTreeMap<String, String>;

impl Task {
    pub fn is_own(self) -> bool {
        self.name == NAME
    }

    /// Reads the labels of a file, or of the files of a folder that are trained on or scored.
    ///
    /// `model_labels` name the outputs of a trained head. Where they hold every label, by name or
    /// by number, they are the classes. Call it once: the names are kept until the process ends.
    pub fn of_table(path: &Path, reading: &Reading, model_labels: &[String]) -> Result<Self> {
        let task = Self::own(reading, Vec::new());
        let files = match path.is_dir() {
            true => {
                let Files { train, dev, test } = Files::in_folder(task, path)?;
                let scored = if dev.is_empty() { test } else { dev };
                train.into_iter().chain(scored).collect()
            }
            false => vec![path.to_owned()],
        };
        let mut labels = Labels::new();
        for file in files {
            for shard in split_files::shards(&packed::single_file(&file)?)? {
                add_labels(task, &shard, reading, &mut labels)?;
            }
        }
        let classes = classes(labels, model_labels).map_err(|cause| Error::input(path, cause))?;
        Ok(Self::own(reading, classes))
    }

    fn own(reading: &Reading, classes: Vec<String>) -> Self {
        let classes = Vec::from_iter(classes.into_iter().map(|class| &*class.leak()));
        Self {
            name: NAME,
            metrics: match classes.len() {
                0 => &["pearson", "spearman"],
                2 => &["accuracy", "f1", "mcc"],
                _ => &["accuracy", "mcc"],
            },
            classes: classes.leak(),
            texts: match reading.text_columns.len() {
                2 => &[("sentence1", 0), ("sentence2", 1)],
                _ => &[("sentence", 0)],
            },
            label: ("label", None),
            other_texts: &[],
            words: &[],
        }
    }
}

fn add_labels(task: Task, path: &Path, reading: &Reading, labels: &mut Labels) -> Result<()> {
    let Opened {
        mut table, columns, ..
    } = Opened::new(task, path, reading)?;
    let mut row = Row::default();
    while let Some(at) = columns.label
        && table.read(&mut row)?
    {
        // The cells of a row that is too long may have slipped.
        let label = row.get(at).trim_matches('"');
        if !label.is_empty() && row.len() <= columns.width && !label.starts_with(['[', '{']) {
            let shown = || label.replace(char::is_control, " ");
            labels.entry(own_spelling(label)).or_insert_with(shown);
        }
    }
    Ok(())
}

/// None for scores.
fn classes(mut labels: Labels, model_labels: &[String]) -> Result<Vec<String>, String> {
    let numbers: Option<Vec<f64>> = labels.keys().map(|label| table::number(label)).collect();
    let are_fractions = numbers.iter().flatten().any(|number| number.fract() != 0.0);
    if are_fractions || (numbers.is_some() && model_labels.len() == 1) {
        return Ok(Vec::new());
    }
    // Hugging Face writes -1 for no label. It is a class in -1, 0, 1, and on a scale below 0.
    let is_scale = numbers.is_some_and(|all| {
        all.len() > 1 && (all.iter().all(|&it| it <= 1.0) || all.iter().any(|&it| it < -1.0))
    });
    if !is_scale {
        labels.remove("-1");
    }

    let outputs = Vec::from_iter(model_labels.iter().map(|name| own_spelling(name)));
    let is_named = |label: &String| outputs.contains(label);
    let is_number = |label: &String| label.parse().is_ok_and(|it: usize| it < outputs.len());
    if outputs.len() > 1 && labels.keys().all(is_named) {
        return Ok(model_labels.to_vec());
    }
    if !labels.keys().any(is_named) && labels.keys().all(is_number) {
        // `transformers` has two outputs where a model does not say.
        return Ok((0..outputs.len().max(2)).map(|it| it.to_string()).collect());
    }
    let mut classes = Vec::from_iter(labels);
    classes.sort_by_cached_key(|(spelling, _)| spelling.parse::<i64>().unwrap_or(i64::MAX));
    match classes.len() {
        1 if ["0", "1"].contains(&classes[0].0.as_str()) => Ok(vec!["0".into(), "1".into()]),
        1 => Err(
            "every label is the same, on which any model scores 100%; check --label-column".into(),
        ),
        2..=MOST_CLASSES => Ok(classes.into_iter().map(|(_, class)| class).collect()),
        count => Err(format!(
            "it has {count} different labels, and the limit is {MOST_CLASSES}; check --label-column"
        )),
    }
}
