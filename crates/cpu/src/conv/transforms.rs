//! The changes of basis of Winograd's F(4x4, 3x3), as in Lavin and Gray, "Fast Algorithms for
//! Convolutional Neural Networks" (2015).
//!
//! The interpolation points are 0, ±5/8, ±3/2 and infinity: they round less than the paper's
//! ±1 and ±2.

use crate::simd::{self, Kernel, Lanes};
use std::marker::PhantomData;

const P: f32 = 0.625;
const Q: f32 = 1.5;
const PP: f32 = P * P;
const QQ: f32 = Q * Q;

/// A matrix `M` that takes a square `X` of side `FROM` to `M X Mᵀ`, of side `TO`.
pub(super) trait Basis<const FROM: usize, const TO: usize> {
    const MATRIX: [[f32; FROM]; TO];
}

/// The paper's `Bᵀ`.
pub(super) struct Input;

impl Basis<6, 6> for Input {
    const MATRIX: [[f32; 6]; 6] = [
        [PP * QQ, 0.0, -PP - QQ, 0.0, 1.0, 0.0],
        [0.0, -P * QQ, -QQ, P, 1.0, 0.0],
        [0.0, P * QQ, -QQ, -P, 1.0, 0.0],
        [0.0, -Q * PP, -PP, Q, 1.0, 0.0],
        [0.0, Q * PP, -PP, -Q, 1.0, 0.0],
        [0.0, PP * QQ, 0.0, -PP - QQ, 0.0, 1.0],
    ];
}

/// The paper's `G`.
pub(super) struct Filter;

impl Basis<3, 6> for Filter {
    const MATRIX: [[f32; 3]; 6] = {
        let (at_p, at_q) = (2.0 * PP * (PP - QQ), 2.0 * QQ * (QQ - PP));
        [
            [1.0 / (PP * QQ), 0.0, 0.0],
            [1.0 / at_p, P / at_p, PP / at_p],
            [1.0 / at_p, -P / at_p, PP / at_p],
            [1.0 / at_q, Q / at_q, QQ / at_q],
            [1.0 / at_q, -Q / at_q, QQ / at_q],
            [0.0, 0.0, 1.0],
        ]
    };
}

/// The paper's `Aᵀ`.
pub(super) struct Output;

impl Basis<6, 4> for Output {
    const MATRIX: [[f32; 6]; 4] = [
        [1.0, 1.0, 1.0, 1.0, 1.0, 0.0],
        [0.0, P, -P, Q, -Q, 0.0],
        [0.0, PP, PP, QQ, QQ, 0.0],
        [0.0, P * PP, -P * PP, Q * QQ, -Q * QQ, 1.0],
    ];
}

/// The transpose of a basis, which carries gradients back through it.
pub(super) struct Back<B>(B);

impl<B: Basis<TO, FROM>, const FROM: usize, const TO: usize> Basis<FROM, TO> for Back<B> {
    const MATRIX: [[f32; FROM]; TO] = {
        let mut matrix = [[0.0; FROM]; TO];
        let mut at = 0;
        while at < FROM * TO {
            matrix[at / FROM][at % FROM] = B::MATRIX[at % FROM][at / FROM];
            at += 1;
        }
        matrix
    };
}

/// Changes the basis of one square in each channel. `source(row, column)` and `target(row, column)`
/// say where the channels of each of its places begin.
///
/// # Safety
/// `channels` must be a multiple of [`simd::MAX_LANES`]. Each place must hold that many values, and
/// nothing else may touch the targets.
#[inline(always)]
pub(super) unsafe fn transform<B: Basis<FROM, TO>, const FROM: usize, const TO: usize>(
    channels: usize,
    source: impl Fn(usize, usize) -> *const f32,
    target: impl Fn(usize, usize) -> *mut f32,
) {
    use std::array::from_fn;
    simd::dispatch(Transform::<B, FROM, TO> {
        channels,
        sources: &from_fn(|row| from_fn(|column| source(row, column))),
        targets: &from_fn(|row| from_fn(|column| target(row, column))),
        basis: PhantomData,
    });
}

struct Transform<'a, B, const FROM: usize, const TO: usize> {
    channels: usize,
    sources: &'a [[*const f32; FROM]; FROM],
    targets: &'a [[*mut f32; TO]; TO],
    basis: PhantomData<B>,
}

#[allow(
    clippy::needless_range_loop,
    reason = "constant indices keep the vectors in registers"
)]
impl<B: Basis<FROM, TO>, const FROM: usize, const TO: usize> Kernel for Transform<'_, B, FROM, TO> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let mut half = [[V::splat(0.0); FROM]; TO];
        for channel in (0..self.channels).step_by(V::LANES) {
            for row in 0..FROM {
                let mut values = [V::splat(0.0); FROM];
                for column in 0..FROM {
                    // SAFETY: the caller of `transform` vouches for every place.
                    values[column] = unsafe { V::read(self.sources[row][column].add(channel)) };
                }
                for column in 0..TO {
                    half[column][row] = dot(B::MATRIX[column], values);
                }
            }
            for column in 0..TO {
                for row in 0..TO {
                    let value = dot(B::MATRIX[row], half[column]);
                    // SAFETY: as above.
                    unsafe { value.write(self.targets[row][column].add(channel)) };
                }
            }
        }
    }
}

/// The factors are constants, so the tests on them cost nothing.
#[inline(always)]
fn dot<V: Lanes, const N: usize>(factors: [f32; N], values: [V; N]) -> V {
    let mut sum = V::splat(0.0);
    for index in 0..N {
        if factors[index] != 0.0 {
            sum = V::splat(factors[index]).mul_add(values[index], sum);
        }
    }
    sum
}
