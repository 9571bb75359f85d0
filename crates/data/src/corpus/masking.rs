//! Chooses the words to predict, and hides them.

use crate::tokenizer::Tokenizer;
use burnmark_core::{Result, random::Generator};
use rand::{RngExt, seq::SliceRandom};

const CHOSEN_SHARE: f64 = 0.15;
/// Of the chosen words; the rest stay as they are.
const MASKED_SHARE: f64 = 0.8;
const REPLACED_SHARE: f64 = 0.1;

pub(super) struct Masking {
    mask: u32,
    vocabulary: u32,
    most: usize,
}

impl Masking {
    pub fn new(tokenizer: &Tokenizer, most: usize) -> Result<Self> {
        Ok(Self {
            mask: tokenizer.mask_id()?,
            vocabulary: tokenizer.size() as u32,
            most,
        })
    }

    /// Gives each chosen position with the id that was there, in order.
    pub fn apply(
        &self,
        ids: &mut [u32],
        tokenizer: &Tokenizer,
        generator: &mut Generator,
    ) -> Vec<(usize, u32)> {
        let mut positions =
            Vec::from_iter((0..ids.len()).filter(|&at| !tokenizer.is_boundary(ids[at])));
        positions.shuffle(generator);
        positions
            .truncate(((CHOSEN_SHARE * ids.len() as f64).round() as usize).clamp(1, self.most));
        positions.sort_unstable();
        let hide = |position: usize| {
            let word = ids[position];
            ids[position] = match generator.random::<f64>() {
                draw if draw < MASKED_SHARE => self.mask,
                draw if draw < MASKED_SHARE + REPLACED_SHARE => {
                    generator.random_range(0..self.vocabulary)
                }
                _ => word,
            };
            (position, word)
        };
        positions.into_iter().map(hide).collect()
    }
}
