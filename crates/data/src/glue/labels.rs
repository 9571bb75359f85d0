//! A label as people write it: by name, by another name, or by number.

use super::Task;
use crate::{
    table::{self, plain_name},
    text::quoted,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Label {
    Known(f32),
    /// A class that the official files name, given by its number on Hugging Face.
    Numbered(f32),
    /// Hugging Face's -1, or SNLI's dash.
    Withheld,
}

impl Label {
    pub fn read(task: Task, cell: &str) -> Result<Self, String> {
        let text = cell.trim_matches('"');
        let number = table::number(text);
        if task.is_own() {
            return Self::of_own_task(task, text, number);
        }
        if number == Some(-1.0) || text == "-" {
            return Ok(Self::Withheld);
        }
        if task.is_regression() {
            let score = number.map(|score| score as f32);
            let score = score.filter(|score| (0.0..=Task::TOP_SCORE).contains(score));
            return score.map(Self::Known).ok_or_else(|| unknown(task, text));
        }
        let has_names = task.classes[0] != "0";
        let class = match number {
            Some(number) => (0..)
                .zip(task.words)
                .find(|(at, _)| f64::from(*at) == number)
                .and_then(|(_, word)| task.class_named(word)),
            None => task.class_named(text),
        };
        match class {
            Some(class) if number.is_some() && has_names => Ok(Self::Numbered(class as f32)),
            Some(class) => Ok(Self::Known(class as f32)),
            None => Err(unknown(task, text)),
        }
    }

    /// Here -1 may be a class or a score.
    fn of_own_task(task: Task, text: &str, number: Option<f64>) -> Result<Self, String> {
        let known = match task.is_regression() {
            true => number
                .map(|score| score as f32)
                .filter(|score| score.is_finite()),
            false => task.class_named(text).map(|class| class as f32),
        };
        match known {
            Some(label) => Ok(Self::Known(label)),
            None if number == Some(-1.0) => Ok(Self::Withheld),
            None => Err(unknown(task, text)),
        }
    }
}

pub(super) fn unknown(task: Task, text: &str) -> String {
    let (text, classes) = (quoted(text), task.classes.join(", "));
    if task.is_own() {
        return format!("{text} is no label; fill it in, or remove the row");
    }
    if task.is_regression() {
        return format!("the score {text} is not a number from 0 to 5; correct it");
    }
    format!(
        "unknown label {text}; those of {task} are {classes}, so correct it, check --task, or \
         read a table of your own with --label-column"
    )
}

/// What all spellings of a label of the user's own have in common. Marks may matter, as in `A+`.
pub(super) fn own_spelling(name: &str) -> String {
    let name = name.to_lowercase();
    match name.parse::<f64>() {
        Ok(number) if number.is_finite() => number.to_string(),
        _ => match name.as_str() {
            "neg" => "negative".into(),
            "pos" => "positive".into(),
            "false" => "0".into(),
            "true" => "1".into(),
            _ => Vec::from_iter(name.split_whitespace()).join("_"),
        },
    }
}

impl Task {
    /// The class that has this name in the official files, on Hugging Face or in common use.
    pub(super) fn class_named(self, name: &str) -> Option<usize> {
        if self.is_own() {
            let exact = self.classes.iter().position(|class| *class == name);
            let alike = |name| self.classes.iter().position(|it| own_spelling(it) == name);
            return exact.or_else(|| alike(own_spelling(name)));
        }
        let name = plain_name(name);
        let name = match name.as_str() {
            "neg" => "negative",
            "pos" => "positive",
            "false" => "0",
            "true" => "1",
            other => other,
        };
        let among = |names: &[&str]| names.iter().position(|other| plain_name(other) == name);
        among(self.classes).or_else(|| among(self.words))
    }
}
