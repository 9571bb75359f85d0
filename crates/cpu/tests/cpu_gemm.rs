//! The matrix product against f64, at every instruction set of this machine.

use burnmark_cpu::{
    gemm::{Matrix, Product},
    simd::at_each_level,
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use std::ops::Range;

/// A matrix with NaNs between its rows, stored as it is or transposed.
struct Factor {
    values: Vec<f32>,
    stored: [usize; 2],
    stride: usize,
    transposed: bool,
    generated: bool,
}

impl Factor {
    fn random(random: &mut Xoshiro256PlusPlus, rows: usize, columns: usize) -> Self {
        let transposed = random.random();
        let stored = if transposed {
            [columns, rows]
        } else {
            [rows, columns]
        };
        let stride = match random.random_range(0..4) {
            3 if stored[0] < 2000 => stored[1].next_multiple_of(1024),
            gap => stored[1] + gap,
        };
        let values = (0..stored[0] * stride)
            .map(|at| match at % stride < stored[1] {
                true => random.random_range(-1.0..1.0),
                false => f32::NAN,
            })
            .collect();
        Self {
            values,
            stored,
            stride,
            transposed,
            generated: random.random(),
        }
    }

    fn at(&self, i: usize, j: usize) -> f64 {
        let (i, j) = if self.transposed { (j, i) } else { (i, j) };
        self.values[i * self.stride + j].into()
    }

    fn lend<R>(&self, body: impl FnOnce(Matrix) -> R) -> R {
        let fill = |rows: Range<usize>, columns: Range<usize>, block: &mut [f32], pitch: usize| {
            for (i, row) in rows.enumerate() {
                let source = &self.values[row * self.stride..][columns.clone()];
                block[i * pitch..][..columns.len()].copy_from_slice(source);
            }
        };
        let [rows, columns] = self.stored;
        let matrix = match self.generated {
            true => Matrix::generated(rows, columns, &fill),
            false => Matrix::strided(&self.values, rows, columns, self.stride),
        };
        body(if self.transposed { matrix.t() } else { matrix })
    }
}

fn check_shape(random: &mut Xoshiro256PlusPlus, [m, k, n]: [usize; 3]) {
    let (left, right) = (Factor::random(random, m, k), Factor::random(random, k, n));
    let bias: Vec<f32> = (0..n).map(|_| random.random()).collect();
    let (stride, accumulate) = (n + random.random_range(0..3), random.random());
    let before: Vec<f32> = (0..m * stride).map(|_| random.random()).collect();
    let mark = |row: usize, column: usize| ((row * 7 + column) % 5) as f32;
    let epilogue = |row: usize, column: usize, values: &mut [f32]| {
        for (j, value) in values.iter_mut().enumerate() {
            *value = *value * 2.0 + mark(row, column + j);
        }
    };
    let mut output = before.clone();
    left.lend(|left| {
        right.lend(|right| {
            let product = Product::new(left, right)
                .scale(0.5)
                .bias(&bias)
                .then(&epilogue);
            match accumulate {
                true => product.add_to(&mut output, stride),
                false => product.write(&mut output, stride),
            }
        })
    });
    for (at, (&found, &old)) in output.iter().zip(&before).enumerate() {
        let (i, j) = (at / stride, at % stride);
        if j >= n {
            assert_eq!(found, old, "{m}x{k}x{n} wrote between rows");
            continue;
        }
        let sum: f64 = (0..k).map(|p| left.at(i, p) * right.at(p, j)).sum();
        let old = if accumulate { old } else { 0.0 };
        let expected = sum + f64::from(2.0 * (bias[j] + old) + mark(i, j));
        assert!(
            (f64::from(found) - expected).abs() < 1e-4,
            "{m}x{k}x{n} at {i},{j}: {found} for {expected}"
        );
    }
}

#[test]
fn ragged_shapes_match_f64() {
    at_each_level(|_| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..400 {
            let shape = [20, 40, 140].map(|limit| random.random_range(0..limit));
            check_shape(&mut random, shape);
        }
    });
}

#[test]
fn shapes_that_span_blocks_and_threads_match_f64() {
    at_each_level(|_| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(2);
        for shape in [
            [13, 801, 530],
            [2101, 33, 37],
            [7, 20, 3500],
            [300, 1100, 1],
            [1, 500, 700],
        ] {
            (0..6).for_each(|_| check_shape(&mut random, shape));
        }
    });
}

#[test]
fn the_bits_do_not_depend_on_the_threads() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(3);
    let values: Vec<f32> = (0..200 * 900).map(|_| random.random()).collect();
    let product = Product::new(
        Matrix::new(&values, 131, 900),
        Matrix::new(&values, 200, 900).t(),
    );
    let serial = product.serial().to_vec();
    for threads in [2, 3, 7] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        assert!(pool.unwrap().install(|| product.to_vec()) == serial);
    }
}

#[test]
fn a_second_output_is_derived_from_the_first() {
    let values: Vec<f32> = (0..300 * 70).map(|at| (at % 11) as f32).collect();
    let product = Product::new(Matrix::new(&values, 300, 70), Matrix::new(&values, 70, 300));
    let (first, second) = product.to_vec_pair(|_, _, values, derived| {
        derived
            .iter_mut()
            .zip(values)
            .for_each(|(to, from)| *to -= *from);
    });
    assert_eq!(first, product.to_vec());
    assert!(second.iter().map(|value| -value).eq(first));
}

#[test]
#[should_panic(expected = "cannot hold")]
fn a_short_output_is_refused() {
    let matrix = Matrix::new(&[1.0; 4], 2, 2);
    Product::new(matrix, matrix).write(&mut [0.0; 3], 2);
}

#[test]
fn weight_gradients_over_many_rows_match_f64() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(5);
    for [rows, inputs, outputs] in [[4099, 1, 19], [2050, 21, 1], [5003, 17, 9], [7, 1, 3]] {
        let [gradient, input] = [outputs, inputs].map(|width| {
            Vec::from_iter((0..rows * width).map(|_| random.random_range(-1.0..1.0f32)))
        });
        let layer = burnmark_cpu::linear::Linear {
            rows,
            inputs,
            outputs,
        };
        for (at, got) in layer
            .weight_gradient(&gradient, &input)
            .into_iter()
            .enumerate()
        {
            let term = |row: usize| {
                f64::from(gradient[row * outputs + at / inputs])
                    * f64::from(input[row * inputs + at % inputs])
            };
            let expected: f64 = (0..rows).map(term).sum();
            assert!(
                (f64::from(got) - expected).abs() < 1e-3,
                "{layer:?} at {at}"
            );
        }
    }
}
