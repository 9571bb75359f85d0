//! Randomness as a function of the seed and a position, so that no generator needs saving.

use rand::{SeedableRng, rngs::Xoshiro256PlusPlus};

/// The generator behind every host-side draw. Its stream is the same on every platform.
pub type Generator = Xoshiro256PlusPlus;

/// A point in a tree of independent random streams.
///
/// `Seed::new(seed).named("negatives").at(epoch)` always gives the same stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seed(u64);

impl Seed {
    pub fn new(seed: u64) -> Self {
        Self(split_mix(seed))
    }

    /// The stream for one purpose.
    #[must_use]
    pub fn named(self, purpose: &str) -> Self {
        purpose.bytes().fold(self, |seed, b| seed.at(u64::from(b)))
    }

    /// The stream for one epoch, update, rank or example.
    #[must_use]
    pub fn at(self, index: u64) -> Self {
        Self(split_mix(self.0 ^ split_mix(!index)))
    }

    pub fn generator(self) -> Generator {
        Generator::seed_from_u64(self.0)
    }

    /// Well-mixed bits, for generators that take a key.
    pub fn bits(self) -> u64 {
        self.0
    }
}

/// One step of SplitMix64 (Steele, Lea and Flood, 2014), a bijection.
fn split_mix(value: u64) -> u64 {
    let mut z = value.wrapping_add(0x9E37_79B9_7F4A_7C15);
    z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn split_mix_gives_the_published_first_output() {
        assert_eq!(split_mix(0), 0xE220_A839_7B1D_CDAF);
    }

    #[test]
    fn positions_do_not_collide() {
        let seeds = (0..20).flat_map(|seed| {
            (0..20).flat_map(move |a| (0..20).map(move |b| Seed::new(seed).at(a).at(b).bits()))
        });
        assert_eq!(seeds.collect::<HashSet<_>>().len(), 8000);
    }
}
