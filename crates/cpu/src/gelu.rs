//! The exact GELU, `x * Φ(x)`, of Hendrycks and Gimpel (arXiv:1606.08415).

use crate::{
    row_math::{each_span, exp2, polynomial},
    simd::{self, Kernel, Lanes},
};
use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

/// Replaces each value with its GELU, on this thread, and writes the derivatives to `slopes`.
pub fn gelu(values: &mut [f32], slopes: Option<&mut [f32]>) {
    simd::dispatch(Gelu { values, slopes });
}

struct Gelu<'a> {
    values: &'a mut [f32],
    slopes: Option<&'a mut [f32]>,
}

impl Kernel for Gelu<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let Self { values, mut slopes } = self;
        each_span::<V>(
            values.len(),
            #[inline(always)]
            |span| {
                let x: V = span.load(values);
                let (distribution, density) = standard_normal(x);
                span.store(x * distribution, values);
                if let Some(slopes) = &mut slopes {
                    span.store(x.mul_add(density, distribution), slopes);
                }
            },
        );
    }
}

/// The standard normal distribution function and density, which share one exponential.
#[inline(always)]
fn standard_normal<V: Lanes>(x: V) -> (V, V) {
    // The tail is `exp(-x²/2) t p(t)` with `t = 1 / (1 + STRETCH |x|)`: the form of Abramowitz and
    // Stegun's 7.1.26, with one more term and a minimax fit whose error is 1.1e-8.
    const STRETCH: f32 = 0.275;
    const TAIL: [f32; 6] = [
        0.117_573_52,
        0.043_596_752,
        0.330_219_27,
        -0.326_388_42,
        0.449_164_42,
        -0.114_165_52,
    ];
    let (zero, one) = (V::splat(0.0), V::splat(1.0));
    let bell = exp2(x * x * V::splat(-0.5 * LOG2_E));
    let t = one / x.max(zero - x).mul_add(V::splat(STRETCH), one);
    let tail = bell * t * polynomial(t, TAIL);
    let density = bell * V::splat(0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
    (x.select_less(zero, tail, one - tail), density)
}
