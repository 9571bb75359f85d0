//! `--mode infer` for a model that answers token by token.

use super::{
    batch::Batch,
    exchange::{Traffic, measurement_of_ranks},
    parts::Parts,
    setup::Training,
    traits::{AnyObjective, Stream},
};
use crate::run::Run;
use burn::module::Module;
use burnmark_core::{
    Error, Result,
    timing::{Clock, Meter, StepSample, Steps, WallClock, Work},
};

/// Tells the harness that so many examples have each got a token.
pub type Tick<'a> = &'a mut dyn FnMut(usize);

impl Training {
    /// Times `generate` on the source's batches as `infer`, and each of its ticks as `token`.
    /// Gives the model, the last batch and its answer, for a check.
    pub fn time_generation<M: Module, T>(
        &self,
        parts: &Parts<M>,
        run: &mut Run,
        mut generate: impl FnMut(&M, &Batch, Tick) -> Result<T>,
    ) -> Result<(M, Batch, T)> {
        run.set_data(parts.source.data());
        let plan = self.plan(parts, run)?;
        let model = self.starting_model(parts.objective, &run.device().clone(), run)?;
        if run.serving().is_some() {
            let whole = plan.first_batch(parts.source, &model)?;
            let sizes = run.served_sizes(whole.rows());
            let batches = Vec::from_iter(
                sizes
                    .iter()
                    .map(|&size| whole.select(&Vec::from_iter(0..size))),
            );
            run.serve(&sizes, &mut |index| {
                generate(&model, &batches[index], &mut |_| ()).map(drop)
            })?;
            let answer = generate(&model, &whole, &mut |_| ())?;
            return Ok((model, whole, answer));
        }
        let mut steps = Generating {
            objective: parts.objective,
            model: &model,
            stream: plan.endless(parts.source),
            generate,
            clock: run.recorder.clock,
            ticks: Vec::new(),
            tokens: Meter::new("token", "tokens"),
            last: None,
        };
        let mut meter = run.timer.meter("infer", &run.unit);
        (run.timer).time_within_bounds(run.recorder, &mut meter, &mut steps)?;
        let counts = run.timer.counts(&mut steps)?;
        let rows = run.timer.profile(meter.name(), &mut steps)?;
        let whole = measurement_of_ranks(&meter, counts, Traffic::default(), &run.timer.ranks)?;
        let record = &mut run.recorder.record;
        record.operator_profile.extend(rows);
        record
            .measurements
            .extend([whole, steps.tokens.measurement()]);
        let (batch, answer) = steps
            .last
            .take()
            .ok_or_else(|| Error::internal("no step ran"))?;
        drop(steps);
        Ok((model, batch, answer))
    }
}

struct Generating<'a, M: Module, F, T> {
    objective: AnyObjective<'a, M, Batch>,
    model: &'a M,
    stream: Stream<'a, M, Vec<Batch>>,
    generate: F,
    clock: WallClock,
    /// Of the steps that are not yet known to be warm.
    ticks: Vec<StepSample>,
    tokens: Meter,
    last: Option<(Batch, T)>,
}

impl<M: Module, T, F: FnMut(&M, &Batch, Tick) -> Result<T>> Steps for Generating<'_, M, F, T> {
    type Input = Batch;

    fn next_input(&mut self) -> Result<Option<(Batch, Work)>> {
        let batch = (self.stream)(self.model)
            .transpose()?
            .map(|mut it| it.swap_remove(0));
        Ok(batch.map(|batch| (batch.clone(), self.objective.work(&batch))))
    }

    fn launch(&mut self, batch: Batch) -> Result<()> {
        let mut started = self.clock.now();
        let mut tick = |examples: usize| {
            let now = self.clock.now();
            self.ticks.push(StepSample {
                steps: 1,
                started,
                time: now - started,
                work: Work::new(examples as u64, []),
                ..StepSample::default()
            });
            started = now;
        };
        let answer = (self.generate)(self.model, &batch, &mut tick)?;
        self.last = Some((batch, answer));
        Ok(())
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        Ok(None)
    }

    fn report(&mut self, sample: &StepSample) -> Result<()> {
        for mut tick in self.ticks.drain(..).filter(|_| !sample.cold) {
            self.tokens.enter(&mut tick);
        }
        Ok(())
    }
}
