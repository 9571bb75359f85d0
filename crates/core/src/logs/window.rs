//! `--profile-steps`: which steps are in view.

use crate::{events::Event, record::Warning};
use serde::{Serialize, Serializer};
use std::{fmt, str::FromStr};

/// Steps as `metrics.csv` numbers them, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepRange {
    first: u64,
    last: u64,
}

impl FromStr for StepRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        match [first, last.trim_start_matches('=')].map(|end| end.trim().parse()) {
            [Ok(first @ 1..), Ok(last)] if first <= last => Ok(Self { first, last }),
            _ => Err("give the first and the last step, counting from 1, as in 10..15"),
        }
    }
}

impl fmt::Display for StepRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}..{}", self.first, self.last)
    }
}

impl Serialize for StepRange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Follows a run's events. It opens for each measurement in turn, but the evaluations between
/// epochs neither open nor close it.
pub(crate) struct Window {
    range: StepRange,
    is_open: bool,
    /// The measurement being followed, and the first and last of its steps that were seen.
    followed: Option<(String, StepRange)>,
    misses: Vec<Warning>,
}

impl Window {
    pub fn new(range: StepRange) -> Self {
        Self {
            range,
            is_open: false,
            followed: None,
            misses: Vec::new(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn follow(&mut self, event: Event<'_>) {
        match event {
            Event::StepsStarted { measurement, .. }
                if measurement != "eval" && !self.follows(measurement) =>
            {
                self.leave_measurement();
            }
            Event::StepStarting {
                measurement,
                number,
            } => {
                let only = StepRange {
                    first: number,
                    last: number,
                };
                let (followed, seen) = (self.followed).get_or_insert((measurement.into(), only));
                if followed == measurement {
                    seen.last = number;
                    self.is_open = (self.range.first..=self.range.last).contains(&number);
                }
            }
            Event::Step {
                measurement,
                sample,
                ..
            } if sample.number >= self.range.last && self.follows(measurement) => {
                self.is_open = false;
            }
            Event::Finished(_) => self.is_open = false,
            _ => {}
        }
    }

    /// Once the steps are over: says where they did not cover the range.
    pub fn misses(&mut self) -> Vec<Warning> {
        self.leave_measurement();
        std::mem::take(&mut self.misses)
    }

    fn follows(&self, measurement: &str) -> bool {
        (self.followed.as_ref()).is_some_and(|(name, _)| name == measurement)
    }

    fn leave_measurement(&mut self) {
        self.is_open = false;
        let (Some((name, seen)), range) = (self.followed.take(), self.range) else {
            return;
        };
        if seen.first <= range.first && range.last <= seen.last {
            return;
        }
        let overlap = seen.first <= range.last && range.first <= seen.last;
        let outcome = if overlap {
            "reached only in part"
        } else {
            "never reached"
        };
        self.misses.push(Warning::new(
            format!("--profile-steps {range} was {outcome}: {name} ran steps {seen}"),
            "choose steps among those, or lengthen the run with --steps or --epochs",
        ));
    }
}
