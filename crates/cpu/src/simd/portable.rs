//! Vectors as plain arrays, for any machine.

use super::{Lanes, arithmetic};
use std::array::from_fn;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Portable([f32; 4]);

#[inline(always)]
fn each(operation: impl Fn(f32, f32) -> f32) -> impl Fn([f32; 4], [f32; 4]) -> [f32; 4] {
    move |a, b| from_fn(|lane| operation(a[lane], b[lane]))
}

arithmetic!(Portable: each(|a, b| a + b), each(|a, b| a - b), each(|a, b| a * b), each(|a, b| a / b));

impl Lanes for Portable {
    const LANES: usize = 4;
    const REGISTERS: usize = 16;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; 4])
    }

    // Without the instruction, `f32::mul_add` is a call into the maths library.
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.select_less(other, other, self)
    }

    #[inline(always)]
    fn select_less(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self(from_fn(|lane| match self.0[lane] < bound.0[lane] {
            true => then.0[lane],
            false => otherwise.0[lane],
        }))
    }

    #[inline(always)]
    fn shift_into_exponent(self) -> Self {
        Self(self.0.map(|lane| f32::from_bits(lane.to_bits() << 23)))
    }

    #[inline(always)]
    fn any_less(self, bound: Self) -> bool {
        (0..4).any(|lane| self.0[lane] < bound.0[lane])
    }
}
