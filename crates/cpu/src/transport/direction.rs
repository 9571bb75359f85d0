//! The sweep of one direction. Vectors run over the groups, so no lane waits for another.
//!
//! A bundle of `X` by `Y` lines runs along z together. Only the values on its sides go through
//! memory, whose stores would otherwise set the pace.

use super::{GROUPS, LIT_DIRECTION, Medium};
use crate::{
    gemm::transpose,
    simd::{self, Kernel, Lanes, MAX_LANES},
};
use std::array::from_fn;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Cell(pub [f32; GROUPS]);

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Vector([f32; MAX_LANES]);

pub(super) struct Sweep<'a> {
    pub medium: &'a Medium,
    pub direction: usize,
    pub source: &'a [f32],
    /// Room for one plane of cells.
    pub plane: &'a mut [Cell],
    pub flux: &'a mut [f32],
}

impl Kernel for Sweep<'_> {
    /// What leaves the cube.
    type Output = f64;

    /// The largest bundle that fits the registers and divides the side.
    #[inline(always)]
    fn run<V: Lanes>(self) -> f64 {
        match (V::LANES, self.medium.size.trailing_zeros()) {
            (16, 2..) => self.in_bundles::<V, 2, 4, 2>(),
            (16, _) => self.in_bundles::<V, 2, 1, 1>(),
            (8, 1..) => self.in_bundles::<V, 4, 2, 1>(),
            (8, _) => self.in_bundles::<V, 4, 1, 1>(),
            _ => self.in_bundles::<V, 8, 1, 1>(),
        }
    }
}

impl Sweep<'_> {
    /// A cell is `N` vectors. Indices follow the order of the sweep, and `place` gives the cube's.
    #[inline(always)]
    fn in_bundles<V: Lanes, const N: usize, const X: usize, const Y: usize>(self) -> f64 {
        assert_eq!(N * V::LANES, GROUPS);
        let (medium, stencil) = (self.medium, self.medium.stencil(self.direction));
        let (size, is_reversed) = (medium.size, stencil.is_backwards[2]);
        let place = |axis: usize, step: usize| match stencil.is_backwards[axis] {
            true => size - 1 - step,
            false => step,
        };
        let first = |x: usize, y: usize| (place(0, x) * size + place(1, y)) * size;
        let (share, shares) = (stencil.share as f32, stencil.shares.map(|it| it as f32));
        let outside = Cell([medium.ambient; GROUPS]);
        self.plane.fill(outside);
        let plane = self.plane.as_chunks_mut::<Y>().0;
        if self.direction == LIT_DIRECTION {
            let [y, z] = [1, 2].map(|axis| place(axis, size / 2));
            plane[y / Y * size + z][y % Y].0[0] += medium.pulse;
        }
        let padded = size.next_multiple_of(MAX_LANES);
        let (mut side, mut lanes) = (vec![[outside; X]; size], vec![Vector([0.0; _]); padded]);
        let [mut emitted, mut by_z, mut sums] = [(); 3].map(|()| vec![0.0; X * Y * padded]);
        let mut leaving = [0.0f64; 3];
        for x in (0..size).step_by(X) {
            side.fill([outside; X]);
            for (y, top) in (0..size).step_by(Y).zip(plane.chunks_exact_mut(size)) {
                let lines = || (0..X * Y).map(|at| (x + at / Y, y + at % Y));
                for ((x, y), emitted) in lines().zip(emitted.chunks_exact_mut(size)) {
                    let source = &self.source[first(x, y)..][..size];
                    combine(emitted, source, is_reversed, |_, source| source * share);
                    for at in (first(x, (y + Y) % size)..).take(size).step_by(MAX_LANES) {
                        simd::prefetch(self.source.as_ptr().wrapping_add(at));
                        simd::prefetch(self.flux.as_ptr().wrapping_add(at));
                    }
                }
                let faces = (top, &mut side[..]);
                advance::<V, N, X, Y>(faces, &emitted, shares, medium.ambient, &mut lanes);
                let groups = lanes.chunks_exact(V::LANES / (X * Y));
                for (group, by_z) in groups.zip(by_z.chunks_exact_mut(V::LANES)) {
                    folded(V::LANES / (X * Y), |at| V::load(&group[at].0)).store(by_z);
                }
                transpose(&by_z, [size, X * Y], X * Y, &mut sums, size);
                for ((x, y), sums) in lines().zip(sums.chunks_exact(size)) {
                    let flux = &mut self.flux[first(x, y)..][..size];
                    combine(flux, sums, is_reversed, |flux, sum| flux + sum);
                    for axis in (0..2).filter(|&axis| [x, y][axis] + 1 == size) {
                        leaving[axis] += sums.iter().map(|&it| f64::from(it)).sum::<f64>();
                    }
                    leaving[2] += f64::from(sums[size - 1]);
                }
            }
        }
        (leaving.iter().zip(stencil.shares))
            .map(|(total, own)| total * own / stencil.share)
            .sum()
    }
}

