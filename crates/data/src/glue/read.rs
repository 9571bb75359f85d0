//! Reading one file of a task.

use super::{
    Example, Split, Task,
    columns::Columns,
    labels::{self, Label},
};
use crate::{
    bad_rows::BadRows,
    packed,
    split_files::{self, split_and_ending},
    table::{Quotes, Row, Separator, Table, column, listed, plain_name},
    text::{GIB, file_name, quoted},
};
use burnmark_core::{Error, Result, record::Warning};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

/// MNLI's training file, the largest, is 0.4 GiB.
const FILE_LIMIT: u64 = 2 * GIB;
/// A column with more different values than this does not look like classes.
const FEW_VALUES: usize = 20;
/// Between tabs a quote may be an ordinary character, which only the rows can show.
const WAYS: [(Separator, Quotes); 3] = [
    (Separator::Tab, Quotes::Ordinary),
    (Separator::Comma, Quotes::Doubled),
    (Separator::Semicolon, Quotes::Doubled),
];

/// What a user says about a table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reading {
    /// None for the task's usual names.
    pub text_columns: Vec<String>,
    pub label_column: Option<String>,
    pub skip_bad: bool,
}

/// A table at its first row.
pub(super) struct Opened {
    pub table: Table,
    pub columns: Columns,
    /// The header, or else the first row.
    first: Row,
    has_title: bool,
}

impl Opened {
    pub fn new(task: Task, path: &Path, reading: &Reading) -> Result<Self> {
        let mut table = Table::open(path, FILE_LIMIT)?;
        table.bad_rows = Some(BadRows::new(reading.skip_bad));
        let head = table.head(WAYS);
        let Some(top) = head.first() else {
            return Err(Error::input(path, "the file is empty; fetch it again"));
        };
        let found = find_columns(task, &head, reading);
        let (columns, first) = found.map_err(|it| table.error(top.number, it))?;
        let is_guessed = columns.has_header && reading.text_columns.is_empty();
        if let Some(other) = columns.better_task(first).filter(|_| is_guessed) {
            let cause = format!(
                "these are the columns of {other}, not of {task}; say which with --task, or name \
                 them with --text-column"
            );
            return Err(table.error(first.number, cause));
        }
        if let (Some(name), None) = (&reading.label_column, columns.label)
            && !is_test_file(path)
        {
            let (name, names) = (quoted(name), listed(first));
            let cause = format!("there is no column {name} among {names}; check --label-column");
            return Err(table.error(first.number, cause));
        }
        if columns
            .label
            .is_some_and(|label| columns.texts.contains(&label))
        {
            let cause =
                "the labels' column is also a text's; check --text-column and --label-column";
            return Err(table.error(first.number, cause));
        }
        // `transformers` and the published models take QQP's official files with their CSV quotes.
        let is_official = !columns.has_header || column(first, "qid1").is_some();
        table.begin_with_any_quotes(
            first,
            columns.has_header || first.numbers_the_columns(),
            task.name == "QQP" && is_official,
        )?;
        Ok(Self {
            table,
            columns,
            first: first.clone(),
            has_title: first.number > top.number,
        })
    }
}

/// A split, from its file or its shards, and how many rows were left out.
pub(super) fn read(task: Task, path: &Path, reading: &Reading) -> Result<(Split, u64)> {
    let path = &packed::single_file(path)?;
    let shards = split_files::shards(path)?;
    let (mut whole, mut left_out) = read_file(task, &shards[0], reading, 0)?;
    for shard in &shards[1..] {
        let (part, more) = read_file(task, shard, reading, whole.examples.len())?;
        if part.examples[0].label.is_some() != whole.examples[0].label.is_some() {
            let cause = "only some shards of this split have labels; export it again";
            return Err(Error::input(shard, cause));
        }
        whole.examples.extend(part.examples);
        whole.warnings.extend(part.warnings);
        left_out += more;
    }
    Ok((whole, left_out))
}

