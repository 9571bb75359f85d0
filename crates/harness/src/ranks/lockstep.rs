//! Keeps the ranks' timing loops on the same step.

use super::meetings::Ranks;
use burnmark_core::{
    Error, Result,
    timing::{Bounds, Clock, LossTerms, Meter, StepSample, Steps, Work, time_steps},
};
use serde::{Deserialize, Serialize};

/// A rank's next step; the ranks agree on each before it starts.
#[derive(Serialize, Deserialize)]
struct Intent {
    units: u64,
    flops: f64,
    counts: Vec<(String, u64)>,
    shape: Vec<usize>,
}

/// Steps whose work is that of all ranks together. Within bounds, their `wait` and `report` must not meet.
pub(crate) struct Lockstep<'a, S> {
    ranks: &'a Ranks,
    steps: &'a mut S,
    ended: bool,
}

impl<'a, S: Steps> Lockstep<'a, S> {
    /// [`time_steps`] on every rank. Clocks differ, so rank 0 alone watches the bounds.
    pub fn time(
        ranks: &'a Ranks,
        clock: &impl Clock,
        bounds: Bounds,
        meter: &mut Meter,
        steps: &'a mut S,
    ) -> Result<()> {
        if !ranks.are_several() {
            return time_steps(clock, bounds, meter, steps);
        }
        let bounds = if ranks.is_first() {
            bounds
        } else {
            Bounds::default()
        };
        let mut lockstep = Self {
            ranks,
            steps,
            ended: false,
        };
        time_steps(clock, bounds, meter, &mut lockstep)?;
        if !lockstep.ended {
            ranks.gather(&None::<Intent>)?;
        }
        Ok(())
    }
}

impl<S: Steps> Steps for Lockstep<'_, S> {
    type Input = S::Input;

    fn next_input(&mut self) -> Result<Option<(S::Input, Work)>> {
        let next = self.steps.next_input()?;
        let intents = self.ranks.gather(&next.as_ref().map(|(_, work)| {
            Intent {
                units: work.units,
                flops: work.flops,
                counts: work
                    .counts
                    .iter()
                    .map(|&(name, count)| (name.into(), count))
                    .collect(),
                shape: work.shape.clone(),
            }
        }))?;
        if intents[0].is_none() {
            self.ended = true;
            return Ok(None);
        }
        let (Some((input, own)), Some(intents)) =
            (next, intents.into_iter().collect::<Option<Vec<_>>>())
        else {
            return Err(Error::usage(
                "a rank ran out of data before rank 0; give every host the same --data",
            ));
        };
        if self.ranks.is_pipeline {
            return Ok(Some((input, own)));
        }
        let total_of = |name: &str| {
            let counts = intents.iter().flat_map(|intent| &intent.counts);
            counts
                .filter(|count| count.0 == name)
                .map(|count| count.1)
                .sum()
        };
        let total = Work {
            units: intents.iter().map(|intent| intent.units).sum(),
            flops: intents.iter().map(|intent| intent.flops).sum(),
            counts: own
                .counts
                .iter()
                .map(|&(name, _)| (name, total_of(name)))
                .collect(),
            // A step in which one rank compiles is cold for all.
            shape: intents
                .iter()
                .flat_map(|intent| &intent.shape)
                .copied()
                .collect(),
        };
        Ok(Some((input, total)))
    }

    fn announce(&mut self, number: u64) -> Result<()> {
        self.steps.announce(number)
    }

    fn launch(&mut self, input: S::Input) -> Result<()> {
        self.steps.launch(input)
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        self.steps.wait()
    }

    fn loss_terms(&mut self) -> Result<LossTerms> {
        self.steps.loss_terms()
    }

    fn report(&mut self, sample: &StepSample) -> Result<()> {
        self.steps.report(sample)
    }
}
