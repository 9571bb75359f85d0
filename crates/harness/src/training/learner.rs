//! One update: forward and backward over its batches, then the optimizer.

use super::{
    Compression, Workload,
    exchange::{Contribution, Exchange},
    phases::Phases,
    plan::Plan,
};
use burn::tensor::Tensor;
use burnmark_core::{
    Error, ErrorKind, Result,
    random::Seed,
    timing::{LossTerms, StepSample, Steps, Work},
};
use burnmark_ops::{
    Ops, Precision,
    optimizer::Optimizer,
    parameters::{self, Gradients, device_failure},
};
use serde::{Deserialize, Serialize};
use std::time::Instant;

/// The backward pass costs twice the forward one, nominally.
const TRAINING_FLOPS_FACTOR: f64 = 3.0;

/// Keeps small f16 gradients from vanishing, by the rules and constants of PyTorch's `GradScaler`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct LossScale {
    factor: f32,
    updates_since_overflow: u32,
}

impl LossScale {
    const GROWTH_INTERVAL: u32 = 2000;

    pub fn for_precision(precision: Precision) -> Option<Self> {
        (precision == Precision::F16).then_some(Self {
            factor: 65536.0,
            updates_since_overflow: 0,
        })
    }

    /// The true gradients, or `None` if they overflowed and the update is to be skipped.
    pub fn unscale(
        scale: &mut Option<Self>,
        gradients: Gradients,
        ops: &Ops,
    ) -> Result<Option<Gradients>> {
        let Some(scale) = scale else {
            return Ok(Some(gradients));
        };
        let gradients = gradients.scaled(scale.factor.recip());
        if parameters::read(gradients.norm(ops))?[0].is_finite() {
            scale.updates_since_overflow += 1;
            if scale
                .updates_since_overflow
                .is_multiple_of(Self::GROWTH_INTERVAL)
            {
                scale.factor *= 2.0;
            }
            return Ok(Some(gradients));
        }
        (scale.factor, scale.updates_since_overflow) = (scale.factor / 2.0, 0);
        if scale.factor < 1e-6 {
            let message = "the f16 gradients overflow at every scale; use --precision bf16 or f32";
            return Err(Error::new(ErrorKind::Diverged, message));
        }
        Ok(None)
    }
}

/// The gradients of the mean loss over `batches`, times the scale's factor, and that mean.
/// Each batch runs with the operators that `ops_for` gives for its index, and adds its share of a
/// loss with several terms to `terms`.
pub(super) fn differentiate<W: Workload>(
    workload: &W,
    model: &W::Model,
    batches: &[W::Batch],
    scale: Option<LossScale>,
    ops_for: impl Fn(u64) -> Ops,
    phases: &mut Phases,
    terms: &mut Vec<(&'static str, Tensor<1>)>,
) -> Result<(Gradients, Tensor<1>)> {
    let sizes: Vec<_> = batches
        .iter()
        .map(|batch| workload.work(batch).units as f32)
        .collect();
    let total: f32 = sizes.iter().sum();
    let (mut gradients, mut losses) = (Gradients::default(), Vec::new());
    for (index, (batch, size)) in batches.iter().zip(sizes).enumerate() {
        let ops = ops_for(index as u64);
        let input = workload.upload(batch, &ops.device().clone().autodiff());
        phases.end("upload")?;
        let outputs = workload.forward(model, &input, &ops);
        phases.end("forward")?;
        let mut own = workload.loss_terms(outputs, &input, &ops);
        if batches.len() > 1 {
            own.iter_mut()
                .for_each(|(_, term)| *term = term.clone() * (size / total));
        }
        let loss = own[0].1.clone();
        if own.len() > 1 {
            terms.extend(own.into_iter().map(|(name, term)| (name, term.inner())));
        }
        losses.push(loss.clone().inner());
        phases.end("loss")?;
        let scaled = scale.map_or(loss.clone(), |scale| loss * scale.factor);
        gradients.add(Gradients::of(&scaled, model));
        phases.end("backward")?;
    }
    let loss = losses.into_iter().reduce(|sum, loss| sum + loss);
    Ok((gradients, loss.expect("an update has a batch")))
}

/// A model in training. It is all that a checkpoint needs to hold.
pub(super) struct Learner<M> {
    /// Empty only inside an update, where the optimizer must own it to work in place.
    model: Option<M>,
    pub optimizer: Optimizer,
    pub loss_scale: Option<LossScale>,
    /// Updates done, with any that loss scaling skipped.
    pub updates: u64,
    pub exchange: Exchange,
}

impl<M> Learner<M> {
    pub fn new(model: M, optimizer: Optimizer, ops: &Ops) -> Self {
        Self {
            model: Some(model),
            optimizer,
            loss_scale: LossScale::for_precision(ops.precision()),
            updates: 0,
            exchange: Exchange::new(Compression::None),
        }
    }

    #[must_use]
    pub fn compressing(self, compression: Compression) -> Self {
        Self {
            exchange: Exchange::new(compression),
            ..self
        }
    }

    /// Turns this rank's gradients and loss, if it had examples, into those of all ranks.
    fn average(
        &mut self,
        own: Option<(Gradients, Tensor<1>)>,
        examples: u64,
        ops: &Ops,
        phases: &mut Phases,
    ) -> Result<(Gradients, Tensor<1>)> {
        // The backward pass may still be running, and is no part of the communication.
        ops.device().sync().map_err(device_failure)?;
        let began = Instant::now();
        let (gradients, loss) = match own {
            Some((gradients, loss)) => (gradients.to_host()?, parameters::read(loss)?[0]),
            None => Default::default(),
        };
        let loss_scale = self.loss_scale.map_or(1.0, |scale| scale.factor);
        let own = Contribution {
            examples,
            loss,
            gradients,
            loss_scale,
        };
        let (gradients, loss) = self.exchange.average(own, began, phases)?;
        let gradients = Gradients::from_host(gradients, ops.device());
        phases.end("communication")?;
        Ok((gradients, Tensor::from_floats([loss], ops.device())))
    }

    pub fn model(&self) -> &M {
        self.model.as_ref().expect("no update is under way")
    }
}

/// A learner's updates, as the timing loop sees them.
pub(super) struct Updates<'a, W: Workload, I> {
    pub workload: &'a W,
    pub learner: &'a mut Learner<W::Model>,
    pub plan: &'a Plan,
    pub ops: &'a Ops,
    /// `None` turns dropout off.
    pub dropout: Option<Seed>,
    pub phases: &'a mut Phases,
    pub batches: I,
    pub kept: &'a mut Kept<W::Batch>,
}

