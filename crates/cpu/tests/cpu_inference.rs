//! Weights that are laid out once, and products in bf16, against f64.

use burnmark_cpu::{
    conv::{Convolution, Folded, Windows},
    gemm::{Matrix, Packed, PackedLayer, Product, bf16},
    simd::at_each_level,
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

fn uniform(random: &mut Xoshiro256PlusPlus, count: usize) -> Vec<f32> {
    Vec::from_iter((0..count).map(|_| random.random_range(-1.0..1.0)))
}

fn assert_near(actual: &[f32], expected: impl Iterator<Item = f64>, case: &str) {
    let expected = Vec::from_iter(expected);
    assert_eq!(actual.len(), expected.len());
    let size = expected.iter().fold(1.0, |most, it| it.abs().max(most));
    for (at, (&actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (f64::from(actual) - expected).abs() < 1e-5 * size,
            "{case}, at {at}: {actual} for {expected}"
        );
    }
}

#[test]
fn strassens_form_gives_the_product_its_bias_and_each_epilogue_once() {
    let (random, [rows, depth, columns]) =
        (&mut Xoshiro256PlusPlus::seed_from_u64(0), [514, 1542, 518]);
    let [left, weight, bias] =
        [rows * depth, columns * depth, columns].map(|it| uniform(random, it));
    let factor = Matrix::new(&weight, columns, depth).t();
    assert_ne!(
        PackedLayer::form(factor, rows),
        PackedLayer::form(factor, 1)
    );
    let mark = |row: usize, column: usize| ((row * 7 + column) % 5) as f32;
    let epilogue = |row: usize, column: usize, values: &mut [f32]| {
        (values.iter_mut().zip(column..))
            .for_each(|(value, column)| *value = 2.0 * *value + mark(row, column));
    };
    let expected = Vec::from_iter((0..rows * columns).map(|at| {
        let (row, column) = (at / columns, at % columns);
        let terms = left[row * depth..][..depth]
            .iter()
            .zip(&weight[column * depth..]);
        let sum: f64 = terms.map(|(&a, &b)| f64::from(a) * f64::from(b)).sum();
        2.0 * (sum + f64::from(bias[column])) + f64::from(mark(row, column))
    }));
    at_each_level(|level| {
        let packed = PackedLayer::new(factor, rows);
        let product = Product::new(Matrix::new(&left, rows, depth), packed.matrix()).bias(&bias);
        assert_near(
            &product.then(&epilogue).to_vec(),
            expected.iter().copied(),
            &format!("{level:?}"),
        );
    });
}

#[test]
fn a_product_in_bf16_is_that_of_its_rounded_factors() {
    at_each_level(|level| {
        bf16::use_in_this_pool();
        for seed in 0..40 {
            let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
            let [m, k, n] = [if seed % 8 == 1 { 300 } else { 20 }, 900, 90]
                .map(|most| random.random_range(1..most));
            let (left, right) = (uniform(random, m * k), uniform(random, k * n));
            let (is_turned, is_packed) = ([seed & 1 > 0, seed & 2 > 0], seed & 4 > 0);
            let matrix = |values, [rows, columns]: [usize; 2], side: usize| match is_turned[side] {
                true => Matrix::new(values, columns, rows).t(),
                false => Matrix::new(values, rows, columns),
            };
            let at =
                |values: &[f32], [rows, columns]: [usize; 2], [i, j]: [usize; 2], side: usize| {
                    let place = if is_turned[side] {
                        j * rows + i
                    } else {
                        i * columns + j
                    };
                    half::bf16::from_f32(values[place]).to_f64()
                };
            let packed = Packed::new(matrix(&right, [k, n], 1));
            let factor = if is_packed {
                packed.matrix()
            } else {
                matrix(&right, [k, n], 1)
            };
            let expected = (0..m * n).map(|place| {
                (0..k)
                    .map(|step| {
                        at(&left, [m, k], [place / n, step], 0)
                            * at(&right, [k, n], [step, place % n], 1)
                    })
                    .sum()
            });
            let actual = Product::new(matrix(&left, [m, k], 0), factor).to_vec();
            assert_near(&actual, expected, &format!("seed {seed} at {level:?}"));
        }
    });
}

#[test]
fn a_convolution_by_tiles_stays_in_f32_among_products_in_bf16() {
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(0);
    let convolution = Convolution {
        windows: Windows::new([2, 16, 16, 16], 3, 1),
        filters: 16,
    };
    let [maps, weight, gradient] = [512 * 16, 16 * 16 * 9, 512 * 16].map(|it| uniform(random, it));
    let results = || {
        let folded = Folded::new(&convolution, &weight, [&[1.0; 16], &[0.0; 16]]);
        [
            convolution.forward(&maps, &weight, None),
            convolution.weight_gradient(&gradient, &maps),
            folded.forward(&convolution, &maps, None, [0.0, 6.0]),
        ]
    };
    at_each_level(|level| {
        let in_f32 = results();
        bf16::use_in_this_pool();
        assert!(results() == in_f32, "{level:?}");
    });
}

#[test]
fn a_folded_convolution_is_its_definition_in_each_form() {
    // The side, channels, filters, kernel and stride; no filters means depthwise.
    let cases = [
        [9, 3, 20, 7, 2],
        [5, 100, 7, 3, 1],
        [1, 8, 8, 3, 1],
        [6, 30, 70, 1, 2],
        [14, 16, 32, 3, 1],
        [7, 75, 0, 3, 1],
        [8, 16, 0, 5, 2],
    ];
    at_each_level(|level| {
        for (seed, [side, channels, filters, kernel, stride]) in cases.into_iter().enumerate() {
            let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed as u64);
            let (read, filters) = if filters == 0 {
                (1, channels)
            } else {
                (channels, filters)
            };
            let windows = Windows::new([2, side, side + 1, channels], kernel, stride);
            let (convolution, length) =
                (Convolution { windows, filters }, windows.count() * filters);
            let sizes = [
                2 * side * (side + 1) * channels,
                filters * read * kernel * kernel,
                filters,
                filters,
                length,
            ];
            let [maps, weight, gains, bias, residual] = sizes.map(|it| uniform(random, it));
            let value = |at: usize| {
                let (pixel, filter, across) = (at / filters, at % filters, windows.across());
                let (image, y, x) = (
                    pixel / across / windows.down(),
                    pixel / across % windows.down(),
                    pixel % across,
                );
                let term = |index: usize| {
                    let [y, x] = [(y, index / kernel % kernel), (x, index % kernel)]
                        .map(|(at, tap)| (at * stride + tap).wrapping_sub(kernel / 2));
                    let channel = if read == 1 {
                        filter
                    } else {
                        index / (kernel * kernel)
                    };
                    (y < side && x <= side).then(|| {
                        f64::from(maps[((image * side + y) * (side + 1) + x) * channels + channel])
                            * f64::from(weight[filter * read * kernel * kernel + index])
                    })
                };
                (0..read * kernel * kernel).filter_map(term).sum::<f64>() * f64::from(gains[filter])
                    + f64::from(bias[filter])
            };
            let (folded, case) = (
                Folded::new(&convolution, &weight, [&gains, &bias]),
                format!("case {seed} at {level:?}"),
            );
            let plain = folded.forward(
                &convolution,
                &maps,
                None,
                [f32::NEG_INFINITY, f32::INFINITY],
            );
            assert_near(&plain, (0..length).map(value), &case);
            let ended = folded.forward(&convolution, &maps, Some(&residual), [0.0, 6.0]);
            assert_near(
                &ended,
                (0..length).map(|at| (value(at) + f64::from(residual[at])).clamp(0.0, 6.0)),
                &case,
            );
            let spoiled =
                folded.forward(&convolution, &vec![f32::NAN; maps.len()], None, [0.0, 6.0]);
            assert!(spoiled.iter().all(|value| value.is_nan()), "{case}");
        }
    });
}
