//! One update: forward and backward over its batches, the exchange between ranks, the optimizer.

use super::{
    batch::{HostBatch, Named},
    compression::Compression,
    exchange::{Contribution, Exchange},
    phases::Phases,
    pipeline::Stage,
    traits::{AnyObjective, Objective},
};
use crate::run::Run;
use burn::{module::Module, tensor::Tensor};
use burnmark_core::{Error, ErrorKind, Result, random::Seed};
use burnmark_ops::{
    Ops, Precision,
    optimizer::{Optimizer, OptimizerConfig},
    parameters::{self, Gradients},
};
use serde::{Deserialize, Serialize};
use std::{borrow::Borrow, time::Instant};

/// Keeps small f16 gradients from vanishing, by the rules and constants of PyTorch's `GradScaler`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct LossScale {
    pub factor: f32,
    pub updates_since_overflow: u32,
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
        scale.usable().map(|_| None)
    }

    pub fn usable(self) -> Result<Self> {
        if self.factor < 1e-6 {
            let message = "the f16 gradients overflow at every scale; use --precision bf16 or f32";
            return Err(Error::new(ErrorKind::Diverged, message));
        }
        Ok(self)
    }
}

/// An update's mean loss, on the device.
pub struct Loss {
    pub total: Tensor<1>,
    /// Where it has several terms: each batch's share of each, on this rank.
    pub terms: Named<1>,
}

/// The gradients of the mean loss over `batches`, times the scale's factor, and that loss.
/// Each batch runs with the operators that `ops_for` gives for its index.
pub(super) fn differentiate<M: Module, B: HostBatch>(
    objective: AnyObjective<M, B>,
    model: &M,
    batches: &[B],
    scale: Option<LossScale>,
    ops_for: impl Fn(u64) -> Ops,
    phases: &mut Phases,
) -> Result<(Gradients, Loss)> {
    let upload = |index: usize, ops: &Ops| batches[index].upload(&ops.device().clone().autodiff());
    let scaled = |loss: Tensor<1>| scale.map_or(loss.clone(), |scale| loss * scale.factor);
    differentiate_inputs(objective, model, batches, upload, scaled, ops_for, phases)
}

/// [`differentiate`], with each batch's input and the scaling left to the caller.
pub(super) fn differentiate_inputs<M: Module, B: HostBatch, I: Borrow<B::Input>>(
    objective: AnyObjective<M, B>,
    model: &M,
    batches: &[B],
    input_for: impl Fn(usize, &Ops) -> I,
    scaled: impl Fn(Tensor<1>) -> Tensor<1>,
    ops_for: impl Fn(u64) -> Ops,
    phases: &mut Phases,
) -> Result<(Gradients, Loss)> {
    let sizes = Vec::from_iter(batches.iter().map(|it| objective.weight(it) as f32));
    let total: f32 = sizes.iter().sum();
    let (mut gradients, mut losses, mut terms) = (Gradients::default(), Vec::new(), Vec::new());
    for (index, size) in sizes.into_iter().enumerate() {
        let ops = ops_for(index as u64);
        let input = input_for(index, &ops);
        let input = input.borrow();
        phases.end("upload")?;
        let outputs = objective.forward(model, input, &ops);
        phases.end("forward")?;
        let Named(mut own) = objective.loss(outputs, input, &ops);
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
        gradients.add(Gradients::of(&scaled(loss), model));
        phases.end("backward")?;
    }
    let total = losses.into_iter().reduce(|sum, loss| sum + loss);
    let (total, terms) = (total.expect("an update has a batch"), Named(terms));
    Ok((gradients, Loss { total, terms }))
}

/// The operators for each of an update's batches.
fn dropping(ops: &Ops, seed: Option<Seed>) -> impl Fn(u64) -> Ops {
    move |index| seed.map_or_else(|| ops.clone(), |it| ops.with_dropout(it.at(index)))
}

/// A model in training, with all that a checkpoint holds of it.
pub struct Learner<M> {
    /// Empty only inside an update, where the optimizer must own it to work in place.
    pub(super) model: Option<M>,
    pub(super) optimizer: Optimizer,
    pub(super) loss_scale: Option<LossScale>,
    /// Updates done, with any that loss scaling skipped.
    pub(super) updates: u64,
    pub(super) exchange: Exchange,
    /// `None` turns dropout off.
    pub(super) dropout: Option<Seed>,
    pub(super) phases: Phases,
    pub(super) ops: Ops,
    /// Whether an upload may overlap the step before it.
    overlaps: bool,
}

impl<M: Module> Learner<M> {
    /// `model` is on the run's device, with autodiff.
    pub fn new(model: M, optimizer: OptimizerConfig, compression: Compression, run: &Run) -> Self {
        let (ops, ranks) = (run.ops().clone(), &run.timer.ranks);
        let dropout = run.seed().named("dropout");
        Self {
            model: Some(model),
            optimizer: Optimizer::new(optimizer),
            loss_scale: LossScale::for_precision(ops.precision()),
            updates: 0,
            exchange: Exchange::new(compression, ranks.clone()),
            dropout: Some(match ranks.index {
                0 => dropout,
                rank => dropout.named("rank").at(rank as u64),
            }),
            phases: Phases::where_free(run.recorder.clock, &ops),
            ops,
            overlaps: run.overlaps_uploads(),
        }
    }

