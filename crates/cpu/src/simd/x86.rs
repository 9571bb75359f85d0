//! AVX2 and AVX-512.

use super::{Kernel, Lanes, MAX_LANES, arithmetic};
use std::arch::x86_64::*;

pub(super) fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

pub(super) fn has_avx512() -> bool {
    has_avx2()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

#[target_feature(enable = "avx2,fma")]
pub(super) fn run_avx2<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<Avx2>()
}

#[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")]
pub(super) fn run_avx512<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<Avx512>()
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Avx2(__m256);

arithmetic!(Avx2: _mm256_add_ps, _mm256_sub_ps, _mm256_mul_ps, _mm256_div_ps);

impl Lanes for Avx2 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe { _mm256_set1_ps(value) })
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe { _mm256_fmadd_ps(self.0, factor.0, addend.0) })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe { _mm256_max_ps(self.0, other.0) })
    }

    // Both instructions give their second operand if it is a NaN.
    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe { _mm256_min_ps(high.0, _mm256_max_ps(low.0, self.0)) })
    }

    #[inline(always)]
    fn select_less(self, bound: Self, then: Self, otherwise: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe {
            _mm256_blendv_ps(
                otherwise.0,
                then.0,
                _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, bound.0),
            )
        })
    }

    #[inline(always)]
    fn shift_into_exponent(self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe { _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))) })
    }

    #[inline(always)]
    fn any_less(self, bound: Self) -> bool {
        // SAFETY: this type is used only where its instructions exist.
        unsafe { _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, bound.0)) != 0 }
    }

    #[inline(always)]
    fn nearest_bytes([a, b, c, d]: [Self; 4]) -> [u8; 4 * MAX_LANES] {
        let mut bytes = [0; 4 * MAX_LANES];
        // SAFETY: this type is used only where its instructions exist, and 32 bytes are written.
        unsafe {
            // Packing saturates, but converting does not.
            let most = _mm256_set1_ps(255.0);
            let (a, b) = (_mm256_min_ps(most, a.0), _mm256_min_ps(most, b.0));
            let (c, d) = (_mm256_min_ps(most, c.0), _mm256_min_ps(most, d.0));
            let by_halves = _mm256_packus_epi16(
                _mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b)),
                _mm256_packs_epi32(_mm256_cvtps_epi32(c), _mm256_cvtps_epi32(d)),
            );
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            _mm256_storeu_si256(
                bytes.as_mut_ptr().cast(),
                _mm256_permutevar8x32_epi32(by_halves, order),
            );
        }
        bytes
    }

    #[inline(always)]
    fn halves(self) -> [Self; 2] {
        // SAFETY: this type is used only where its instructions exist.
        unsafe {
            let bits = _mm256_castps_si256(self.0);
            let high = _mm256_and_si256(bits, _mm256_set1_epi32(!0xffff));
            [
                Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(bits))),
                Self(_mm256_castsi256_ps(high)),
            ]
        }
    }

    #[inline(always)]
    fn repeat(values: &[f32; 4]) -> Self {
        // SAFETY: this type is used only where its instructions exist, and four values are read.
        Self(unsafe { _mm256_loadu2_m128(values.as_ptr(), values.as_ptr()) })
    }

    #[inline(always)]
    fn pair_sums(self, other: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe {
            let by_halves = _mm256_castps_pd(_mm256_hadd_ps(self.0, other.0));
            _mm256_castpd_ps(_mm256_permute4x64_pd::<0b11_01_10_00>(by_halves))
        })
    }

    #[inline(always)]
    unsafe fn read_first(source: *const f32, count: usize) -> Self {
        // SAFETY: the mask leaves out all but the `count` values that the caller vouches for.
        Self(unsafe { _mm256_maskload_ps(source, first_of_8(count)) })
    }

    #[inline(always)]
    unsafe fn write_first(self, target: *mut f32, count: usize) {
        // SAFETY: the mask leaves out all but the `count` values that the caller vouches for.
        unsafe { _mm256_maskstore_ps(target, first_of_8(count), self.0) }
    }

    #[inline(always)]
    unsafe fn transpose_8x8(source: *const f32, stride: usize, target: *mut f32, pitch: usize) {
        // SAFETY: the caller vouches for the blocks, and this level includes AVX.
        unsafe { transpose_8x8(source, stride, target, pitch) }
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Avx512(__m512);

arithmetic!(Avx512: _mm512_add_ps, _mm512_sub_ps, _mm512_mul_ps, _mm512_div_ps);

impl Lanes for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe { _mm512_set1_ps(value) })
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe { _mm512_fmadd_ps(self.0, factor.0, addend.0) })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe { _mm512_max_ps(self.0, other.0) })
    }

    // Both instructions give their second operand if it is a NaN.
    #[inline(always)]
    fn clamp(self, low: Self, high: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe { _mm512_min_ps(high.0, _mm512_max_ps(low.0, self.0)) })
    }

    #[inline(always)]
    fn select_less(self, bound: Self, then: Self, otherwise: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe {
            _mm512_mask_blend_ps(
                _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, bound.0),
                otherwise.0,
                then.0,
            )
        })
    }

    #[inline(always)]
    fn shift_into_exponent(self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe { _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))) })
    }

    #[inline(always)]
    fn any_less(self, bound: Self) -> bool {
        // SAFETY: this type is used only where its instructions exist.
        unsafe { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, bound.0) != 0 }
    }

    #[inline(always)]
    unsafe fn pair_products(self, factor: Self, addend: Self) -> Self {
        // SAFETY: the caller vouches for the instruction.
        Self(unsafe { pair_products(self.0, factor.0, addend.0) })
    }

    #[inline(always)]
    fn repeat(values: &[f32; 4]) -> Self {
        // SAFETY: this type is used only where its instructions exist, and four values are read.
        Self(unsafe { _mm512_broadcast_f32x4(_mm_loadu_ps(values.as_ptr())) })
    }

    #[inline(always)]
    fn pair_sums(self, other: Self) -> Self {
        // SAFETY: this type is used only where its instructions exist.
        Self(unsafe {
            let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
            _mm512_add_ps(
                _mm512_permutex2var_ps(self.0, even, other.0),
                _mm512_permutex2var_ps(self.0, odd, other.0),
            )
        })
    }

    #[inline(always)]
    unsafe fn read_first(source: *const f32, count: usize) -> Self {
        // SAFETY: the mask leaves out all but the `count` values that the caller vouches for.
        Self(unsafe { _mm512_maskz_loadu_ps(first_of_16(count), source) })
    }

    #[inline(always)]
    unsafe fn write_first(self, target: *mut f32, count: usize) {
        // SAFETY: the mask leaves out all but the `count` values that the caller vouches for.
        unsafe { _mm512_mask_storeu_ps(target, first_of_16(count), self.0) }
    }

    #[inline(always)]
    unsafe fn transpose_8x8(source: *const f32, stride: usize, target: *mut f32, pitch: usize) {
        // SAFETY: the caller vouches for the blocks, and this level includes AVX.
        unsafe { transpose_8x8(source, stride, target, pitch) }
    }
}

