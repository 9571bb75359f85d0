//! Reading one file of ratings into numbered users and items.

use super::{
    FILE_LIMIT,
    layout::Layout,
    times::{self, DateOrder, Reading},
};
use crate::{
    fields::{self, Fields},
    text::{Lines, file_name, quoted},
};
use burnmark_core::{Error, Result, record::Warning};
use rustc_hash::FxHashMap;
use std::path::Path;

/// How far a quoted field may run on before its quote counts as unclosed.
const QUOTED_BYTES: usize = 1 << 16;
/// Without a header, a larger rating shows that the columns are in another order.
const LARGEST_RATING: f64 = 100.0;

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub user: u32,
    pub item: u32,
    pub time: f64,
}

/// Numbers ids in order of first appearance.
#[derive(Default)]
pub(super) struct Ids {
    numeric: FxHashMap<u64, u32>,
    textual: FxHashMap<Box<str>, u32>,
}

impl Ids {
    pub fn len(&self) -> usize {
        self.numeric.len() + self.textual.len()
    }

    pub fn number(&mut self, id: &str) -> u32 {
        let next = self.len() as u32;
        // pandas writes a whole column as floats once it has held a gap.
        let digits = id.strip_suffix(".0").unwrap_or(id);
        // 007 and 7 may be different things.
        let canonical = digits == "0" || !digits.starts_with(['0', '+']);
        match digits.parse() {
            Ok(value) if canonical => *self.numeric.entry(value).or_insert(next),
            _ => match self.textual.get(id) {
                Some(&number) => number,
                None => *self.textual.entry(id.into()).or_insert(next),
            },
        }
    }
}

/// What the files of one set share.
#[derive(Default)]
pub(super) struct Reader {
    pub users: Ids,
    pub items: Ids,
    pub warnings: Vec<Warning>,
}

impl Reader {
    /// The rows in file order, and whether they have timestamps.
    pub fn read(&mut self, path: &Path) -> Result<(Vec<Row>, bool)> {
        let mut lines = Lines::open(path, FILE_LIMIT)?;
        let head = lines.head()?;
        let (layout, start) = Layout::detect(&head).ok_or_else(|| unrecognised(path, &head))?;
        self.note_preamble(path, &head[..start], layout)?;

        let mut table = Table::new(path, layout);
        for (number, text) in &head[start + usize::from(layout.has_header)..] {
            table.take_line(self, *number, text)?;
        }
        while let Some(line) = lines.next_line()? {
            table.take_line(self, line.number, line.text)?;
        }
        self.warnings.extend(lines.warning());
        Ok((table.finish()?, layout.time.is_some()))
    }

    fn note_preamble(
        &mut self,
        path: &Path,
        above: &[(u64, String)],
        layout: Layout,
    ) -> Result<()> {
        let mut fields = Fields::default();
        for (number, text) in above.iter().filter(|_| !layout.has_header) {
            fields.split(text, layout.separator);
            if fields.get(0).parse::<u64>().is_ok() {
                let cause = "the row is incomplete; correct or remove it";
                return Err(Error::input_at(path, *number, cause));
            }
        }
        if let Some((number, _)) = above.last() {
            let name = file_name(path);
            self.warnings.push(Warning::new(
                format!("{name}: the text down to line {number} was taken for a title"),
                "if it names the columns, call them userId, movieId, rating and timestamp",
            ));
        }
        Ok(())
    }
}

fn unrecognised(path: &Path, head: &[(u64, String)]) -> Error {
    let Some((number, text)) = head.first() else {
        return Error::input(path, "the file is empty; export the ratings again");
    };
    let cause = format!(
        "found {} and no ratings; expected rows of user, item, rating and timestamp, \
         or a header that names userId and movieId",
        quoted(text)
    );
    Error::input_at(path, *number, cause)
}

/// The rows of one file as they come in.
struct Table<'a> {
    path: &'a Path,
    layout: Layout,
    fields: Fields,
    rows: Vec<Row>,
    /// The first line's number and the text so far of a row whose quoted field spans lines.
    open_row: Option<(u64, String)>,
    date_order: Option<DateOrder>,
    /// Rows read day first while the order is unknown, each with its time if the month is first.
    undecided: Vec<(usize, f64)>,
    first_undecided: Option<(u64, String)>,
}

impl<'a> Table<'a> {
    fn new(path: &'a Path, layout: Layout) -> Self {
        Self {
            path,
            layout,
            fields: Fields::default(),
            rows: Vec::new(),
            open_row: None,
            date_order: None,
            undecided: Vec::new(),
            first_undecided: None,
        }
    }

