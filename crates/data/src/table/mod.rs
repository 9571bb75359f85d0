//! The one reader of tables. A caller finds its header or first row in [`Table::head`], calls
//! [`Table::begin`] with it, and then takes the rows.

mod row;
mod values;

pub(crate) use row::{Quotes, Row, Separator, Splitter};
pub(crate) use values::{number, plain_name};

use crate::text::{Lines, is_blank};
use burnmark_core::{Error, Result, record::Warning};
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
}

impl Table {
    /// Opens a file of at most `limit` bytes.
    pub fn open(path: &Path, limit: u64) -> Result<Self> {
        let mut table = Self {
            lines: Lines::open(path, limit)?,
            ahead: VecDeque::new(),
            splitter: Splitter::new(Separator::Tab, Quotes::Ordinary),
        };
        let (mut at, mut wanted) = (0, HEAD_LINES);
        while wanted > 0
            && let Some((_, text)) = table.peek(at)?
        {
            (at, wanted) = (at + 1, wanted - usize::from(!is_blank(text)));
        }
        Ok(table)
    }

    /// The first lines that are not blank, each cut in every one of these ways that fits it.
    pub fn head(&self, ways: impl IntoIterator<Item = (Separator, Quotes)>) -> Vec<Row> {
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

    /// Goes on below `first` if it is a header, or else with it.
    pub fn begin(&mut self, first: &Row, is_header: bool, quotes: Quotes) {
        let start = first.number + u64::from(is_header);
        self.ahead.retain(|(number, _)| *number >= start);
        self.splitter = Splitter::new(first.separator, quotes);
    }

    /// Fills `row` with the next one that holds anything. False at the end of the table.
    pub fn read(&mut self, row: &mut Row) -> Result<bool> {
        loop {
            // Nearly every row is one line, which needs no copy.
            if self.ahead.is_empty() {
                let Some(line) = self.lines.next_line()? else {
                    return Ok(false);
                };
                if !self.splitter.split(line.number, line.text, row) {
                    self.ahead.push_back((line.number, line.text.to_owned()));
                }
            }
            if let Some(&(number, _)) = self.ahead.front() {
                let unclosed = "a quote is never closed; close or remove it";
                let lines = self.split_ahead(0, row)?;
                let lines = lines.ok_or_else(|| self.error(number, unclosed))?;
                self.ahead.drain(..lines);
            }
            if row.len() > 0 {
                return Ok(true);
            }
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
            row.clear();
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
