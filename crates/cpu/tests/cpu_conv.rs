//! Convolution, batch norm and pooling against their definitions in f64, at every instruction set.

use burnmark_cpu::{
    conv::{
        Convolution, Windows,
        batch_norm::{Moments, Norm},
        max_pool, mean_pool,
    },
    simd::at_each_level,
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus as Random};

fn values(random: &mut Random, length: usize) -> Vec<f32> {
    Vec::from_iter((0..length).map(|_| random.random_range(-1.0..1.0)))
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &[f64], case: &dyn std::fmt::Debug) {
    assert_eq!(actual.len(), expected.len(), "{case:?}");
    let largest = expected.iter().fold(1.0f64, |top, x| top.max(x.abs()));
    for (at, (&actual, expected)) in actual.iter().zip(expected).enumerate() {
        let error = (f64::from(actual) - expected).abs();
        assert!(
            error <= 1e-5 * largest,
            "{case:?} at {at}: {actual} is not {expected}"
        );
    }
}

/// Every `(window, tap, pixel)` that is not on the padding.
fn taps(windows: &Windows) -> Vec<(usize, usize, usize)> {
    let Windows {
        height,
        width,
        kernel,
        stride,
        ..
    } = *windows;
    let count = |size: usize| (size + kernel / 2 * 2 - kernel) / stride + 1;
    let (down, across) = (count(height), count(width));
    let mut taps = Vec::new();
    for window in 0..windows.images * down * across {
        for tap in 0..kernel * kernel {
            let y = (window / across % down * stride + tap / kernel).wrapping_sub(kernel / 2);
            let x = (window % across * stride + tap % kernel).wrapping_sub(kernel / 2);
            if y < height && x < width {
                let image = window / (down * across);
                taps.push((window, tap, (image * height + y) * width + x));
            }
        }
    }
    taps
}

fn check_convolution(random: &mut Random, shape: [usize; 4], sizes: [usize; 3]) {
    let [filters, kernel, stride] = sizes;
    let windows = Windows::new(shape, kernel, stride);
    let convolution = Convolution { windows, filters };
    let channels = shape[3];
    let input = values(random, shape.iter().product());
    let addend = values(random, input.len());
    let weight = values(random, filters * channels * kernel * kernel);
    let gradient = values(random, convolution.output_shape().iter().product());
    let [mut output, mut of_input, mut of_weight] =
        [&gradient, &input, &weight].map(|like| vec![0.0; like.len()]);
    for (window, tap, pixel) in taps(&windows) {
        for filter in 0..filters {
            for channel in 0..channels {
                let (x, y) = (pixel * channels + channel, window * filters + filter);
                let w = (filter * channels + channel) * kernel * kernel + tap;
                output[y] += f64::from(input[x]) * f64::from(weight[w]);
                of_input[x] += f64::from(gradient[y]) * f64::from(weight[w]);
                of_weight[w] += f64::from(gradient[y]) * f64::from(input[x]);
            }
        }
    }
    let plus = |sums: &[f64], terms: &[f32]| -> Vec<f64> {
        Vec::from_iter(sums.iter().zip(terms).map(|(a, &b)| a + f64::from(b)))
    };
    let add_gradient = |pixel: usize, filter: usize, values: &mut [f32]| {
        let terms = &gradient[pixel * filters + filter..];
        values.iter_mut().zip(terms).for_each(|(a, b)| *a += b);
    };
    at_each_level(|level| {
        let case = (level, convolution);
        assert_close(&convolution.forward(&input, &weight, None), &output, &case);
        let finished = convolution.forward(&input, &weight, Some(&add_gradient));
        assert_close(&finished, &plus(&output, &gradient), &case);
        let alone = convolution.input_gradient(&gradient, &weight);
        assert_close(&alone, &of_input, &case);
        let mut added = addend.clone();
        convolution.add_input_gradient(&gradient, &weight, &mut added);
        assert_close(&added, &plus(&of_input, &addend), &case);
        let actual = convolution.weight_gradient(&gradient, &input);
        assert_close(&actual, &of_weight, &case);
    });
}

#[test]
fn convolutions_of_random_small_shapes() {
    let random = &mut Random::seed_from_u64(1);
    for _ in 0..150 {
        let shape = [3, 9, 9, 20].map(|most| random.random_range(1..=most));
        let kernel = [1, 3, 3, 7][random.random_range(0..4)];
        let sizes = [
            random.random_range(1..70),
            kernel,
            random.random_range(1..4),
        ];
        check_convolution(random, shape, sizes);
    }
}

#[test]
fn convolutions_that_are_cut_into_blocks() {
    let random = &mut Random::seed_from_u64(2);
    check_convolution(random, [2, 90, 70, 3], [16, 7, 2]);
    check_convolution(random, [5, 25, 21, 24], [40, 1, 1]);
    check_convolution(random, [9, 2, 2, 130], [70, 3, 1]);
    check_convolution(random, [3, 101, 90, 40], [2, 3, 2]);
}

#[test]
fn convolutions_that_winograd_takes() {
    let random = &mut Random::seed_from_u64(3);
    check_convolution(random, [3, 14, 14, 64], [64, 3, 1]);
    check_convolution(random, [5, 27, 33, 16], [32, 3, 1]);
    check_convolution(random, [50, 3, 4, 48], [16, 3, 1]);
}

#[test]
fn bits_do_not_depend_on_the_threads() {
    let random = &mut Random::seed_from_u64(4);
    for (kernel, stride) in [(1, 1), (3, 1), (3, 2)] {
        let windows = Windows::new([4, 40, 40, 32], kernel, stride);
        let convolution = Convolution {
            windows,
            filters: 48,
        };
        let input = values(random, 4 * 40 * 40 * 32);
        let weight = values(random, 48 * 32 * kernel * kernel);
        let [one, five] = [1, 5].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
            pool.build().unwrap().install(|| {
                let output = convolution.forward(&input, &weight, None);
                [
                    convolution.input_gradient(&output, &weight),
                    convolution.weight_gradient(&output, &input),
                    Moments::of(&output, 48).variance,
                ]
            })
        });
        assert!(one == five, "{convolution:?}");
    }
}

