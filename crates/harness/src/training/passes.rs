//! Forward passes as the timing loop sees them: from the host's batch to the outputs on the host.

#[cfg(feature = "gpu")]
use super::replay::{OpsFor, Replayer, Results, Step};
use super::{
    batch::{HostBatch, Largest, Named},
    phases::Phases,
    pipeline::Stage,
    traits::{AnyObjective, Stream, stream, work_of},
};
use crate::{
    ranks::{Ranks, to_floats},
    run::Run,
};
use burn::module::Module;
use burnmark_core::{
    Result,
    timing::{StepSample, Steps, Work},
};
use burnmark_ops::{Ops, parameters};

/// Each of a model's outputs for one batch, row after row.
pub(super) type Values = Vec<Vec<f32>>;
/// Gets each batch and its outputs, off the clock.
pub(super) type Consumer<'a, B> = &'a mut dyn FnMut(&B, &[Vec<f32>]) -> Result<()>;

/// A step is a round of one batch for each rank in `sharers`. All of them read every batch and
/// receive every output, so that scoring sees each example once without knowing of ranks.
pub(super) struct Passes<'a, M: Module, B: HostBatch> {
    objective: AnyObjective<'a, M, B>,
    model: &'a M,
    ops: Ops,
    pins: bool,
    overlaps: bool,
    /// With the model's parameters.
    #[cfg(feature = "gpu")]
    replayer: Option<(Replayer<B>, u64)>,
    stream: Stream<'a, M, B>,
    sharers: Ranks,
    stage: Option<Stage<'a, M, B>>,
    consumer: Option<Consumer<'a, B>>,
    queued: Vec<Round<B>>,
    pub phases: Phases,
    pub largest: Largest<B>,
    /// Of what was consumed: this rank's examples times their loss, and all ranks' examples.
    loss_sum: f64,
    examples: f64,
}

struct Round<B: HostBatch> {
    batches: Vec<B>,
    /// `None` if the last round had no batch for this rank. A replay gives no input.
    own: Option<(Option<B::Input>, Named<2>)>,
    /// For each batch.
    values: Vec<Values>,
}

impl<'a, M: Module, B: HostBatch + 'a> Passes<'a, M, B> {
    pub fn new(
        objective: AnyObjective<'a, M, B>,
        model: &'a M,
        stream: Stream<'a, M, B>,
        run: &Run,
    ) -> Self {
        let ops = run.ops().keeping_weights_of(model);
        Self {
            objective,
            model,
            #[cfg(feature = "gpu")]
            ops: ops.for_fixed(model),
            #[cfg(not(feature = "gpu"))]
            ops,
            pins: run.pins_batches(),
            overlaps: run.overlaps_uploads(),
            #[cfg(feature = "gpu")]
            replayer: None,
            stream,
            sharers: Ranks::alone(),
            stage: None,
            consumer: None,
            queued: Vec::new(),
            phases: Phases::where_free(run.recorder.clock, run.ops()),
            largest: Largest(None),
            loss_sum: 0.0,
            examples: 0.0,
        }
    }

    pub fn scored_by(self, consumer: Consumer<'a, B>, ranks: &Ranks) -> Self {
        Self {
            consumer: Some(consumer),
            sharers: ranks.sharers(),
            stage: Stage::of(self.objective, ranks),
            ..self
        }
    }

    pub fn mean_loss(&self) -> Result<f64> {
        // JSON has no NaN.
        let sums = self.sharers.gather(&self.loss_sum.to_bits())?;
        Ok(sums.into_iter().map(f64::from_bits).sum::<f64>() / self.examples)
    }

    /// Serves the first so many examples of `whole`, which is then the largest batch.
    pub fn serve(&mut self, whole: &B, run: &mut Run) -> Result<()> {
        let sizes = run.served_sizes(self.objective.work(whole).units as usize);
        let batches = Vec::from_iter(
            sizes
                .iter()
                .map(|&size| whole.select(&Vec::from_iter(0..size))),
        );
        self.phases = Phases::off();
        run.serve(&sizes, &mut |index| {
            self.launch(vec![batches[index].clone()])?;
            self.wait()?;
            self.report(&StepSample::default())
        })
    }

    /// Turns these into endless passes over the largest batch so far, which nobody consumes.
    pub fn repeat_largest(&mut self) -> Option<B> {
        let largest = self.largest.get()?.clone();
        self.stream = stream(std::iter::repeat(Ok(largest.clone())));
        (self.consumer, self.sharers, self.phases) = (None, Ranks::alone(), Phases::off());
        Some(largest)
    }
}

