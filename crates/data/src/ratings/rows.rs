//! Reading one file of ratings into numbered users and items.

use super::{
    FILE_LIMIT,
    layout::{LARGEST_RATING, Layout},
};
use crate::{
    split_files,
    table::{self, Quotes, Separator, Table, Times},
    text::{file_name, quoted},
};
use burnmark_core::{Error, Result, record::Warning};
use rustc_hash::FxHashMap;
use std::path::Path;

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
        let shards = split_files::shards(path)?;
        let (mut rows, has_times) = self.read_file(&shards[0])?;
        for shard in &shards[1..] {
            let (more, also) = self.read_file(shard)?;
            if also != has_times {
                let cause = "only some shards have timestamps; export them again";
                return Err(Error::input(shard, cause));
            }
            rows.extend(more);
        }
        Ok((rows, has_times))
    }

    fn read_file(&mut self, path: &Path) -> Result<(Vec<Row>, bool)> {
        let mut table = Table::open(path, FILE_LIMIT)?;
        let head = table.head(Separator::ALL.map(|separator| (separator, Quotes::Doubled)));
        let (layout, first) = Layout::detect(&head).ok_or_else(|| unrecognised(path, &table))?;
        self.note_title(path, &head, first, layout)?;
        // With fewer columns, that is just as likely the first user's first item.
        let is_numbering = !layout.is_item_list && first.len() > 2 && first.numbers_the_columns();
        if is_numbering {
            self.warnings.push(Warning::new(
                format!(
                    "{}: line {} was taken for pandas's numbers of the columns",
                    file_name(path),
                    first.number
                ),
                "if it is a rating, add a header above it",
            ));
        }
        table.begin(first, layout.has_header || is_numbering);

        let (mut rows, mut times) = (Vec::new(), Times::default());
        let mut cells = table::Row::default();
        while table.read(&mut cells)? {
            let added = match layout.is_item_list {
                true => self.add_list(&cells, &mut rows),
                false => self
                    .row(&cells, layout, &mut times)
                    .map(|row| rows.push(row)),
            };
            added.map_err(|cause| table.error(cells.number, cause))?;
        }
        let corrections = times.corrections();
        for (index, time) in corrections.map_err(|(line, cause)| table.error(line, cause))? {
            rows[index].time = time;
        }
        if rows.is_empty() {
            let cause = "there are no ratings below the header; export them again";
            return Err(Error::input(path, cause));
        }
        self.warnings.extend(table.warning());
        Ok((rows, layout.time.is_some()))
    }

    fn note_title(
        &mut self,
        path: &Path,
        head: &[table::Row],
        first: &table::Row,
        layout: Layout,
    ) -> Result<()> {
        let is_above =
            |row: &&table::Row| row.number < first.number && row.separator == first.separator;
        let mut above = head.iter().filter(is_above);
        let begins_with_id = |row: &&table::Row| row.get(0).parse::<u64>().is_ok();
        if let Some(row) = above
            .clone()
            .find(begins_with_id)
            .filter(|_| !layout.has_header)
        {
            let cause = "the row is incomplete; correct or remove it";
            return Err(Error::input_at(path, row.number, cause));
        }
        if let Some(last) = above.next_back() {
            let (name, number) = (file_name(path), last.number);
            // Between spaces, any title of as many words has the table's width.
            let names_id = last.iter().any(|cell| cell.to_lowercase().ends_with("id"));
            let is_header =
                last.len() == layout.width && (last.separator != Separator::Spaces || names_id);
            if is_header && !layout.has_header && !layout.is_item_list {
                let cause = "the header does not say which column is the user and which the item; \
                             call them userId and itemId, and any others rating and timestamp";
                return Err(Error::input_at(path, number, cause));
            }
            self.warnings.push(Warning::new(
                format!("{name}: the text down to line {number} was taken for a title"),
                "if it names the columns, call them userId, movieId, rating and timestamp",
            ));
        }
        Ok(())
    }

    fn add_list(&mut self, cells: &table::Row, rows: &mut Vec<Row>) -> Result<(), String> {
        let mut ids = cells.iter();
        if let Some(other) = cells.iter().find(|id| id.parse::<u64>().is_err()) {
            return Err(format!(
                "{} is no id in a user's list of items; correct it",
                quoted(other)
            ));
        }
        let user = self.users.number(ids.next().unwrap_or_default());
        rows.extend(ids.map(|id| Row {
            user,
            item: self.items.number(id),
            time: 0.0,
        }));
        Ok(())
    }

    fn row(
        &mut self,
        cells: &table::Row,
        layout: Layout,
        times: &mut Times,
    ) -> Result<Row, String> {
        let (found, width) = (cells.len(), layout.width);
        if found > width {
            return Err(format!(
                "{found} fields in a table of {width} columns; a row holds one rating, \
                 and a value that contains the separator needs quotes"
            ));
        }
        let cell = |index, name: &str| match cells.get(index) {
            "" => Err(format!(
                "the {name} (column {}) is missing; complete or remove the row",
                index + 1
            )),
            value => Ok(value),
        };
        let user = cell(layout.user, "user")?;
        if (["total", "totals", "sum"].iter()).any(|word| user.eq_ignore_ascii_case(word)) {
            return Err("a row of totals is no rating; remove it".into());
        }
        let user = self.users.number(user);
        let item = self.items.number(cell(layout.item, "item")?);
        if let Some(index) = layout.rating {
            check_rating(cell(index, "rating")?, layout)?;
        }
        let time = match layout.time {
            Some(index) => times.read(cell(index, "timestamp")?, cells.number)?,
            None => 0.0,
        };
        Ok(Row { user, item, time })
    }
}

fn unrecognised(path: &Path, table: &Table) -> Error {
    let Some((number, text)) = table.first_line() else {
        return Error::input(path, "the file is empty; export the ratings again");
    };
    let cause = format!(
        "found {} and no ratings; expected rows of user, item, rating and timestamp, \
         or a header that names userId and movieId",
        quoted(text)
    );
    table.error(*number, cause)
}

/// Every rating counts as a positive, so its value only shows that the row was understood.
fn check_rating(text: &str, layout: Layout) -> Result<(), String> {
    match table::number(text) {
        Some(rating) if layout.has_header || rating.abs() <= LARGEST_RATING => Ok(()),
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