/// What outlives a step.
pub(super) struct Kept<B> {
    losses: Vec<Tensor<1>>,
    /// This rank's, and the number of steps that they add up over.
    terms: (Vec<(&'static str, Tensor<1>)>, u32),
    /// Freed off the clock.
    spent: Vec<B>,
    pub largest: Largest<B>,
}

impl<B> Default for Kept<B> {
    fn default() -> Self {
        Self {
            losses: Vec::new(),
            terms: Default::default(),
            spent: Vec::new(),
            largest: Largest(None),
        }
    }
}

/// The batch with the most work so far, which has the timed shape that the check uses.
pub(super) struct Largest<B>(pub Option<B>);

impl<B> Largest<B> {
    pub fn consider(&mut self, workload: &impl Workload<Batch = B>, batch: B) {
        let flops = |batch| workload.work(batch).flops;
        if self
            .0
            .as_ref()
            .is_none_or(|largest| flops(&batch) > flops(largest))
        {
            self.0 = Some(batch);
        }
    }
}

/// The work of one update.
pub(super) fn training_work<W: Workload>(workload: &W, batches: &[W::Batch]) -> Work {
    let mut total = Work::default();
    for work in batches.iter().map(|batch| workload.work(batch)) {
        total.add(&work);
        total.shape.extend(work.shape);
    }
    total.flops *= TRAINING_FLOPS_FACTOR;
    total
}

impl<W: Workload, I: Iterator<Item = Result<Vec<W::Batch>>>> Steps for Updates<'_, W, I> {
    type Input = Vec<W::Batch>;

    fn next_input(&mut self) -> Result<Option<(Self::Input, Work)>> {
        let batches = self.batches.next().transpose()?;
        Ok(batches.map(|batches| {
            let work = training_work(self.workload, &batches);
            (batches, work)
        }))
    }

    fn launch(&mut self, batches: Self::Input) -> Result<()> {
        self.phases.begin_step();
        let learner = &mut *self.learner;
        let seed = self.dropout.map(|seed| seed.at(learner.updates));
        let ops_for = |index| {
            seed.map_or_else(
                || self.ops.clone(),
                |seed| self.ops.with_dropout(seed.at(index)),
            )
        };
        let own = (!batches.is_empty()).then(|| {
            differentiate(
                self.workload,
                learner.model(),
                &batches,
                learner.loss_scale,
                ops_for,
                self.phases,
                &mut self.kept.terms.0,
            )
        });
        let (gradients, loss) = match own.transpose()? {
            Some(own) if !learner.exchange.is_needed() => own,
            own => {
                let examples = training_work(self.workload, &batches).units;
                learner.average(own, examples, self.ops, self.phases)?
            }
        };
        if let Some(gradients) = LossScale::unscale(&mut learner.loss_scale, gradients, self.ops)? {
            let rate = self.plan.rate(learner.updates);
            let model = learner.model.take();
            learner.model =
                model.map(|model| learner.optimizer.step(model, gradients, rate, self.ops));
        }
        learner.updates += 1;
        self.kept.losses.push(loss);
        self.kept.terms.1 += 1;
        self.kept.spent.extend(batches);
        self.phases.end("update")
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        let steps = self.kept.losses.len() as f64;
        let Some(sum) = self.kept.losses.drain(..).reduce(|sum, loss| sum + loss) else {
            return Ok(None);
        };
        let loss = parameters::read(sum)?[0];
        // The loss does not depend on the update, so reading it need not wait for that.
        self.ops.device().sync().map_err(device_failure)?;
        Ok(Some(f64::from(loss) / steps))
    }

    fn loss_terms(&mut self) -> Result<LossTerms> {
        let (terms, steps) = std::mem::take(&mut self.kept.terms);
        let mut means = std::collections::BTreeMap::new();
        for (name, term) in terms {
            *means.entry(name).or_default() +=
                f64::from(parameters::read(term)?[0]) / f64::from(steps);
        }
        Ok(means.into_iter().collect())
    }

    fn report(&mut self, sample: &StepSample) -> Result<()> {
        self.phases.settle(sample);
        self.learner.exchange.settle(sample);
        for batch in self.kept.spent.drain(..) {
            self.kept.largest.consider(self.workload, batch);
        }
        Ok(())
    }
}
