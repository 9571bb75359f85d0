//! Made-up documents that can be learned: each keeps to the few words of its topic.

use super::sentences::Sentence;
use burnmark_core::random::Seed;
use rand::RngExt;

pub(super) const WORDS: usize = 512;
const WORDS_OF_A_TOPIC: usize = 16;
const LONGEST_SENTENCE: usize = 24;
const SEQUENCES_OF_A_DOCUMENT: usize = 16;

/// Enough sentences for `count` sequences of `length`.
pub(super) fn sentences(
    words: &[String],
    count: usize,
    length: usize,
    seed: Seed,
) -> impl Iterator<Item = Sentence> {
    let longest = (length / 4).clamp(1, LONGEST_SENTENCE);
    let shortest = longest.div_ceil(2);
    (0..count.div_ceil(SEQUENCES_OF_A_DOCUMENT).max(2) as u64).flat_map(move |document| {
        let mut generator = seed.at(document).generator();
        let topic = generator.random_range(0..words.len() / WORDS_OF_A_TOPIC);
        let topic = &words[topic * WORDS_OF_A_TOPIC..][..WORDS_OF_A_TOPIC];
        (0..SEQUENCES_OF_A_DOCUMENT * length / shortest).map(move |_| {
            let size = generator.random_range(shortest..=longest);
            let word = |_| topic[generator.random_range(0..topic.len())].as_str();
            let text = (0..size).map(word).collect::<Vec<_>>().join(" ");
            Sentence { document, text }
        })
    })
}
