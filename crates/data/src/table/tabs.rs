//! Whether a TSV's quotes are part of its text, as in GLUE, or were added when it was saved.

use super::{Quotes, Row, Separator, Splitter, Table};
use burnmark_core::Result;

/// What a file's quotes show, if every one of them stands where a program would put it.
#[derive(Default)]
struct Signs {
    rows: usize,
    rows_with_quotes: usize,
    /// Quotes around a cell that is empty, or holds a quote, a tab or a line end.
    needed: bool,
    needless: bool,
    /// Quotes around a cell that was quoted already.
    twice: bool,
    /// A cell with a comma and no quotes, or the reverse.
    apart_from_commas: bool,
    /// Quotes around a tab or a line end, which could as well be two stray ones.
    doubtful: bool,
}

impl Table {
    /// `come_quoted` says that the published files are quoted once, and are read with those quotes.
    pub(super) fn quotes_between_tabs(
        &mut self,
        width: usize,
        come_quoted: bool,
    ) -> Result<Quotes> {
        for quotes in [Quotes::Doubled, Quotes::Escaped] {
            self.splitter = Splitter::new(Separator::Tab, quotes);
            let Some(signs) = self.signs(width)? else {
                continue;
            };
            // pandas quotes where it must, R quotes all text, and Excel quotes commas as well.
            let as_r = signs.rows > 1 && signs.rows_with_quotes == signs.rows;
            let as_excel = signs.needless && !signs.apart_from_commas;
            let as_pandas = if come_quoted {
                signs.twice
            } else {
                signs.needed
            };
            let is_habit = (as_r && signs.needless) || as_excel;
            if as_pandas || (is_habit && !signs.doubtful) {
                return Ok(quotes);
            }
        }
        Ok(Quotes::Ordinary)
    }

    /// Looks ahead to the first stray quote, or else to the end of the file.
    fn signs(&mut self, width: usize) -> Result<Option<Signs>> {
        let (mut row, mut signs, mut at) = (Row::default(), Signs::default(), 0);
        while self.peek(at)?.is_some() {
            let Some(lines) = self
                .split_ahead(at, &mut row)?
                .filter(|_| !row.has_stray_quote)
            else {
                return Ok(None);
            };
            let is_whole = |(_, line): &(u64, String)| line.split('\t').count() == width;
            let joins_cells = lines > 1 || row.iter().any(|cell| cell.contains('\t'));
            let is_doubtful =
                width > 1 && joins_cells && self.ahead.range(at..at + lines).all(is_whole);
            for index in 0..row.len_with_padding() {
                let (cell, is_quoted) = (row.get(index), row.quoted.contains(&index));
                if is_quoted && (cell.is_empty() || cell.contains('"') || joins_cells) {
                    signs.needed |= cell.contains('"') || !is_doubtful;
                    signs.twice |= cell.starts_with('"') && cell.contains("\"\"");
                } else {
                    signs.needless |= is_quoted;
                    signs.apart_from_commas |= is_quoted != cell.contains(',');
                }
            }
            signs.doubtful |= is_doubtful;
            signs.rows += usize::from(row.len() > 0);
            signs.rows_with_quotes += usize::from(!row.quoted.is_empty());
            at += lines;
        }
        Ok(Some(signs))
    }

    /// QQP has line ends inside quotes. Joins such a row's two lines if that completes it.
    pub(super) fn rejoin(&mut self, row: &mut Row) -> Result<()> {
        let cells = |row: &Row| {
            Vec::from_iter((0..row.len_with_padding()).map(|at| row.get(at).to_owned()))
        };
        let mut whole = cells(row);
        let Some(start) = whole.pop().filter(|cell| cell.starts_with('"')) else {
            return Ok(());
        };
        let width = self.width;
        let Some((end, rest)) = self.peek(0)?.and_then(|(_, next)| next.split_once("\"\t")) else {
            return Ok(());
        };
        whole.push(format!("{}\n{end}", &start[1..]));
        whole.extend(rest.split('\t').map(String::from));
        if whole.len() == width && !end.contains('\t') {
            row.restart(row.number, Separator::Tab);
            whole.iter().for_each(|cell| row.push(cell));
            self.ahead.pop_front();
        }
        Ok(())
    }
}
