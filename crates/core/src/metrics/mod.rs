//! Quality metrics.

pub mod bleu;
pub mod classification;
pub mod correlation;
mod declared;
pub mod ranking;

pub use declared::{Direction, Metric};

use crate::record::Metrics;

/// Named values as a record holds them, with null for any that is not finite.
pub fn named<'a>(values: impl IntoIterator<Item = (&'a str, f64)>) -> Metrics {
    let entry = |(name, value): (&str, f64)| (name.into(), value.is_finite().then_some(value));
    values.into_iter().map(entry).collect()
}
