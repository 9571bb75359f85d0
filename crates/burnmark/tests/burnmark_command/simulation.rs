//! The statistics, against SciPy and in seeded simulations of five repeats at 3% noise.

use burnmark::statistics::{Estimate, Verdict};
use burnmark_core::random::{Generator, Seed};
use rand_distr::{Distribution, LogNormal};

const SUITES: usize = 2000;
const CELLS: usize = 20;

fn estimate(generator: &mut Generator, true_ratio: f64) -> Estimate {
    let mut side = |middle: f64| {
        let noise = LogNormal::new(middle.ln(), 0.03).unwrap();
        [(); 5].map(|()| noise.sample(generator))
    };
    Estimate::new(&side(1000.0), &side(1000.0 * true_ratio))
}

/// The share of simulated suites in which `happens`.
fn rate(name: &str, happens: impl Fn(&mut Generator) -> bool) -> f64 {
    let mut generator = Seed::new(1).named(name).generator();
    let share = (0..SUITES).filter(|_| happens(&mut generator)).count() as f64 / SUITES as f64;
    println!("{name}: {:.1}%", share * 100.0);
    share
}

#[test]
fn the_interval_is_scipys() {
    let estimate = Estimate::new(&[100.0, 103.0, 98.0, 101.0, 97.0], &[90.0, 96.0, 85.0]);
    // scipy.stats.ttest_ind(log(b), log(a), equal_var=False).confidence_interval(0.95, then 0.995)
    let cases = [(1, 0.78897816, 1.03632085), (20, 0.61904275, 1.32080460)];
    for (cells, low, high) in cases {
        let interval = estimate.corrected_interval(cells).unwrap();
        assert!(
            (interval.0 - low).abs() + (interval.1 - high).abs() < 1e-6,
            "{interval:?}"
        );
    }
}

#[test]
fn the_interval_covers_the_true_ratio_95_times_in_100() {
    let covered = rate("covered", |generator| {
        let (low, high) = estimate(generator, 1.2).interval().unwrap();
        (low..high).contains(&1.2)
    });
    assert!((0.94..0.97).contains(&covered));
}

#[test]
fn twenty_unchanged_cells_seldom_raise_an_alarm() {
    for limit in [0.05, 0.0] {
        let alarms = rate(
            &format!("false alarms at a limit of {limit}"),
            |generator| (0..CELLS).any(|_| estimate(generator, 1.0).is_slower_than(limit, CELLS)),
        );
        assert!(alarms <= 0.05);
    }
}

#[test]
fn a_cell_that_lost_a_tenth_is_nearly_always_caught() {
    let called = rate("called slower", |generator| {
        estimate(generator, 0.9).verdict() == Verdict::Slower
    });
    let caught = |limit| {
        rate(
            &format!("caught among twenty at a limit of {limit}"),
            |generator| estimate(generator, 0.9).is_slower_than(limit, CELLS),
        )
    };
    assert!(called >= 0.8 && caught(0.0) >= 0.8 && caught(0.05) > 0.1);
}
