//! The one reader of tables: delimited text, JSON lines and parquet. A caller finds its header or
//! first row in [`Table::head`], calls [`Table::begin`] with it, and then takes the rows.

mod json_lines;
mod named;
mod row;
mod tabs;
mod times;
mod values;

pub(crate) use json_lines::{is_json, object};
pub(crate) use named::{column, listed};
pub(crate) use row::{Quotes, Row, Separator, Splitter};
pub(crate) use times::Times;
pub(crate) use values::{Numbers, number, plain_name};

use crate::{
    bad_rows::BadRows,
    text::{Lines, is_blank},
};
use burnmark_core::{Error, Result, record::Warning};
use json_lines::Keys;
use std::{collections::VecDeque, fmt::Display, path::Path};

/// How far down a table may begin, below titles and export details.
const HEAD_LINES: usize = 30;
/// How far a quoted cell may run on before its quote counts as unclosed.
const QUOTED_BYTES: usize = 1 << 20;

pub(crate) struct Table {
    lines: Lines,
    /// Lines that were looked at and not yet taken, with their numbers.
    ahead: VecDeque<(u64, String)>,
    splitter: Splitter,
    /// Of a file of JSON lines.
    keys: Option<Keys>,
    /// The number of cells in the header, or else in the first row.
    width: usize,
    /// R begins each row with its name, for which the header has no cell.
    has_row_names: bool,
    has_ordinary_quotes: bool,
    /// Where a caller has set it, it meets the lines that are no rows.
    pub bad_rows: Option<BadRows>,
}

impl Table {
    /// Opens a file of at most `limit` bytes.
    pub fn open(path: &Path, limit: u64) -> Result<Self> {
        let mut table = Self {
            lines: Lines::open(path, limit)?,
            ahead: VecDeque::new(),
            splitter: Splitter::new(Separator::Tab, Quotes::Ordinary),
            keys: None,
            width: 0,
            has_row_names: false,
            has_ordinary_quotes: false,
            bad_rows: None,
        };
        let (mut at, mut wanted) = (0, HEAD_LINES);
        while wanted > 0
            && let Some((_, text)) = table.peek(at)?
        {
            (at, wanted) = (at + 1, wanted - usize::from(!is_blank(text)));
        }
        if table.first_line().is_some_and(|(_, text)| is_json(text)) {
            let mut keys = Keys::default();
            for (number, text) in table.ahead.iter().filter(|(_, text)| !is_blank(text)) {
                // A later line's fault is met again when it is read.
                if let (Err(cause), true) = (keys.learn(text), keys.is_empty()) {
                    return Err(table.error(*number, cause));
                }
            }
            table.keys = Some(keys);
        }
        Ok(table)
    }

    /// The first lines that are not blank, each cut in every one of these ways that fits it.
    /// JSON lines give their keys alone, as a header.
    pub fn head(&self, ways: impl IntoIterator<Item = (Separator, Quotes)>) -> Vec<Row> {
        if let (Some(keys), Some((number, _))) = (&self.keys, self.first_line()) {
            return vec![keys.header(*number)];
        }
        let mut rows = Vec::new();
        for (separator, quotes) in ways {
            let mut splitter = Splitter::new(separator, quotes);
            let lines = self.ahead.iter().filter(|(_, text)| !is_blank(text));
            rows.extend(lines.filter_map(|(number, text)| splitter.row(*number, text)));
        }
        rows.sort_by_key(|row| row.number);
        rows
    }

    /// The first line that is not blank, with its number.
    pub fn first_line(&self) -> Option<&(u64, String)> {
        self.ahead.iter().find(|(_, text)| !is_blank(text))
    }

    /// Goes on below `first` if it is a header, or else with it. Quotes are as in CSV.
    pub fn begin(&mut self, first: &Row, is_header: bool) {
        self.begin_as(first, is_header, Quotes::Doubled);
    }

    /// Like [`Self::begin`], for tables of sentences, whose quotes may be their own.
    pub fn begin_with_any_quotes(
        &mut self,
        first: &Row,
        is_header: bool,
        come_quoted: bool,
    ) -> Result<()> {
        self.ahead.retain(|(number, _)| *number >= first.number);
        let quotes = match first.separator {
            Separator::Tab => self.quotes_between_tabs(first.len_with_padding(), come_quoted)?,
            _ => Quotes::Doubled,
        };
        self.begin_as(first, is_header, quotes);
        Ok(())
    }

