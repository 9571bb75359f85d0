//! One size's random factors, and the f64 check of their product.

use crate::size::Size;
use burn::tensor::{Tensor, TensorData};
use burnmark_core::{Error, Result, check::relative_error, random::Seed, timing::Work};
use burnmark_harness::Run;
use burnmark_ops::{Ops, matmul::Factor};
use rand::RngExt;
use rayon::prelude::*;

/// The kernels index with 32 bits.
const MOST_VALUES: usize = 1 << 30;
/// The factors in rotation, counted as f32, outgrow the last cache of any current CPU core or GPU.
const ROTATION_BYTES: usize = 128 << 20;
const MOST_PAIRS: usize = 256;

pub struct Problem {
    pub size: Size,
    pub batch: usize,
    /// For the left factor and the right.
    pub transposed: [bool; 2],
    pub seed: Seed,
}

impl Problem {
    /// The values in the left factor, the right one and the product.
    fn values(&self) -> [usize; 3] {
        let Size { m, k, n } = self.size;
        [m * k, k * n, m * n].map(|values| values.saturating_mul(self.batch))
    }

    pub fn require_room(&self, run: &Run) -> Result<()> {
        const REMEDY: &str = "lower --size or --batch";
        let [left, right, product] = self.values();
        let largest = left.max(right).max(product);
        if largest > MOST_VALUES {
            return Err(Error::usage(format!(
                "{} needs a tensor of {largest} values, and the limit is {MOST_VALUES}; {REMEDY}",
                self.size
            )));
        }
        run.require_tensor(largest as f64, REMEDY)?;
        let width = run.ops().precision().dtype().size();
        run.require_device_memory(
            (width * (self.pairs() * (left + right) + product)) as f64,
            REMEDY,
        )?;
        run.require_host_memory((4 * largest) as f64, REMEDY)
    }

    /// How many pairs of factors take turns.
    pub fn pairs(&self) -> usize {
        let [left, right, _] = self.values();
        ROTATION_BYTES
            .div_ceil(4 * (left + right))
            .clamp(2, MOST_PAIRS)
    }

    pub fn work(&self) -> Work {
        let flops = 2 * self.values()[2] as u64 * self.size.k as u64;
        Work::new(flops, []).with_flops(flops as f64)
    }

    /// A factor as it is stored, uniform from -1 to 1. `side` is 0 for the left one.
    pub fn factor(&self, pair: usize, side: usize) -> TensorData {
        let Size { m, k, n } = self.size;
        let [rows, columns] = [[m, k], [k, n]][side];
        let stored = if self.transposed[side] {
            [self.batch, columns, rows]
        } else {
            [self.batch, rows, columns]
        };
        TensorData::new(self.factor_values(pair, side), stored)
    }

    fn factor_values(&self, pair: usize, side: usize) -> Vec<f32> {
        uniform(
            self.seed.at(pair as u64).at(side as u64),
            self.values()[side],
        )
    }

    pub fn upload(&self, pair: usize, ops: &Ops) -> [Factor; 2] {
        [0, 1].map(|side| Factor {
            stored: Tensor::from_data(
                self.factor(pair, side),
                (ops.device(), ops.precision().dtype()),
            ),
            transposed: self.transposed[side],
        })
    }

    fn probe(&self) -> Vec<f64> {
        let values = uniform(self.seed.named("probe"), self.batch * self.size.n);
        values.into_iter().map(f64::from).collect()
    }

    /// A product times a random vector: one number for each row, which every element enters.
    pub fn digest(&self, product: &[f32]) -> Vec<f32> {
        let rows = apply(product, false, [self.size.m, self.size.n], &self.probe());
        rows.into_iter().map(|row| row as f32).collect()
    }

    /// Estimates ‖C − AB‖ / ‖AB‖ from C's digest, by Freivalds's method: Cx against A(Bx) in f64.
    /// It covers the whole product for the cost of reading it.
    pub fn error(&self, pair: usize, digest: &[f32]) -> f64 {
        let Size { m, k, n } = self.size;
        let inner = apply(
            &self.factor_values(pair, 1),
            self.transposed[1],
            [k, n],
            &self.probe(),
        );
        let expected = apply(
            &self.factor_values(pair, 0),
            self.transposed[0],
            [m, k],
            &inner,
        );
        // Half a row's usual size, in case the only few rows cancel by chance.
        let floor = 0.5 * ((k * n) as f64 / 27.0).sqrt();
        relative_error(digest, &expected, floor)
    }
}

fn uniform(seed: Seed, length: usize) -> Vec<f32> {
    let mut values = vec![0.0; length];
    values
        .par_chunks_mut(1 << 16)
        .enumerate()
        .for_each(|(index, chunk)| {
            let mut generator = seed.at(index as u64).generator();
            chunk.fill_with(|| generator.random_range(-1.0..1.0));
        });
    values
}

/// Each `rows` x `columns` matrix of a batch times its own vector.
fn apply(
    matrices: &[f32],
    transposed: bool,
    [rows, columns]: [usize; 2],
    vectors: &[f64],
) -> Vec<f64> {
    let mut results = vec![0.0; vectors.len() / columns * rows];
    let batches = matrices.chunks(rows * columns).zip(vectors.chunks(columns));
    for (result, (matrix, vector)) in results.chunks_mut(rows).zip(batches) {
        let stored_width = if transposed { rows } else { columns };
        for (line, values) in matrix.chunks(stored_width).enumerate() {
            for (place, &value) in values.iter().enumerate() {
                let (row, column) = if transposed {
                    (place, line)
                } else {
                    (line, place)
                };
                result[row] += f64::from(value) * vector[column];
            }
        }
    }
    results
}
