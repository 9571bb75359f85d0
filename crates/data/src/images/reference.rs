//! The transform again, plainly and in f64, for a run to check the loader's pixels against.

use super::{Filter, Placement, Preprocessing, Rgb};

/// What the loader should give for `image`, without its rounding to eight bits.
pub fn reference_pixels(image: &Rgb, place: Placement, preprocessing: &Preprocessing) -> Vec<f64> {
    let [columns, rows] = [0, 1].map(|axis| weights(place, axis, preprocessing));
    let level = |x: usize, y: usize, channel: usize| {
        f64::from(image.bytes[(y * image.width as usize + x) * 3 + channel])
    };
    let mut pixels = Vec::with_capacity(preprocessing.values());
    for row in &rows {
        for x in 0..columns.len() {
            let column = &columns[if place.flipped {
                columns.len() - 1 - x
            } else {
                x
            }];
            for channel in 0..3 {
                let value = blend(row, |y| blend(column, |x| level(x, y, channel))) / 255.0;
                let mean = f64::from(preprocessing.mean[channel]);
                pixels.push((value - mean) / f64::from(preprocessing.deviation[channel]));
            }
        }
    }
    pixels
}

fn blend(weights: &[(usize, f64)], level: impl Fn(usize) -> f64) -> f64 {
    let total: f64 = weights.iter().map(|&(_, weight)| weight).sum();
    let sum: f64 = weights.iter().map(|&(at, weight)| weight * level(at)).sum();
    (sum / total).clamp(0.0, 255.0)
}

/// For each output position along an axis, the source positions and their weights.
fn weights(place: Placement, axis: usize, preprocessing: &Preprocessing) -> Vec<Vec<(usize, f64)>> {
    let (start, length) = (place.crop[axis], place.crop[2 + axis]);
    let step = f64::from(length) / f64::from(place.scaled[axis]);
    let one = |output: u32| {
        let centre = (f64::from(place.corner[axis] + output) + 0.5) * step;
        let weighted = (0..length).map(|at| {
            let distance = (f64::from(at) + 0.5 - centre).abs() / step.max(1.0);
            let weight = kernel(preprocessing.filter, distance);
            ((start + at) as usize, weight)
        });
        weighted.filter(|&(_, weight)| weight != 0.0).collect()
    };
    (0..preprocessing.size).map(one).collect()
}

fn kernel(filter: Filter, x: f64) -> f64 {
    match filter {
        Filter::Bilinear => (1.0 - x).max(0.0),
        // Keys' cubic, with a = -0.5.
        Filter::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        Filter::Bicubic if x < 2.0 => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
        Filter::Bicubic => 0.0,
    }
}
