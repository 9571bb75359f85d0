//! Every variant of the product against f64, on seeded ragged shapes.

use burn::tensor::{Device, Tensor, TensorData};
use burnmark_core::{
    check::relative_error,
    random::{Generator, Seed},
};
use burnmark_ops::{
    Implementation, Ops, Precision,
    matmul::{Factor, Kernel, Variant},
};
use rand::RngExt;

/// `[batch, m, k, n]`: below one tile, on the tiles' edges, and past one block in whole quads.
pub const EDGES: [[usize; 4]; 6] = [
    [1, 3, 5, 2],
    [1, 1, 1, 1],
    [2, 16, 16, 16],
    [1, 17, 33, 15],
    [2, 132, 20, 136],
    [9, 129, 3, 130],
];

/// A factor on the device, and its values in the order that the product sees them.
fn factor(
    random: &mut Generator,
    ops: &Ops,
    [batch, rows, columns]: [usize; 3],
    transposed: bool,
) -> (Factor, Vec<f32>) {
    // Multiples of 1/64 are the same number in every precision.
    let draw = |_| random.random_range(-64..=64) as f32 / 64.0;
    let values: Vec<f32> = (0..batch * rows * columns).map(draw).collect();
    let data = match transposed {
        false => TensorData::new(values.clone(), [batch, rows, columns]),
        true => {
            let size = rows * columns;
            let place = |at: usize| at / size * size + at % rows * columns + at % size / rows;
            TensorData::new(
                (0..values.len()).map(|at| values[place(at)]).collect(),
                [batch, columns, rows],
            )
        }
    };
    let stored = Tensor::from_data(data, (ops.device(), ops.precision().dtype()));
    (Factor { stored, transposed }, values)
}

fn check(
    ops: &Ops,
    variant: Variant,
    shape: [usize; 4],
    transposed: [bool; 2],
    random: &mut Generator,
) {
    check_kernel(ops, Kernel::Variant(variant), shape, transposed, random);
}

pub fn check_kernel(
    ops: &Ops,
    kernel: Kernel,
    [batch, m, k, n]: [usize; 4],
    transposed: [bool; 2],
    random: &mut Generator,
) {
    let (left, a) = factor(random, ops, [batch, m, k], transposed[0]);
    let (right, b) = factor(random, ops, [batch, k, n], transposed[1]);
    let output = match kernel {
        Kernel::Variant(variant) => ops.matmul(variant, left, right),
        library => ops.matmul_by(library, [left, right]),
    };
    assert_eq!(
        (output.dims(), output.dtype()),
        ([batch, m, n], ops.precision().dtype())
    );
    let element = |at: usize| -> f64 {
        let (row, column) = (at / n * k, at / (m * n) * k * n + at % n);
        (0..k)
            .map(|p| f64::from(a[row + p]) * f64::from(b[column + p * n]))
            .sum()
    };
    let expected: Vec<f64> = (0..batch * m * n).map(element).collect();
    // Sums are made in f32, so half precision adds only the rounding of the result.
    let tolerance = match ops.precision() {
        Precision::F32 => 1e-6,
        Precision::F16 => 1e-3,
        Precision::Bf16 => 8e-3,
    };
    let error = relative_error(
        &Vec::from_iter(output.into_data().iter::<f32>()),
        &expected,
        0.0,
    );
    assert!(
        error <= tolerance,
        "{kernel:?} on {batch} of {m}x{k}x{n}, transposed {transposed:?}, {:?}: {error}",
        ops.precision()
    );
}

fn check_all(device: &Device, variant: Variant, precision: Precision, random_shapes: usize) {
    let ops = Ops::new(device, Implementation::Tuned, precision);
    let random = &mut Seed::new(3).generator();
    for shape in EDGES {
        for transposed in [[false, false], [false, true], [true, false], [true, true]] {
            check(&ops, variant, shape, transposed, random);
        }
    }
    for _ in 0..random_shapes {
        let unit = if random.random() { 4 } else { 1 };
        let [m, k, n] = [(); 3].map(|()| random.random_range(1..=160 / unit) * unit);
        let shape = [random.random_range(1..4), m, k, n];
        check(&ops, variant, shape, random.random(), random);
    }
}

#[test]
fn every_variant_matches_f64_on_cpu_in_every_precision() {
    for variant in [Variant::Naive, Variant::Blocked, Variant::Burn] {
        for precision in Precision::ALL {
            check_all(&Device::flex(), variant, precision, 20);
        }
    }
}

#[test]
fn our_kernels_match_f64_on_wgpu() {
    for variant in [Variant::Naive, Variant::Tiled, Variant::Blocked] {
        check_all(&crate::wgpu(), variant, Precision::F32, 30);
    }
}

#[test]
fn our_kernels_match_f64_on_wgpu_in_f16_where_it_has_that() {
    let ops = Ops::new(&crate::wgpu(), Implementation::Tuned, Precision::F16);
    if !ops.device().supports_dtype(Precision::F16.dtype()) {
        return burnmark_core::testing::skip("this adapter has no f16");
    }
    for variant in [Variant::Naive, Variant::Tiled, Variant::Blocked] {
        for shape in [EDGES[3], EDGES[4]] {
            check(
                &ops,
                variant,
                shape,
                [false, true],
                &mut Seed::new(4).generator(),
            );
        }
    }
}

/// Burn compiles and tunes anew for most shapes, so it gets fewer.
#[test]
fn burn_matches_f64_on_wgpu() {
    let ops = Ops::new(&crate::wgpu(), Implementation::Stock, Precision::F32);
    let random = &mut Seed::new(5).generator();
    for _ in 0..4 {
        let shape = [3, 40, 40, 40].map(|limit| random.random_range(1..limit));
        check(&ops, Variant::Burn, shape, random.random(), random);
    }
}
