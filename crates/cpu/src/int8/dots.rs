//! The integer micro-kernel, in each instruction set.

use super::weights::STEP;
use crate::simd::Level;
use std::array::from_fn;

/// The rows of a strip.
pub(super) const ROWS: usize = 4;
/// The filters of a panel, which holds two lines for each step: four terms of each filter in each.
pub(super) const PANEL: usize = 16;
/// Filters come in multiples of the widest tile.
pub(super) const WIDEST_TILE: usize = 4 * PANEL;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Line(pub [[i8; 4]; PANEL]);

/// A way to multiply bytes that this machine has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instructions(Set);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
enum Set {
    Portable,
    Avx2,
    AvxVnni,
    Avx512,
    Avx512Vnni,
}

impl Instructions {
    /// Slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let has = |level| Level::available().any(|it| it == level);
        let sets = [
            (Set::Portable, has(Level::Portable)),
            #[cfg(target_arch = "x86_64")]
            (Set::Avx2, has(Level::Avx2)),
            #[cfg(target_arch = "x86_64")]
            (Set::Avx512, has(Level::Avx512)),
            #[cfg(target_arch = "x86_64")]
            (
                Set::AvxVnni,
                has(Level::Avx2) && is_x86_feature_detected!("avxvnni"),
            ),
            #[cfg(target_arch = "x86_64")]
            (
                Set::Avx512Vnni,
                has(Level::Avx512) && is_x86_feature_detected!("avx512vnni"),
            ),
        ];
        sets.into_iter().filter(|it| it.1).map(|it| Self(it.0))
    }

    pub fn best() -> Self {
        Self::available().last().unwrap_or(Self(Set::Portable))
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Set::Portable => "portable",
            Set::Avx2 => "AVX2",
            Set::AvxVnni => "AVX-VNNI",
            Set::Avx512 => "AVX-512",
            Set::Avx512Vnni => "AVX-512 VNNI",
        }
    }

    /// Fills `sums` with [`ROWS`] rows of a sum for each filter of the strip's panels.
    pub(super) fn multiply(self, strip: &Strip, sums: &mut [i32]) {
        let (last, columns) = (strip.starts.iter().max(), sums.len() / ROWS);
        let reach = (strip.runs - 1) * strip.run_stride + strip.steps * STEP;
        assert!(last.is_some_and(|last| last + reach <= strip.values.len()));
        assert!(columns.is_multiple_of(WIDEST_TILE));
        assert!(strip.panels.len() >= columns / PANEL * strip.panel_lines());
        // SAFETY: the sizes were checked just now, and `available` has seen the instructions.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Set::Avx2 => x86::avx2(strip, sums),
                #[cfg(target_arch = "x86_64")]
                Set::AvxVnni => x86::avx_vnni(strip, sums),
                #[cfg(target_arch = "x86_64")]
                Set::Avx512 => x86::avx512(strip, sums),
                #[cfg(target_arch = "x86_64")]
                Set::Avx512Vnni => x86::avx512_vnni(strip, sums),
                _ => strip.in_tiles::<Portable, 4>(sums),
            }
        }
    }
}

/// Rows of the left factor, read where they lie: each is `runs` pieces of `steps` steps.
pub(super) struct Strip<'a> {
    pub values: &'a [u8],
    pub starts: [usize; ROWS],
    pub runs: usize,
    pub run_stride: usize,
    pub steps: usize,
    pub panels: &'a [Line],
}

/// A vector whose lanes hold a sum, or four bytes.
///
/// Its methods need the type's instructions.
trait Dots: Copy {
    const LANES: usize;

    unsafe fn splat(bytes: i32) -> Self;
    /// Adds one step: unsigned `inputs` times signed `weights`.
    unsafe fn add(self, inputs: [Self; 2], weights: [Self; 2]) -> Self;
}

