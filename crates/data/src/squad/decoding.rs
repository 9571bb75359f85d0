//! From start and end logits to answers, as BERT's `run_squad.py` does.

use super::{Set, Version, Windows};
use crate::json;
use burnmark_core::{Result, metrics::classification::cross_entropy};
use rayon::prelude::*;
use serde::{Serialize, Serializer};
use std::path::Path;

/// A model's output for one window: a logit for each of its ids, without padding.
#[derive(Clone, Debug, Default)]
pub struct SpanLogits {
    pub start: Vec<f32>,
    pub end: Vec<f32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Decoding {
    /// How many starts and ends of each window are paired, and how many answers are listed.
    pub n_best: usize,
    /// The most pieces in an answer.
    pub answer_length: usize,
    /// In version 2.0, how far "no answer" must outscore the best span to be chosen.
    pub null_threshold: f32,
}

#[derive(Clone, Debug, Serialize)]
struct Candidate<'a> {
    text: &'a str,
    probability: f64,
    start_logit: f32,
    end_logit: f32,
}

impl<'a> Candidate<'a> {
    fn new(text: &'a str, logits: &SpanLogits, start: usize, end: usize) -> Self {
        Self {
            text,
            probability: 0.0,
            start_logit: logits.start[start],
            end_logit: logits.end[end],
        }
    }

    fn score(&self) -> f32 {
        self.start_logit + self.end_logit
    }
}

struct Prediction<'a> {
    answer: &'a str,
    n_best: Vec<Candidate<'a>>,
    null_odds: f32,
}

/// The answers to a set's questions, cut from its paragraphs.
pub struct Predictions<'a> {
    pub(super) set: &'a Set,
    predictions: Vec<Prediction<'a>>,
    /// The mean over the windows with a target, if there are any.
    pub(super) loss: Option<f64>,
}

impl<'a> Predictions<'a> {
    /// `logits` has one entry for each window.
    pub fn new(set: &'a Set, windows: &Windows, logits: &[SpanLogits], rules: Decoding) -> Self {
        let questions = (0..set.questions.len()).into_par_iter();
        let predict = |question| predict(set, windows, logits, rules, question);
        let losses = logits
            .iter()
            .zip(&windows.targets)
            .filter_map(|(logits, target)| {
                let [start, end] = (*target)?.map(|position| position as usize);
                Some((cross_entropy(&logits.start, start) + cross_entropy(&logits.end, end)) / 2.0)
            });
        let known = windows.targets.iter().flatten().count();
        Self {
            set,
            predictions: questions.map(predict).collect(),
            loss: (known > 0).then(|| losses.sum::<f64>() / known as f64),
        }
    }

    /// Each question's answer, which is empty for "no answer".
    pub fn answers(&self) -> impl Iterator<Item = &'a str> {
        self.predictions.iter().map(|prediction| prediction.answer)
    }

    /// Writes `predictions.json`, `nbest_predictions.json` and, for version 2.0, `null_odds.json`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let all = self.predictions.iter();
        json::write(
            &folder.join("predictions.json"),
            &self.by_id(self.answers()),
        )?;
        let n_best = self.by_id(all.clone().map(|prediction| &prediction.n_best));
        json::write(&folder.join("nbest_predictions.json"), &n_best)?;
        if self.set.version == Version::V2 {
            let odds = self.by_id(all.map(|prediction| prediction.null_odds));
            json::write(&folder.join("null_odds.json"), &odds)?;
        }
        Ok(())
    }

    fn by_id<T>(&self, values: impl Iterator<Item = T>) -> InOrder<'a, T> {
        let ids = self
            .set
            .questions
            .iter()
            .map(|question| question.id.as_str());
        InOrder(ids.zip(values).collect())
    }
}

/// A JSON object whose keys keep their order.
struct InOrder<'a, T>(Vec<(&'a str, T)>);

impl<T: Serialize> Serialize for InOrder<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

fn predict<'a>(
    set: &'a Set,
    windows: &Windows,
    logits: &[SpanLogits],
    rules: Decoding,
    question: usize,
) -> Prediction<'a> {
    let mut n_best: Vec<Candidate> = Vec::new();
    for span in spans(set, windows, logits, rules, question) {
        if n_best.len() < rules.n_best && n_best.iter().all(|other| other.text != span.text) {
            n_best.push(span);
        }
    }
    let null = (windows.of_question[question].clone())
        .map(|window| Candidate::new("", &logits[window], 0, 0))
        .min_by(|a, b| a.score().total_cmp(&b.score()))
        .expect("each question has a window");
    // With no span left, "no answer" wins at any threshold.
    let null_odds = n_best
        .first()
        .map_or(f32::MAX, |best| null.score() - best.score());
    let may_abstain = set.version == Version::V2;
    let answer = match n_best.first() {
        Some(best) if !(may_abstain && null_odds > rules.null_threshold) => best.text,
        _ => "",
    };
    if may_abstain || n_best.is_empty() {
        let rank = n_best.partition_point(|span| span.score() >= null.score());
        n_best.insert(rank, null);
    }
    let scores: Vec<f32> = n_best.iter().map(Candidate::score).collect();
    for (rank, candidate) in n_best.iter_mut().enumerate() {
        candidate.probability = (-cross_entropy(&scores, rank)).exp();
    }
    Prediction {
        answer,
        n_best,
        null_odds,
    }
}

/// The valid pairs of each window's best starts and ends, best first.
fn spans<'a>(
    set: &'a Set,
    windows: &Windows,
    logits: &[SpanLogits],
    rules: Decoding,
    question: usize,
) -> Vec<Candidate<'a>> {
    let paragraph = set.questions[question].paragraph;
    let (text, places) = (&set.paragraphs[paragraph], &windows.places[paragraph]);
    let own = windows.of_question[question].clone();
    let mut spans = Vec::new();
    for window in own.clone() {
        let (logits, pieces) = (&logits[window], &windows.pieces[window]);
        // The best positions that lie in the paragraph, each with its piece.
        let best = |logits: &[f32]| -> Vec<(usize, usize)> {
            let mut positions: Vec<usize> = (0..logits.len()).collect();
            positions.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
            let with_piece = |position: usize| {
                let offset = position.checked_sub(windows.sequences[window].first_segment)?;
                (offset < pieces.len()).then_some((position, pieces.start + offset))
            };
            positions
                .into_iter()
                .take(rules.n_best)
                .filter_map(with_piece)
                .collect()
        };
        let ends = best(&logits.end);
        for (start, first) in best(&logits.start) {
            if !windows.shows_best(own.clone(), window, first) {
                continue;
            }
            let fits =
                |&&(_, last): &&(usize, usize)| first <= last && last - first < rules.answer_length;
            spans.extend(ends.iter().filter(fits).filter_map(|&(end, last)| {
                let answer = text.get(places[first].start..places[last].end)?;
                Some(Candidate::new(answer, logits, start, end))
            }));
        }
    }
    spans.sort_by(|a, b| b.score().total_cmp(&a.score()));
    spans
}
