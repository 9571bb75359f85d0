//! The timing loop. It takes its clock and its wait for the device as arguments.

mod latency;
mod meter;
#[doc(hidden)]
pub mod serving;

pub use meter::{LossTerms, Meter, StepSample, Work};

use crate::{Error, ErrorKind, Result};
use std::time::{Duration, Instant};

/// How many steps `--pipelined` queues between two waits for the device.
pub const PIPELINE_DEPTH: u64 = 10;

/// Time since some fixed moment.
pub trait Clock {
    fn now(&self) -> Duration;
}

/// The monotonic clock, counting from its creation.
#[derive(Clone, Copy, Debug)]
pub struct WallClock(Instant);

impl WallClock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// What this clock showed at `instant`.
    pub fn reading(&self, instant: Instant) -> Duration {
        instant.saturating_duration_since(self.0)
    }
}

impl Clock for WallClock {
    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

/// Something to time, in the three parts that the loop tells apart.
pub trait Steps {
    type Input;

    /// Waits for the next host input. `None` ends the loop.
    fn next_input(&mut self) -> Result<Option<(Self::Input, Work)>>;

    /// Called off the clock, before the first of the steps that share a wait.
    fn announce(&mut self, _number: u64) -> Result<()> {
        Ok(())
    }

    /// Hands the input to the device, and keeps the outputs alive until [`Steps::wait`].
    fn launch(&mut self, input: Self::Input) -> Result<()>;

    /// Reads a value back from the device. Gives the mean loss since the last wait, if there is one.
    fn wait(&mut self) -> Result<Option<f64>>;

    /// The means since the last wait, if the loss has several terms. Called off the clock.
    fn loss_terms(&mut self) -> Result<LossTerms> {
        Ok(Vec::new())
    }

    /// Called off the clock, after each wait.
    fn report(&mut self, sample: &StepSample) -> Result<()>;
}

/// When the loop ends, if its input does not: at whichever bound comes first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    /// Steps that count in the figures.
    pub steps: Option<u64>,
    /// Their time, with the wait for data.
    pub time: Option<Duration>,
}

impl Bounds {
    fn reached(&self, steps: u64, time: Duration) -> bool {
        self.steps.is_some_and(|limit| steps >= limit)
            || self.time.is_some_and(|limit| steps > 0 && time >= limit)
    }
}

/// Runs `steps` within `bounds`, and enters each in `meter`.
pub fn time_steps(
    clock: &impl Clock,
    bounds: Bounds,
    meter: &mut Meter,
    steps: &mut impl Steps,
) -> Result<()> {
    // The steps that were launched and not yet waited for.
    let mut queued = StepSample::default();
    while !bounds.reached(
        meter.steps() + queued.steps,
        meter.wall_time() + queued.time,
    ) {
        let asked = clock.now();
        let Some((input, work)) = steps.next_input()? else {
            break;
        };
        let waited = clock.now() - asked;
        let cold = meter.is_cold(&work);
        if queued.steps > 0 {
            // The device worked on through this wait, so leaving it out would flatter the device.
            queued.time += waited;
            if cold {
                settle(clock.now(), clock, &mut queued, meter, steps)?;
            }
        } else {
            queued.wait = waited;
        }
        if queued.steps == 0 {
            steps.announce(meter.last_number() + 1)?;
        }
        let launched = clock.now();
        if queued.steps == 0 {
            queued.started = launched;
        }
        queued.cold = cold;
        queued.steps += 1;
        queued.work.add(&work);
        steps.launch(input)?;
        if cold || !meter.is_pipelined() || queued.steps == PIPELINE_DEPTH {
            settle(launched, clock, &mut queued, meter, steps)?;
        } else {
            queued.time += clock.now() - launched;
        }
    }
    if queued.steps > 0 {
        settle(clock.now(), clock, &mut queued, meter, steps)?;
    }
    Ok(())
}

/// Waits for the queued steps, whose clock has been running again `since` then, and enters them.
fn settle(
    since: Duration,
    clock: &impl Clock,
    queued: &mut StepSample,
    meter: &mut Meter,
    steps: &mut impl Steps,
) -> Result<()> {
    let mut sample = std::mem::take(queued);
    sample.loss = steps.wait()?;
    sample.time += clock.now() - since;
    sample.loss_terms = steps.loss_terms()?;
    meter.enter(&mut sample);
    steps.report(&sample)?;
    match sample.loss {
        Some(loss) if !loss.is_finite() => Err(Error::new(
            ErrorKind::Diverged,
            format!(
                "the loss became {loss} at step {}; lower --learning-rate, or use --precision f32",
                sample.number
            ),
        )),
        _ => Ok(()),
    }
}
