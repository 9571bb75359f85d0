//! Exact match and F1 by the rules of SQuAD's official evaluation scripts, on a scale to 1.

use super::{Predictions, Set, Version};
use burnmark_core::{metrics::named, record::Metrics};

impl Predictions<'_> {
    /// The loss and the official metrics.
    pub fn score(&self) -> Metrics {
        let mut metrics = self.set.score(self.answers());
        metrics.extend(named(self.loss.map(|loss| ("loss", loss))));
        metrics
    }
}

impl Set {
    /// Scores one answer for each question. Questions whose answers are unknown do not count.
    pub fn score<'a>(&self, answers: impl IntoIterator<Item = &'a str>) -> Metrics {
        let (mut answerable, mut unanswerable) = (Vec::new(), Vec::new());
        for (question, answer) in self.questions.iter().zip(answers) {
            match question.answers.as_deref() {
                None => {}
                Some([]) => unanswerable.push(best_scores(answer, &[], self.version)),
                Some(gold) => answerable.push(best_scores(answer, gold, self.version)),
            }
        }
        let mean = |scores: &[[f64; 2]], which: usize| {
            scores.iter().map(|score| score[which]).sum::<f64>() / scores.len() as f64
        };
        let all = [answerable.as_slice(), &unanswerable].concat();
        let mut metrics = named([("exact_match", mean(&all, 0)), ("f1", mean(&all, 1))]);
        if self.version == Version::V2 {
            metrics.extend(named([
                ("has_answer_exact_match", mean(&answerable, 0)),
                ("has_answer_f1", mean(&answerable, 1)),
                // Without an answer, F1 equals exact match.
                ("no_answer_exact_match", mean(&unanswerable, 0)),
            ]));
        }
        metrics
    }
}

/// Exact match and F1, each against the gold answer that suits it best.
fn best_scores(answer: &str, gold: &[String], version: Version) -> [f64; 2] {
    let answer = words(answer);
    let mut gold: Vec<Vec<String>> = gold.iter().map(|text| words(text)).collect();
    if version == Version::V2 {
        gold.retain(|words| !words.is_empty());
        if gold.is_empty() {
            return [f64::from(answer.is_empty()); 2];
        }
    }
    let best_f1 = gold
        .iter()
        .map(|gold| f1(&answer, gold))
        .fold(0.0, f64::max);
    [f64::from(gold.contains(&answer)), best_f1]
}

fn f1(answer: &[String], gold: &[String]) -> f64 {
    let mut unmatched: Vec<&String> = gold.iter().collect();
    for word in answer {
        if let Some(at) = unmatched.iter().position(|other| *other == word) {
            unmatched.swap_remove(at);
        }
    }
    let shared = gold.len() - unmatched.len();
    2.0 * shared as f64 / (answer.len() + gold.len()).max(1) as f64
}

/// The words in lower case, without ASCII punctuation and articles.
fn words(text: &str) -> Vec<String> {
    let mut text = text.to_lowercase();
    text.retain(|c| !c.is_ascii_punctuation());
    // The scripts' `\b(a|an|the)\b` also matches beside other punctuation, as in "“the".
    let mut kept = String::new();
    for part in text.split_inclusive(|c: char| !c.is_alphanumeric()) {
        let word = part.trim_end_matches(|c: char| !c.is_alphanumeric());
        kept += if ["a", "an", "the"].contains(&word) {
            " "
        } else {
            word
        };
        kept += &part[word.len()..];
    }
    kept.split_whitespace().map(str::to_owned).collect()
}
