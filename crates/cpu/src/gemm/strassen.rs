//! One level of Strassen's method: seven products of half the size, in place of eight.
//!
//! As in Huang et al., "Strassen's Algorithm Reloaded" (2016), the sums of quarters are made while
//! they are packed, and the results are combined while they are in cache. Rounding errors double.

use super::{Epilogue, Matrix, Packed, Product, Shared, bf16, operand::Storage};
use crate::simd::vectorized;
use std::ops::Range;

/// A quarter as `[row, column]`, and another that is added with this sign.
type Sum = ([usize; 2], Option<(f32, [usize; 2])>);

/// The factors of Strassen's M4, M5, M1, M2, M3, M6 and M7. This order needs no spare quarter.
const PRODUCTS: [[Sum; 2]; 7] = [
    [([1, 1], None), ([1, 0], Some((-1.0, [0, 0])))],
    [([0, 0], Some((1.0, [0, 1]))), ([1, 1], None)],
    [([0, 0], Some((1.0, [1, 1]))), ([0, 0], Some((1.0, [1, 1])))],
    [([1, 0], Some((1.0, [1, 1]))), ([0, 0], None)],
    [([0, 0], None), ([0, 1], Some((-1.0, [1, 1])))],
    [
        ([1, 0], Some((-1.0, [0, 0]))),
        ([0, 0], Some((1.0, [0, 1]))),
    ],
    [
        ([0, 1], Some((-1.0, [1, 1]))),
        ([1, 0], Some((1.0, [1, 1]))),
    ],
];

/// Whether it pays for a product of this shape: below these sizes, the sums cost what the eighth
/// product does. So do the right factor's sums at any size, unless they are made beforehand.
pub(super) fn suits([rows, depth, columns]: [usize; 3]) -> bool {
    // bf16 has too few bits to round a sum of quarters.
    !bf16::is_on()
        && (rows | depth | columns).is_multiple_of(2)
        && rows.min(depth).min(columns) >= 512
}

/// The right factor's seven sums.
pub(super) fn pack(right: Matrix) -> Vec<Packed> {
    Vec::from_iter(PRODUCTS.map(|[_, sum]| with_sum(right, sum, Packed::new)))
}

fn with_sum<T>(matrix: Matrix, (first, second): Sum, body: impl FnOnce(Matrix) -> T) -> T {
    let Storage::Slice { values, stride } = matrix.storage else {
        unreachable!("only slices are cut into quarters");
    };
    let stored = |[a, b]: [usize; 2]| if matrix.transposed { [b, a] } else { [a, b] };
    let [rows, columns] = stored([matrix.rows / 2, matrix.columns / 2]);
    let quarter = |place| {
        let [down, across] = stored(place);
        &values[down * rows * stride + across * columns..]
    };
    let oriented = |it: Matrix| body(if matrix.transposed { it.t() } else { it });
    let Some((sign, second)) = second else {
        return oriented(Matrix::strided(quarter(first), rows, columns, stride));
    };
    let (first, second) = (quarter(first), quarter(second));
    let fill = |rows: Range<usize>, columns: Range<usize>, block: &mut [f32], pitch: usize| {
        vectorized(
            #[inline(always)]
            || {
                for (row, target) in rows.zip(block.chunks_mut(pitch)) {
                    let at = row * stride + columns.start;
                    let terms = first[at..][..columns.len()].iter().zip(&second[at..]);
                    (target.iter_mut().zip(terms)).for_each(|(to, (a, b))| *to = a + sign * b);
                }
            },
        );
    };
    oriented(Matrix::generated(rows, columns, &fill))
}

/// The row-major result of `product`, whose right factor's sums are `packed`.
pub(super) fn multiply(product: Product, packed: &[Packed]) -> Vec<f32> {
    let (rows, stride) = (product.left.rows, product.right.columns);
    let mut values = Vec::with_capacity(rows * stride);
    assert!(
        rows.is_multiple_of(2),
        "it was packed for another number of rows"
    );
    let output = Shared(values.as_mut_ptr());
    let corner = |[down, across]: [usize; 2]| (down * rows / 2, across * stride / 2);
    let start = |quarter, row: usize, column: usize| {
        let (top, left) = corner(quarter);
        output.at((top + row) * stride + left + column)
    };
    let finish = |quarter, row: usize, column: usize, values: &mut [f32]| {
        let (top, left) = corner(quarter);
        if let Some(epilogue) = product.epilogue {
            epilogue(top + row, left + column, values);
        }
    };
    // SAFETY: an epilogue sees each place of one quarter once, and takes only the same place of
    // other quarters, which earlier products have written.
    let beside = |quarter, row, column, length| unsafe {
        std::slice::from_raw_parts_mut(start(quarter, row, column), length)
    };
    // C11 = M1 + M4 − M5, from C21 = M4 and C12 = M5.
    let first = |row, column, values: &mut [f32]| {
        let [below, right] = [[1, 0], [0, 1]].map(|it| beside(it, row, column, values.len()));
        add_difference(values, below, right);
    };
    // C22 = M6 + C11 − C21 + C12, while C11 still lacks M7.
    let last = |row, column, values: &mut [f32]| {
        let [upper, below, right] =
            [[0, 0], [1, 0], [0, 1]].map(|it| beside(it, row, column, values.len()));
        add_difference(values, right, below);
        crate::shares::add(values, upper);
        finish([1, 0], row, column, below);
        finish([0, 1], row, column, right);
        finish([1, 1], row, column, values);
    };
    let finish_first = |row, column, values: &mut [f32]| finish([0, 0], row, column, values);
    // Each product's quarter, whether it adds, which half of the bias it brings, and its epilogue.
    let steps: [(_, _, _, Option<&Epilogue>); 7] = [
        ([1, 0], false, None, None),
        ([0, 1], false, None, None),
        ([0, 0], false, None, Some(&first)),
        ([1, 0], true, Some(0), None),
        ([0, 1], true, Some(1), None),
        ([1, 1], false, Some(0), Some(&last)),
        ([0, 0], true, Some(0), Some(&finish_first)),
    ];
    for (index, (quarter, adds, half, epilogue)) in steps.into_iter().enumerate() {
        let bias = (product.bias.zip(half)).map(|(bias, half)| &bias[half * stride / 2..]);
        with_sum(product.left, PRODUCTS[index][0], |left| {
            let part = Product {
                left,
                right: packed[index].matrix(),
                bias,
                epilogue,
                ..product
            };
            // SAFETY: the quarter lies inside the output, and is written before it is added to.
            unsafe { part.write_raw(start(quarter, 0, 0), stride, adds) }
        });
    }
    // SAFETY: all four quarters were written.
    unsafe { values.set_len(rows * stride) };
    values
}

fn add_difference(sums: &mut [f32], plus: &[f32], minus: &[f32]) {
    vectorized(
        #[inline(always)]
        || (sums.iter_mut().zip(plus.iter().zip(minus))).for_each(|(sum, (a, b))| *sum += a - b),
    );
}
