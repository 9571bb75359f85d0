//! A row's cells, and cutting a line into them.

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};
use std::ops::Range;

/// What stands between two cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Separator {
    DoubleColon,
    #[default]
    Tab,
    Semicolon,
    Bar,
    Comma,
    Spaces,
}

impl Separator {
    /// In the order to try them: a comma may be a decimal mark, and a space part of a date.
    pub const ALL: [Self; 6] = [
        Self::DoubleColon,
        Self::Tab,
        Self::Semicolon,
        Self::Bar,
        Self::Comma,
        Self::Spaces,
    ];

    fn byte(self) -> u8 {
        match self {
            // It stands in for the two colons, since the parser takes one byte. No line holds it.
            Self::DoubleColon => 0,
            Self::Tab => b'\t',
            Self::Semicolon => b';',
            Self::Bar => b'|',
            Self::Comma => b',',
            Self::Spaces => b' ',
        }
    }
}

/// What a double quote means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quotes {
    Ordinary,
    /// As in CSV: it encloses a cell, and is doubled inside one.
    Doubled,
    /// As R writes it: it encloses a cell, and has a backslash before it inside one.
    Escaped,
}

/// Trimmed and unquoted cells. The buffers serve row after row.
#[derive(Clone, Default)]
pub(crate) struct Row {
    /// The line on which it begins.
    pub number: u64,
    pub separator: Separator,
    text: String,
    cells: Vec<Range<usize>>,
    /// The cells that quotes enclosed.
    pub(super) quoted: Vec<usize>,
    /// Whether it has a quote where no program that writes CSV would put one.
    pub(super) has_stray_quote: bool,
}

impl Row {
    /// The number of cells up to the last that is not empty, since spreadsheets pad rows.
    pub fn len(&self) -> usize {
        let last = self.cells.iter().rposition(|cell| !cell.is_empty());
        last.map_or(0, |last| last + 1)
    }

    pub fn len_with_padding(&self) -> usize {
        self.cells.len()
    }

    /// A cell, or nothing past the end of the row.
    pub fn get(&self, index: usize) -> &str {
        let range = self.cells.get(index);
        range.map_or("", |range| &self.text[range.clone()])
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Whether it is the header that pandas writes over columns without names: 0, 1 and so on.
    pub fn numbers_the_columns(&self) -> bool {
        self.len() > 1 && (self.iter().enumerate()).all(|(at, cell)| cell == at.to_string())
    }

    pub(super) fn restart(&mut self, number: u64, separator: Separator) {
        (self.number, self.separator, self.has_stray_quote) = (number, separator, false);
        self.quoted.clear();
        self.text.clear();
        self.cells.clear();
    }

    pub(super) fn remove_first(&mut self) {
        self.cells.drain(..self.cells.len().min(1));
    }

    pub(super) fn push(&mut self, cell: &str) {
        let start = self.text.len();
        self.text.push_str(cell.trim());
        self.cells.push(start..self.text.len());
    }
}

/// Cuts lines into cells. Tables need lines, not a byte stream, to find their header and separator.
pub(crate) struct Splitter {
    separator: Separator,
    parser: Option<csv_core::Reader>,
}

impl Splitter {
    pub fn new(separator: Separator, quotes: Quotes) -> Self {
        let mut parser = ReaderBuilder::new();
        (parser.delimiter(separator.byte())).terminator(Terminator::Any(b'\n'));
        if quotes == Quotes::Escaped {
            parser.escape(Some(b'\\')).double_quote(false);
        }
        let parser = (quotes != Quotes::Ordinary).then(|| parser.build());
        Self { separator, parser }
    }

    /// The cells of `text`, unless a quoted one goes on past its end.
    pub fn row(&mut self, number: u64, text: &str) -> Option<Row> {
        let mut row = Row::default();
        self.split(number, text, &mut row).then_some(row)
    }

    pub(super) fn split(&mut self, number: u64, text: &str, row: &mut Row) -> bool {
        row.restart(number, self.separator);
        let Some(parser) = self.parser.as_mut().filter(|_| text.contains('"')) else {
            let push = |cell| row.push(cell);
            match self.separator {
                Separator::DoubleColon => text.split("::").for_each(push),
                Separator::Spaces => text.split(' ').filter(|it| !it.is_empty()).for_each(push),
                other => text.split(char::from(other.byte())).for_each(push),
            }
            return true;
        };
        let line = match self.separator {
            Separator::DoubleColon => text.replace("::", "\0") + "\n",
            _ => format!("{text}\n"),
        };
        let (mut rest, mut cell) = (line.as_str(), vec![0; line.len()]);
        parser.reset();
        loop {
            rest = rest.trim_start_matches(' ');
            let (result, read, written) = parser.read_field(rest.as_bytes(), &mut cell);
            let ReadFieldResult::Field { record_end } = result else {
                return false;
            };
            let (raw, cell) = (&rest[..read - 1], String::from_utf8_lossy(&cell[..written]));
            let inner_quotes = cell.matches('"').count();
            if raw.starts_with('"') {
                let added = 2 + inner_quotes;
                row.has_stray_quote |= !raw.ends_with('"') || raw.len() != cell.len() + added;
                row.quoted.push(row.cells.len());
            } else {
                row.has_stray_quote |= inner_quotes > 0;
            }
            row.push(&cell);
            rest = &rest[read..];
            if record_end {
                return true;
            }
        }
    }
}
