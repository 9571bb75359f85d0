//! The micro-kernel: one tile of the output, summed in registers.

use super::pack::LINE;
use crate::simd::{Lanes, prefetch};
use std::{array::from_fn, hint::black_box};

/// The rows of a full tile.
pub(super) const ROWS: usize = 6;

/// The columns of a full tile: its sums take three quarters of the registers.
#[inline(always)]
pub(super) const fn width<V: Lanes>() -> usize {
    V::LANES * V::REGISTERS / 8
}

/// How a step multiplies: plain values, or pairs of bf16 with or without an instruction for them.
pub(super) const PLAIN: u8 = 0;
pub(super) const EMULATED_PAIRS: u8 = 1;
pub(super) const NATIVE_PAIRS: u8 = 2;

/// `output = clamp(scale * left * right + bias + addend)`.
pub(super) struct Tile<const STEP: u8> {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub left: *const f32,
    pub row_step: usize,
    pub depth_step: usize,
    /// A packed panel.
    pub right: *const f32,
    pub output: *mut f32,
    pub stride: usize,
    pub scale: f32,
    pub bias: Option<*const f32>,
    /// With the output's stride. It may be the output itself.
    pub addend: Option<*const f32>,
    pub range: Option<[f32; 2]>,
    /// Two rows of the left factor that are needed soon.
    pub upcoming: [*const f32; 2],
    /// Packed weights that are needed later. A tile asks for a line in every four steps.
    pub later: *const f32,
}

impl<const STEP: u8> Tile<STEP> {
    /// # Safety
    /// The pointers must cover the tile, which has 1 to `ROWS` rows and 1 to `width` columns, and
    /// nothing else may touch its output. Native pairs need [`super::bf16::is_native`].
    #[inline(always)]
    pub unsafe fn compute<V: Lanes>(&self) {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.columns.div_ceil(V::LANES) {
                4 if V::REGISTERS == 32 => self.with_vectors::<V, 4>(),
                3 if V::REGISTERS == 32 => self.with_vectors::<V, 3>(),
                2 => self.with_vectors::<V, 2>(),
                _ => self.with_vectors::<V, 1>(),
            }
        }
    }

    #[inline(always)]
    unsafe fn with_vectors<V: Lanes, const N: usize>(&self) {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.rows {
                ROWS => self.store(self.sum::<V, ROWS, N>()),
                5 => self.store(self.sum::<V, 5, N>()),
                4 => self.store(self.sum::<V, 4, N>()),
                3 => self.store(self.sum::<V, 3, N>()),
                2 => self.store(self.sum::<V, 2, N>()),
                _ => self.store(self.sum::<V, 1, N>()),
            }
        }
    }

    #[inline(always)]
    unsafe fn sum<V: Lanes, const M: usize, const N: usize>(&self) -> [[V; N]; M] {
        const UNROLL: usize = 4;
        for i in 0..M {
            for column in (0..N * V::LANES).step_by(LINE) {
                prefetch(self.output.wrapping_add(i * self.stride + column));
                if let Some(addend) = self.addend {
                    prefetch(addend.wrapping_add(i * self.stride + column));
                }
            }
        }
        let mut sums = [[V::splat(0.0); N]; M];
        // Hidden from the compiler, which would reach each row by adding to the one before.
        let rows = black_box(from_fn(|i| self.left.wrapping_add(i * self.row_step)));
        let mut at = (0, self.right);
        let (mut upcoming, mut later) = (self.upcoming, self.later);
        for _ in 0..self.depth / UNROLL {
            // The two take turns, so that each is asked for every half cache line.
            prefetch(upcoming[0]);
            upcoming = [upcoming[1], upcoming[0].wrapping_add(2 * UNROLL)];
            prefetch(later);
            later = later.wrapping_add(LINE);
            for _ in 0..UNROLL {
                // SAFETY: the two loops take `depth` steps in all.
                unsafe { self.step(&mut sums, rows, &mut at) };
            }
        }
        for _ in 0..self.depth % UNROLL {
            // SAFETY: as above.
            unsafe { self.step(&mut sums, rows, &mut at) };
        }
        sums
    }

    /// Adds one outer product to the sums, and moves on in depth.
    #[inline(always)]
    unsafe fn step<V: Lanes, const M: usize, const N: usize>(
        &self,
        sums: &mut [[V; N]; M],
        rows: [*const f32; M],
        (offset, right): &mut (usize, *const f32),
    ) {
        let mut vectors = [V::splat(0.0); N];
        for (j, vector) in vectors.iter_mut().enumerate() {
            // SAFETY: a panel's rows are padded to whole vectors.
            *vector = unsafe { V::read(right.add(j * V::LANES)) };
        }
        for (sums, row) in sums.iter_mut().zip(rows) {
            // SAFETY: the strip has `M` rows of `depth` values.
            let factor = V::splat(unsafe { *row.byte_add(*offset) });
            for (sum, vector) in sums.iter_mut().zip(vectors) {
                *sum = match STEP {
                    PLAIN => factor.mul_add(vector, *sum),
                    EMULATED_PAIRS => factor.emulated_pair_products(vector, *sum),
                    // SAFETY: the caller of `compute` has seen that the instruction exists.
                    _ => unsafe { factor.pair_products(vector, *sum) },
                };
            }
        }
        *offset = opaque(*offset + self.depth_step * size_of::<f32>());
        *right = right.wrapping_add(width::<V>());
    }

    #[inline(always)]
    #[allow(
        clippy::needless_range_loop,
        reason = "constant indices keep the sums in registers"
    )]
    unsafe fn store<V: Lanes, const M: usize, const N: usize>(&self, sums: [[V; N]; M]) {
        let scale = V::splat(self.scale);
        for j in 0..N {
            let column = j * V::LANES;
            let count = if j + 1 < N {
                V::LANES
            } else {
                self.columns - column
            };
            // SAFETY: only the tile's own columns are touched, in the bias and in each row.
            unsafe {
                let bias = match self.bias {
                    Some(bias) => read::<V>(bias.add(column), count),
                    None => V::splat(0.0),
                };
                for i in 0..M {
                    let target = self.output.add(i * self.stride + column);
                    let mut value = sums[i][j].mul_add(scale, bias);
                    if let Some(addend) = self.addend {
                        value = value + read(addend.add(i * self.stride + column), count);
                    }
                    if let Some([low, high]) = self.range {
                        value = value.clamp(V::splat(low), V::splat(high));
                    }
                    match count == V::LANES {
                        true => value.write(target),
                        false => value.write_first(target, count),
                    }
                }
            }
        }
    }
}

/// Hides a value from the compiler, which would otherwise keep a pointer for each row of each
/// unrolled step, and load those from the stack. `black_box` would itself go through memory.
#[inline(always)]
fn opaque(value: usize) -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        let mut value = value;
        // SAFETY: it holds no instruction.
        unsafe {
            std::arch::asm!("/* {0} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags))
        };
        value
    }
    #[cfg(not(target_arch = "x86_64"))]
    value
}

#[inline(always)]
unsafe fn read<V: Lanes>(source: *const f32, count: usize) -> V {
    // SAFETY: the caller vouches for `count` values.
    unsafe {
        match count == V::LANES {
            true => V::read(source),
            false => V::read_first(source, count),
        }
    }
}
