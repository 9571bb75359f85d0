//! What a metric's values mean, so that nothing has to guess from its name.

use serde::{Deserialize, Serialize};
use std::{borrow::Cow, ops::RangeInclusive};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Higher,
    Lower,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Metric {
    pub name: Cow<'static, str>,
    /// Which way is better.
    pub direction: Direction,
    /// `None` where there is no bound.
    pub min: Option<f64>,
    pub max: Option<f64>,
}

impl Metric {
    /// An end of `range` may be infinite.
    pub const fn new(name: &'static str, direction: Direction, range: RangeInclusive<f64>) -> Self {
        const fn bound(value: f64) -> Option<f64> {
            if value.is_finite() { Some(value) } else { None }
        }
        Self {
            name: Cow::Borrowed(name),
            direction,
            min: bound(*range.start()),
            max: bound(*range.end()),
        }
    }

    /// From 0 to 1, like an accuracy.
    pub const fn share(name: &'static str) -> Self {
        Self::new(name, Direction::Higher, 0.0..=1.0)
    }

    pub const fn correlation(name: &'static str) -> Self {
        Self::new(name, Direction::Higher, -1.0..=1.0)
    }

    pub const fn loss(name: &'static str) -> Self {
        Self::new(name, Direction::Lower, 0.0..=f64::INFINITY)
    }

    /// A metric of a workload that declares none, by the rule that 0.1.0 promised to those.
    pub fn undeclared(name: &str) -> Self {
        let kind = match name.ends_with("loss") {
            true => Self::loss(""),
            false => Self::correlation(""),
        };
        Self {
            name: name.to_owned().into(),
            ..kind
        }
    }

    /// `value` on a scale where higher is better.
    pub fn oriented(&self, value: f64) -> f64 {
        match self.direction {
            Direction::Higher => value,
            Direction::Lower => -value,
        }
    }

    pub fn reaches(&self, value: f64, target: f64) -> bool {
        self.oriented(value) >= self.oriented(target)
    }

    /// Refuses a target outside the metric's range.
    pub fn check_target(&self, target: f64) -> crate::Result<()> {
        let range = match (self.min, self.max) {
            (Some(min), Some(max)) if !(min..=max).contains(&target) => {
                format!("on a scale to {max}, from {min}")
            }
            (Some(min), None) if target < min => format!("as {min} or more"),
            (None, Some(max)) if target > max => format!("as {max} or less"),
            _ => return Ok(()),
        };
        Err(crate::Error::usage(format!(
            "--target {target} is out of range: give {} {range}",
            self.name
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_follow_direction_and_range_and_not_the_name() {
        let bleu = Metric::new("bleu", Direction::Higher, 0.0..=100.0);
        let score = Metric::new("loss", Direction::Higher, f64::NEG_INFINITY..=f64::INFINITY);
        let perplexity = Metric::new("perplexity", Direction::Lower, 1.0..=f64::INFINITY);
        assert!(bleu.reaches(41.0, 24.0) && !bleu.reaches(23.9, 24.0));
        assert!(score.reaches(-3.0, -20.0) && !score.reaches(-21.0, -20.0));
        assert!(perplexity.reaches(9.0, 10.0) && !perplexity.reaches(11.0, 10.0));
        for (metric, allowed) in [(&bleu, 41.0), (&score, -20.0), (&perplexity, 500.0)] {
            metric.check_target(allowed).unwrap();
        }
        for (metric, refused) in [(&bleu, 101.0), (&bleu, -1.0), (&perplexity, 0.5)] {
            assert!(metric.check_target(refused).is_err());
        }
    }
}
