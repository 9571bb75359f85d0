//! One table, written for a terminal, as Markdown or as CSV. What a cell holds stays text in each.

use burnmark_core::files::inert;
use comfy_table::{CellAlignment, ContentArrangement, TableComponent, presets};
use serde::Serialize;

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

    /// Within [`WIDTH`]. If it would be wider, its first column goes on lines of its own, and the
    /// others wrap.
    pub fn plain(&self) -> String {
        /// No cell holds a control character.
        const BETWEEN_ROWS: char = '\u{1}';
        let whole = self.drawn(0).trim_fmt() + "\n";
        if whole.lines().all(|line| line.chars().count() <= WIDTH) {
            return whole;
        }
        let mut rest = self.drawn(1);
        rest.set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(WIDTH as u16 - 2);
        rest.set_style(TableComponent::HorizontalLines, BETWEEN_ROWS);
        let (mut text, mut leads) = (String::new(), self.rows.iter().map(|row| &row[0]));
        let (mut current, mut is_in_body) = (None, false);
        for line in rest.trim_fmt().lines() {
            let is_between = line.contains(BETWEEN_ROWS);
            let ends_heading = !is_in_body && line.starts_with("──");
            is_in_body |= ends_heading;
            if !is_between {
                text += &format!("{}{line}\n", if ends_heading { "──" } else { "  " });
            }
            if (is_between || ends_heading)
                && let Some(lead) = leads.next().filter(|&lead| current != Some(lead))
            {
                text += &wrapped(current.insert(lead));
            }
        }
        text
    }

    /// Its columns from `first` on.
    fn drawn(&self, first: usize) -> comfy_table::Table {
        let mut table = comfy_table::Table::new();
        table.load_preset(presets::NOTHING);
        table.set_style(TableComponent::HeaderLines, '─');
        table.set_header(self.headings().skip(first).map(|text| one_line(text)));
        for row in &self.rows {
            table.add_row(row[first..].iter().map(|text| one_line(text)));
        }
        for (column, kind) in table
            .column_iter_mut()
            .zip(&self.columns[first.min(self.columns.len())..])
        {
            if kind.is_number {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table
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
    let mut table = comfy_table::Table::new();
    table
        .load_preset(presets::NOTHING)
        .add_row([one_line(text)]);
    table
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(WIDTH as u16);
    for column in table.column_iter_mut() {
        column.set_padding((0, 0));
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
