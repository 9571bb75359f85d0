//! One sweep of radiation through a cube of cells, by upwind differences.
//!
//! A task takes a few directions, one after another, and keeps only the plane that it has reached.
//! Vectors run over the groups, so no lane waits for another.

use crate::simd::{self, Kernel, Lanes, MAX_LANES};
use rayon::prelude::*;
use std::f64::consts::TAU;

pub const GROUPS: usize = 32;
const BANDS: usize = 10;
const AZIMUTHS: usize = 20;
pub const DIRECTIONS: usize = BANDS * AZIMUTHS;
/// The first of the four that point most along +x. The pulse takes it, in the first group.
pub const LIT_DIRECTION: usize = 80;
/// Fixed, so that the flux is summed in the same order on any number of threads.
const TASKS: usize = 20;

/// A cube of side 1, with `size` cells a side. Arrays over its cells are `[x, y, z]`.
#[derive(Clone, Copy, Debug)]
pub struct Medium {
    pub size: usize,
    /// Absorption and scattering together, over the cube's side.
    pub extinction: f64,
    /// What comes in through every face, in every direction and group.
    pub ambient: f32,
    /// What comes in besides, at the middle of the face at x = 0.
    pub pulse: f32,
}

/// One direction's rule: `intensity = source * share + Σ shares[axis] * upwind[axis]`.
#[derive(Clone, Copy, Debug)]
pub struct Stencil {
    pub share: f64,
    pub shares: [f64; 3],
    /// Whether it runs towards lower indices.
    pub is_backwards: [bool; 3],
}

impl Medium {
    /// Directions stand for equal areas: the middles of bands of equal height, and of equal azimuths.
    pub fn stencil(&self, direction: usize) -> Stencil {
        let z = ((direction / AZIMUTHS) as f64 + 0.5) * 2.0 / BANDS as f64 - 1.0;
        let (azimuth, across) = (
            ((direction % AZIMUTHS) as f64 + 0.5) * TAU / AZIMUTHS as f64,
            (1.0 - z * z).sqrt(),
        );
        let cosines = [across * azimuth.cos(), across * azimuth.sin(), z];
        let flows = cosines.map(|it| it.abs() * self.size as f64);
        let share = (self.extinction + flows.iter().sum::<f64>()).recip();
        Stencil {
            share,
            shares: flows.map(|it| it * share),
            is_backwards: cosines.map(|it| it < 0.0),
        }
    }

    /// Each cell's intensity, summed over directions and groups, and all that leaves the cube.
    pub fn sweep(&self, source: &[f32]) -> (Vec<f32>, f64) {
        assert_eq!(source.len(), self.size.pow(3));
        let task = |task: usize| {
            let (mut flux, mut plane) = (
                vec![0.0; source.len()],
                vec![Cell([0.0; GROUPS]); self.size.pow(2)],
            );
            let directions = task * DIRECTIONS / TASKS..(task + 1) * DIRECTIONS / TASKS;
            let sweep = |direction| {
                simd::dispatch(Sweep {
                    medium: self,
                    direction,
                    source,
                    plane: &mut plane,
                    flux: &mut flux,
                })
            };
            let leakage: f64 = directions.map(sweep).sum();
            (flux, leakage)
        };
        let mut parts: Vec<_> = (0..TASKS)
            .into_par_iter()
            .with_max_len(1)
            .map(task)
            .collect();
        let (mut flux, leakage) = parts.swap_remove(0);
        flux.par_chunks_mut(1 << 12)
            .enumerate()
            .for_each(|(index, sums)| {
                for (part, _) in &parts {
                    (sums.iter_mut().zip(&part[index << 12..]))
                        .for_each(|(sum, term)| *sum += term);
                }
            });
        (flux, leakage + parts.iter().map(|it| it.1).sum::<f64>())
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Cell([f32; GROUPS]);

struct Sweep<'a> {
    medium: &'a Medium,
    direction: usize,
    source: &'a [f32],
    /// `[y, z]`, in the order of the sweep.
    plane: &'a mut [Cell],
    flux: &'a mut [f32],
}

impl Kernel for Sweep<'_> {
    type Output = f64;

    #[inline(always)]
    fn run<V: Lanes>(self) -> f64 {
        match V::LANES {
            16 => self.with_vectors::<V, 2>(),
            8 => self.with_vectors::<V, 4>(),
            _ => self.with_vectors::<V, 8>(),
        }
    }
}

