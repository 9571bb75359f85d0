//! NEON, which every 64-bit Arm has.

use super::{Lanes, arithmetic};
use std::arch::aarch64::*;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Neon(float32x4_t);

arithmetic!(Neon: vaddq_f32, vsubq_f32, vmulq_f32, vdivq_f32);

impl Lanes for Neon {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: NEON is part of the architecture.
        Self(unsafe { vdupq_n_f32(value) })
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // SAFETY: NEON is part of the architecture.
        Self(unsafe { vfmaq_f32(addend.0, self.0, factor.0) })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        // SAFETY: NEON is part of the architecture.
        Self(unsafe { vmaxq_f32(self.0, other.0) })
    }

    #[inline(always)]
    fn select_less(self, bound: Self, then: Self, otherwise: Self) -> Self {
        // SAFETY: NEON is part of the architecture.
        Self(unsafe { vbslq_f32(vcltq_f32(self.0, bound.0), then.0, otherwise.0) })
    }

    #[inline(always)]
    fn shift_into_exponent(self) -> Self {
        // SAFETY: NEON is part of the architecture.
        Self(unsafe { vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self.0))) })
    }

    #[inline(always)]
    fn any_less(self, bound: Self) -> bool {
        // SAFETY: NEON is part of the architecture.
        unsafe { vmaxvq_u32(vcltq_f32(self.0, bound.0)) != 0 }
    }
}
