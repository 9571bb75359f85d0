//! The names and numbers that people put in a table's cells.

use super::{Row, Separator};
use crate::text::quoted;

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

/// A file's measurements. Unlike a score, one of these may be in the thousands, so that `1,234`
/// is read only where the file shows that its commas are decimal marks.
#[derive(Default)]
pub(crate) struct Numbers {
    has_decimal_commas: bool,
    first_doubtful: Option<(u64, String)>,
}

impl Numbers {
    pub fn read(&mut self, row: &Row, at: usize) -> Option<f64> {
        let (text, value) = (row.get(at), number(row.get(at))?);
        if let Some((_, tail)) = text.split_once(',').filter(|it| !it.1.contains([',', '.'])) {
            self.has_decimal_commas |=
                tail.len() != 3 || text.contains('.') || row.separator == Separator::Semicolon;
            self.first_doubtful
                .get_or_insert_with(|| (row.number, quoted(text)));
        }
        Some(value)
    }

    /// The line and the cause, if a comma may have been misread.
    pub fn conclude(self) -> Result<(), (u64, String)> {
        match self.first_doubtful.filter(|_| !self.has_decimal_commas) {
            Some((line, text)) => Err((
                line,
                format!(
                    "the comma in {text} may mark decimals or thousands; write numbers as 1234.5"
                ),
            )),
            None => Ok(()),
        }
    }
}
