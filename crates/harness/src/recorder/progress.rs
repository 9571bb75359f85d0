//! Progress on standard error: a bar on a terminal, and otherwise a line now and then.

use crate::summary::metrics_in_words;
use burnmark_core::{
    Result,
    events::{Event, Listener},
    terminal::tell,
    timing::StepSample,
};
use indicatif::{ProgressBar, ProgressStyle};
use std::{
    io::{IsTerminal, stderr},
    time::Duration,
};

const LINE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Progress {
    bar: Option<ProgressBar>,
    expected: Option<u64>,
    done: u64,
    last_line: Duration,
}

impl Listener for Progress {
    fn on(&mut self, at: Duration, event: Event<'_>) -> Result<()> {
        match event {
            Event::StepsStarted {
                measurement,
                expected,
                ..
            } => {
                (self.expected, self.done) = (expected, 0);
                self.bar = stderr().is_terminal().then(|| bar(measurement, expected));
            }
            Event::Step {
                measurement,
                sample,
                ..
            } => self.step(at, measurement, sample),
            Event::StepsEnded { .. } | Event::Finished(_) => {
                self.bar.take().inspect(|bar| bar.finish_and_clear());
            }
            Event::Evaluated(evaluation) => {
                let metrics = metrics_in_words(&evaluation.metrics);
                tell(format_args!(
                    "epoch {}, {}: {metrics}",
                    evaluation.epoch, evaluation.split
                ));
                self.last_line = at;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Progress {
    fn step(&mut self, at: Duration, measurement: &str, sample: &StepSample) {
        self.done += sample.steps;
        let loss = || {
            sample
                .loss
                .map(|loss| format!(", loss {loss:.4}"))
                .unwrap_or_default()
        };
        if let Some(bar) = &self.bar {
            bar.set_message(loss());
            bar.set_position(self.done);
        } else if at >= self.last_line + LINE_INTERVAL {
            let of = self
                .expected
                .map(|steps| format!(" of {steps}"))
                .unwrap_or_default();
            tell(format_args!(
                "{measurement}: step {}{of}{}",
                self.done,
                loss()
            ));
            self.last_line = at;
        }
    }
}

fn bar(measurement: &str, expected: Option<u64>) -> ProgressBar {
    let template = match expected {
        Some(_) => "{prefix} {wide_bar} {pos}/{len}, {eta} left{msg}",
        None => "{prefix}: step {pos}, {elapsed}{msg}",
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    ProgressBar::new(expected.unwrap_or(0))
        .with_style(style)
        .with_prefix(measurement.to_string())
}
