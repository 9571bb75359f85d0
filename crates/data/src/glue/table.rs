//! Reading one TSV file of a task.

use super::{Example, Split, Task};
use crate::{
    fields::{self, Fields, Separator, plain_name},
    text::{GIB, Lines, file_name, quoted},
};
use burnmark_core::{Error, Result, record::Warning};
use std::path::Path;

/// MNLI's training file, the largest, is 0.4 GiB.
const FILE_LIMIT: u64 = 2 * GIB;

/// Where a row holds what.
struct Columns {
    /// A tab, unless a spreadsheet saved the file as CSV.
    separator: u8,
    texts: Vec<usize>,
    label: Option<usize>,
    index: Option<usize>,
    width: usize,
    has_header: bool,
}

impl Columns {
    fn from_header(task: Task, line: &str) -> Option<Self> {
        [b'\t', b',', b';'].into_iter().find_map(|separator| {
            let names: Vec<String> =
                (cells(line, separator)?.iter().map(|c| plain_name(c))).collect();
            let column = |name: &str| names.iter().position(|other| *other == plain_name(name));
            let texts = task.texts.iter().map(|(name, _)| column(name));
            Some(Self {
                separator,
                texts: texts.collect::<Option<_>>()?,
                label: column(task.label.0).or_else(|| column("label")),
                index: ["index", "id", "idx"].into_iter().find_map(column),
                width: used_width(&names),
                has_header: true,
            })
        })
    }

    /// The official layout of a labelled file, as wide as its first row.
    fn by_position(task: Task, first_row: &str) -> Self {
        let texts: Vec<usize> = task.texts.iter().map(|&(_, column)| column).collect();
        let after_texts = texts[texts.len() - 1] + 1;
        let found = cells(first_row, b'\t').map_or(0, |cells| used_width(&cells));
        let label = task.label.1.unwrap_or(found.max(after_texts + 1) - 1);
        Self {
            separator: b'\t',
            texts,
            label: Some(label),
            index: None,
            width: after_texts.max(label + 1),
            has_header: false,
        }
    }

    /// The row's example, or nothing for a row of empty cells. `number` counts examples from 0.
    fn example(&self, task: Task, row: &str, number: usize) -> Result<Option<Example>, String> {
        let mut cells = cells(row, self.separator)
            .ok_or("a quote is never closed; keep each example on one line")?;
        let (used, width) = (used_width(&cells), self.width);
        if used == 0 {
            return Ok(None);
        }
        if used > width {
            return Err(format!(
                "{used} fields where {width} were expected; check --task, \
                 and that no text holds the separator"
            ));
        }
        if self.separator != b'\t' {
            cells.resize(width, String::new());
        }
        let needed = self.texts.iter().chain(&self.label).chain(&self.index);
        if needed.max().is_some_and(|&last| last >= cells.len()) {
            return Err(format!(
                "{} of the {width} tab-separated fields of {task}; complete or remove the row, \
                 or check --task",
                cells.len()
            ));
        }
        let label = self.label.map(|column| label(task, &cells[column]));
        Ok(Some(Example {
            index: self
                .index
                .map_or_else(|| number.to_string(), |at| cells[at].clone()),
            texts: self.texts.iter().map(|&at| cells[at].clone()).collect(),
            label: label.transpose()?,
        }))
    }
}

/// Between tabs a quote is an ordinary character. `None` if a CSV row leaves one open.
fn cells(row: &str, separator: u8) -> Option<Vec<String>> {
    if separator == b'\t' {
        return Some(row.split('\t').map(|cell| cell.trim().to_owned()).collect());
    }
    let mut fields = Fields::default();
    let complete = fields.split(row, Separator::Byte(separator));
    complete.then(|| fields.iter().map(str::to_owned).collect())
}

fn used_width(cells: &[String]) -> usize {
    let last = cells.iter().rposition(|cell| !cell.is_empty());
    last.map_or(0, |last| last + 1)
}

fn label(task: Task, cell: &str) -> Result<f32, String> {
    let text = cell.trim_matches('"');
    let number = fields::number(text);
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
    let matches = |class: &&str| match fields::number(class) {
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
    let mut lines = Lines::open(path, FILE_LIMIT)?;
    let head = lines.head()?;
    let Some((_, first_line)) = head.first() else {
        return Err(Error::input(path, "the file is empty; fetch it again"));
    };
    // A title has no tabs between words, so a header is not sought below a row of data.
    let is_row = |line: &str| {
        cells(line, b'\t').is_some_and(|cells| {
            let columns = Columns::by_position(task, line);
            used_width(&cells) > 1 && columns.example(task, line, 0).is_ok()
        })
    };
    let mut above_rows = head
        .iter()
        .take_while(|(_, line)| !is_row(line))
        .enumerate();
    let header =
        above_rows.find_map(|(at, (_, line))| Some((Columns::from_header(task, line)?, at)));
    let (columns, start) = header.unwrap_or_else(|| (Columns::by_position(task, first_line), 0));

    let mut examples = Vec::new();
    let mut take = |number: u64, row: &str| {
        let example = columns
            .example(task, row, examples.len())
            .map_err(|mut cause| {
                if !columns.has_header && examples.is_empty() {
                    let names: Vec<&str> = task.texts.iter().map(|&(name, _)| name).collect();
                    let (texts, label) = (names.join(", "), task.label.0);
                    cause += &format!(" (a header must name {texts} and {label})");
                }
                Error::input_at(path, number, cause)
            });
        example.map(|example| examples.extend(example))
    };
    for (number, row) in &head[start + usize::from(columns.has_header)..] {
        take(*number, row)?;
    }
    while let Some(line) = lines.next_line()? {
        take(line.number, line.text)?;
    }
    if examples.is_empty() {
        let cause = "there are no examples below the header; fetch the file again";
        return Err(Error::input(path, cause));
    }

    let mut warnings = Vec::from_iter(lines.warning());
    if start > 0 {
        warnings.push(Warning::new(
            format!(
                "{}: the text above line {} was taken for a title",
                file_name(path),
                head[start].0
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
