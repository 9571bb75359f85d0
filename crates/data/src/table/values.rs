//! The names and numbers that people put in a table's cells.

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
