//! Beam search over a batch of sentences.

use crate::{
    batches,
    model::{Model, Sources},
};
use burn::tensor::{DType, Tensor, TensorData};
use burnmark_core::Result;
use burnmark_data::parallel::Subwords;
use burnmark_harness::training::{Batch, Tick};
use burnmark_ops::{Ops, Reordering};

/// The most subwords in the translation of a source of `length`.
pub const fn limit(length: usize) -> usize {
    2 * length + 5
}

#[derive(Clone, Debug, Default)]
pub struct Hypothesis {
    /// With [`Subwords::END`], unless it has reached its limit.
    pub words: Vec<u32>,
    /// Each word's log-probability.
    pub logs: Vec<f32>,
    sum: f32,
    is_finished: bool,
}

pub struct Found {
    /// For each sentence.
    pub best: Vec<Hypothesis>,
    /// The log-probabilities of each sentence's likeliest first words.
    pub first_logs: Vec<f32>,
}

/// Finished hypotheses stay in the beam, and all are ranked by their mean log-probability, as in
/// Sockeye. A sentence's translation does not depend on the others in its batch.
pub fn search(
    model: &Model,
    batch: &Batch,
    beam: usize,
    most_steps: usize,
    ops: &Ops,
    tick: Tick,
) -> Result<Found> {
    let input = batch.upload(ops.device());
    let sources = Sources {
        ids: input.ints("source"),
        mask: input.floats("source_mask"),
    };
    let (mut decoder, (weight, bias)) = (
        model.network().decoder(ops, &sources),
        model.network().classifier(),
    );
    let limits =
        Vec::from_iter(batches::lengths(batch, "source_mask").map(|it| limit(it).min(most_steps)));
    let mut beams = vec![vec![Hypothesis::default()]; limits.len()];
    let (mut words, mut first_logs) = (
        vec![Subwords::START as i32; limits.len() * beam],
        Vec::new(),
    );
    let unfinished = |beams: &[Vec<Hypothesis>]| {
        beams
            .iter()
            .filter(|it| it.iter().any(|it| !it.is_finished))
            .count()
    };
    for position in 0.. {
        let ids = TensorData::new(std::mem::take(&mut words), [limits.len() * beam]);
        let hidden = decoder.step(Tensor::from_data(ids, (ops.device(), DType::I32)), position);
        let candidates =
            ops.likeliest_words(ops.linear(hidden, weight.clone(), Some(bias.clone())), beam)?;
        let (sentences, mut parents) = (unfinished(&beams), Vec::new());
        for (sentence, (hypotheses, candidates)) in beams
            .iter_mut()
            .zip(candidates.chunks(beam * beam))
            .enumerate()
        {
            if position == 0 {
                first_logs.extend(candidates[..beam].iter().map(|it| it.1));
            }
            let (slots, next): (Vec<_>, Vec<_>) =
                advance(hypotheses, candidates, beam, limits[sentence]).unzip();
            parents.extend(
                slots
                    .into_iter()
                    .map(|slot| (sentence * beam + slot) as i32),
            );
            words.extend(
                next.iter()
                    .flat_map(|it| it.words.last())
                    .map(|&word| word as i32),
            );
            *hypotheses = next;
        }
        let is_done = unfinished(&beams) == 0;
        if !is_done {
            decoder.reorder(&Reordering::new(parents, ops));
        }
        tick(sentences);
        if is_done {
            break;
        }
    }
    let best = beams.into_iter().map(|mut it| it.swap_remove(0)).collect();
    Ok(Found { best, first_logs })
}

/// The next beam, best first, each hypothesis with the slot of its parent.
fn advance(
    hypotheses: &[Hypothesis],
    candidates: &[(u32, f32)],
    beam: usize,
    limit: usize,
) -> impl Iterator<Item = (usize, Hypothesis)> {
    let mut options = Vec::new();
    for (slot, (parent, candidates)) in hypotheses.iter().zip(candidates.chunks(beam)).enumerate() {
        let length = parent.words.len() as f32;
        match parent.is_finished {
            true => options.push((parent.sum / length, slot, None)),
            false => options.extend(
                candidates
                    .iter()
                    .map(|&it| ((parent.sum + it.1) / (length + 1.0), slot, Some(it))),
            ),
        }
    }
    options.sort_by(|one, other| other.0.total_cmp(&one.0));
    options.into_iter().take(beam).map(move |(_, slot, word)| {
        let mut next = hypotheses[slot].clone();
        if let Some((word, log)) = word {
            next.words.push(word);
            next.logs.push(log);
            next.sum += log;
            next.is_finished = word == Subwords::END || next.words.len() >= limit;
        }
        (slot, next)
    })
}
