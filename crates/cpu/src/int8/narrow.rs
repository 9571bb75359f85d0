//! Turns one row's sums or values into bytes.

use crate::simd::{Kernel, Lanes, nearest_byte};
use std::mem::MaybeUninit;

/// `output = nearest(source * factors + offsets + residual * its factors)`, in steps of the output.
pub(super) struct Narrow<'a, T> {
    pub source: &'a [T],
    pub factors: &'a [f32],
    pub offsets: &'a [f32],
    pub residual: Option<(&'a [u8], &'a [f32])>,
    pub output: &'a mut [MaybeUninit<u8>],
}

pub(super) trait Source: Copy {
    fn one(self) -> f32;
    fn vector<V: Lanes>(values: &[Self]) -> V;
}

impl Source for f32 {
    #[inline(always)]
    fn one(self) -> f32 {
        self
    }

    #[inline(always)]
    fn vector<V: Lanes>(values: &[f32]) -> V {
        V::load(values)
    }
}

impl Source for i32 {
    #[inline(always)]
    fn one(self) -> f32 {
        self as f32
    }

    #[inline(always)]
    fn vector<V: Lanes>(values: &[i32]) -> V {
        V::of_integers(values)
    }
}

impl<T: Source> Kernel for Narrow<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let (length, group) = (self.output.len(), 4 * V::LANES);
        let (source, factors, offsets) = (
            &self.source[..length],
            &self.factors[..length],
            &self.offsets[..length],
        );
        let residual = self
            .residual
            .map(|(bytes, factors)| (&bytes[..length], &factors[..length]));
        let mut first = 0;
        while length - first >= group {
            let mut vectors = [V::splat(0.0); 4];
            let (source, factors, offsets) = (
                &source[first..][..group],
                &factors[first..][..group],
                &offsets[first..][..group],
            );
            for (index, vector) in vectors.iter_mut().enumerate() {
                let at = index * V::LANES;
                *vector = T::vector::<V>(&source[at..])
                    .mul_add(V::load(&factors[at..]), V::load(&offsets[at..]));
            }
            if let Some((bytes, factors)) = residual {
                let (bytes, factors) = (&bytes[first..][..group], &factors[first..][..group]);
                for (index, vector) in vectors.iter_mut().enumerate() {
                    let at = index * V::LANES;
                    *vector =
                        V::of_integers(&bytes[at..]).mul_add(V::load(&factors[at..]), *vector);
                }
            }
            self.output[first..][..group].write_copy_of_slice(&V::nearest_bytes(vectors)[..group]);
            first += group;
        }
        for at in first..length {
            let other = residual.map_or(0.0, |(bytes, factors)| f32::from(bytes[at]) * factors[at]);
            self.output[at].write(nearest_byte(
                source[at].one() * factors[at] + offsets[at] + other,
            ));
        }
    }
}
