//! Cross-validation: one `fit` for each fold, and their mean.

use super::{batch::HostBatch, fit::Outcome, parts::Parts, setup::Training};
use crate::run::Run;
use burn::module::Module;
use burnmark_core::{
    Error, Result,
    metrics::{self, Metric},
    record::Evaluation,
};

/// The setting that tells a fold's checkpoints from another's.
const FOLD: &str = "fold";

impl Training {
    /// Each scorer has two splits: the first picks the epoch, and the second is the test. The record
    /// gets each fold's test at that epoch, their mean, and the last fold's timings.
    pub fn cross_validate<M: Module, B: HostBatch>(
        &self,
        folds: &[Parts<M, B>],
        run: &mut Run,
    ) -> Result<()> {
        if self.flags.target.is_some() {
            return Err(Error::usage(
                "--target is for one model, and would end each fold early; leave it or --folds out",
            ));
        }
        let metric = folds[0].main_metrics(run.record().about()).swap_remove(0);
        let (mut tests, mut last) = (Vec::new(), None);
        for (parts, number) in folds.iter().zip(1..) {
            run.set_data(parts.source.data());
            run.set_setting(FOLD, number);
            let mut flags = self.flags.clone();
            flags.checkpoint_dir = flags
                .checkpoint_dir
                .map(|it| it.join(format!("fold-{number}")));
            let outcome = Self {
                flags,
                int8: None,
                ..*self
            }
            .fit(parts, run)?;
            let test = test_of(&outcome, &metric, number)?;
            run.tell(&format!(
                "{}: {}",
                test.split,
                crate::summary::metrics_in_words(&test.metrics)
            ));
            tests.push(test);
            last = Some((parts, outcome));
        }
        let (parts, outcome) = last.expect("there is a fold");
        let (record, mean) = (&mut run.recorder.record, mean_of(&tests, &metric));
        record.settings.remove(FOLD);
        record.measurements.extend(outcome.measurements);
        tests.push(mean.clone());
        (record.evaluations, record.best) = (tests, Some(mean));
        self.check(parts, outcome.timed_batch, run)
    }
}

fn value(evaluation: &Evaluation, name: &str) -> f64 {
    (evaluation.metrics.get(name).copied().flatten()).unwrap_or(f64::NAN)
}

fn test_of<B>(outcome: &Outcome<B>, metric: &Metric, number: usize) -> Result<Evaluation> {
    let (name, missing) = (&*metric.name, || Error::internal("a fold needs two splits"));
    let best = outcome.best.as_ref().ok_or_else(missing)?;
    let tests = || {
        outcome
            .evaluations
            .iter()
            .filter(|it| it.split != best.split)
    };
    let mut test = (tests().find(|it| it.epoch == best.epoch).cloned()).ok_or_else(missing)?;
    let highest = tests()
        .map(|it| metric.oriented(value(it, name)))
        .fold(f64::NAN, f64::max);
    test.split = format!("fold {number}");
    test.metrics.extend(metrics::named([
        (&*format!("validation_{name}"), value(best, name)),
        (&*format!("best_on_test_{name}"), metric.oriented(highest)),
    ]));
    Ok(test)
}

/// With the sample standard deviation of the main metric.
fn mean_of(tests: &[Evaluation], metric: &Metric) -> Evaluation {
    let count = tests.len() as f64;
    let mean = |name: &str| tests.iter().map(|it| value(it, name)).sum::<f64>() / count;
    let squares = tests
        .iter()
        .map(|it| (value(it, &metric.name) - mean(&metric.name)).powi(2));
    let (spread, deviation) = (
        format!("{}_deviation", metric.name),
        (squares.sum::<f64>() / (count - 1.0)).sqrt(),
    );
    let means = tests[0].metrics.keys().map(|name| (&**name, mean(name)));
    let typical = |of: fn(&Evaluation) -> u64| {
        (tests.iter().map(of).sum::<u64>() as f64 / count).round() as u64
    };
    Evaluation {
        split: format!("mean of {count} folds"),
        epoch: typical(|it| it.epoch),
        update: typical(|it| it.update),
        examples: tests.iter().map(|it| it.examples).sum(),
        metrics: metrics::named(means.chain([(&*spread, deviation)])),
    }
}