/// In assembly, since the intrinsic would not be inlined into code for plain AVX-512.
///
/// # Safety
/// The processor must have AVX-512 BF16.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn pair_products(left: __m512, right: __m512, mut sums: __m512) -> __m512 {
    // SAFETY: it touches only these registers.
    unsafe {
        std::arch::asm!(
            "vdpbf16ps {0}, {1}, {2}", inout(zmm_reg) sums, in(zmm_reg) left, in(zmm_reg) right,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[inline]
#[target_feature(enable = "avx2")]
fn first_of_8(count: usize) -> __m256i {
    let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes)
}

#[inline(always)]
fn first_of_16(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

/// Loads rows `i` and `i + 4` into the halves of one register, so that no shuffle crosses halves.
#[inline(always)]
unsafe fn transpose_8x8(source: *const f32, stride: usize, target: *mut f32, pitch: usize) {
    for column in [0, 4] {
        // SAFETY: every address is inside the caller's blocks, and the caller has AVX.
        unsafe {
            let mut rows = [_mm256_setzero_ps(); 4];
            for (i, row) in rows.iter_mut().enumerate() {
                let low = source.add(i * stride + column);
                *row = _mm256_loadu2_m128(low.add(4 * stride), low);
            }
            let (ab_low, ab_high) = (
                _mm256_unpacklo_ps(rows[0], rows[1]),
                _mm256_unpackhi_ps(rows[0], rows[1]),
            );
            let (cd_low, cd_high) = (
                _mm256_unpacklo_ps(rows[2], rows[3]),
                _mm256_unpackhi_ps(rows[2], rows[3]),
            );
            let target = target.add(column * pitch);
            _mm256_storeu_ps(target, _mm256_shuffle_ps::<0x44>(ab_low, cd_low));
            _mm256_storeu_ps(target.add(pitch), _mm256_shuffle_ps::<0xEE>(ab_low, cd_low));
            _mm256_storeu_ps(
                target.add(2 * pitch),
                _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
            );
            _mm256_storeu_ps(
                target.add(3 * pitch),
                _mm256_shuffle_ps::<0xEE>(ab_high, cd_high),
            );
        }
    }
}
