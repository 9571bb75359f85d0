//! Keeps the ranks' copies of a model the same.

use crate::ranks::{Ranks, to_floats};
use burn::module::Module;
use burnmark_core::{Error, Result, record::Record};
use burnmark_ops::parameters::{self, floats};
use serde_json::json;
use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hasher},
};

/// Settings that may differ from host to host.
const LOCAL_SETTINGS: [&str; 4] = ["data", "device", "threads", "workers"];

/// Refuses to go on unless every rank has rank 0's settings, data and weights.
pub(super) fn require_agreement(model: &impl Module, record: &Record, ranks: &Ranks) -> Result<()> {
    if !ranks.are_several() {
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
    let all = ranks.gather(&facts)?;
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
pub(super) fn with_first_ranks_statistics<M: Module>(model: M, ranks: &Ranks) -> Result<M> {
    if !ranks.are_several() {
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
    let first = to_floats(&ranks.broadcast(0, bytemuck::cast_slice(&own))?);
    if first == own {
        return Ok(model);
    }
    let places = vectors
        .iter_mut()
        .flat_map(|array| array.as_mut_slice::<f32>().expect("weights are f32"));
    places.zip(first).for_each(|(place, value)| *place = value);
    parameters::load(model, &mut weights).map_err(Error::internal)
}
