//! The mean of each whole map.

use super::add;
use crate::pieces::filled;

/// `[images, channels]`, from images of `pixels` pixels.
pub fn forward(input: &[f32], pixels: usize, channels: usize) -> Vec<f32> {
    filled(input.len() / pixels, channels, |image, means| {
        let maps = &input[image * pixels * channels..][..pixels * channels];
        maps.chunks(channels).for_each(|pixel| add(means, pixel));
        means.iter_mut().for_each(|mean| *mean /= pixels as f32);
    })
}

/// The gradient of the input.
pub fn backward(output_gradient: &[f32], pixels: usize, channels: usize) -> Vec<f32> {
    let share = (pixels as f32).recip();
    filled(output_gradient.len() * pixels, channels, |pixel, shares| {
        let gradients = &output_gradient[pixel / pixels * channels..];
        for (target, gradient) in shares.iter_mut().zip(gradients) {
            *target = gradient * share;
        }
    })
}