fn read_file(task: Task, path: &Path, reading: &Reading, earlier: usize) -> Result<(Split, u64)> {
    let Opened {
        mut table,
        columns,
        first,
        has_title,
    } = Opened::new(task, path, reading)?;
    let first = &first;
    let unread = || columns.others().filter(|_| columns.label.is_none());
    let mut found = Found {
        may_be_labels: unread().collect(),
        // GLUE's test files have such columns as the genre.
        few_values: (unread().filter(|_| !is_test_file(path)))
            .map(|at| (at, BTreeSet::new()))
            .collect(),
        earlier,
        ..Found::default()
    };
    let mut row = Row::default();
    while table.read(&mut row)? {
        if let Err(cause) = found.add(task, &columns, &row) {
            table.reject(row.number, cause)?;
        }
    }
    let bad_rows = table.bad_rows.take().unwrap_or_default();
    let (mut left_out, skipped) = (
        bad_rows.count,
        bad_rows.conclude(path, found.examples.len())?,
    );
    if found.examples.is_empty() {
        let cause = "there are no examples below the header; fetch the file again";
        return Err(Error::input(path, cause));
    }

    let mut warnings = Vec::from_iter(table.warning().into_iter().chain(skipped));
    let mut warn = |message: String, remedy: &str| {
        warnings.push(Warning::new(
            format!("{}: {message}", file_name(path)),
            remedy,
        ));
    };
    if has_title {
        let message = format!("the text above line {} was taken for a title", first.number);
        warn(
            message,
            "remove it, or move any examples in it below the header",
        );
    }
    if let Some(line) = found.empty_texts.first() {
        let count = found.empty_texts.len();
        let message = format!("examples with an empty text: {count}, the first on line {line}");
        warn(message, "they are kept; fill them in or remove them");
    }
    if let Some(line) = found.merged_rows.first() {
        let message = format!("a text on line {line} holds what looks like further rows");
        warn(
            message,
            "a program may have paired stray quotes; use the original file",
        );
    }
    let is_named_so =
        |&at: &usize| columns.label.is_none() && plain_name(first.get(at)).contains("label");
    if let Some(at) = columns.others().find(is_named_so).or(found.likely_labels()) {
        let message = format!(
            "the column {} is not read, so there is no score",
            quoted(first.get(at))
        );
        warn(
            message,
            "if it holds the labels, call it `label` or give --label-column",
        );
    }
    // Hugging Face's exports of GLUE have `idx`.
    if found.has_numbered && column(first, "idx").is_none() {
        let message = format!(
            "the labels 0, 1 and so on were taken for {}, as on Hugging Face",
            task.words.join(", ")
        );
        warn(message, "if their order is another, write their names");
    }
    if let Some((line, text)) = found
        .withheld
        .first()
        .filter(|_| found.withheld.len() < found.examples.len())
    {
        // Where there are two classes, -1 may well be one of them.
        if task.outputs() < 3 && !task.is_own() {
            return Err(table.error(*line, labels::unknown(task, text)));
        }
        let count = found.withheld.len();
        let message =
            format!("examples without a label, left out: {count}, the first on line {line}");
        warn(message, "label or remove them");
        left_out += count as u64;
        found.examples.retain(|example| example.label.is_some());
    }
    let split = Split {
        name: split_and_ending(path).0,
        examples: found.examples,
        warnings,
    };
    Ok((split, left_out))
}

fn is_test_file(path: &Path) -> bool {
    split_and_ending(path).0.contains("test")
}

