//! Finding a ratings file's separator and columns from its first lines.

use crate::table::{self, Row, Separator, plain_name};

const USER: &[&str] = &["user", "uid", "customer", "reviewer"];
const ITEM: &[&str] = &["item", "movie", "iid", "film", "product", "book", "asin"];
const RATING: &[&str] = &["rating", "score", "stars"];
const TIME: &[&str] = &["timestamp", "time", "date", "datetime", "ts", "ratedat"];

/// Where a row holds what.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub user: usize,
    pub item: usize,
    pub rating: Option<usize>,
    pub time: Option<usize>,
    /// The number of columns.
    pub width: usize,
    pub has_header: bool,
}

impl Layout {
    /// The layout, and its header or else its first row.
    pub fn detect(head: &[Row]) -> Option<(Self, &Row)> {
        let first = |recognise: fn(&Row) -> Option<Self>| {
            head.iter().find_map(|row| Some((recognise(row)?, row)))
        };
        first(Self::from_header).or_else(|| first(Self::from_row))
    }

    fn from_header(row: &Row) -> Option<Self> {
        let names: Vec<String> = row.iter().map(plain_name).collect();
        let with_suffix = |known: &[&str], suffix: &str| {
            known.iter().find_map(|&stem| {
                (names.iter()).position(|name| name.strip_suffix(suffix) == Some(stem))
            })
        };
        // Beside `movieId`, a column `movie` holds the title.
        let column = |known| with_suffix(known, "id").or_else(|| with_suffix(known, ""));
        // A title such as "User and movie ratings" is no header.
        let known = |name: &String| {
            let stem = name.strip_suffix("id").filter(|stem| stem.len() > 1);
            [USER, ITEM, RATING, TIME]
                .concat()
                .contains(&stem.unwrap_or(name))
        };
        if row.separator == Separator::Spaces && !(names.len() > 2 && names.iter().all(known)) {
            return None;
        }
        Some(Self {
            user: column(USER)?,
            item: column(ITEM)?,
            rating: column(RATING),
            time: column(TIME).or_else(|| {
                let is_time = |name: &String| name.contains("timestamp") || name.ends_with("time");
                names.iter().position(is_time)
            }),
            width: names.len(),
            has_header: true,
        })
    }

    /// MovieLens's own order: user, item, rating, timestamp.
    fn from_row(row: &Row) -> Option<Self> {
        let is_number = |index| table::number(row.get(index)).is_some();
        let is_id = |index| row.get(index).parse::<u64>().is_ok();
        let text_ids = row.separator != Separator::Spaces && row.len() > 3 && is_number(2);
        ((is_id(0) && is_id(1)) || text_ids).then_some(Self {
            user: 0,
            item: 1,
            rating: (row.len() > 2).then_some(2),
            time: (row.len() > 3).then_some(3),
            width: row.len(),
            has_header: false,
        })
    }
}
