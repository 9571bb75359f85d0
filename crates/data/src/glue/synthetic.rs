//! Made-up examples that can be learned: each class has a few telltale words.

use super::{Example, Split, Task};
use crate::tokenizer::Tokenizer;
use burnmark_core::{Result, random::Seed};
use rand::RngExt;

const WORDS: usize = 2048;
const TELLTALES_OF_A_CLASS: usize = 8;
const TELLTALE_SHARE: f64 = 0.25;

impl Split {
    /// `count` examples that fill between half and all of `length` ids.
    pub fn synthetic(
        task: Task,
        name: &str,
        count: usize,
        length: usize,
        tokenizer: &Tokenizer,
        seed: Seed,
    ) -> Result<Self> {
        let words = tokenizer.whole_words(WORDS)?;
        let (telltales, others) = words.split_at(3 * TELLTALES_OF_A_CLASS);
        let parts = task.texts.len();
        let most = (length.saturating_sub(tokenizer.special_tokens(parts)) / parts).max(1);
        let example = |index: usize| {
            let mut generator = seed.named(name).at(index as u64).generator();
            let class = generator.random_range(0..task.outputs());
            // A score is the share of the second class among the telltale words.
            let share = task.is_regression().then(|| generator.random::<f32>());
            let mut text = || {
                let size = generator.random_range(most.div_ceil(2)..=most);
                let word = |_| {
                    if !generator.random_bool(TELLTALE_SHARE) {
                        return others[generator.random_range(0..others.len())].as_str();
                    }
                    let class = share.map_or(class, |s| generator.random_bool(s.into()).into());
                    let which = generator.random_range(0..TELLTALES_OF_A_CLASS);
                    &telltales[class * TELLTALES_OF_A_CLASS + which]
                };
                (0..size).map(word).collect::<Vec<_>>().join(" ")
            };
            Example {
                index: index.to_string(),
                texts: (0..parts).map(|_| text()).collect(),
                label: Some(share.map_or(class as f32, |share| share * Task::TOP_SCORE)),
            }
        };
        Ok(Self {
            name: name.to_owned(),
            examples: (0..count).map(example).collect(),
            warnings: Vec::new(),
        })
    }
}