/// The columns, and their header or else the first row.
fn find_columns<'a>(
    task: Task,
    head: &'a [Row],
    reading: &Reading,
) -> Result<(Columns, &'a Row), String> {
    let top = &head[0];
    let cuts_of_top = head.iter().filter(|row| row.number == top.number);
    let names = listed(cuts_of_top.max_by_key(|row| row.len()).unwrap_or(top));
    let as_header = |row: &'a Row| Some((Columns::from_header(task, row, reading)?, row));
    if task.is_own() || !reading.text_columns.is_empty() || reading.label_column.is_some() {
        let labelled = head
            .iter()
            .filter_map(as_header)
            .find(|it| it.0.label.is_some());
        return labelled
            .or_else(|| head.iter().find_map(as_header))
            .ok_or_else(|| {
                format!("the header has {names}; give --text-column the name of each text's column")
            });
    }
    let as_row = |row: &Row| {
        let columns = Columns::by_position(task, row);
        Found::default().add(task, &columns, row).map(|()| columns)
    };
    // A title has no tabs between words, so a header is not sought below a row of data.
    let is_row =
        |row: &Row| row.separator == Separator::Tab && row.len() > 1 && as_row(row).is_ok();
    let mut above_rows = head.iter().take_while(|row| !is_row(row));
    if let Some(found) = above_rows.find_map(as_header) {
        return Ok(found);
    }
    let wanted = format!(
        "a header must name {} and {}",
        task.text_names().join(", "),
        task.label.0
    );
    if top.separator == Separator::Tab && top.numbers_the_columns() {
        let layout = Columns::by_position(task, top);
        if layout.width == top.len() {
            return Ok((layout, top));
        }
    }
    if top.separator == Separator::Tab && top.len() > 1 {
        return as_row(top).map(|it| (it, top)).map_err(|cause| {
            format!("{cause} ({wanted}, unless --text-column and --label-column name others)")
        });
    }
    Err(format!(
        "found {names}, and for {task} {wanted}; check --task, or name the columns with \
         --text-column and --label-column"
    ))
}

/// The examples so far, and what there is to say about them.
#[derive(Default)]
struct Found {
    examples: Vec<Example>,
    /// The examples of earlier shards.
    earlier: usize,
    /// By line.
    empty_texts: Vec<u64>,
    merged_rows: Vec<u64>,
    withheld: Vec<(u64, String)>,
    has_numbered: bool,
    /// In a file without labels, the columns whose every value could be one.
    may_be_labels: Vec<usize>,
    /// Likewise, the values of the columns that have few.
    few_values: BTreeMap<usize, BTreeSet<String>>,
}

impl Found {
    fn likely_labels(&self) -> Option<usize> {
        let repeats = |values: &BTreeSet<_>| (2..=self.examples.len() / 2).contains(&values.len());
        let classes = self.few_values.iter().find(|(_, values)| repeats(values));
        (self.may_be_labels.first().or(classes.map(|(at, _)| at))).copied()
    }

    fn add(&mut self, task: Task, columns: &Columns, row: &Row) -> Result<(), String> {
        let (used, found, width) = (row.len(), row.len_with_padding(), columns.width);
        if used > width {
            return Err(format!(
                "{used} fields where {width} were expected; check --task, \
                 and that no text holds the separator"
            ));
        }
        let needed = columns
            .texts
            .iter()
            .chain(&columns.label)
            .chain(&columns.index);
        if row.separator == Separator::Tab && needed.max().is_some_and(|&last| last >= found) {
            return Err(format!(
                "{found} of the {width} tab-separated fields of {task}; complete or remove the \
                 row, or check --task"
            ));
        }
        let cell = columns.label.map(|at| row.get(at));
        let label = match cell.map(|cell| Label::read(task, cell)).transpose()? {
            None => None,
            Some(Label::Known(label)) => Some(label),
            Some(Label::Numbered(label)) if columns.has_header => {
                self.has_numbered = true;
                Some(label)
            }
            Some(Label::Numbered(_)) => {
                return Err(labels::unknown(task, cell.unwrap_or_default()));
            }
            Some(Label::Withheld) => {
                self.withheld
                    .push((row.number, cell.unwrap_or_default().into()));
                None
            }
        };
        self.may_be_labels
            .retain(|&at| Label::read(task, row.get(at)).is_ok());
        self.few_values.retain(|&at, values| {
            values.insert(row.get(at).into());
            values.len() <= FEW_VALUES
        });
        // A line end is a space to the tokenizer, and the fingerprint is not to tell them apart.
        let texts = Vec::from_iter(
            columns
                .texts
                .iter()
                .map(|&at| row.get(at).replace('\n', " ")),
        );
        if texts.iter().any(String::is_empty) {
            self.empty_texts.push(row.number);
        }
        if (row.iter()).any(|cell| cell.contains('\n') && cell.contains('\t')) {
            self.merged_rows.push(row.number);
        }
        let place = self.earlier + self.examples.len();
        let index = columns
            .index
            .map_or_else(|| place.to_string(), |at| row.get(at).into());
        self.examples.push(Example {
            index,
            texts,
            label,
        });
        Ok(())
    }
}