#[test]
fn batch_norm_with_a_residual_and_relu() {
    let random = &mut Random::seed_from_u64(5);
    for (pixels, channels, relu) in [(7, 5, true), (1500, 37, true), (70, 600, false)] {
        let [input, residual, gradient] = [(); 3].map(|()| values(random, pixels * channels));
        let [weight, bias] = [(); 2].map(|()| values(random, channels));
        let [mut output, mut of_input, mut of_residual] = [(); 3].map(|()| vec![0.0; input.len()]);
        let [mut of_weight, mut of_bias] = [(); 2].map(|()| vec![0.0; channels]);
        for c in 0..channels {
            let (places, count) = ((c..input.len()).step_by(channels), pixels as f64);
            let column = places.clone().map(|at| f64::from(input[at]));
            let mean = column.clone().sum::<f64>() / count;
            let variance = column.map(|x| (x - mean).powi(2)).sum::<f64>() / count;
            let deviation = (variance + 1e-5).sqrt();
            let normal = |at: usize| (f64::from(input[at]) - mean) / deviation;
            for at in places.clone() {
                let sum = normal(at) * f64::from(weight[c]) + f64::from(bias[c] + residual[at]);
                if !relu || sum > 0.0 {
                    (output[at], of_residual[at]) = (sum, f64::from(gradient[at]));
                }
                of_bias[c] += of_residual[at];
                of_weight[c] += of_residual[at] * normal(at);
            }
            for at in places {
                let undone = (of_bias[c] + normal(at) * of_weight[c]) / count;
                of_input[at] = (of_residual[at] - undone) * f64::from(weight[c]) / deviation;
            }
        }
        at_each_level(|level| {
            let case = (level, pixels, channels);
            let norm = Norm::new(&Moments::of(&input, channels), &weight, &bias, 1e-5, relu);
            let actual = norm.forward(&input, Some(&residual));
            assert_close(&actual, &output, &case);

            let (mut in_place, epilogue) = (input.clone(), norm.epilogue(Some(&residual)));
            for (pixel, values) in in_place.chunks_mut(channels).enumerate() {
                epilogue(pixel, 0, &mut values[..3]);
                epilogue(pixel, 3, &mut values[3..]);
            }
            assert!(in_place == actual, "{case:?}");

            let (mut gradient, mut input) = (gradient.clone(), input.clone());
            let parameters = norm.backward(&mut gradient, &mut input, &actual);
            assert_close(&input, &of_input, &case);
            assert_close(&gradient, &of_residual, &case);
            assert_close(&parameters.weight, &of_weight, &case);
            assert_close(&parameters.bias, &of_bias, &case);
        });
    }
}

#[test]
fn a_large_mean_does_not_drown_the_variance() {
    let maps = Vec::from_iter((0..100_000).map(|at| 1e6 + (at % 2) as f32));
    let Moments { mean, variance } = Moments::of(&maps, 1);
    assert_eq!((mean, variance), (vec![1e6 + 0.5], vec![0.25]));
}

#[test]
fn a_nan_survives_relu_and_pooling() {
    let moments = Moments {
        mean: vec![0.0],
        variance: vec![1.0],
    };
    let maps = Norm::new(&moments, &[1.0], &[0.0], 0.0, true).forward(&[f32::NAN, 2.0], None);
    assert!(max_pool::forward(&Windows::new([1, 1, 2, 1], 3, 2), &maps).0[0].is_nan());
}

#[test]
fn max_pooling_rewards_the_first_of_equals() {
    let random = &mut Random::seed_from_u64(6);
    for _ in 0..40 {
        let shape = [3, 9, 9, 70].map(|most| random.random_range(1..=most));
        let (windows, channels) = (Windows::new(shape, 3, 2), shape[3]);
        let input = values(random, shape.iter().product());
        let input = Vec::from_iter(input.iter().map(|x| (2.0 * x).round()));
        let gradient = values(random, windows.count() * channels);
        let mut best = vec![(f64::NEG_INFINITY, 0); gradient.len()];
        for (window, _, pixel) in taps(&windows) {
            for c in 0..channels {
                let (at, best) = (pixel * channels + c, &mut best[window * channels + c]);
                if f64::from(input[at]) > best.0 {
                    *best = (input[at].into(), at);
                }
            }
        }
        let mut of_input = vec![0.0; input.len()];
        for (&(_, at), &gradient) in best.iter().zip(&gradient) {
            of_input[at] += f64::from(gradient);
        }
        let largest = Vec::from_iter(best.iter().map(|best| best.0));
        at_each_level(|level| {
            let (output, winners) = max_pool::forward(&windows, &input);
            assert_close(&output, &largest, &(level, shape));
            let actual = max_pool::backward(&windows, &gradient, &winners);
            assert_close(&actual, &of_input, &(level, shape));
        });
    }
}

#[test]
fn mean_pooling_keeps_images_and_channels_apart() {
    let maps = [1.0, 10.0, 3.0, 30.0, 5.0, 50.0, 7.0, 70.0];
    assert_eq!(mean_pool::forward(&maps, 2, 2), [2.0, 20.0, 6.0, 60.0]);
    let gradient = mean_pool::backward(&[2.0, 4.0, 6.0, 8.0], 2, 2);
    assert_eq!(gradient, [1.0, 2.0, 1.0, 2.0, 3.0, 4.0, 3.0, 4.0]);
}
