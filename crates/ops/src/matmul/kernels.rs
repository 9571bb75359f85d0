//! Three GPU matrix products, from plain to fast.
//!
//! Each multiplies `[batch, m, k]` by `[batch, k, n]`, with any strides, into a contiguous
//! `[batch, m, n]`, and sums in f32. Cubes are numbered along one axis, of which a launch may hold
//! a few too many.

// Cube code has no iterators to lower.
#![allow(clippy::needless_range_loop)]

use cubecl::prelude::*;

/// The units in a cube, for all three.
pub const UNITS: u32 = 256;
/// The side of `tiled`'s tile.
pub const TILE: usize = 16;
/// The side of `blocked`'s tile.
pub const BLOCK: usize = 128;
/// How far `blocked` goes in `k` between barriers: 16 KiB of shared memory, WebGPU's guarantee.
const DEPTH: usize = 16;
/// The quads along one side of a block.
const QUADS: usize = BLOCK / 4;

type Quad = Vector<f32, Const<4>>;

/// One element of a factor, or zero outside it.
#[cube]
fn element<F: Float>(matrix: &Tensor<F>, batch: usize, row: usize, column: usize) -> f32 {
    let mut value = 0.0f32;
    if batch < matrix.shape(0) && row < matrix.shape(1) && column < matrix.shape(2) {
        let at = batch * matrix.stride(0) + row * matrix.stride(1) + column * matrix.stride(2);
        value = f32::cast_from(matrix[at]);
    }
    value
}

/// The batch, first row and first column of this cube's tile.
#[cube]
fn tile_origin(rows: usize, columns: usize, #[comptime] side: usize) -> (usize, usize, usize) {
    let (down, across) = (rows.div_ceil(side), columns.div_ceil(side));
    let tile = CUBE_POS % (down * across);
    (
        CUBE_POS / (down * across),
        tile / across * side,
        tile % across * side,
    )
}

/// One unit for each element, reading its row and column from global memory.
#[cube(launch)]
pub fn naive<F: Float>(
    left: &Tensor<F>,
    right: &Tensor<F>,
    output: &mut [F],
    #[define(F)] _element: ElemType,
) {
    let (rows, columns) = (left.shape(1), right.shape(2));
    let batch = ABSOLUTE_POS / (rows * columns);
    if batch < left.shape(0) {
        let row = batch * left.stride(0) + ABSOLUTE_POS / columns % rows * left.stride(1);
        let column = batch * right.stride(0) + ABSOLUTE_POS % columns * right.stride(2);
        let (left_step, right_step) = (left.stride(2), right.stride(1));
        let mut sum = 0.0f32;
        for k in 0..left.shape(2) {
            sum += f32::cast_from(left[row + k * left_step])
                * f32::cast_from(right[column + k * right_step]);
        }
        output[ABSOLUTE_POS] = F::cast_from(sum);
    }
}

/// One unit for each element, with 16 x 16 tiles of both factors in shared memory.
///
/// Units outside the result still load zeros and reach every barrier; only the store is guarded.
#[cube(launch)]
pub fn tiled<F: Float>(
    left: &Tensor<F>,
    right: &Tensor<F>,
    output: &mut [F],
    #[define(F)] _element: ElemType,
) {
    let (rows, columns) = (left.shape(1), right.shape(2));
    let (batch, top, side) = tile_origin(rows, columns, TILE);
    let unit = UNIT_POS as usize;
    let (y, x) = (unit / TILE, unit % TILE);
    let mut left_tile = Shared::<[f32]>::new_slice(TILE * TILE);
    let mut right_tile = Shared::<[f32]>::new_slice(TILE * TILE);
    let mut sum = 0.0f32;
    for step in 0..left.shape(2).div_ceil(TILE) {
        left_tile[unit] = element::<F>(left, batch, top + y, step * TILE + x);
        right_tile[unit] = element::<F>(right, batch, step * TILE + y, side + x);
        sync_cube();
        #[unroll]
        for k in 0..TILE {
            sum += left_tile[y * TILE + k] * right_tile[k * TILE + x];
        }
        sync_cube();
    }
    if batch < left.shape(0) && top + y < rows && side + x < columns {
        output[(batch * rows + top + y) * columns + side + x] = F::cast_from(sum);
    }
}

