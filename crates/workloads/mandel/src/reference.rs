//! Holds escape times to f64, allowing for f32's rounding and for nothing else.
//!
//! Near the set's boundary the iteration is chaotic, so no fixed tolerance is right. Each point is
//! iterated in f64 beside a bound on how far any f32 orbit can have drifted from it, which gives
//! the range of counts that f32 can produce. Away from the boundary, that range is one number.

use crate::grid::Grid;
use rayon::prelude::*;

/// Bounds the rounding of one f32 iteration, as a share of `|z|² + |c|`. However it is ordered or
/// fused, each part of `z` is rounded at most three times, by half an epsilon.
const ROUNDING: f64 = 2.0 * f32::EPSILON as f64;
/// Past either limit, evenly spaced pixels stand for the image.
const MOST_ITERATIONS: u64 = 1 << 31;
const MOST_PIXELS: usize = 1 << 22;

/// The counts that f32 can give one pixel.
pub struct Range {
    pub pixel: u32,
    pub fewest: i32,
    pub most: i32,
}

impl Range {
    pub fn allows(&self, counts: &[i32]) -> bool {
        (self.fewest..=self.most).contains(&counts[self.pixel as usize])
    }
}

pub fn ranges(grid: &Grid, iterations: u32) -> Vec<Range> {
    let width = grid.real.len();
    let pixels = width * grid.imaginary.len();
    let for_time = (pixels as u64 * u64::from(iterations)).div_ceil(MOST_ITERATIONS);
    let mut spacing = pixels.div_ceil(MOST_PIXELS).max(for_time as usize);
    // A spacing that shares a factor with the width would never visit some columns.
    while (2..=width).any(|factor| spacing.is_multiple_of(factor) && width.is_multiple_of(factor)) {
        spacing += 1;
    }
    let range = |pixel: usize| {
        let (fewest, most) = possible_counts(
            grid.real[pixel % width],
            grid.imaginary[pixel / width],
            iterations as i32,
        );
        Range {
            pixel: pixel as u32,
            fewest,
            most,
        }
    };
    (0..pixels)
        .into_par_iter()
        .step_by(spacing)
        .with_max_len(1024)
        .map(range)
        .collect()
}

fn possible_counts(real: f32, imaginary: f32, iterations: i32) -> (i32, i32) {
    let (real, imaginary) = (f64::from(real), f64::from(imaginary));
    let c_size = real.hypot(imaginary);
    let (mut x, mut y, mut size, mut drift) = (0.0, 0.0, 0.0, 0.0);
    let mut earliest = None;
    for index in 0..iterations {
        // (z + d)² - z² = (2z + d) d, and then the new iteration's own rounding.
        drift =
            (2.0 * size + drift) * drift + ROUNDING * ((size + drift) * (size + drift) + c_size);
        (x, y) = (x * x - y * y + real, 2.0 * x * y + imaginary);
        size = f64::sqrt(x * x + y * y);
        // The test of |z|² against 4 is rounded too.
        let margin = drift + 2.0 * ROUNDING;
        if size + margin >= 2.0 {
            let earliest = *earliest.get_or_insert(index);
            if size - margin >= 2.0 {
                return (earliest, index);
            } else if drift >= size + 2.0 {
                break;
            }
        }
    }
    (earliest.unwrap_or(iterations), iterations)
}
