//! Deciding from runs that keep coming, with error rates that hold however often one looks.
//!
//! The intervals are Lai's confidence sequence for the mean of normal values of unknown variance.
//! The chance that any of them, ever, misses the true mean is at most the error rate.

use crate::statistics::ERROR_RATE;
use statrs::statistics::Statistics;

/// The precision of the prior on the effect. Any value is valid; this one can decide from four
/// pairs, and is near the narrowest at thirty.
const PRIOR: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Within,
    Beyond,
    Open,
}

/// None while there are too few values to bound the mean.
fn interval(values: &[f64], error_rate: f64) -> Option<(f64, f64)> {
    let count = values.len() as f64;
    let weight = PRIOR / (count + PRIOR);
    // The share of the squares that their mean must explain for the evidence to reach 1 / error_rate.
    let share = (1.0 - (error_rate * error_rate * weight).powf(count.recip())) / (1.0 - weight);
    let radius = (values.population_variance() * share / (1.0 - share)).sqrt();
    (share < 1.0).then(|| (values.mean() - radius, values.mean() + radius))
}

/// The 95% interval of the mean.
pub fn bounds(values: &[f64]) -> Option<(f64, f64)> {
    interval(values, ERROR_RATE)
}

/// Whether the mean of `losses`, in the order of their rounds, is above `limit`. The first proof stands.
///
/// Any of the `tests` can fail the gate, so they share the error rate of `Beyond`. A pass needs
/// them all, so that of `Within` needs no sharing.
pub fn decide(losses: &[f64], limit: f64, tests: usize) -> Decision {
    for seen in (1..=losses.len()).map(|count| &losses[..count]) {
        if bounds(seen).is_some_and(|(_, high)| high <= limit) {
            return Decision::Within;
        } else if interval(seen, ERROR_RATE / tests as f64).is_some_and(|(low, _)| low > limit) {
            return Decision::Beyond;
        }
    }
    Decision::Open
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gate::measures::MEASURES;
    use burnmark_core::random::Seed;
    use rand_distr::{Distribution, Normal};

    const SUITES: usize = 400;
    const CELLS: usize = 20;

    /// The shares of suites that pass and that fail at a limit of 5%, with 3% noise in each run.
    /// `speed` gives B's true throughput over A's in each cell.
    fn simulate(name: &str, most_runs: usize, speed: fn(usize) -> f64) -> (f64, f64) {
        let mut generator = Seed::new(1).named(name).generator();
        let noise = Normal::new(0.0, 0.03).unwrap();
        let (mut passed, mut failed) = (0.0, 0.0);
        for _ in 0..SUITES {
            let decisions = Vec::from_iter((0..CELLS).map(|cell| {
                let mut run = |speed: f64| speed.ln() + noise.sample(&mut generator);
                let losses = Vec::from_iter((0..most_runs).map(|_| run(1.0) - run(speed(cell))));
                decide(&losses, -f64::ln(0.95), CELLS * MEASURES.len())
            }));
            passed += f64::from(decisions.iter().all(|it| *it == Decision::Within));
            failed += f64::from(decisions.contains(&Decision::Beyond));
        }
        let (passed, failed) = (passed / SUITES as f64, failed / SUITES as f64);
        println!(
            "{name}: {:.1}% pass, {:.1}% fail",
            passed * 100.0,
            failed * 100.0
        );
        (passed, failed)
    }

    #[test]
    fn thirty_runs_pass_an_unchanged_suite_and_fail_one_cell_that_lost_a_tenth() {
        let (passed, failed) = simulate("unchanged", 30, |_| 1.0);
        assert!(passed >= 0.9 && failed <= 0.05);
        let (passed, failed) =
            simulate(
                "one cell 10% slower",
                30,
                |cell| if cell == 0 { 0.9 } else { 1.0 },
            );
        assert!(failed >= 0.9 && passed <= 0.05);
    }

    #[test]
    fn looking_after_every_run_seldom_gives_a_wrong_verdict_at_the_limit_itself() {
        let (passed, _) = simulate("one cell just beyond", 100, |cell| {
            if cell == 0 { 0.9499 } else { 1.0 }
        });
        let (_, failed) = simulate("every cell just within", 100, |_| 0.9501);
        assert!(passed <= 0.05 && failed <= 0.05);
    }

    #[test]
    fn the_interval_ends_where_scipys_bayes_factor_is_twenty() {
        // The roots in m of t.pdf(T / s, 5) / s / t.pdf(T, 5) = 20, where s = sqrt(1 + 6 / 0.25)
        // and T = ttest_1samp(values, m).statistic.
        let (low, high) = bounds(&[0.02, -0.01, 0.05, 0.03, -0.04, 0.06]).unwrap();
        assert!(
            (low + 0.05432522).abs() + (high - 0.09099188).abs() < 1e-7,
            "{low} {high}"
        );
        assert_eq!([0, 1, 3].map(|count| bounds(&[0.0; 3][..count])), [None; 3]);
    }
}
