//! One wavefront of the sweep on a GPU. A cube takes one cell of one octant, in all its directions
//! and groups, so that no sum needs an atomic.

use super::{GROUPS, OCTANTS, PER_OCTANT};
use crate::gpu::kernels::wide::{UNITS, across};
use cubecl::prelude::*;

const RAYS: usize = PER_OCTANT * GROUPS;

#[derive(CubeLaunch, CubeType)]
pub struct Front {
    pub size: usize,
    /// The sum of a cell's three steps along its sweep.
    pub number: usize,
    pub ambient: f32,
    pub pulse: f32,
    /// The place in a plane of intensities where the pulse comes in.
    pub lit: usize,
}

#[cube]
fn place(step: usize, size: usize, bit: usize) -> usize {
    select(bit == 0, step, size - 1 - step)
}

/// `earlier` and `later` are [octants, y, z, rays], and take turns. `totals` is [2, octants, x, y, z]:
/// each cell's intensity, and what leaves the cube from it.
#[cube(launch)]
pub fn wavefront(
    source: &[f32],
    shares: &[f32],
    earlier: &[f32],
    later: &mut [f32],
    totals: &mut [f32],
    front: &Front,
    #[comptime] plane: usize,
) {
    let size = front.size;
    let (octant, y, z) = (
        CUBE_POS / (size * size),
        CUBE_POS / size % size,
        CUBE_POS % size,
    );
    if octant < OCTANTS && y + z <= front.number && front.number < y + z + size {
        let x = front.number - y - z;
        let cell = (place(x, size, octant & 1) * size + place(y, size, octant & 2)) * size
            + place(z, size, octant & 4);
        let emitted = source[cell];
        let mut flux = 0.0f32;
        let mut leaving = 0.0f32;
        for ray in range_stepped(UNIT_POS as usize, RAYS, UNITS) {
            let (at, own) = (
                CUBE_POS * RAYS + ray,
                4 * (octant * PER_OCTANT + ray / GROUPS),
            );
            let mut upwind_x = front.ambient + select(at == front.lit, front.pulse, 0.0f32);
            let mut upwind_y = front.ambient;
            let mut upwind_z = front.ambient;
            if x > 0 {
                upwind_x = earlier[at];
            }
            if y > 0 {
                upwind_y = earlier[at - size * RAYS];
            }
            if z > 0 {
                upwind_z = earlier[at - RAYS];
            }
            let (from_x, from_y, from_z, share) = (
                shares[own],
                shares[own + 1],
                shares[own + 2],
                shares[own + 3],
            );
            let intensity =
                emitted * share + from_x * upwind_x + from_y * upwind_y + from_z * upwind_z;
            later[at] = intensity;
            flux += intensity;
            let outwards = select(x + 1 == size, from_x, 0.0f32)
                + select(y + 1 == size, from_y, 0.0f32)
                + select(z + 1 == size, from_z, 0.0f32);
            leaving += intensity * outwards / share;
        }
        let whole_flux = across(flux, UNITS, plane, false);
        let mut whole_leaving = 0.0f32;
        if x + 1 == size || y + 1 == size || z + 1 == size {
            whole_leaving = across(leaving, UNITS, plane, false);
        }
        if UNIT_POS == 0 {
            let cells = size * size * size;
            totals[octant * cells + cell] = whole_flux;
            totals[(OCTANTS + octant) * cells + cell] = whole_leaving;
        }
    }
}
