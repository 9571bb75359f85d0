//! The Mandelbrot kernel for GPUs.

use cubecl::prelude::*;

/// The units in a cube.
pub const UNITS: u32 = 256;
/// Iterations between branches. The last round may overshoot, which the final minimum undoes.
const ROUND: u32 = 4;

/// One unit for each point: how many iterations of `z = z * z + c` leave `|z| < 2`.
#[cube(launch)]
pub fn escape_times(
    real: &[f32],
    imaginary: &[f32],
    counts: &mut [i32],
    width: usize,
    height: usize,
    iterations: u32,
) {
    if ABSOLUTE_POS < width * height {
        let c_x = real[ABSOLUTE_POS % width];
        let c_y = imaginary[ABSOLUTE_POS / width];
        let mut x = 0.0f32;
        let mut y = 0.0f32;
        // One until the point escapes, and zero ever after.
        let mut inside = 1u32;
        let mut count = 0u32;
        while inside == 1 && count < iterations {
            #[unroll]
            for _ in 0..ROUND {
                let next_x = fma(x, x, fma(-y, y, c_x));
                y = fma(x + x, y, c_y);
                x = next_x;
                inside = select(fma(x, x, y * y) < 4.0, inside, 0u32);
                count += inside;
            }
        }
        counts[ABSOLUTE_POS] = i32::cast_from(count.min(iterations));
    }
}
