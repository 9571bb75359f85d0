//! Splitting a row of a table into fields, and reading the names and numbers that people put there.

use std::ops::Range;

/// What stands between two fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Separator {
    DoubleColon,
    Byte(u8),
    Spaces,
}

impl Separator {
    /// In the order to try them: a comma may be a decimal mark, and a space part of a date.
    pub const ALL: [Self; 6] = [
        Self::DoubleColon,
        Self::Byte(b'\t'),
        Self::Byte(b';'),
        Self::Byte(b'|'),
        Self::Byte(b','),
        Self::Spaces,
    ];

    /// The text before the first separator, and the text after it if there is one.
    fn split(self, text: &str) -> (&str, Option<&str>) {
        let parts = match self {
            Self::DoubleColon => (text.as_bytes().windows(2).position(|pair| pair == b"::"))
                .map(|at| (&text[..at], &text[at + 2..])),
            Self::Byte(byte) => {
                (text.bytes().position(|b| b == byte)).map(|at| (&text[..at], &text[at + 1..]))
            }
            Self::Spaces => text.split_once(' '),
        };
        parts.map_or((text, None), |(field, rest)| (field, Some(rest)))
    }
}

/// The trimmed, unquoted fields of one row. Its buffers serve row after row.
#[derive(Default)]
pub(crate) struct Fields {
    text: String,
    ranges: Vec<Range<usize>>,
}

impl Fields {
    /// Reads a row with CSV's quoting. False if a quoted field goes on past the end of `row`.
    pub fn split(&mut self, row: &str, separator: Separator) -> bool {
        self.text.clear();
        self.ranges.clear();
        let mut remaining = Some(row);
        while let Some(mut rest) = remaining {
            let start = self.text.len();
            rest = rest.trim_start_matches(' ');
            if let Some(inside) = rest.strip_prefix('"') {
                match self.take_quoted(inside) {
                    Some(after) => rest = after,
                    None => return false,
                }
            }
            let field;
            (field, remaining) = separator.split(rest);
            self.text.push_str(field.trim());
            self.ranges.push(start..self.text.len());
        }
        // Spreadsheets pad rows with empty cells.
        while self.ranges.last().is_some_and(Range::is_empty) {
            self.ranges.pop();
        }
        true
    }

    /// Keeps the text up to the closing quote, and gives what follows that.
    fn take_quoted<'a>(&mut self, mut rest: &'a str) -> Option<&'a str> {
        loop {
            let (inside, after) = rest.split_once('"')?;
            self.text.push_str(inside);
            let Some(after_doubled) = after.strip_prefix('"') else {
                return Some(after);
            };
            self.text.push('"');
            rest = after_doubled;
        }
    }

    /// The number of fields up to the last that is not empty.
    pub fn len(&self) -> usize {
        self.ranges.len()
    }

    /// A field, or nothing past the end of the row.
    pub fn get(&self, index: usize) -> &str {
        let range = self.ranges.get(index);
        range.map_or("", |range| self.text[range.clone()].trim())
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|index| self.get(index))
    }
}

/// A name as its letters and digits in lower case, so that `User ID` equals `userId`.
pub(crate) fn plain_name(name: &str) -> String {
    let kept = name.chars().filter(|c| c.is_alphanumeric());
    kept.flat_map(char::to_lowercase).collect()
}

/// A finite number, with a decimal point or comma, and perhaps marks between its thousands.
///
/// A lone comma is a decimal mark: the numbers read here are scores, or times that only need order.
pub(crate) fn number(text: &str) -> Option<f64> {
    let value = text.parse().ok().or_else(|| {
        let last_mark = text.rfind(['.', ',']);
        let decimal_mark = last_mark.filter(|&at| text.find(&text[at..=at]) == Some(at));
        let (whole, fraction) =
            decimal_mark.map_or((text, ""), |at| (&text[..at], &text[at + 1..]));
        let groups = whole.split(['.', ',', ' ', '\'', '\u{A0}', '\u{202F}']);
        let in_threes = groups.clone().skip(1).all(|group| group.len() == 3);
        let whole: String = groups.collect();
        in_threes.then(|| format!("{whole}.{fraction}").parse().ok())?
    });
    value.filter(|value: &f64| value.is_finite())
}
