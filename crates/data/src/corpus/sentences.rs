//! Text files as a stream of sentences, each with the number of its document.

use super::cutter::Cutter;
use crate::{
    bad_rows::BadRows,
    split_files::split_and_ending,
    table::{self, Quotes, Row, Separator, Table, plain_name},
    text::{GIB, Lines},
};
use burnmark_core::{Error, Result, record::Warning};
use std::path::{Path, PathBuf};

const FILE_LIMIT: u64 = 1024 * GIB;

pub(super) struct Sentence {
    pub document: u64,
    pub text: String,
}

pub(super) struct Sentences<'a> {
    files: std::slice::Iter<'a, PathBuf>,
    open: Option<(&'a Path, Reader)>,
    cutter: Cutter,
    skip_bad: bool,
    /// The open file's objects or rows that were read.
    good_rows: usize,
    pub skipped: u64,
    pub warnings: Vec<Warning>,
}

enum Reader {
    Lines(Lines, BadRows),
    /// With its header, which has `text`.
    Table(Box<Table>, Row),
}

impl Reader {
    fn open(path: &Path, skip_bad: bool) -> Result<Self> {
        let (bad_rows, ending) = (BadRows::new(skip_bad), split_and_ending(path).1);
        if ending == "csv" || ending == "tsv" {
            let mut table = Table::open(path, FILE_LIMIT)?;
            let separators = [Separator::Tab, Separator::Semicolon, Separator::Comma];
            let head = table.head(separators.map(|it| (it, Quotes::Doubled)));
            let header = head.into_iter().find(|row| column(row, "text").is_some());
            let Some(mut header) = header else {
                let cause = "no column is called `text`; name one so, or rename plain text to .txt";
                return Err(Error::input(path, cause));
            };
            // A header of one column fits every separator.
            if header.len() == 1 && ending == "csv" {
                header.separator = Separator::Comma;
            }
            table.bad_rows = Some(bad_rows);
            table.begin_with_any_quotes(&header, true, false)?;
            return Ok(Self::Table(Box::new(table), header));
        }
        Ok(Self::Lines(Lines::open(path, FILE_LIMIT)?, bad_rows))
    }
}

fn column(header: &Row, name: &str) -> Option<usize> {
    header.iter().position(|cell| plain_name(cell) == name)
}

impl<'a> Sentences<'a> {
    pub fn new(files: &'a [PathBuf], skip_bad: bool) -> Self {
        Self {
            files: files.iter(),
            open: None,
            cutter: Cutter::default(),
            skip_bad,
            good_rows: 0,
            skipped: 0,
            warnings: Vec::new(),
        }
    }

    pub fn next_sentence(&mut self) -> Result<Option<Sentence>> {
        while self.cutter.ready.is_empty() {
            if self.read()? {
                continue;
            }
            self.close_file()?;
            let Some(path) = self.files.next() else {
                return Ok(None);
            };
            self.open = Some((path, Reader::open(path, self.skip_bad)?));
            self.cutter = self.cutter.for_next_file();
            self.cutter.is_json = (split_and_ending(path).1 == "jsonl").then_some(true);
        }
        let document = self.cutter.document;
        let text = self.cutter.ready.pop_front();
        Ok(text.map(|text| Sentence { document, text }))
    }

    /// Notes what there is to say of the open file, as far as it was read.
    pub fn close_file(&mut self) -> Result<()> {
        let (path, doubt, bad_rows) = match self.open.take() {
            Some((path, Reader::Lines(lines, bad_rows))) => (path, lines.warning(), bad_rows),
            Some((path, Reader::Table(table, _))) => {
                (path, table.warning(), table.bad_rows.unwrap_or_default())
            }
            None => return Ok(()),
        };
        let skipped = bad_rows.conclude(path, std::mem::take(&mut self.good_rows))?;
        self.warnings.extend(doubt.into_iter().chain(skipped));
        self.skipped += bad_rows.count;
        Ok(())
    }

    /// Gives the cutter a line or a row. False if the open file has no more.
    fn read(&mut self) -> Result<bool> {
        let cutter = &mut self.cutter;
        match &mut self.open {
            None => return Ok(false),
            Some((_, Reader::Lines(lines, bad_rows))) => {
                let Some(line) = lines.next_line_or_blank()? else {
                    return Ok(false);
                };
                if !line.is_blank() {
                    (cutter.is_json).get_or_insert_with(|| table::is_json(line.text));
                }
                if cutter.is_json != Some(true) {
                    cutter.take_line(line.text.trim());
                } else if !line.is_blank() {
                    match cutter.take_object(line.text) {
                        Ok(()) => self.good_rows += 1,
                        Err(cause) => bad_rows.meet(line.error(cause))?,
                    }
                }
            }
            Some((_, Reader::Table(table, header))) => {
                let mut row = Row::default();
                if !table.read(&mut row)? {
                    return Ok(false);
                }
                let cell = |name| Some(row.get(column(header, name)?));
                if row.len() > header.len() {
                    let cause =
                        "more fields than the header has; quote a text that holds the separator";
                    table.reject(row.number, cause)?;
                } else {
                    cutter.take_document(cell("text").unwrap_or_default(), cell("title"));
                    self.good_rows += 1;
                }
            }
        }
        Ok(true)
    }
}
