//! Escape times of the Mandelbrot set.

use crate::simd::{self, Kernel, Lanes, MAX_LANES};
use rayon::prelude::*;

/// The most iterations that an `f32` counts exactly.
pub const MAX_ITERATIONS: u32 = 1 << f32::MANTISSA_DIGITS;
/// Vectors iterated side by side, so that one's latency is another's turn.
const VECTORS: usize = 4;
/// Iterations between looks at whether every point of a group has escaped.
const ROUND: u32 = 4;
/// Iterations between looks at whether any point has, once escapes are rare.
const LEAP: u32 = 4 * ROUND;

/// For each point `c`, how many iterations of `z = z * z + c` from zero leave `|z| < 2`.
///
/// The result has a row for each imaginary part and a column for each real part.
pub fn escape_times(real: &[f32], imaginary: &[f32], iterations: u32) -> Vec<i32> {
    assert!(iterations <= MAX_ITERATIONS, "too many iterations to count");
    let mut counts = vec![0; real.len() * imaginary.len()];
    counts
        .par_chunks_mut(real.len().max(1))
        .zip(imaginary)
        // Rows differ a hundredfold in cost, so idle threads must find some left to take.
        .with_max_len(4)
        .for_each(|(counts, &imaginary)| {
            simd::dispatch(Row {
                real,
                imaginary,
                iterations,
                counts,
            })
        });
    counts
}

struct Row<'a> {
    real: &'a [f32],
    imaginary: f32,
    iterations: u32,
    counts: &'a mut [i32],
}

impl Kernel for Row<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let group = VECTORS * V::LANES;
        for (real, counts) in self.real.chunks(group).zip(self.counts.chunks_mut(group)) {
            // Spare lanes hold a point that escapes at once.
            let mut lanes = [4.0; VECTORS * MAX_LANES];
            lanes[..real.len()].copy_from_slice(real);
            iterate::<V>(&mut lanes, self.imaginary, self.iterations);
            for (count, lane) in counts.iter_mut().zip(lanes) {
                // SAFETY: a lane is a whole number from 0 to just over `MAX_ITERATIONS`.
                *count = unsafe { lane.to_int_unchecked::<i32>() }.min(self.iterations as i32);
            }
        }
    }
}

/// Replaces real parts with their counts, which may overshoot `iterations` by part of a round.
#[inline(always)]
fn iterate<V: Lanes>(lanes: &mut [f32], imaginary: f32, iterations: u32) {
    let mut group = Group {
        real: std::array::from_fn(|i| V::load(&lanes[i * V::LANES..])),
        imaginary: V::splat(imaginary),
        z: [[V::splat(0.0); 2]; VECTORS],
        inside: [V::splat(1.0); VECTORS],
        counts: [V::splat(0.0); VECTORS],
    };
    let mut done = 0;
    while done < iterations && any(group.inside) {
        // Most points that escape do so within the first leap's length.
        let may_leap = done > 0 && done % LEAP == 0 && iterations - done >= LEAP;
        if may_leap && group.leap() {
            done += LEAP;
        } else {
            group.round();
            done += ROUND;
        }
    }
    for (i, count) in group.counts.into_iter().enumerate() {
        count.store(&mut lanes[i * V::LANES..]);
    }
}

struct Group<V> {
    real: [V; VECTORS],
    imaginary: V,
    z: [[V; 2]; VECTORS],
    /// One until the point escapes, and zero ever after.
    inside: [V; VECTORS],
    counts: [V; VECTORS],
}

impl<V: Lanes> Group<V> {
    /// Iterates `ROUND` times, and looks for escapes after each.
    #[inline(always)]
    fn round(&mut self) {
        for _ in 0..ROUND {
            for i in 0..VECTORS {
                self.z[i] = step(self.z[i], self.real[i], self.imaginary);
                self.inside[i] = if_inside(self.z[i], self.inside[i]);
                self.counts[i] = self.counts[i] + self.inside[i];
            }
        }
    }

    /// Iterates `LEAP` times and looks only then, since an escaped point never returns.
    /// If one has escaped, it changes nothing and says so, and rounds must find out when.
    #[inline(always)]
    fn leap(&mut self) -> bool {
        let mut z = self.z;
        for _ in 0..LEAP {
            for (z, real) in z.iter_mut().zip(self.real) {
                *z = step(*z, real, self.imaginary);
            }
        }
        let mut escaped = self.inside;
        for (escaped, z) in escaped.iter_mut().zip(z) {
            *escaped = *escaped - if_inside(z, *escaped);
        }
        if any(escaped) {
            return false;
        }
        self.z = z;
        for (count, inside) in self.counts.iter_mut().zip(self.inside) {
            *count = inside.mul_add(V::splat(LEAP as f32), *count);
        }
        true
    }
}

#[inline(always)]
fn step<V: Lanes>([x, y]: [V; 2], real: V, imaginary: V) -> [V; 2] {
    let minus_y = y * V::splat(-1.0);
    [
        x.mul_add(x, minus_y.mul_add(y, real)),
        (x + x).mul_add(y, imaginary),
    ]
}

/// `value` where `|z| < 2`, and zero elsewhere.
#[inline(always)]
fn if_inside<V: Lanes>([x, y]: [V; 2], value: V) -> V {
    x.mul_add(x, y * y)
        .select_less(V::splat(4.0), value, V::splat(0.0))
}

#[inline(always)]
fn any<V: Lanes>([a, b, c, d]: [V; VECTORS]) -> bool {
    V::splat(0.0).any_less((a + b) + (c + d))
}
