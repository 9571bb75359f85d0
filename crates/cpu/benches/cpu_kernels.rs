//! The matrix product on the models' shapes, and the Mandelbrot kernel, at every instruction set.

use burnmark_cpu::{
    gemm::{Matrix, Product},
    mandel::escape_times,
    simd::{Level, at_each_level},
};
use criterion::{Criterion, Throughput};

/// `M x K x N`, and which factors are stored transposed.
const PRODUCTS: [(&str, [usize; 3], [bool; 2]); 7] = [
    ("square", [2048, 2048, 2048], [false, false]),
    ("bert forward", [1024, 768, 3072], [false, true]),
    ("bert weight gradient", [3072, 1024, 768], [true, false]),
    ("ncf forward", [2048, 256, 256], [false, true]),
    ("ncf weight gradient", [256, 2048, 256], [true, false]),
    ("ncf narrow weight gradient", [64, 2048, 128], [true, false]),
    ("attention scores", [128, 64, 128], [false, true]),
];

fn products(criterion: &mut Criterion, level: Level) {
    let mut group = criterion.benchmark_group(format!("gemm/{level:?}"));
    for (name, [m, k, n], [left_transposed, right_transposed]) in PRODUCTS {
        let values: Vec<f32> = (0..(m + n) * k).map(|at| (at as f32).sin()).collect();
        let factor = |values, rows, columns, transposed| match transposed {
            true => Matrix::new(values, columns, rows).t(),
            false => Matrix::new(values, rows, columns),
        };
        let (left, right) = values.split_at(m * k);
        let product = Product::new(
            factor(left, m, k, left_transposed),
            factor(right, k, n, right_transposed),
        );
        let mut output = vec![0.0; m * n];
        group.throughput(Throughput::Elements((2 * m * k * n) as u64));
        group.bench_function(name, |bencher| {
            bencher.iter(|| product.write(&mut output, n))
        });
    }
}

fn mandel(criterion: &mut Criterion, level: Level) {
    let axis = |from: f32, size: u16| -> Vec<f32> {
        (0..size).map(|at| from + f32::from(at) / 500.0).collect()
    };
    let (real, imaginary) = (axis(-2.0, 1500), axis(-1.0, 1000));
    let mut group = criterion.benchmark_group(format!("mandel/{level:?}"));
    group.throughput(Throughput::Elements(1500 * 1000));
    for iterations in [20, 1000] {
        group.bench_function(iterations.to_string(), |bencher| {
            bencher.iter(|| escape_times(&real, &imaginary, iterations));
        });
    }
}

fn main() {
    at_each_level(|level| {
        let mut criterion = Criterion::default().sample_size(10).configure_from_args();
        products(&mut criterion, level);
        mandel(&mut criterion, level);
    });
}
