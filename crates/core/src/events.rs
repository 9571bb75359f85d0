//! The one stream of events that feeds `metrics.csv`, progress and every log format.

use crate::{
    Result,
    record::{Evaluation, Record},
    timing::StepSample,
};
use std::time::Duration;

/// Something that happened in a run. Events are never sent on a step's clock.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// The device is chosen; no data has been read.
    Started(&'a Record),
    /// The data and the model are ready, and the record holds the settings in effect.
    Prepared(&'a Record),
    /// Epochs count from 1.
    EpochStarted {
        epoch: u64,
    },
    EpochEnded {
        epoch: u64,
    },
    /// A loop of steps begins; `expected` counts them where that is known.
    StepsStarted {
        measurement: &'a str,
        /// What its work is counted in.
        unit: &'a str,
        expected: Option<u64>,
    },
    /// The step's input is at hand, and its clock is about to start.
    StepStarting {
        measurement: &'a str,
        number: u64,
    },
    Step {
        measurement: &'a str,
        /// `None` outside `fit`.
        epoch: Option<u64>,
        sample: &'a StepSample,
    },
    StepsEnded {
        measurement: &'a str,
    },
    EvaluationStarted {
        epoch: u64,
        /// The workload's main metric.
        metric: &'a str,
    },
    Evaluated(&'a Evaluation),
    /// The last event of every run that started, however it ended. Listeners flush here.
    Finished(&'a Record),
}

pub trait Listener {
    /// `at` is the time since the run began, on the clock that times its steps.
    fn on(&mut self, at: Duration, event: Event<'_>) -> Result<()>;

    /// Adds what this listener has learnt to the record, just before [`Event::Finished`].
    fn amend(&mut self, _record: &mut Record) {}
}
