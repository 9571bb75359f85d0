//! Keeps the ranks' copies of a model the same, and shares its evaluation among them.

use super::{Workload, learner::Largest};
use crate::ranks::ranks;
use burn::{module::Module, tensor::Tensor};
use burnmark_core::{
    Error, Result,
    record::Record,
    timing::{StepSample, Steps, Work},
};
use burnmark_ops::{
    Ops,
    parameters::{self, floats},
};
use serde_json::json;
use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hasher},
};

/// Settings that may differ from host to host.
const LOCAL_SETTINGS: [&str; 4] = ["data", "device", "threads", "workers"];

/// Refuses to go on unless every rank has rank 0's settings, data and weights.
pub(super) fn require_agreement(model: &impl Module, record: &Record) -> Result<()> {
    if !ranks().are_several() {
        return Ok(());
    }
    let mut weights = DefaultHasher::new();
    parameters::weights(model)?
        .values()
        .for_each(|array| weights.write(array.as_bytes()));
    let shared = record
        .settings
        .iter()
        .filter(|(name, _)| !LOCAL_SETTINGS.contains(&name.as_str()));
    let mut facts: BTreeMap<_, _> = shared
        .map(|(name, value)| (format!("--{}", name.replace('_', "-")), value.clone()))
        .collect();
    facts.insert(
        "data".into(),
        json!(record.data.as_ref().map(|data| &data.fingerprint)),
    );
    facts.insert("weights".into(), json!(weights.finish()));
    let all = ranks().gather(&facts)?;
    for (rank, facts) in all.iter().enumerate() {
        if let Some((name, _)) = all[0]
            .iter()
            .find(|&(name, value)| facts.get(name) != Some(value))
        {
            return Err(Error::usage(format!(
                "rank {rank} differs from rank 0 in its {name}; give every host the same flags, data, model and checkpoint folder"
            )));
        }
    }
    Ok(())
}

/// Each rank's batch norms have seen other batches. Rank 0's are saved, so all evaluate with those.
pub(super) fn with_first_ranks_statistics<M: Module>(model: M) -> Result<M> {
    if !ranks().are_several() {
        return Ok(model);
    }
    let mut weights = parameters::weights(&model)?;
    let mut vectors: Vec<_> = weights
        .values_mut()
        .filter(|array| array.shape().len() == 1)
        .collect();
    let own: Vec<f32> = vectors
        .iter()
        .flat_map(|array| floats(array))
        .copied()
        .collect();
    let first = to_floats(&ranks().broadcast(0, bytemuck::cast_slice(&own))?);
    if first == own {
        return Ok(model);
    }
    let places = vectors
        .iter_mut()
        .flat_map(|array| array.as_mut_slice::<f32>().expect("weights are f32"));
    places.zip(first).for_each(|(place, value)| *place = value);
    parameters::load(model, &mut weights).map_err(Error::internal)
}

/// Received bytes need not be aligned.
pub(super) fn to_floats(bytes: &[u8]) -> Vec<f32> {
    bytes
        .chunks_exact(4)
        .map(bytemuck::pod_read_unaligned)
        .collect()
}

/// Evaluation in rounds of one batch for each rank. Every rank reads every batch and receives every
/// output, so a workload's scoring sees each example once without knowing of ranks.
pub(super) struct Rounds<'a, W: Workload, I, F> {
    workload: &'a W,
    model: &'a W::Model,
    ops: &'a Ops,
    batches: I,
    consume: F,
    largest: &'a mut Largest<W::Batch>,
    done: Vec<Round<W>>,
    /// Over this rank's examples.
    loss_sum: f64,
    /// Over all ranks.
    examples: f64,
}

struct Round<W: Workload> {
    batches: Vec<W::Batch>,
    outputs: Vec<Vec<u8>>,
    /// `None` if the last round had no batch for this rank.
    own: Option<(W::Input, Tensor<2>)>,
}

impl<'a, W: Workload, I, F> Rounds<'a, W, I, F> {
    pub fn new(
        workload: &'a W,
        model: &'a W::Model,
        ops: &'a Ops,
        batches: I,
        consume: F,
        largest: &'a mut Largest<W::Batch>,
    ) -> Self {
        Self {
            workload,
            model,
            ops,
            batches,
            consume,
            largest,
            done: Vec::new(),
            loss_sum: 0.0,
            examples: 0.0,
        }
    }

    pub fn mean_loss(self) -> Result<f64> {
        let sums = ranks().gather(&self.loss_sum.to_bits())?;
        Ok(sums.into_iter().map(f64::from_bits).sum::<f64>() / self.examples)
    }
}

impl<W, I, F> Steps for Rounds<'_, W, I, F>
where
    W: Workload,
    I: Iterator<Item = Result<W::Batch>>,
    F: FnMut(&W::Batch, &[f32]),
{
    type Input = Vec<W::Batch>;

    fn next_input(&mut self) -> Result<Option<(Self::Input, Work)>> {
        let batches = self
            .batches
            .by_ref()
            .take(ranks().count)
            .collect::<Result<Vec<_>>>()?;
        let work = batches
            .get(ranks().index)
            .map(|own| self.workload.work(own));
        Ok((!batches.is_empty()).then(|| (batches, work.unwrap_or_default())))
    }

    fn launch(&mut self, batches: Self::Input) -> Result<()> {
        let own = batches.get(ranks().index).map(|batch| {
            let input = self.workload.upload(batch, self.ops.device());
            let outputs = self.workload.forward(self.model, &input, self.ops);
            (input, outputs)
        });
        let values = own
            .as_ref()
            .map(|(_, outputs)| parameters::read(outputs.clone()));
        let outputs = ranks().gather_bytes(bytemuck::cast_slice(
            &values.transpose()?.unwrap_or_default(),
        ))?;
        self.done.push(Round {
            batches,
            outputs,
            own,
        });
        Ok(())
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        Ok(None)
    }

    fn report(&mut self, _: &StepSample) -> Result<()> {
        for Round {
            batches,
            outputs,
            own,
        } in self.done.drain(..)
        {
            let size = |batch| self.workload.work(batch).units as f64;
            if let Some((input, outputs)) = own {
                let loss = parameters::read(self.workload.loss(outputs, &input, self.ops))?[0];
                self.loss_sum += size(&batches[ranks().index]) * f64::from(loss);
            }
            self.examples += batches.iter().map(size).sum::<f64>();
            for (batch, outputs) in batches.into_iter().zip(outputs) {
                (self.consume)(&batch, &to_floats(&outputs));
                self.largest.consider(self.workload, batch);
            }
        }
        Ok(())
    }
}
