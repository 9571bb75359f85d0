//! Tables whose columns are found by the names in their header.

use super::{Quotes, Row, Separator, Table, plain_name};
use crate::text::quoted;
use burnmark_core::{Error, Result};

pub(crate) fn column(header: &Row, name: &str) -> Option<usize> {
    let alike = || {
        header
            .iter()
            .position(|cell| plain_name(cell) == plain_name(name))
    };
    header.iter().position(|cell| cell == name).or_else(alike)
}

/// A row's first cells, for a message.
pub(crate) fn listed(row: &Row) -> String {
    Vec::from_iter(row.iter().take(20).map(quoted)).join(", ")
}

impl Table {
    /// Goes on below the first row in which `columns` finds what it needs. Failing that, its
    /// complaint about the widest row is the error.
    pub fn begin_below<T>(
        &mut self,
        columns: impl Fn(&Row) -> Result<T, String>,
    ) -> Result<(Row, T)> {
        let separators = Separator::ALL
            .into_iter()
            .filter(|&it| it != Separator::DoubleColon);
        let head = self.head(separators.map(|it| (it, Quotes::Doubled)));
        if let Some((header, found)) = head.iter().find_map(|row| Some((row, columns(row).ok()?))) {
            self.begin(header, true);
            return Ok((header.clone(), found));
        }
        let widest = head
            .iter()
            .rev()
            .max_by_key(|row| (row.separator != Separator::Spaces, row.len()));
        Err(
            match widest.and_then(|row| Some((row.number, columns(row).err()?))) {
                Some((line, cause)) => self.error(line, cause),
                None => Error::input(self.lines.path(), "the file is empty; fetch it again"),
            },
        )
    }

    /// [`Self::read`], which refuses a row whose cells may have slipped.
    pub fn read_within(&mut self, row: &mut Row, header: &Row) -> Result<bool> {
        let is_row = self.read(row)?;
        if is_row && row.len() > header.len() {
            let (cells, names) = (row.len(), header.len());
            let cause = format!(
                "it has {cells} cells under {names} names; put quotes around any cell that holds the separator"
            );
            return Err(self.error(row.number, cause));
        }
        Ok(is_row)
    }
}
