//! The vector Mandelbrot kernel against a plain loop, at every instruction set of this machine.

use burnmark_cpu::{
    mandel::escape_times,
    simd::{Level, at_each_level},
};

/// One point at a time, rounded as the level rounds.
fn plain(level: Level, real: f32, imaginary: f32, iterations: u32) -> i32 {
    let fma = |a: f32, b: f32, c: f32| match level {
        Level::Portable => a * b + c,
        _ => a.mul_add(b, c),
    };
    let (mut x, mut y) = (0.0, 0.0);
    let inside = (0..iterations).take_while(|_| {
        (x, y) = (fma(x, x, fma(-y, y, real)), fma(x + x, y, imaginary));
        fma(x, x, y * y) < 4.0
    });
    inside.count() as i32
}

#[test]
fn ragged_images_match_a_plain_loop_exactly() {
    let axis = |from: f32, to: f32, size: u32| -> Vec<f32> {
        (0..size)
            .map(|at| from + (to - from) * at as f32 / size as f32)
            .collect()
    };
    at_each_level(|level| {
        for (width, height) in [(1, 1), (3, 5), (63, 9), (65, 7), (211, 40)] {
            for iterations in [1, 3, 4, 16, 20, 31, 32, 33, 50, 777] {
                let (real, imaginary) = (axis(-2.1, 1.0, width), axis(-1.2, 1.0, height));
                let expected: Vec<i32> = imaginary
                    .iter()
                    .flat_map(|&y| real.iter().map(move |&x| plain(level, x, y, iterations)))
                    .collect();
                let found = escape_times(&real, &imaginary, iterations);
                assert!(
                    found == expected,
                    "{level:?}, {width}x{height}, {iterations}"
                );
            }
        }
    });
}

#[test]
fn known_points_have_their_textbook_counts() {
    // 1 reaches 2 at its second step; 0.5 goes 0.5, 0.75, 1.06, 1.63, 3.15; -1 and 0 are periodic.
    let counts = escape_times(&[-2.0, 1.0, 0.5, -1.0, 0.0], &[0.0], 100_000);
    assert_eq!(counts, [0, 1, 4, 100_000, 100_000]);
}