impl Sweep<'_> {
    #[inline(always)]
    fn with_vectors<V: Lanes, const N: usize>(self) -> f64 {
        assert_eq!(N * V::LANES, GROUPS);
        let (
            &Medium {
                size,
                ambient,
                pulse,
                ..
            },
            stencil,
        ) = (self.medium, self.medium.stencil(self.direction));
        let place = |axis: usize, step: usize| {
            if stencil.is_backwards[axis] {
                size - 1 - step
            } else {
                step
            }
        };
        let (share, shares) = (stencil.share as f32, stencil.shares.map(|it| it as f32));
        let outside = vec![Cell([ambient; GROUPS]); size];
        self.plane.fill(outside[0]);
        if self.direction == LIT_DIRECTION {
            self.plane[place(1, size / 2) * size + place(2, size / 2)].0[0] += pulse;
        }
        // A line's own sources, and each of its cells' sums, first by lane.
        let (mut emitted, mut sums, mut lanes) = (
            vec![0.0; size],
            vec![0.0; size],
            vec![0.0; size * MAX_LANES],
        );
        let mut leaving = [0.0f64; 3];
        for (x, y) in (0..size).flat_map(|x| (0..size).map(move |y| (x, y))) {
            let first = (place(0, x) * size + place(1, y)) * size;
            let (source, flux) = (
                &self.source[first..][..size],
                &mut self.flux[first..][..size],
            );
            match stencil.is_backwards[2] {
                true => (emitted.iter_mut().zip(source.iter().rev()))
                    .for_each(|(to, from)| *to = from * share),
                false => (emitted.iter_mut().zip(source)).for_each(|(to, from)| *to = from * share),
            }
            let (done, rest) = self.plane.split_at_mut(y * size);
            let beside = if y == 0 {
                &outside[..]
            } else {
                &done[(y - 1) * size..]
            };
            line::<V, N>(
                &mut rest[..size],
                beside,
                &emitted,
                shares,
                ambient,
                &mut lanes,
            );
            add_lanes::<V>(&lanes, &mut sums);
            match stencil.is_backwards[2] {
                true => (flux.iter_mut().zip(sums.iter().rev())).for_each(|(to, from)| *to += from),
                false => (flux.iter_mut().zip(&sums)).for_each(|(to, from)| *to += from),
            }
            for axis in (0..2).filter(|&axis| [x, y][axis] + 1 == size) {
                leaving[axis] += sums.iter().map(|&it| f64::from(it)).sum::<f64>();
            }
            leaving[2] += f64::from(sums[size - 1]);
        }
        (leaving.iter().zip(stencil.shares))
            .map(|(total, own)| total * own / stencil.share)
            .sum()
    }
}

/// Takes a line of cells one step on in x. The neighbour along the line stays in registers.
#[inline(always)]
fn line<V: Lanes, const N: usize>(
    cells: &mut [Cell],
    beside: &[Cell],
    emitted: &[f32],
    shares: [f32; 3],
    ambient: f32,
    lanes: &mut [f32],
) {
    let (from_x, from_y, from_z) = (
        V::splat(shares[0]),
        V::splat(shares[1]),
        V::splat(shares[2]),
    );
    let mut last = [V::splat(ambient); N];
    let inputs = beside
        .iter()
        .zip(emitted)
        .zip(lanes.chunks_exact_mut(V::LANES));
    for (cell, ((beside, &emitted), lanes)) in cells.iter_mut().zip(inputs) {
        for (index, last) in last.iter_mut().enumerate() {
            let own = &mut cell.0[index * V::LANES..];
            let known = from_x.mul_add(V::load(own), V::splat(emitted));
            *last = from_z.mul_add(
                *last,
                from_y.mul_add(V::load(&beside.0[index * V::LANES..]), known),
            );
            last.store(own);
        }
        let mut sum = last[0];
        for &part in &last[1..] {
            sum = sum + part;
        }
        sum.store(lanes);
    }
}

/// Each vector's sum. Eight are transposed at once, which is far cheaper than eight reductions.
#[inline(always)]
fn add_lanes<V: Lanes>(lanes: &[f32], sums: &mut [f32]) {
    let whole = if V::LANES >= 8 { sums.len() / 8 * 8 } else { 0 };
    for (vectors, sums) in lanes
        .chunks_exact(8 * V::LANES)
        .zip(sums[..whole].as_chunks_mut::<8>().0)
    {
        let (mut block, mut totals) = ([[0.0f32; 8]; 8], [0.0f32; 8]);
        for first in (0..V::LANES).step_by(8) {
            // SAFETY: `vectors` is 8 rows of `LANES`, which hold these 8 columns, and `block` is 8 by 8.
            unsafe {
                V::transpose_8x8(
                    vectors[first..].as_ptr(),
                    V::LANES,
                    block.as_mut_ptr().cast(),
                    8,
                )
            };
            for row in block {
                (totals.iter_mut().zip(row)).for_each(|(total, value)| *total += value);
            }
        }
        *sums = totals;
    }
    for (sum, vector) in sums
        .iter_mut()
        .zip(lanes.chunks_exact(V::LANES))
        .skip(whole)
    {
        *sum = vector.iter().sum();
    }
}