impl Strip<'_> {
    fn panel_lines(&self) -> usize {
        2 * self.runs * self.steps
    }

    /// # Safety
    /// The sizes must be as `multiply` checks them, and the machine must have `D`'s instructions.
    #[inline(always)]
    unsafe fn in_tiles<D: Dots, const N: usize>(&self, sums: &mut [i32]) {
        let columns = sums.len() / ROWS;
        for first in (0..columns).step_by(N * D::LANES) {
            // SAFETY: every read lies within the checked sizes, and every write within `sums`.
            unsafe {
                let mut tile = [[D::splat(0); N]; ROWS];
                let mut line = self.panels.as_ptr().add(first / PANEL * self.panel_lines());
                for run in 0..self.runs {
                    let values = self.values.as_ptr().add(run * self.run_stride);
                    let rows: [_; ROWS] = from_fn(|row| values.add(self.starts[row]).cast::<i32>());
                    for step in 0..self.steps {
                        let mut weights = [[D::splat(0); 2]; N];
                        for (index, pair) in weights.iter_mut().enumerate() {
                            let (panel, lane) =
                                (index * D::LANES / PANEL, index * D::LANES % PANEL);
                            let at = line.add(panel * self.panel_lines()).cast::<i32>().add(lane);
                            *pair = [at.cast::<D>().read(), at.add(PANEL).cast::<D>().read()];
                        }
                        for (sums, row) in tile.iter_mut().zip(rows) {
                            let inputs = [
                                D::splat(row.add(2 * step).read_unaligned()),
                                D::splat(row.add(2 * step + 1).read_unaligned()),
                            ];
                            for (sum, weights) in sums.iter_mut().zip(weights) {
                                *sum = sum.add(inputs, weights);
                            }
                        }
                        line = line.add(2);
                    }
                }
                for (row, vectors) in tile.into_iter().enumerate() {
                    let target = sums.as_mut_ptr().add(row * columns + first);
                    target.cast::<[D; N]>().write_unaligned(vectors);
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Portable([i32; PANEL]);

impl Dots for Portable {
    const LANES: usize = PANEL;

    #[inline(always)]
    unsafe fn splat(bytes: i32) -> Self {
        Self([bytes; PANEL])
    }

    #[inline(always)]
    unsafe fn add(mut self, inputs: [Self; 2], weights: [Self; 2]) -> Self {
        for (inputs, weights) in inputs.into_iter().zip(weights) {
            for shift in [0, 8, 16, 24] {
                let input = inputs.0[0] >> shift & 0xff;
                for (sum, weight) in self.0.iter_mut().zip(weights.0) {
                    *sum += input * (weight << (24 - shift) >> 24);
                }
            }
        }
        self
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Dots, Line, PANEL, Strip};
    use std::arch::x86_64::*;

    /// Defines a vector type and the function that runs a strip on it, in tiles of `$tile` vectors.
    macro_rules! set {
        ($run:ident, $features:literal, $name:ident($vector:ty), $tile:literal, $splat:ident,
         |$sums:ident, $inputs:ident, $weights:ident| $add:expr) => {
            #[derive(Clone, Copy)]
            #[repr(transparent)]
            struct $name($vector);

            impl Dots for $name {
                const LANES: usize = size_of::<$vector>() / 4;

                #[inline(always)]
                unsafe fn splat(bytes: i32) -> Self {
                    // SAFETY: the caller vouches for the instructions.
                    Self(unsafe { $splat(bytes) })
                }

                #[inline(always)]
                unsafe fn add(self, [a, b]: [Self; 2], [v, w]: [Self; 2]) -> Self {
                    let ($sums, $inputs, $weights) = (self.0, [a.0, b.0], [v.0, w.0]);
                    // SAFETY: as above.
                    Self(unsafe { $add })
                }
            }

            /// # Safety
            /// As for [`Strip::in_tiles`].
            #[target_feature(enable = $features)]
            pub(super) unsafe fn $run(strip: &Strip, sums: &mut [i32]) {
                // SAFETY: passed on from the caller.
                unsafe { strip.in_tiles::<$name, $tile>(sums) }
            }
        };
    }

    /// Adds neighbours. Its ones stay in memory: the compiler would give them a sum's register.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn widened(mut halves: __m256i) -> __m256i {
        static ONES: Line = Line([[1, 0, 1, 0]; PANEL]);
        // SAFETY: it reads that array, and touches only this register.
        unsafe {
            std::arch::asm!(
                "vpmaddwd {0}, {0}, [{1}]", inout(ymm_reg) halves, in(reg) &ONES,
                options(pure, readonly, nostack, preserves_flags),
            );
        }
        halves
    }

    // The weights were rounded so that these 16-bit sums cannot overflow.
    set!(
        avx2,
        "avx2",
        Avx2(__m256i),
        2,
        _mm256_set1_epi32,
        |sums, x, w| {
            let first = _mm256_maddubs_epi16(x[0], w[0]);
            let both = _mm256_add_epi16(first, _mm256_maddubs_epi16(x[1], w[1]));
            _mm256_add_epi32(sums, widened(both))
        }
    );
    set!(
        avx512,
        "avx512f,avx512bw",
        Avx512(__m512i),
        4,
        _mm512_set1_epi32,
        |sums, x, w| {
            let first = _mm512_maddubs_epi16(x[0], w[0]);
            let both = _mm512_add_epi16(first, _mm512_maddubs_epi16(x[1], w[1]));
            _mm512_add_epi32(sums, _mm512_madd_epi16(both, _mm512_set1_epi16(1)))
        }
    );
    set!(
        avx_vnni,
        "avx2,avxvnni",
        AvxVnni(__m256i),
        2,
        _mm256_set1_epi32,
        |sums, x, w| {
            _mm256_dpbusd_avx_epi32(_mm256_dpbusd_avx_epi32(sums, x[0], w[0]), x[1], w[1])
        }
    );
    set!(
        avx512_vnni,
        "avx512f,avx512vnni",
        Avx512Vnni(__m512i),
        4,
        _mm512_set1_epi32,
        |sums, x, w| _mm512_dpbusd_epi32(_mm512_dpbusd_epi32(sums, x[0], w[0]), x[1], w[1])
    );
}
