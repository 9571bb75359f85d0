//! One table, written for a terminal, as Markdown or as CSV. What a cell holds stays text in each.

use burnmark_core::files::inert;
use comfy_table::{CellAlignment, ContentArrangement, TableComponent, presets};
use serde::Serialize;
use std::ops::Range;

/// The columns of a terminal.
const WIDTH: usize = 100;

#[derive(Clone, Debug, Serialize)]
struct Column {
    heading: String,
    is_number: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that starts with `>` is that of a column of numbers.
    pub fn new<S: AsRef<str>>(headings: impl IntoIterator<Item = S>) -> Self {
        let column = |heading: S| {
            let of_numbers = heading.as_ref().strip_prefix('>');
            Column {
                heading: of_numbers.unwrap_or(heading.as_ref()).to_owned(),
                is_number: of_numbers.is_some(),
            }
        };
        Self {
            columns: headings.into_iter().map(column).collect(),
            rows: Vec::new(),
        }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = String>) {
        self.rows.push(row.into_iter().collect());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Leaves out the columns in which no row has anything.
    #[must_use]
    pub fn without_empty_columns(mut self) -> Self {
        for index in (0..self.columns.len()).rev() {
            if self.rows.iter().all(|row| row[index].is_empty()) {
                self.columns.remove(index);
                self.rows.iter_mut().for_each(|row| drop(row.remove(index)));
            }
        }
        self
    }

    fn headings(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().map(|column| &column.heading)
    }

    /// Within [`WIDTH`], and with no figure cut in two. If it would be wider, its first column goes
    /// above each row, and the last ones that still do not fit go below it, with their headings.
    pub fn plain(&self) -> String {
        let fits = |lines: &[String], width| lines.iter().all(|it| it.chars().count() <= width);
        let whole = self.lines(0..self.columns.len());
        if fits(&whole, WIDTH) {
            return whole.join("\n") + "\n";
        }
        let narrower = (2..=self.columns.len()).rev();
        let (kept, lines) = (narrower.map(|end| (end, self.lines(1..end))))
            .find(|(_, lines)| fits(lines, WIDTH - 2))
            .unwrap_or((1, Vec::new()));
        let (mut text, mut lead) = (String::new(), None);
        if let [headings, rule, ..] = &lines[..] {
            text = format!("  {headings}\n──{rule}\n");
        }
        for (index, row) in self.rows.iter().enumerate() {
            if lead.replace(&row[0]) != Some(&row[0]) {
                text += &wrapped(&row[0]);
            }
            if let Some(line) = lines.get(2 + index) {
                text += &format!("  {line}\n");
            }
            let rest = self.headings().zip(row).skip(kept);
            for (heading, cell) in rest.filter(|(_, cell)| !cell.is_empty()) {
                text += &indented(&format!("{heading}: {cell}"), 5);
            }
        }
        text
    }

    /// The headings, a rule, and a line for each row.
    fn lines(&self, columns: Range<usize>) -> Vec<String> {
        let mut table = comfy_table::Table::new();
        table.load_preset(presets::NOTHING);
        table.set_style(TableComponent::HeaderLines, '─');
        let kinds = &self.columns[columns.clone()];
        table.set_header(kinds.iter().map(|kind| one_line(&kind.heading)));
        for row in &self.rows {
            let cells = row.iter().take(columns.end).skip(columns.start);
            table.add_row(cells.map(|text| one_line(text)));
        }
        for (column, kind) in table.column_iter_mut().zip(kinds) {
            if kind.is_number {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Vec::from_iter(table.lines().map(|line| line.trim_end().to_owned()))
    }

    pub fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let rule = self
            .columns
            .iter()
            .map(|column| String::from(if column.is_number { "---:" } else { "---" }));
        let mut text = line(self.headings().map(|text| markdown(text)).collect());
        text += &line(rule.collect());
        for row in &self.rows {
            text += &line(row.iter().map(|text| markdown(text)).collect());
        }
        text
    }

    pub fn csv(&self) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let headings: Vec<_> = self.headings().cloned().collect();
        for row in std::iter::once(&headings).chain(&self.rows) {
            let written = writer.write_record(row.iter().map(|text| inert(text)));
            written.expect("every row has a cell for each column");
        }
        let bytes = writer.into_inner().expect("writing to memory cannot fail");
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// Text on as many lines as a terminal needs.
pub(crate) fn wrapped(text: &str) -> String {
    indented(text, 0)
}

fn indented(text: &str, margin: u16) -> String {
    let mut table = comfy_table::Table::new();
    table
        .load_preset(presets::NOTHING)
        .add_row([one_line(text)]);
    table
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(WIDTH as u16);
    for column in table.column_iter_mut() {
        column.set_padding((margin, 0));
    }
    table.trim_fmt() + "\n"
}

/// Text without line breaks or a terminal's escape sequences.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Text that Markdown shows as it is.
pub fn markdown(text: &str) -> String {
    let mut escaped = String::new();
    for character in one_line(text).chars() {
        match character {
            '<' => escaped += "&lt;",
            '&' => escaped += "&amp;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => {
                escaped.extend(['\\', character]);
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
