//! Draws escape times in colour.

use crate::grid::Grid;
use burnmark_core::{Error, Result, files};
use image::{ImageFormat, Rgb, RgbImage};
use std::{f32::consts::TAU, io, path::Path};

/// Refuses a name that is not a PNG's, and makes its folder.
pub fn require_writable(path: &Path) -> Result<()> {
    if ImageFormat::from_path(path).ok() != Some(ImageFormat::Png) || path.is_dir() {
        return Err(Error::usage(format!(
            "--image {} is no PNG file's name; give one like set.png",
            path.display()
        )));
    }
    files::create_folder(path.parent().unwrap_or(path)).map_err(|error| Error::usage(error.message))
}

/// Writes a PNG with the set in black, and the imaginary axis pointing up.
pub fn write(path: &Path, grid: &Grid, iterations: u32, counts: &[i32]) -> Result<()> {
    let (width, height) = (grid.real.len(), grid.imaginary.len());
    let picture = RgbImage::from_fn(width as u32, height as u32, |x, y| {
        colour(
            counts[(height - 1 - y as usize) * width + x as usize],
            iterations,
        )
    });
    files::replace_file(path, |aside| {
        picture
            .save_with_format(aside, ImageFormat::Png)
            .map_err(io::Error::other)
    })
}

fn colour(count: i32, iterations: u32) -> Rgb<u8> {
    if count as u32 >= iterations {
        return Rgb([0; 3]);
    }
    // Counts spread over orders of magnitude, so the hue turns with their logarithm.
    let turn = (count as f32).ln_1p() / 4.0;
    Rgb([0.5, 0.58, 0.72].map(|phase| (135.0 + 120.0 * (TAU * (turn + phase)).cos()) as u8))
}
