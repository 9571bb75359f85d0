//! Reading one TSV file of a task.

use super::{Example, Split, Task};
use crate::{
    table::{self, Quotes, Row, Separator, Table, plain_name},
    text::{GIB, file_name, quoted},
};
use burnmark_core::{Error, Result, record::Warning};
use std::path::Path;

/// MNLI's training file, the largest, is 0.4 GiB.
const FILE_LIMIT: u64 = 2 * GIB;
/// Between tabs a quote is an ordinary character. A spreadsheet may have saved the file as CSV.
const WAYS: [(Separator, Quotes); 3] = [
    (Separator::Tab, Quotes::Ordinary),
    (Separator::Comma, Quotes::Doubled),
    (Separator::Semicolon, Quotes::Doubled),
];

/// Where a row holds what.
struct Columns {
    texts: Vec<usize>,
    label: Option<usize>,
    index: Option<usize>,
    width: usize,
    has_header: bool,
}

impl Columns {
    fn from_header(task: Task, header: &Row) -> Option<Self> {
        let names: Vec<String> = header.iter().map(plain_name).collect();
        let column = |name: &str| names.iter().position(|other| *other == plain_name(name));
        let texts = task.texts.iter().map(|(name, _)| column(name));
        Some(Self {
            texts: texts.collect::<Option<_>>()?,
            label: column(task.label.0).or_else(|| column("label")),
            index: ["index", "id", "idx"].into_iter().find_map(column),
            width: names.len(),
            has_header: true,
        })
    }

    /// The official layout of a labelled file, as wide as its first row.
    fn by_position(task: Task, first_row: &Row) -> Self {
        let texts: Vec<usize> = task.texts.iter().map(|&(_, column)| column).collect();
        let after_texts = texts[texts.len() - 1] + 1;
        let label = task
            .label
            .1
            .unwrap_or(first_row.len().max(after_texts + 1) - 1);
        Self {
            texts,
            label: Some(label),
            index: None,
            width: after_texts.max(label + 1),
            has_header: false,
        }
    }

    /// The row's example. `number` counts examples from 0.
    fn example(&self, task: Task, row: &Row, number: usize) -> Result<Example, String> {
        let (used, width) = (row.len(), self.width);
        if used > width {
            return Err(format!(
                "{used} fields where {width} were expected; check --task, \
                 and that no text holds the separator"
            ));
        }
        let needed = self.texts.iter().chain(&self.label).chain(&self.index);
        let found = row.len_with_padding();
        if row.separator == Separator::Tab && needed.max().is_some_and(|&last| last >= found) {
            return Err(format!(
                "{found} of the {width} tab-separated fields of {task}; complete or remove the \
                 row, or check --task"
            ));
        }
        let label = self.label.map(|column| label(task, row.get(column)));
        Ok(Example {
            index: (self.index).map_or_else(|| number.to_string(), |at| row.get(at).into()),
            texts: self.texts.iter().map(|&at| row.get(at).into()).collect(),
            label: label.transpose()?,
        })
    }
}

fn label(task: Task, cell: &str) -> Result<f32, String> {
    let text = cell.trim_matches('"');
    let number = table::number(text);
    if task.is_regression() {
        let score = number.map(|score| score as f32);
        let score = score.filter(|score| (0.0..=Task::TOP_SCORE).contains(score));
        return score.ok_or_else(|| {
            format!(
                "the score {} is not a number from 0 to 5; correct it",
                quoted(text)
            )
        });
    }
    let matches = |class: &&str| match table::number(class) {
        Some(value) => number == Some(value),
        None => plain_name(class) == plain_name(text),
    };
    let class = task.classes.iter().position(matches);
    class.map(|class| class as f32).ok_or_else(|| {
        let classes = task.classes.join(", ");
        format!(
            "unknown label {}; those of {task} are {classes}",
            quoted(text)
        )
    })
}

pub(super) fn read(task: Task, path: &Path) -> Result<Split> {
    let mut table = Table::open(path, FILE_LIMIT)?;
    let head = table.head(WAYS);
    let Some(top) = head.first() else {
        return Err(Error::input(path, "the file is empty; fetch it again"));
    };
    // A title has no tabs between words, so a header is not sought below a row of data.
    let is_row = |row: &Row| {
        let columns = Columns::by_position(task, row);
        row.separator == Separator::Tab && row.len() > 1 && columns.example(task, row, 0).is_ok()
    };
    let mut above_rows = head.iter().take_while(|row| !is_row(row));
    let header = above_rows.find_map(|row| Some((Columns::from_header(task, row)?, row)));
    let (columns, first) = header.unwrap_or_else(|| (Columns::by_position(task, top), top));
    let quotes = match first.separator {
        Separator::Tab => Quotes::Ordinary,
        _ => Quotes::Doubled,
    };
    table.begin(first, columns.has_header, quotes);

    let (mut examples, mut row) = (Vec::new(), Row::default());
    while table.read(&mut row)? {
        let example = columns.example(task, &row, examples.len());
        examples.push(example.map_err(|mut cause| {
            if !columns.has_header && examples.is_empty() {
                let names: Vec<&str> = task.texts.iter().map(|&(name, _)| name).collect();
                let (texts, label) = (names.join(", "), task.label.0);
                cause += &format!(" (a header must name {texts} and {label})");
            }
            table.error(row.number, cause)
        })?);
    }
    if examples.is_empty() {
        let cause = "there are no examples below the header; fetch the file again";
        return Err(Error::input(path, cause));
    }

    let mut warnings = Vec::from_iter(table.warning());
    if first.number > top.number {
        warnings.push(Warning::new(
            format!(
                "{}: the text above line {} was taken for a title",
                file_name(path),
                first.number
            ),
            "remove it, or move any examples in it below the header",
        ));
    }
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    Ok(Split {
        name: name.to_lowercase(),
        examples,
        warnings,
    })
}
