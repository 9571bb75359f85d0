//! Kernels whose shape of work differs by instruction set, against plain loops in f64 at each.

use burnmark_cpu::{conv::Unpadded, simd::at_each_level, transport::Medium};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

fn random(count: usize, seed: u64) -> Vec<f32> {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
    Vec::from_iter((0..count).map(|_| generator.random_range(-1.0..1.0)))
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f64]) {
    let most = expected.iter().fold(0.0, |most, it| it.abs().max(most));
    assert_eq!(found.len(), expected.len());
    for (at, (&found, expected)) in found.iter().zip(expected).enumerate() {
        let error = (f64::from(found) - expected).abs();
        assert!(error < 1e-5 * most, "{found} for {expected} at {at}");
    }
}

#[test]
fn an_unpadded_convolution_and_its_gradients() {
    for (shape, filters, kernel, stride) in [([9, 13, 14, 4], 16, 3, 1), ([2, 11, 9, 8], 48, 4, 2)]
    {
        let conv = Unpadded {
            shape,
            filters,
            kernel,
            stride,
        };
        let ([_, height, width, channels], [images, down, across, _]) =
            (shape, conv.output_shape());
        let (input, bias) = (random(shape.iter().product(), 0), random(filters, 1));
        let weight = random(filters * channels * kernel * kernel, 2);
        let slopes = random(images * down * across * filters, 3);
        let [mut output, mut to_input, mut to_weight] =
            [&slopes, &input, &weight].map(|it| vec![0.0; it.len()]);
        for (at, output) in output.iter_mut().enumerate() {
            let (patch, filter, area) = (at / filters, at % filters, kernel * kernel);
            let top = patch / across / down * height + patch / across % down * stride;
            for tap in 0..channels * area {
                let (row, column) = (
                    top + tap % area / kernel,
                    patch % across * stride + tap % kernel,
                );
                let (pixel, own) = (
                    (row * width + column) * channels + tap / area,
                    filter * channels * area + tap,
                );
                *output += f64::from(input[pixel]) * f64::from(weight[own]);
                to_input[pixel] += f64::from(slopes[at]) * f64::from(weight[own]);
                to_weight[own] += f64::from(slopes[at]) * f64::from(input[pixel]);
            }
            *output = (*output + f64::from(bias[filter])).max(0.0);
        }
        at_each_level(|_| {
            assert_close(&conv.forward(&input, &weight, &bias), &output);
            assert_close(&conv.input_gradient(&slopes, &weight), &to_input);
            assert_close(&conv.weight_gradient(&slopes, &input), &to_weight);
        });
    }
}

#[test]
fn a_sweep_in_bundles_of_any_size() {
    use burnmark_cpu::transport::{DIRECTIONS, GROUPS, LIT_DIRECTION};
    for size in [3_usize, 6, 12] {
        let medium = Medium {
            size,
            extinction: 0.96,
            ambient: 0.01,
            pulse: 50.0,
        };
        let source = random(size.pow(3), 4);
        let mut expected = vec![0.0; source.len()];
        // The groups differ only by the pulse, so their sum follows the same rule.
        let (groups, steps) = (GROUPS as f64, [size * size, size, 1]);
        for direction in 0..DIRECTIONS {
            let (stencil, mut sums) = (medium.stencil(direction), vec![0.0; source.len()]);
            for at in 0..source.len() {
                let order = steps.map(|step| at / step % size);
                let place = [0, 1, 2].map(|it| {
                    if stencil.is_backwards[it] {
                        size - 1 - order[it]
                    } else {
                        order[it]
                    }
                });
                let cell = (place[0] * size + place[1]) * size + place[2];
                let is_lit = direction == LIT_DIRECTION && place == [0, size / 2, size / 2];
                let upwind = |axis: usize| match order[axis] {
                    0 => groups * 0.01 + if is_lit && axis == 0 { 50.0 } else { 0.0 },
                    _ => sums[at - steps[axis]],
                };
                let inflow: f64 = (0..3).map(|it| stencil.shares[it] * upwind(it)).sum();
                sums[at] = groups * f64::from(source[cell]) * stencil.share + inflow;
                expected[cell] += sums[at];
            }
        }
        at_each_level(|_| assert_close(&medium.sweep(&source).0, &expected));
    }
}
