//! Vector arithmetic along rows of any length, for the transformer's kernels.

use crate::simd::Lanes;
use std::f32::consts::{LN_2, LOG2_E};

/// The part of a row that one vector covers.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    start: usize,
    count: usize,
}

impl Span {
    /// This part of `row`, followed by zeros.
    #[inline(always)]
    pub fn load<V: Lanes>(self, row: &[f32]) -> V {
        let part = &row[self.start..][..self.count];
        match part.len() >= V::LANES {
            true => V::load(part),
            // SAFETY: exactly the slice is read, and it is shorter than a vector.
            false => unsafe { V::read_first(part.as_ptr(), part.len()) },
        }
    }

    #[inline(always)]
    pub fn store<V: Lanes>(self, vector: V, row: &mut [f32]) {
        let part = &mut row[self.start..][..self.count];
        match part.len() >= V::LANES {
            true => vector.store(part),
            // SAFETY: exactly the slice is written, and it is shorter than a vector.
            false => unsafe { vector.write_first(part.as_mut_ptr(), part.len()) },
        }
    }

    /// `vector`, with `filler` in the lanes past the row's end.
    #[inline(always)]
    pub fn pad<V: Lanes>(self, vector: V, filler: f32) -> V {
        if self.count == V::LANES {
            return vector;
        }
        let mut lanes = vector.to_array();
        lanes[self.count..].fill(filler);
        V::load(&lanes)
    }
}

/// Visits a row of `length` values, one vector at a time.
#[inline(always)]
pub(crate) fn each_span<V: Lanes>(length: usize, mut visit: impl FnMut(Span)) {
    let whole = length / V::LANES;
    for index in 0..whole {
        visit(Span {
            start: index * V::LANES,
            count: V::LANES,
        });
    }
    if !length.is_multiple_of(V::LANES) {
        visit(Span {
            start: whole * V::LANES,
            count: length % V::LANES,
        });
    }
}

/// Combines the lanes as a tree, which is quicker than one after the other.
#[inline(always)]
fn reduce<V: Lanes>(vector: V, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = vector.to_array();
    for half in [8, 4, 2, 1] {
        if half < V::LANES {
            for lane in 0..half {
                lanes[lane] = combine(lanes[lane], lanes[lane + half]);
            }
        }
    }
    lanes[0]
}

/// The sum of `term` over a row of `length` values.
#[inline(always)]
pub(crate) fn sum<V: Lanes>(length: usize, mut term: impl FnMut(Span) -> V) -> f32 {
    let mut total = V::splat(0.0);
    each_span::<V>(
        length,
        #[inline(always)]
        |span| total = total + span.pad(term(span), 0.0),
    );
    reduce(total, |a, b| a + b)
}

/// The polynomial with these coefficients, the constant first.
#[inline(always)]
pub(crate) fn polynomial<V: Lanes, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut value = V::splat(coefficients[N - 1]);
    for index in (0..N - 1).rev() {
        value = value.mul_add(x, V::splat(coefficients[index]));
    }
    value
}

/// 2 to the power `x`, for `x` at most 0. A NaN stays one.
///
/// Below -80 the result is zero, so that its products are never subnormal, which is slow.
#[inline(always)]
pub(crate) fn exp2<V: Lanes>(x: V) -> V {
    /// Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    /// A minimax fit on -1/2..1/2, with a relative error of 2e-9.
    const POWER: [f32; 7] = [
        1.0,
        LN_2,
        0.240_226_48,
        0.055_503_324,
        0.009_618_437,
        0.001_339_887_9,
        0.000_153_533_75,
    ];
    let rounded = x + V::splat(ROUNDER);
    let fraction = x - (rounded - V::splat(ROUNDER));
    let power = polynomial(fraction, POWER) * rounded.shift_into_exponent();
    x.select_less(V::splat(-80.0), V::splat(0.0), power)
}

/// Replaces a row with its softmax. Gives its highest value, and the sum of `exp(x - highest)`.
#[inline(always)]
pub(crate) fn softmax<V: Lanes>(row: &mut [f32]) -> (f32, f32) {
    let mut highest = V::splat(f32::MIN);
    each_span::<V>(
        row.len(),
        #[inline(always)]
        |span| highest = highest.max(span.pad(span.load(row), f32::MIN)),
    );
    let highest = reduce(highest, |a, b| if a < b { b } else { a });
    let total = sum(
        row.len(),
        #[inline(always)]
        |span| {
            let power = exp2((span.load::<V>(row) - V::splat(highest)) * V::splat(LOG2_E));
            span.store(power, row);
            power
        },
    );
    let share = V::splat(total.recip());
    each_span::<V>(
        row.len(),
        #[inline(always)]
        |span| span.store(span.load::<V>(row) * share, row),
    );
    (highest, total)
}

#[inline(always)]
pub(crate) fn sigmoid<V: Lanes>(x: V) -> V {
    let (zero, one) = (V::splat(0.0), V::splat(1.0));
    let small = exp2(x.select_less(zero, x, zero - x) * V::splat(LOG2_E));
    x.select_less(zero, small, one) / (one + small)
}

/// Within 2e-7, which near 0 is no small share of the value.
#[inline(always)]
pub(crate) fn tanh<V: Lanes>(x: V) -> V {
    sigmoid(x + x).mul_add(V::splat(2.0), V::splat(-1.0))
}
