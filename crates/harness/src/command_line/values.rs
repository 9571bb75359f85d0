//! Parsers for flags' values, whose errors say what is allowed.

use clap::builder::{PossibleValuesParser, TypedValueParser};

/// The largest count that any flag takes. Products of two still fit 64 bits.
const LARGEST_COUNT: usize = u32::MAX as usize;

/// A whole number from 1.
pub fn count(text: &str) -> Result<usize, String> {
    count_up_to(text, LARGEST_COUNT)
}

pub fn count_up_to(text: &str, limit: usize) -> Result<usize, String> {
    let value = text
        .parse()
        .ok()
        .filter(|value| (1..=limit).contains(value));
    value.ok_or_else(|| format!("give a whole number from 1 to {limit}"))
}

/// A finite number above 0.
pub fn positive(text: &str) -> Result<f64, String> {
    number(text, |value| value > 0.0, "above 0")
}

pub fn non_negative(text: &str) -> Result<f64, String> {
    number(text, |value| value >= 0.0, "of 0 or more")
}

/// Puts a path into the settings even if it is not Unicode: `#[serde(serialize_with = "...")]`.
pub fn any_path<S: serde::Serializer>(
    path: &Option<std::path::PathBuf>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match path {
        Some(path) => serializer.serialize_some(&path.to_string_lossy()),
        None => serializer.serialize_none(),
    }
}

/// From 0 to 1, both included.
pub fn fraction(text: &str) -> Result<f64, String> {
    number(text, |value| (0.0..=1.0).contains(&value), "from 0 to 1")
}

/// From 0 up to, but not including, 1.
pub fn below_one(text: &str) -> Result<f64, String> {
    number(
        text,
        |value| (0.0..1.0).contains(&value),
        "from 0 to below 1",
    )
}

/// A finite number that is `allowed`, which `range` puts into words.
pub fn number(text: &str, allowed: impl Fn(f64) -> bool, range: &str) -> Result<f64, String> {
    let value = text.parse::<f64>().ok();
    let value = value.filter(|&value| value.is_finite() && allowed(value));
    value.ok_or_else(|| format!("give a number {range}, with a point for decimals"))
}

/// A parser for an enumeration from a crate that knows nothing of flags.
pub fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    all: [T; N],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.map(name)).map(move |chosen| {
        let value = all
            .into_iter()
            .find(|&value| name(value).eq_ignore_ascii_case(&chosen));
        value.expect("clap lets only these names through")
    })
}

/// The preset that `name` spells in another letter case, unless a file or folder is called so.
pub fn preset<'a>(name: &str, presets: &[&'a str]) -> Option<&'a str> {
    let found = presets
        .iter()
        .find(|preset| preset.eq_ignore_ascii_case(name));
    found
        .copied()
        .filter(|_| !std::path::Path::new(name).exists())
}
