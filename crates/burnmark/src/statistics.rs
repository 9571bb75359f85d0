//! Welch's t interval on log throughput, from one value a process.

use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    statistics::Statistics,
};

/// An interval that lies within this much of 1 is no difference worth a name.
const SAME_WITHIN: f64 = 0.03;
pub(crate) const ERROR_RATE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Faster,
    Slower,
    Same,
    Inconclusive,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::Same => "same",
            Self::Inconclusive => "inconclusive",
        }
    }
}

/// B's throughput over A's.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    log_ratio: f64,
    /// The standard error and its degrees of freedom, given two runs or more on each side.
    spread: Option<(f64, f64)>,
}

impl Estimate {
    /// Each side holds at least one throughput, all above zero.
    pub fn new(a: &[f64], b: &[f64]) -> Self {
        let logs = |side: &[f64]| side.iter().map(|value| value.ln()).collect::<Vec<_>>();
        let (a, b) = (logs(a), logs(b));
        let spread = (a.len() > 1 && b.len() > 1).then(|| {
            let (n_a, n_b) = (a.len() as f64, b.len() as f64);
            let (v_a, v_b) = (a.iter().variance() / n_a, b.iter().variance() / n_b);
            let freedom =
                (v_a + v_b).powi(2) / (v_a.powi(2) / (n_a - 1.0) + v_b.powi(2) / (n_b - 1.0));
            // Sides with no spread at all give 0 / 0, which `max` replaces.
            ((v_a + v_b).sqrt(), freedom.max(1.0))
        });
        Self {
            log_ratio: b.iter().mean() - a.iter().mean(),
            spread,
        }
    }

    /// The ratio of the geometric means.
    pub fn ratio(&self) -> f64 {
        self.log_ratio.exp()
    }

    /// The 95% interval.
    pub fn interval(&self) -> Option<(f64, f64)> {
        self.corrected_interval(1)
    }

    /// An interval so wide that, of `cells` such, the chance that any lies wholly below its true
    /// ratio is 5% at most (Bonferroni). It is never narrower than the 95% interval.
    pub fn corrected_interval(&self, cells: usize) -> Option<(f64, f64)> {
        let (error, freedom) = self.spread?;
        let tail = ERROR_RATE / cells.max(2) as f64;
        let margin = error
            * StudentsT::new(0.0, 1.0, freedom)
                .ok()?
                .inverse_cdf(1.0 - tail);
        Some((
            (self.log_ratio - margin).exp(),
            (self.log_ratio + margin).exp(),
        ))
    }

    pub fn verdict(&self) -> Verdict {
        match self.interval() {
            Some((low, high)) if low >= 1.0 - SAME_WITHIN && high <= 1.0 + SAME_WITHIN => {
                Verdict::Same
            }
            Some((low, _)) if low > 1.0 => Verdict::Faster,
            Some((_, high)) if high < 1.0 => Verdict::Slower,
            _ => Verdict::Inconclusive,
        }
    }

    /// Whether B has surely lost more than the share `limit` of A's throughput.
    pub fn is_slower_than(&self, limit: f64, cells: usize) -> bool {
        (self.corrected_interval(cells)).is_some_and(|(_, high)| high < 1.0 - limit)
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

/// The least and the greatest.
pub fn extent(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    let points = values.into_iter().map(|value| (value, value));
    points.reduce(|(low, high), (value, _)| (low.min(value), high.max(value)))
}