#[inline(always)]
fn combine(to: &mut [f32], from: &[f32], is_reversed: bool, rule: impl Fn(f32, f32) -> f32) {
    match is_reversed {
        true => (to.iter_mut().zip(from.iter().rev())).for_each(|(to, &it)| *to = rule(*to, it)),
        false => (to.iter_mut().zip(from)).for_each(|(to, &it)| *to = rule(*to, it)),
    }
}

/// `count` vectors in one, each with its neighbouring lanes added up until all fit.
#[inline(always)]
fn folded<V: Lanes>(count: usize, vector: impl Fn(usize) -> V) -> V {
    let mut vectors = [V::splat(0.0); MAX_LANES];
    for (at, own) in vectors[..count].iter_mut().enumerate() {
        *own = vector(at);
    }
    for half in [8, 4, 2, 1] {
        if half < count {
            for at in 0..half {
                vectors[at] = vectors[2 * at].pair_sums(vectors[2 * at + 1]);
            }
        }
    }
    vectors[0]
}

/// Takes a bundle along z. `top` and `side` come as its upwind neighbours in x and in y, and are
/// left as those of the next bundles. `lanes` gets each step's intensities, [`folded`].
#[inline(always)]
#[allow(
    clippy::needless_range_loop,
    reason = "constant indices keep the cells in registers"
)]
fn advance<V: Lanes, const N: usize, const X: usize, const Y: usize>(
    (top, side): (&mut [[Cell; Y]], &mut [[Cell; X]]),
    emitted: &[f32],
    shares: [f32; 3],
    ambient: f32,
    lanes: &mut [Vector],
) {
    let (from_x, from_y, from_z) = (
        V::splat(shares[0]),
        V::splat(shares[1]),
        V::splat(shares[2]),
    );
    let size = top.len();
    let (side, lanes) = (&mut side[..size], &mut lanes[..size]);
    let emitted: [[_; Y]; X] = from_fn(|x| from_fn(|y| &emitted[(x * Y + y) * size..][..size]));
    let mut cells = [[[V::splat(ambient); N]; Y]; X];
    for z in 0..size {
        for part in 0..N {
            let at = part * V::LANES;
            for x in 0..X {
                for y in 0..Y {
                    let above = match x {
                        0 => V::load(&top[z][y].0[at..]),
                        _ => cells[x - 1][y][part],
                    };
                    let beside = match y {
                        0 => V::load(&side[z][x].0[at..]),
                        _ => cells[x][y - 1][part],
                    };
                    let own = from_z.mul_add(cells[x][y][part], V::splat(emitted[x][y][z]));
                    cells[x][y][part] = from_x.mul_add(above, from_y.mul_add(beside, own));
                }
                cells[x][Y - 1][part].store(&mut side[z][x].0[at..]);
            }
            for y in 0..Y {
                cells[X - 1][y][part].store(&mut top[z][y].0[at..]);
            }
        }
        let intensities = folded(
            X * Y,
            #[inline(always)]
            |at| {
                let parts = cells[at / Y][at % Y];
                let mut sum = parts[0];
                for part in 1..N {
                    sum = sum + parts[part];
                }
                sum
            },
        );
        intensities.store(&mut lanes[z].0);
    }
}
