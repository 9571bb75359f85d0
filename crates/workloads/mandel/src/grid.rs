//! The points of the complex plane that the pixels stand for.

use burnmark_core::{Error, Result};

/// Made once on the host, so that every backend and the reference iterate the same numbers.
pub struct Grid {
    /// One for each column.
    pub real: Vec<f32>,
    /// One for each row.
    pub imaginary: Vec<f32>,
}

impl Grid {
    /// Whether f32 gives some neighbouring pixels the same point.
    pub fn is_too_fine(&self) -> bool {
        let mut neighbours = self.real.windows(2).chain(self.imaginary.windows(2));
        neighbours.any(|pair| pair[0] == pair[1])
    }
}

/// `size` coordinates from `min` up to, but not including, `max`. `name` is the axis in flags.
pub fn axis(name: &str, [min, max]: [f64; 2], size: usize) -> Result<Vec<f32>> {
    if min >= max {
        return Err(Error::usage(format!(
            "the region is empty: give a --{name}-min ({min}) below --{name}-max ({max})"
        )));
    }
    let step = (max - min) / size as f64;
    Ok((0..size)
        .map(|index| (min + index as f64 * step) as f32)
        .collect())
}
