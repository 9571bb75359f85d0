//! One sweep of radiation through a cube of cells, by upwind differences.
//!
//! A task takes a few directions, one after another, and keeps only the plane that it has reached.

mod direction;

use crate::simd;
use direction::{Cell, Sweep};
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