    fn begin_as(&mut self, first: &Row, is_header: bool, quotes: Quotes) {
        let start = first.number + u64::from(is_header && self.keys.is_none());
        self.ahead.retain(|(number, _)| *number >= start);
        self.splitter = Splitter::new(first.separator, quotes);
        (self.width, self.has_ordinary_quotes) = (first.len(), quotes == Quotes::Ordinary);
        let below = self.first_line().cloned().filter(|_| is_header);
        let below = below.and_then(|(number, text)| self.splitter.row(number, &text));
        self.has_row_names = below.is_some_and(|row| {
            let is_numbered = row.quoted.first() == Some(&0) && number(row.get(0)).is_some();
            is_numbered && row.len() == first.len_with_padding() + 1
        });
    }

    /// Fills `row` with the next one that holds anything. False at the end of the table.
    pub fn read(&mut self, row: &mut Row) -> Result<bool> {
        if let Some(keys) = self.keys.take() {
            let outcome = self.read_object(&keys, row);
            self.keys = Some(keys);
            return outcome;
        }
        while self.read_delimited(row)? {
            if self.has_row_names {
                row.remove_first();
            }
            if self.has_ordinary_quotes && row.len_with_padding() < self.width {
                self.rejoin(row)?;
            }
            // In a table of one column, two quotes are how an empty cell is told from a blank line.
            if row.len() > 0 || (self.width == 1 && !row.quoted.is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read_object(&mut self, keys: &Keys, row: &mut Row) -> Result<bool> {
        while self.peek(0)?.is_some() {
            if let Some((number, text)) = self.ahead.pop_front().filter(|(_, it)| !is_blank(it)) {
                match keys.split(number, &text, row) {
                    Ok(()) => return Ok(true),
                    Err(cause) => self.reject(number, cause)?,
                }
            }
        }
        Ok(false)
    }

    fn read_delimited(&mut self, row: &mut Row) -> Result<bool> {
        // Nearly every row is one line, which needs no copy.
        if self.ahead.is_empty() {
            let Some(line) = self.lines.next_line()? else {
                return Ok(false);
            };
            if self.splitter.split(line.number, line.text, row) {
                return Ok(true);
            }
            self.ahead.push_back((line.number, line.text.to_owned()));
        }
        // A stray quote would take the rows down to the next one into its cell.
        let lines = self
            .split_ahead(0, row)?
            .filter(|&lines| lines == 1 || !row.has_stray_quote);
        if lines.is_none() {
            self.reject(
                self.ahead[0].0,
                "a quote is never closed; close or remove it",
            )?;
            row.restart(row.number, row.separator);
        }
        self.ahead.drain(..lines.unwrap_or(1));
        Ok(true)
    }

    /// Fails at the row with this number, unless bad rows are skipped.
    pub fn reject(&mut self, number: u64, cause: impl Display) -> Result<()> {
        let fault = self.error(number, cause);
        match &mut self.bad_rows {
            Some(bad_rows) => bad_rows.meet(fault),
            None => Err(fault),
        }
    }

    /// An error that names the file and the row with this number.
    pub fn error(&self, number: u64, cause: impl Display) -> Error {
        Error::input_at(self.lines.path(), number, cause)
    }

    pub fn warning(&self) -> Option<Warning> {
        self.lines.warning()
    }

    /// Cuts the row that begins `at` lines ahead. Gives its number of lines, if its quotes close.
    fn split_ahead(&mut self, at: usize, row: &mut Row) -> Result<Option<usize>> {
        let (number, mut text) = self.ahead[at].clone();
        if is_blank(&text) {
            row.restart(number, row.separator);
            return Ok(Some(1));
        }
        let (mut lines, mut may_close) = (1, true);
        while !(may_close && self.splitter.split(number, &text, row)) {
            match self.peek(at + lines)? {
                Some((_, more)) if text.len() < QUOTED_BYTES => {
                    (lines, may_close) = (lines + 1, more.contains('"'));
                    text.extend(["\n", more]);
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(lines))
    }

    fn peek(&mut self, at: usize) -> Result<Option<&(u64, String)>> {
        while self.ahead.len() <= at
            && let Some(line) = self.lines.next_line_or_blank()?
        {
            self.ahead.push_back((line.number, line.text.to_owned()));
        }
        Ok(self.ahead.get(at))
    }
}