    fn take_line(&mut self, reader: &mut Reader, number: u64, text: &str) -> Result<()> {
        let joined = (self.open_row.take()).map(|(first, row)| (first, row + "\n" + text));
        let (number, text) = joined.as_ref().map_or((number, text), |(n, row)| (*n, row));
        if !self.fields.split(text, self.layout.separator) {
            if text.len() > QUOTED_BYTES {
                return Err(self.unclosed_quote(number));
            }
            self.open_row = Some((number, text.to_owned()));
        } else if self.fields.len() > 0 {
            let taken = self.take_row(reader, number);
            taken.map_err(|cause| Error::input_at(self.path, number, cause))?;
        }
        Ok(())
    }

    fn take_row(&mut self, reader: &mut Reader, line: u64) -> Result<(), String> {
        let Layout { width, .. } = self.layout;
        let found = self.fields.len();
        if found > width {
            return Err(format!(
                "{found} fields in a table of {width} columns; a row holds one rating, \
                 and a value that contains the separator needs quotes"
            ));
        }
        let field = |index, name: &str| match self.fields.get(index) {
            "" => Err(format!(
                "the {name} (column {}) is missing; complete or remove the row",
                index + 1
            )),
            value => Ok(value),
        };
        let user = field(self.layout.user, "user")?;
        if (["total", "totals", "sum"].iter()).any(|word| user.eq_ignore_ascii_case(word)) {
            return Err("a row of totals is no rating; remove it".into());
        }
        let user = reader.users.number(user);
        let item = reader.items.number(field(self.layout.item, "item")?);
        if let Some(index) = self.layout.rating {
            self.check_rating(field(index, "rating")?)?;
        }
        let time = match self.layout.time {
            Some(index) => {
                let reading = times::read(field(index, "timestamp")?)?;
                self.settle(reading, line, index)?
            }
            None => 0.0,
        };
        self.rows.push(Row { user, item, time });
        Ok(())
    }

    /// Every rating counts as a positive, so its value only shows that the row was understood.
    fn check_rating(&self, text: &str) -> Result<(), String> {
        match fields::number(text) {
            Some(rating) if self.layout.has_header || rating.abs() <= LARGEST_RATING => Ok(()),
            Some(_) => Err(format!(
                "{} in column 3 is too large for a rating; if the columns are not user, item, \
                 rating and timestamp, add a header that names them",
                quoted(text)
            )),
            None => Err(format!(
                "the rating {} is not a number; correct or remove the row",
                quoted(text)
            )),
        }
    }

    /// The time of the row about to be added. One date such as 31/12/2001 decides for all.
    fn settle(&mut self, reading: Reading, line: u64, column: usize) -> Result<f64, String> {
        match (reading, self.date_order) {
            (Reading::Certain(time), _) => Ok(time),
            (Reading::Only(order, _), Some(known)) if order != known => Err(format!(
                "the date {} has day and month in another order than earlier ones; \
                 write dates as 2001-12-31",
                quoted(self.fields.get(column))
            )),
            (Reading::Only(order, time), _) => {
                self.date_order = Some(order);
                for (row, month_first) in std::mem::take(&mut self.undecided) {
                    if order == DateOrder::MonthFirst {
                        self.rows[row].time = month_first;
                    }
                }
                Ok(time)
            }
            (Reading::Either { month_first, .. }, Some(DateOrder::MonthFirst)) => Ok(month_first),
            (Reading::Either { day_first, .. }, Some(DateOrder::DayFirst)) => Ok(day_first),
            (
                Reading::Either {
                    day_first,
                    month_first,
                },
                None,
            ) => {
                self.undecided.push((self.rows.len(), month_first));
                (self.first_undecided)
                    .get_or_insert_with(|| (line, self.fields.get(column).into()));
                Ok(day_first)
            }
        }
    }

    fn unclosed_quote(&self, line: u64) -> Error {
        Error::input_at(
            self.path,
            line,
            "a quote is never closed; close or remove it",
        )
    }

    fn finish(self) -> Result<Vec<Row>> {
        if let Some((line, _)) = self.open_row {
            return Err(self.unclosed_quote(line));
        }
        if let (None, Some((line, date))) = (self.date_order, &self.first_undecided) {
            let cause = format!(
                "no date in the file shows whether {} has the day or the month first; \
                 write dates as 2001-12-31",
                quoted(date)
            );
            return Err(Error::input_at(self.path, *line, cause));
        }
        if self.rows.is_empty() {
            let cause = "there are no ratings below the header; export them again";
            return Err(Error::input(self.path, cause));
        }
        Ok(self.rows)
    }
}
