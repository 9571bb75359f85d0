//! Dropout whose mask is a hash of a key and the element's index.
//!
//! So any thread can mask any part of a tensor, and a backward pass needs no stored mask.

/// One draw of a mask.
#[derive(Clone, Copy, Debug)]
pub struct Mask {
    pub key: [u32; 2],
    /// Elements whose hash falls below it are dropped.
    pub threshold: u32,
    pub scale: f32,
}

impl Mask {
    /// Drops each element with `probability`, which lies in [0, 1). `key` must be well mixed.
    pub fn new(probability: f64, key: u64) -> Self {
        assert!((0.0..1.0).contains(&probability), "no such probability");
        Self {
            key: [key as u32, (key >> 32) as u32],
            threshold: (probability * 2f64.powi(32)) as u32,
            scale: (1.0 / (1.0 - probability)) as f32,
        }
    }

    /// What kept elements are multiplied by.
    #[inline(always)]
    pub fn scale(&self) -> f32 {
        self.scale
    }

    /// 0 or the scale, for the element at `index`.
    #[inline(always)]
    pub fn factor(&self, index: u32) -> f32 {
        // A Weyl sequence through a 32-bit finaliser, with constants from Wellons's hash-prospector.
        let mut bits = index.wrapping_mul(0x9E37_79B9).wrapping_add(self.key[0]);
        bits = (bits ^ (bits >> 16)).wrapping_mul(0x21F0_AAAD) ^ self.key[1];
        bits = (bits ^ (bits >> 15)).wrapping_mul(0x735A_2D97);
        if bits >= self.threshold {
            self.scale
        } else {
            0.0
        }
    }

    /// Masks consecutive elements, the first of which has index `first`.
    /// Call it inside [`crate::simd::vectorized`].
    #[inline(always)]
    pub fn apply(&self, first: usize, values: &mut [f32]) {
        let mut index = first as u32;
        for value in values {
            *value *= self.factor(index);
            index = index.wrapping_add(1);
        }
    }
}
