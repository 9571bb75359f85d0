//! A stage's passes. In training it alternates one forward pass with one backward pass (Narayanan
//! et al., arXiv:2104.04473), so it holds the activations of at most as many batches as there are stages.

use super::{Stage, decoded, encoded};
use crate::training::{
    batch::{HostBatch, Named},
    phases::Phases,
};
use burn::{
    module::Module,
    tensor::{DType, Device, Tensor, TensorData},
};
use burnmark_core::Result;
use burnmark_ops::{
    Ops,
    parameters::{self, Gradients},
};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// What a stage has of one update.
#[derive(Default)]
pub(in crate::training) struct Passed {
    pub gradients: Gradients,
    /// The mean loss, which only the last stage knows.
    pub loss: f32,
    /// Spent in exchanges with its neighbours, which is mostly waiting for them.
    pub idle: Duration,
    pub sent_bytes: u64,
}

fn sendable(tensor: Tensor<4>) -> Result<Vec<u8>> {
    let shape = tensor.dims();
    Ok(encoded(&TensorData::new(
        parameters::read(tensor.inner())?,
        shape,
    )))
}

fn received(bytes: &[u8], device: &Device) -> Tensor<4> {
    Tensor::from_data(decoded(bytes), (device, DType::F32))
}

impl<M: Module, B: HostBatch> Stage<'_, M, B> {
    fn previous(&self) -> Option<usize> {
        self.ranks.index.checked_sub(1)
    }

    fn next(&self) -> Option<usize> {
        Some(self.ranks.index + 1).filter(|&next| next < self.ranks.count)
    }

    /// The model's outputs, on every rank.
    pub fn outputs(&self, model: &M, input: &B::Input, ops: &Ops) -> Result<Named<2>> {
        let incoming = self
            .previous()
            .map(|rank| received(&self.ranks.swap(rank, None, true), ops.device()));
        let mut own =
            sendable(
                self.blocks
                    .forward_blocks(model, self.own.clone(), incoming, input, ops),
            )?;
        if let Some(rank) = self.next() {
            self.ranks
                .swap(rank, Some(&std::mem::take(&mut own)), false);
        }
        let outputs = self.ranks.broadcast(self.ranks.count - 1, &own)?;
        Ok(received(&outputs, ops.device()).flatten::<2>(1, 3).into())
    }

    /// The gradients of this stage's weights for the mean loss over `batches`.
    pub fn differentiate(
        &self,
        model: &M,
        batches: &[B],
        ops_for: impl Fn(u64) -> Ops,
        phases: &mut Phases,
    ) -> Result<Passed> {
        let mut passed = Passed::default();
        // Sending and receiving at once, since two neighbours may both have something to send.
        let swap = |passed: &mut Passed,
                    phases: &mut Phases,
                    peer: Option<usize>,
                    bytes: Option<Vec<u8>>,
                    receives: bool| {
            let (Some(peer), began) = (peer, Instant::now()) else {
                return Ok(None);
            };
            let answer = self.ranks.swap(peer, bytes.as_deref(), receives);
            passed.idle += began.elapsed();
            passed.sent_bytes += bytes.map_or(0, |it| it.len() as u64);
            phases
                .end("wait for ranks")
                .map(|()| receives.then_some(answer))
        };
        let (count, whole) = (
            batches.len(),
            batches
                .iter()
                .map(|it| self.objective.weight(it))
                .sum::<u64>(),
        );
        let ahead = (self.ranks.count - 1 - self.ranks.index).min(count);
        let (mut in_flight, mut to_previous) = (VecDeque::new(), None);
        for turn in 0..count + ahead {
            let bytes = swap(
                &mut passed,
                phases,
                self.previous(),
                to_previous.take(),
                turn < count,
            )?;
            let mut to_next = None;
            if let Some(batch) = batches.get(turn) {
                let ops = ops_for(turn as u64);
                let device = ops.device().clone().autodiff();
                let (input, incoming) = (
                    batch.upload(&device),
                    bytes.map(|it| received(&it, &device).require_grad()),
                );
                let mut output = self
                    .blocks
                    .forward_blocks(model, self.own.clone(), incoming.clone(), &input, &ops)
                    .cast(DType::F32);
                if self.next().is_some() {
                    to_next = Some(sendable(output.clone())?);
                } else {
                    let loss = self
                        .objective
                        .loss(output.flatten::<2>(1, 3).into(), &input, &ops)
                        .first();
                    output =
                        (loss * (self.objective.weight(batch) as f64 / whole as f64)).unsqueeze();
                    passed.loss += parameters::read(output.clone().inner())?[0];
                }
                in_flight.push_back((incoming, output));
                phases.end("forward")?;
            }
            let bytes = swap(&mut passed, phases, self.next(), to_next, turn >= ahead)?;
            if let Some((incoming, output)) = in_flight.pop_front_if(|_| turn >= ahead) {
                // The gradient of this product's sum is the one that the next stage sent.
                let root = bytes.iter().fold(output.clone(), |it, bytes| {
                    it * received(bytes, &output.device())
                });
                let (gradients, to_incoming) =
                    Gradients::of_with(&root.sum(), model, incoming.as_ref());
                passed.gradients.add(gradients);
                to_previous = to_incoming.map(sendable).transpose()?;
                phases.end("backward")?;
            }
        }
        swap(&mut passed, phases, self.previous(), to_previous, false)?;
        Ok(passed)
    }
}
