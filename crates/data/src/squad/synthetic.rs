//! Made-up questions that can be learned: an answer runs from an opening word to a closing one.

use super::{Question, Set, Version};
use crate::tokenizer::Tokenizer;
use burnmark_core::{
    Result,
    random::{Generator, Seed},
};
use rand::RngExt;

const WORDS: usize = 2048;
const MARKERS: usize = 8;
const QUESTION_WORDS: usize = 6;
const UNANSWERABLE_SHARE: f64 = 1.0 / 3.0;

impl Set {
    /// `count` questions whose paragraphs fill most of a window of `length`, and at times two.
    pub fn synthetic(
        version: Version,
        count: usize,
        length: usize,
        tokenizer: &Tokenizer,
        seed: Seed,
    ) -> Result<Self> {
        let words = tokenizer.whole_words(WORDS)?;
        let (openers, rest) = words.split_at(MARKERS);
        let (closers, others) = rest.split_at(MARKERS);
        let text = |generator: &mut Generator, from: &[String], count: usize| {
            let word = |_| format!("{} ", from[generator.random_range(0..from.len())]);
            (0..count).map(word).collect::<String>()
        };
        let mut set = Self {
            version,
            paragraphs: Vec::new(),
            questions: Vec::new(),
            warnings: Vec::new(),
        };
        for index in 0..count {
            let generator = &mut seed.at(index as u64).generator();
            let size = generator.random_range(length / 2..=length);
            let before = generator.random_range(0..=size);
            let mut paragraph = text(generator, others, before);
            let start = paragraph.len();
            let answerable = version == Version::V1 || !generator.random_bool(UNANSWERABLE_SHARE);
            if answerable {
                let inner = generator.random_range(0..3);
                for (from, count) in [(openers, 1), (others, inner), (closers, 1)] {
                    paragraph += &text(generator, from, count);
                }
            }
            let place = answerable.then(|| start..paragraph.len() - 1);
            paragraph += &text(generator, others, size - before);
            set.questions.push(Question {
                id: index.to_string(),
                text: text(generator, others, QUESTION_WORDS),
                paragraph: index,
                answers: Some(Vec::from_iter(
                    place.clone().map(|at| paragraph[at].to_owned()),
                )),
                place,
            });
            set.paragraphs.push(paragraph);
        }
        Ok(set)
    }
}