    pub fn model(&self) -> &M {
        self.model.as_ref().expect("no update is under way")
    }

    /// Takes one step on the mean loss of all ranks' batches, of which this rank may have none.
    pub fn update<B: HostBatch>(
        &mut self,
        objective: &dyn Objective<B, Model = M>,
        batches: &[B],
        rate: f64,
    ) -> Result<Loss> {
        self.phases.begin_step();
        if let Some(stage) = Stage::of(objective, &self.exchange.ranks) {
            return self.update_stage(&stage, batches, rate);
        }
        let (gradients, loss) = self.gradients(objective, batches, None)?;
        if let Some(gradients) = gradients {
            let step = |model| self.optimizer.step(model, gradients, rate, &self.ops);
            self.model = self.model.take().map(step);
        }
        self.end_update()?;
        Ok(loss)
    }

    fn update_stage<B: HostBatch>(
        &mut self,
        stage: &Stage<M, B>,
        batches: &[B],
        rate: f64,
    ) -> Result<Loss> {
        let (model, ops) = (
            self.model.as_ref().expect("no update is under way"),
            &self.ops,
        );
        let ops_for = dropping(ops, self.dropout_seed());
        let passed = stage.differentiate(model, batches, ops_for, &mut self.phases)?;
        let (own, began) = (
            self.optimizer
                .squares_to_clip(&passed.gradients, ops)?
                .unwrap_or(0.0),
            Instant::now(),
        );
        // JSON has no NaN.
        let all = (self.exchange.ranks).gather(&[own, passed.loss.into()].map(f64::to_bits))?;
        let [squares, loss] =
            [0, 1].map(|at| all.iter().map(|it| f64::from_bits(it[at])).sum::<f64>());
        self.exchange
            .note(passed.idle + began.elapsed(), passed.sent_bytes);
        self.phases.end("wait for ranks")?;
        let share = if squares > 0.0 {
            (own / squares).sqrt()
        } else {
            1.0
        };
        let step = |model| (self.optimizer).step_part(model, passed.gradients, rate, share, ops);
        self.model = self.model.take().map(step);
        let total = Tensor::from_floats([loss as f32], ops.device());
        self.end_update().map(|()| Loss {
            total,
            terms: Named(Vec::new()),
        })
    }

    pub(super) fn dropout_seed(&self) -> Option<Seed> {
        self.dropout.map(|seed| seed.at(self.updates))
    }

    /// The gradients are `None` if they overflowed. With a scale `on_device`, they stay multiplied by it.
    pub(super) fn gradients<B: HostBatch>(
        &mut self,
        objective: AnyObjective<M, B>,
        batches: &[B],
        on_device: Option<Tensor<1>>,
    ) -> Result<(Option<Gradients>, Loss)> {
        let (ops, overlaps) = (&self.ops, self.overlaps);
        let ops_for = dropping(ops, self.dropout_seed());
        let model = self.model.as_ref().expect("no update is under way");
        let device = ops.device().clone().autodiff();
        let upload = |index: usize, _: &Ops| match overlaps {
            true => batches[index].upload_aside(&device),
            false => batches[index].upload(&device),
        };
        let scaled = |loss: Tensor<1>| match (&on_device, self.loss_scale) {
            (Some(scale), _) => loss * scale.clone(),
            (None, Some(scale)) => loss * scale.factor,
            (None, None) => loss,
        };
        let phases = &mut self.phases;
        let own = (!batches.is_empty()).then(|| {
            differentiate_inputs(objective, model, batches, upload, scaled, ops_for, phases)
        });
        let (gradients, loss) = match own.transpose()? {
            Some(own) if !self.exchange.is_needed() => own,
            own => self.average(own, batches.iter().map(|it| objective.weight(it)).sum())?,
        };
        let gradients = match on_device {
            Some(_) => Some(gradients),
            None => LossScale::unscale(&mut self.loss_scale, gradients, &self.ops)?,
        };
        Ok((gradients, loss))
    }

    pub(super) fn end_update(&mut self) -> Result<()> {
        self.updates += 1;
        self.phases.end("update")
    }

    /// Turns this rank's gradients and loss, if it had examples, into those of all ranks.
    fn average(
        &mut self,
        own: Option<(Gradients, Loss)>,
        examples: u64,
    ) -> Result<(Gradients, Loss)> {
        let device = self.ops.device();
        // The backward pass may still be running, and is no part of the communication.
        parameters::sync(device)?;
        let began = Instant::now();
        let (gradients, loss, Named(terms)) = match own {
            Some((gradients, loss)) => (
                gradients.to_host()?,
                parameters::read(loss.total)?[0],
                loss.terms,
            ),
            None => (Default::default(), 0.0, Named(Vec::new())),
        };
        let own = Contribution {
            examples,
            loss,
            gradients,
            loss_scale: self.loss_scale.map_or(1.0, |scale| scale.factor),
        };
        let (gradients, loss) = self.exchange.average(own, began, &mut self.phases)?;
        let gradients = Gradients::from_host(gradients, device);
        self.phases.end("communication")?;
        let (total, terms) = (Tensor::from_floats([loss], device), Named(terms));
        Ok((gradients, Loss { total, terms }))
    }
}
