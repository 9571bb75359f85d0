//! Recall of the annotations: from their own boxes, and from a detector's.

use crate::{
    model::Vrd,
    pairs::{Pair, Pairs, ordered},
};
use burnmark_core::{Result, metrics};
use burnmark_data::relations::Scene;
use burnmark_harness::training::{Evaluation, Scorer, Scores};

const DETECTIONS: &str = "detections";
const KEPT_GUESSES: usize = 50;
const LEAST_OVERLAP: f32 = 0.5;

pub struct Scoring<'a> {
    pub pairs: &'a Pairs<'a>,
    /// They make many times the annotations' pairs, so `fit` leaves them to `eval`.
    pub scores_detections: bool,
}

/// A pair's likeliest predicate.
struct Guess {
    predicate: usize,
    chance: f32,
}

impl Scoring<'_> {
    /// With the mean loss.
    fn guess(&self, pairs: &[Pair], evaluation: &mut Evaluation<Vrd>) -> Result<(Vec<Guess>, f64)> {
        let (mut guesses, sigmoid) = (Vec::new(), |logit: f32| (1.0 + (-logit).exp()).recip());
        let batches = pairs
            .chunks(evaluation.batch_size())
            .map(|it| self.pairs.batch(it));
        let loss = evaluation.predict(batches, |_, outputs| {
            for (logits, &confidence) in outputs[0]
                .chunks(self.pairs.config.predicates)
                .zip(&outputs[1])
            {
                let predicate = metrics::classification::likeliest(logits);
                guesses.push(Guess {
                    predicate,
                    chance: sigmoid(logits[predicate]) * sigmoid(confidence),
                });
            }
        })?;
        Ok((guesses, loss))
    }

    fn score_detections(&self, evaluation: &mut Evaluation<Vrd>) -> Result<Scores> {
        let scenes = &self.pairs.relations.test;
        let pairs = Vec::from_iter(scenes.iter().flat_map(|scene| {
            ordered(scene.detections.len()).map(move |ends| Pair {
                scene,
                objects: ends.map(|it| &scene.detections[it]),
                predicates: Vec::new(),
            })
        }));
        let (guesses, _) = self.guess(&pairs, evaluation)?;
        let mut all = pairs.iter().zip(guesses);
        let found = scenes.iter().map(|scene| {
            recalled(
                scene,
                all.by_ref()
                    .take(ordered(scene.detections.len()).count())
                    .collect(),
            )
        });
        let recall = found.sum::<usize>() as f64
            / scenes.iter().map(|it| it.relations.len()).sum::<usize>() as f64;
        Ok(Scores {
            examples: pairs.len() as u64,
            metrics: metrics::named([("recall_at_50", recall)]),
        })
    }
}

/// As in Lu et al.'s evaluation, each guess in turn claims the free annotation that it overlaps most.
fn recalled(scene: &Scene, mut guesses: Vec<(&Pair, Guess)>) -> usize {
    let rank = |(pair, guess): &(&Pair, Guess)| {
        guess.chance * pair.objects[0].score * pair.objects[1].score
    };
    guesses.sort_by(|one, other| rank(other).total_cmp(&rank(one)));
    let mut free = scene.relations.clone();
    for (pair, guess) in guesses.iter().take(KEPT_GUESSES) {
        let overlap = |&(ends, predicate): &([usize; 2], usize)| {
            let [subject, object] = [0, 1].map(|side| {
                let (own, annotated) = (pair.objects[side], &scene.objects[ends[side]]);
                if own.class == annotated.class {
                    own.bounds.overlap(annotated.bounds)
                } else {
                    0.0
                }
            });
            if predicate == guess.predicate {
                subject.min(object)
            } else {
                0.0
            }
        };
        let best = free
            .iter()
            .map(overlap)
            .enumerate()
            .max_by(|one, other| one.1.total_cmp(&other.1));
        if let Some((at, _)) = best.filter(|it| it.1 >= LEAST_OVERLAP) {
            free.remove(at);
        }
    }
    scene.relations.len() - free.len()
}

impl Scorer<Vrd> for Scoring<'_> {
    fn splits(&self) -> Vec<String> {
        let detected = self.scores_detections
            && self
                .pairs
                .relations
                .test
                .iter()
                .any(|it| it.detections.len() > 1);
        ["validation", "test"]
            .into_iter()
            .chain(detected.then_some(DETECTIONS))
            .map(String::from)
            .collect()
    }

    fn score(&self, split: &str, evaluation: &mut Evaluation<Vrd>) -> Result<Scores> {
        let pairs = match split {
            DETECTIONS => return self.score_detections(evaluation),
            "test" => &self.pairs.test,
            _ => &self.pairs.validation,
        };
        let (guesses, loss) = self.guess(pairs, evaluation)?;
        let hits = Vec::from_iter(pairs.iter().zip(guesses).flat_map(|(pair, guess)| {
            pair.predicates.iter().map(move |&it| it == guess.predicate)
        }));
        let recall = hits.iter().filter(|&&it| it).count() as f64 / hits.len() as f64;
        Ok(Scores {
            examples: hits.len() as u64,
            metrics: metrics::named([("predicate_recall", recall), ("loss", loss)]),
        })
    }
}
