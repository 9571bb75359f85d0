//! Which of a table's columns hold a task's texts and labels.

use super::{Reading, Task};
use crate::table::{Row, column};

const LABELS: [&str; 6] = [
    "label",
    "labels",
    "gold_label",
    "target",
    "class",
    "sentiment",
];
const SINGLE_TEXTS: &[&[&str]] = &[&["text"]];
const PAIRS: &[&[&str]] = &[&["text1", "text2"], &["text_a", "text_b"]];

pub(super) struct Columns {
    pub texts: Vec<usize>,
    pub label: Option<usize>,
    pub index: Option<usize>,
    pub width: usize,
    pub has_header: bool,
}

impl Columns {
    pub fn from_header(task: Task, header: &Row, reading: &Reading) -> Option<Self> {
        let general = if task.texts.len() == 1 {
            SINGLE_TEXTS
        } else {
            PAIRS
        };
        let mut others = [task.other_texts]
            .into_iter()
            .chain(general.iter().copied());
        let all = |names: &[&str]| {
            names
                .iter()
                .map(|name| column(header, name))
                .collect::<Option<Vec<_>>>()
                .filter(|found| !found.is_empty())
        };
        let first = |names: &[&str]| names.iter().find_map(|name| column(header, name));
        Some(Self {
            texts: match &reading.text_columns[..] {
                [] => all(&task.text_names()).or_else(|| others.find_map(all))?,
                named => all(&Vec::from_iter(named.iter().map(String::as_str)))?,
            },
            label: match &reading.label_column {
                Some(named) => column(header, named),
                None => column(header, task.label.0).or_else(|| first(&LABELS)),
            },
            index: first(&["index", "id", "idx"]),
            width: header.len(),
            has_header: true,
        })
    }

    /// The official layout of a labelled file, as wide as its first row.
    pub fn by_position(task: Task, first_row: &Row) -> Self {
        let texts: Vec<usize> = task.texts.iter().map(|&(_, column)| column).collect();
        let after_texts = texts[texts.len() - 1] + 1;
        let last = first_row.len().max(after_texts + 1) - 1;
        let label = task.label.1.unwrap_or(last);
        Self {
            texts,
            label: Some(label),
            index: None,
            width: after_texts.max(label + 1),
            has_header: false,
        }
    }

    /// Another task of which `header` names more than these columns hold, such as QNLI's question
    /// beside SST-2's sentence.
    pub fn better_task(&self, header: &Row) -> Option<Task> {
        Task::ALL.into_iter().find(|other| {
            let has = |name: &&str| column(header, name).is_some();
            let has_more = other.texts.len() > self.texts.len()
                || (self.label.is_none() && has(&other.label.0));
            has_more && other.text_names().iter().all(has)
        })
    }

    /// The columns that are not read.
    pub fn others(&self) -> impl Iterator<Item = usize> {
        let is_read = |at| self.texts.contains(&at) || [self.label, self.index].contains(&Some(at));
        (0..self.width).filter(move |&at| !is_read(at))
    }
}