impl<M: Module, B: HostBatch> Passes<'_, M, B> {
    fn pass(&mut self, batch: &B) -> Result<(Option<B::Input>, Named<2>)> {
        #[cfg(feature = "gpu")]
        if !self.phases.is_on() {
            let batches = std::slice::from_ref(batch);
            let replayed = self.with_replayer(|it, step| it.replay(step, batches, None))?;
            if let Some(Results { named, .. }) = replayed {
                let output = |(name, it)| (name, burn::Tensor::from_dispatch(it));
                return Ok((None, Named(named.into_iter().map(output).collect())));
            }
        }
        let input = match self.overlaps {
            true => batch.upload_aside(self.ops.device()),
            false => batch.upload(self.ops.device()),
        };
        self.phases.end("upload")?;
        let outputs = match &self.stage {
            Some(stage) => stage.outputs(self.model, &input, &self.ops)?,
            None => self.objective.forward(self.model, &input, &self.ops),
        };
        self.phases.end("forward")?;
        Ok((Some(input), outputs))
    }
}

#[cfg(feature = "gpu")]
impl<M: Module, B: HostBatch> Passes<'_, M, B> {
    /// Unless they are pipelined, since a replay overwrites the outputs of the one before.
    pub fn allow_replays(&mut self, run: &Run) {
        let replayer = || (Replayer::new(run), parameters::count(self.model));
        self.replayer = (!run.timer.pipelined).then(replayer);
    }

    pub fn check_replays(&mut self, run: &mut Run) -> Result<()> {
        self.with_replayer(|replayer, step| replayer.check(step, run))
    }

    fn with_replayer<T: Default>(
        &mut self,
        work: impl FnOnce(&mut Replayer<B>, &mut Step<B>) -> Result<T>,
    ) -> Result<T> {
        let Some((replayer, parameters)) = &mut self.replayer else {
            return Ok(T::default());
        };
        let mut passes = |_: &[B], inputs: &[B::Input], ops_for: OpsFor| {
            let Named(outputs) = self.objective.forward(self.model, &inputs[0], &ops_for(0));
            let outputs = outputs
                .into_iter()
                .map(|(name, it)| (name, it.into_dispatch()));
            Ok(Results {
                named: outputs.collect(),
                ..Results::default()
            })
        };
        let mut step = Step {
            ops: &self.ops,
            trains: false,
            parameters: *parameters,
            passes: &mut passes,
        };
        work(replayer, &mut step)
    }
}

impl<M: Module, B: HostBatch> Steps for Passes<'_, M, B> {
    type Input = Vec<B>;

    fn next_input(&mut self) -> Result<Option<(Vec<B>, Work)>> {
        let round = (0..self.sharers.count).map_while(|_| (self.stream)(self.model));
        let mut batches = round.collect::<Result<Vec<_>>>()?;
        let own = batches.get_mut(self.sharers.index..=self.sharers.index);
        let own = own.unwrap_or_default();
        if self.pins {
            own.iter_mut().for_each(|it| it.stage(self.ops.device()));
        }
        let work = work_of(self.objective, own, false);
        Ok((!batches.is_empty()).then_some((batches, work)))
    }

    fn launch(&mut self, batches: Vec<B>) -> Result<()> {
        self.phases.begin_step();
        let own = batches.get(self.sharers.index);
        let own = own.map(|batch| self.pass(batch)).transpose()?;
        let values = Vec::new();
        self.queued.push(Round {
            batches,
            own,
            values,
        });
        Ok(())
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        for round in &mut self.queued {
            let outputs = round.own.iter().flat_map(|(_, outputs)| &outputs.0);
            let values = outputs.map(|(_, tensor)| parameters::read(tensor.clone()));
            round.values = of_all(&self.sharers, values.collect::<Result<_>>()?)?;
        }
        Ok(None)
    }

    fn report(&mut self, sample: &StepSample) -> Result<()> {
        self.phases.settle(sample);
        for Round {
            batches,
            own,
            values,
        } in self.queued.drain(..)
        {
            if let Some((Some(input), outputs)) = own.filter(|_| self.consumer.is_some()) {
                let loss = self.objective.loss(outputs, &input, &self.ops).first();
                let size = self.objective.weight(&batches[self.sharers.index]) as f64;
                self.loss_sum += size * f64::from(parameters::read(loss)?[0]);
            }
            for (batch, values) in batches.into_iter().zip(values) {
                let work = self.objective.work(&batch);
                if let Some(consume) = &mut self.consumer {
                    consume(&batch, &values)?;
                    self.examples += self.objective.weight(&batch) as f64;
                }
                self.largest.consider(work.flops, batch);
            }
        }
        Ok(())
    }
}

/// Every rank's values, in order.
fn of_all(ranks: &Ranks, own: Values) -> Result<Vec<Values>> {
    if !ranks.are_several() {
        return Ok(vec![own]);
    }
    let lengths = ranks.gather(&Vec::from_iter(own.iter().map(Vec::len)))?;
    let joined = ranks.gather_bytes(bytemuck::cast_slice(&own.concat()))?;
    let split = |(lengths, bytes): (Vec<usize>, Vec<u8>)| {
        let mut values = to_floats(&bytes).into_iter();
        Vec::from_iter(lengths.iter().map(|&it| values.by_ref().take(it).collect()))
    };
    Ok(lengths.into_iter().zip(joined).map(split).collect())
}
