//! Finding a ratings file's separator and columns from its first lines.

use crate::table::{self, Row, Separator, plain_name};
use std::collections::HashSet;

const USER: &[&str] = &["user", "uid", "customer", "reviewer"];
const ITEM: &[&str] = &[
    "item", "movie", "iid", "film", "product", "book", "asin", "isbn",
];
const RATING: &[&str] = &["rating", "score", "stars", "bookrating"];
const TIME: &[&str] = &["timestamp", "time", "date", "datetime", "ts", "ratedat"];
/// Without a header, a larger rating shows that the columns are in another order.
pub(super) const LARGEST_RATING: f64 = 100.0;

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
    /// Whether a row is a user and then all their items, as LightGCN's and NGCF's files have it.
    pub is_item_list: bool,
}

impl Layout {
    /// The layout, and its header or else its first row.
    pub fn detect(head: &[Row]) -> Option<(Self, &Row)> {
        let first = |recognise: fn(&Row) -> Option<Self>| {
            head.iter().find_map(|row| Some((recognise(row)?, row)))
        };
        first(Self::from_header).or_else(|| {
            let (mut layout, row) = first(Self::from_row)?;
            if are_item_lists(head, row) {
                (layout.is_item_list, layout.rating, layout.time) = (true, None, None);
            }
            Some((layout, row))
        })
    }

    fn from_header(row: &Row) -> Option<Self> {
        // RecBole writes a column's type after its name.
        let untyped = row.iter().map(|cell| match cell.rsplit_once(':') {
            Some((name, kind)) if ["token", "float"].contains(&plain_name(kind).as_str()) => name,
            _ => cell,
        });
        let written: Vec<&str> = untyped.collect();
        let names: Vec<String> = written.iter().map(|name| plain_name(name)).collect();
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
        let user = column(USER)?;
        // Such as `anime_id`, if no other column could be meant.
        let is_other_id = |&at: &usize| {
            let is_id = ["_id", " id", "-id", "Id", "ID"]
                .iter()
                .any(|it| written[at].ends_with(it));
            let stem = names[at].trim_end_matches("id");
            is_id && at != user && !["", "row", "review", "rating", "session"].contains(&stem)
        };
        let other_ids: Vec<usize> = (0..names.len()).filter(is_other_id).collect();
        Some(Self {
            user,
            item: column(ITEM).or_else(|| (other_ids.len() == 1).then(|| other_ids[0]))?,
            rating: column(RATING),
            time: column(TIME).or_else(|| {
                let is_time = |name: &String| name.contains("timestamp") || name.ends_with("time");
                names.iter().position(is_time)
            }),
            width: names.len(),
            has_header: true,
            is_item_list: false,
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
            is_item_list: false,
        })
    }
}

/// Whether the rows from `first` on are whole numbers that cannot be a table of ratings.
fn are_item_lists(head: &[Row], first: &Row) -> bool {
    let is_below = |row: &&Row| row.separator == first.separator && row.number >= first.number;
    let rows: Vec<&Row> = head.iter().filter(is_below).collect();
    let users: HashSet<&str> = rows.iter().map(|row| row.get(0)).collect();
    let is_no_rating =
        |row: &&Row| row.len() != first.len() || table::number(row.get(2)) > Some(LARGEST_RATING);
    users.len() == rows.len()
        && rows
            .iter()
            .flat_map(|row| row.iter())
            .all(|cell| cell.parse::<u64>().is_ok())
        && rows.iter().filter(|row| row.len() > 4).count() > rows.len() / 2
        && rows.iter().any(is_no_rating)
}