/// A 128 x 128 tile for each cube, of which each unit sums 8 x 8 in registers.
///
/// A unit's rows and columns come as two runs of four, half a tile apart, so that neighbours read
/// neighbouring quads of shared memory. `left_run` and `right_run` name the axis along which each
/// factor is read `N` at a time. With `N` above 1, that axis must be contiguous, and its length,
/// the other strides and `n` must be multiples of `N`.
#[cube(launch)]
pub fn blocked<F: Float, N: Size>(
    left: &Tensor<Vector<F, N>>,
    right: &Tensor<Vector<F, N>>,
    output: &mut [Vector<F, N>],
    #[comptime] left_run: usize,
    #[comptime] right_run: usize,
    #[define(F)] _element: ElemType,
) {
    let (rows, columns) = (left.shape(1), right.shape(2));
    let (batch, top, side) = tile_origin(rows, columns, BLOCK);
    let unit = UNIT_POS as usize;
    let (y, x) = (unit / (QUADS / 2), unit % (QUADS / 2));
    let mut left_tile = Shared::<[Quad]>::new_slice(DEPTH * QUADS);
    let mut right_tile = Shared::<[Quad]>::new_slice(DEPTH * QUADS);
    let mut sums = Array::<Quad>::new(16usize);
    #[unroll]
    for i in 0..16usize {
        sums[i] = Quad::new(0.0f32);
    }

    for step in 0..left.shape(2).div_ceil(DEPTH) {
        if unit < BLOCK {
            stage::<F, N>(
                left,
                &mut left_tile,
                (batch, top, step * DEPTH),
                1usize,
                left_run,
            );
        } else {
            stage::<F, N>(
                right,
                &mut right_tile,
                (batch, side, step * DEPTH),
                2usize,
                right_run,
            );
        }
        sync_cube();
        #[unroll]
        for k in 0..DEPTH {
            let near = right_tile[k * QUADS + x];
            let far = right_tile[k * QUADS + QUADS / 2 + x];
            #[unroll]
            for half in 0..2usize {
                let factors = left_tile[k * QUADS + half * (QUADS / 2) + y];
                #[unroll]
                for lane in 0..4usize {
                    let factor = Quad::new(factors.extract(lane));
                    let i = 2 * (4 * half + lane);
                    sums[i] = fma(factor, near, sums[i]);
                    sums[i + 1] = fma(factor, far, sums[i + 1]);
                }
            }
        }
        sync_cube();
    }

    let width = N::value().comptime();
    #[unroll]
    for i in 0..16usize {
        let row = top + i / 8 * (BLOCK / 2) + 4 * y + i / 2 % 4;
        let quad = sums[i];
        #[unroll]
        for part in 0..4 / width {
            let column = side + i % 2 * (BLOCK / 2) + 4 * x + part * width;
            if batch < left.shape(0) && row < rows && column < columns {
                let mut values = Vector::<F, N>::zeroed();
                #[unroll]
                for lane in 0..width {
                    values.insert(lane, F::cast_from(quad.extract(part * width + lane)));
                }
                output[((batch * rows + row) * columns + column) / width] = values;
            }
        }
    }
}

/// Copies this unit's 4 x 4 patch of a factor to a shared tile, which is ordered by `k` and has
/// its quads along the factor's `outer` axis. `origin` is the tile's batch, outer place and `k`.
#[cube]
fn stage<F: Float, N: Size>(
    matrix: &Tensor<Vector<F, N>>,
    tile: &mut Shared<[Quad]>,
    origin: (usize, usize, usize),
    #[comptime] outer: usize,
    #[comptime] run: usize,
) {
    let (batch, first_outer, first_k) = origin;
    let width = N::value().comptime();
    let across = comptime!(3 - run);
    let unit = UNIT_POS as usize % BLOCK;
    // Neighbouring units take neighbouring patches in the direction of the run.
    let mut quad = unit % QUADS;
    let mut k = unit / QUADS * 4;
    let mut start = first_outer + 4 * quad;
    let mut first_line = first_k + k;
    if comptime!(run != outer) {
        quad = unit / (DEPTH / 4);
        k = unit % (DEPTH / 4) * 4;
        start = first_k + k;
        first_line = first_outer + 4 * quad;
    }

    let mut patch = Array::<f32>::new(16usize);
    #[unroll]
    for line in 0..4usize {
        #[unroll]
        for part in 0..4 / width {
            let (place, at_line) = (start + part * width, first_line + line);
            let mut values = Vector::<F, N>::zeroed();
            if batch < matrix.shape(0)
                && at_line < matrix.shape(across)
                && place < matrix.shape(run)
            {
                let at = batch * matrix.stride(0)
                    + at_line * matrix.stride(across)
                    + place * matrix.stride(run);
                values = matrix[at / width];
            }
            #[unroll]
            for lane in 0..width {
                let value = f32::cast_from(values.extract(lane));
                if comptime!(run == outer) {
                    patch[4 * line + part * width + lane] = value;
                } else {
                    patch[4 * (part * width + lane) + line] = value;
                }
            }
        }
    }
    #[unroll]
    for i in 0..4usize {
        let mut values = Quad::new(0.0f32);
        #[unroll]
        for lane in 0..4usize {
            values.insert(lane, patch[4 * i + lane]);
        }
        tile[(k + i) * QUADS + quad] = values;
    }
}
