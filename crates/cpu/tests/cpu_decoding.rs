//! Packed factors and the likeliest words, against plain arithmetic.

use burnmark_cpu::{
    decoding::likeliest,
    gemm::{Matrix, Packed, Product},
    simd::at_each_level,
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

fn random(count: usize, seed: u64) -> Vec<f32> {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
    (0..count)
        .map(|_| generator.random_range(-3.0..3.0))
        .collect()
}

#[test]
fn a_packed_factor_gives_the_same_bits() {
    at_each_level(|_| {
        for [rows, depth, columns] in [[1, 1, 1], [5, 33, 70], [13, 1700, 301], [40, 64, 2100]] {
            let (left, right) = (random(rows * depth, 0), random(columns * depth, 1));
            let (left, right) = (
                Matrix::new(&left, rows, depth),
                Matrix::new(&right, columns, depth).t(),
            );
            let packed = Product::new(left, Packed::new(right).matrix()).to_vec();
            assert_eq!(packed, Product::new(left, right).to_vec());
        }
    });
}

#[test]
fn the_likeliest_words_are_those_of_a_sort_in_f64() {
    at_each_level(|_| {
        for (words, count) in [(1, 1), (5, 5), (37, 4), (1001, 10)] {
            let logits = random(3 * words, words as u64);
            for (row, found) in logits
                .chunks(words)
                .zip(likeliest(&logits, words, count).chunks(count))
            {
                let total: f64 = row.iter().map(|&it| f64::from(it).exp()).sum();
                let mut order = Vec::from_iter(0..words);
                order.sort_by(|&one, &other| row[other].total_cmp(&row[one]));
                for (&(word, log), expected) in found.iter().zip(order) {
                    assert_eq!(word as usize, expected);
                    assert!((f64::from(log - row[expected]) + total.ln()).abs() < 1e-5);
                }
            }
        }
    });
}
