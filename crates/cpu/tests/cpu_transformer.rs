//! The transformer's kernels against their definitions in f64, at every instruction set.
//! Gradients are held to central differences of those definitions.

use burnmark_cpu::{
    attention::Attention,
    dropout::Mask,
    gelu::gelu,
    layer_norm::AddNorm,
    linear::{Activation, Linear},
    simd::at_each_level,
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use std::f64::consts::TAU;

fn random(length: usize, seed: u64) -> Vec<f32> {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
    (0..length)
        .map(|_| generator.random_range(-1.5..1.5))
        .collect()
}

fn widened(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn factor(dropout: Option<Mask>, index: usize) -> f64 {
    dropout.map_or(1.0, |mask| mask.factor(index as u32).into())
}

/// Holds a kernel's `(output, gradient of each input)`, given the output's gradient, to `exact`.
fn assert_matches<const N: usize>(
    inputs: &[Vec<f32>; N],
    exact: impl Fn(&[Vec<f64>; N]) -> Vec<f64>,
    kernel: impl Fn(&[f32]) -> (Vec<f32>, [Vec<f32>; N]) + Sync,
) {
    const STEP: f64 = 1e-5;
    let inputs = inputs.each_ref().map(|input| widened(input));
    let expected = exact(&inputs);
    let incoming = random(expected.len(), 99);
    // The derivative along one random direction tests every element of a gradient at once.
    let derivatives: [_; N] = std::array::from_fn(|index| {
        let direction = widened(&random(inputs[index].len(), 100 + index as u64));
        let [above, below] = [STEP, -STEP].map(|step| {
            let mut moved = inputs.clone();
            (moved[index].iter_mut().zip(&direction)).for_each(|(x, d)| *x += step * d);
            dot(&exact(&moved), &widened(&incoming))
        });
        (direction, (above - below) / (2.0 * STEP))
    });
    at_each_level(|level| {
        let (output, gradients) = kernel(&incoming);
        assert_eq!(output.len(), expected.len());
        for (found, expected) in widened(&output).iter().zip(&expected) {
            let near = (found - expected).abs() <= 1e-5 * (1.0 + expected.abs());
            assert!(near, "{level:?}: {found} is not {expected}");
        }
        for (index, (direction, expected)) in derivatives.iter().enumerate() {
            let gradient = widened(&gradients[index]);
            let (found, size) = (dot(&gradient, direction), dot(&gradient, &gradient).sqrt());
            let near = (found - expected).abs() <= 1e-5 * (1.0 + size);
            assert!(near, "{level:?}, input {index}: {found} is not {expected}");
        }
    });
}

fn normal_density(x: f64) -> f64 {
    (-0.5 * x * x).exp() / TAU.sqrt()
}

/// Marsaglia's series: the density times x + x³/3 + x⁵/(3·5) + …
fn normal_distribution(x: f64) -> f64 {
    let terms = (1..400).scan(x, |term, n| {
        *term *= x * x / f64::from(2 * n + 1);
        Some(*term)
    });
    0.5 + normal_density(x) * (x + terms.sum::<f64>())
}

#[test]
fn gelu_and_its_slope_are_as_exact_as_f32() {
    let inputs: Vec<f32> = (-6000..=6000).map(|step| step as f32 / 499.0).collect();
    at_each_level(|level| {
        let (mut values, mut slopes) = (inputs.clone(), inputs.clone());
        gelu(&mut values, Some(&mut slopes));
        for (index, x) in widened(&inputs).into_iter().enumerate() {
            let share = normal_distribution(x);
            let value_error = f64::from(values[index]) - x * share;
            let slope_error = f64::from(slopes[index]) - share - x * normal_density(x);
            assert!(value_error.abs() <= 2.5e-7 * x.abs(), "{level:?} at {x}");
            assert!(slope_error.abs() <= 3e-7, "{level:?} at {x}");
        }
    });
}

#[test]
fn gelu_keeps_extremes_and_nans() {
    at_each_level(|_| {
        let mut values = [f32::MAX, f32::MIN, 1e4, -1e4, f32::NAN];
        gelu(&mut values, None);
        assert_eq!(values[..4], [f32::MAX, 0.0, 1e4, 0.0]);
        assert!(values[4].is_nan());
    });
}

fn exact_attention(of: &Attention, [query, key, value]: &[Vec<f64>; 3]) -> Vec<f64> {
    let part = |token: usize, head: usize| {
        let start = (token * of.heads + head) * of.head_width;
        start..start + of.head_width
    };
    let mut output = vec![0.0; query.len()];
    for token in 0..of.key_bias.len() {
        let (sequence, position) = (token / of.length, token % of.length);
        let others = sequence * of.length..(sequence + 1) * of.length;
        for head in 0..of.heads {
            let power = |other: usize| {
                let score = dot(&query[part(token, head)], &key[part(other, head)]);
                (score / (of.head_width as f64).sqrt() + f64::from(of.key_bias[other])).exp()
            };
            let total: f64 = others.clone().map(power).sum();
            let row = (sequence * of.heads + head) * of.length + position;
            for (column, other) in others.clone().enumerate() {
                let weight = power(other) / total * factor(of.dropout, row * of.length + column);
                for (to, from) in part(token, head).zip(part(other, head)) {
                    output[to] += weight * value[from];
                }
            }
        }
    }
    output
}

#[test]
fn attention_matches_its_definition_with_padding_and_dropout() {
    // The longest is cut into two blocks of queries.
    let shapes = [[1, 1, 1, 1], [3, 19, 2, 26], [2, 32, 3, 64], [2, 197, 2, 4]];
    for [batch, length, heads, head_width] in shapes {
        for dropout in [None, Some(Mask::new(0.3, 0x1234_5678_9ABC_DEF0))] {
            let inputs = [1, 2, 3].map(|seed| random(batch * length * heads * head_width, seed));
            let padded = |token: usize| token % length >= length / (1 + token / length);
            let key_bias: Vec<_> = (0..batch * length)
                .map(|token| if padded(token) { -1e4 } else { 0.0 })
                .collect();
            let attention = Attention {
                query: &inputs[0],
                key: &inputs[1],
                value: &inputs[2],
                key_bias: &key_bias,
                length,
                heads,
                head_width,
                dropout,
            };
            assert_matches(
                &inputs,
                |inputs| exact_attention(&attention, inputs),
                |incoming| (attention.forward(), attention.backward(incoming)),
            );
        }
    }
}

#[test]
fn add_norm_matches_its_definition() {
    const EPSILON: f32 = 1e-3;
    for [rows, width] in [[1, 3], [70, 37], [130, 128]] {
        for dropout in [None, Some(Mask::new(0.3, 0x0FED_CBA9_8765_4321))] {
            let sizes = [(rows * width, 1), (rows * width, 2), (width, 3), (width, 4)];
            let inputs = sizes.map(|(size, seed)| random(size, seed));
            let exact = |[input, residual, weight, bias]: &[Vec<f64>; 4]| {
                let sums: Vec<_> = (0..input.len())
                    .map(|index| input[index] * factor(dropout, index) + residual[index])
                    .collect();
                let mut output = Vec::new();
                for row in sums.chunks(width) {
                    let mean = row.iter().sum::<f64>() / width as f64;
                    let squares: f64 = row.iter().map(|x| (x - mean).powi(2)).sum();
                    let deviation = (squares / width as f64 + f64::from(EPSILON)).sqrt();
                    let scaled = |i: usize| (row[i] - mean) / deviation * weight[i] + bias[i];
                    output.extend((0..width).map(scaled));
                }
                output
            };
            let [input, residual, weight, bias] = &inputs;
            assert_matches(&inputs, exact, |incoming| {
                let norm = AddNorm { weight, dropout };
                let forward = |training| norm.forward([input, residual], bias, EPSILON, training);
                let (output, kept) = forward(true);
                assert_eq!(output, forward(false).0);
                let found = norm.backward(&kept.unwrap(), incoming);
                let input = found.input.unwrap_or_else(|| found.residual.clone());
                (output, [input, found.residual, found.weight, found.bias])
            });
        }
    }
}

#[test]
fn a_feed_forward_block_matches_its_definition() {
    let [rows, width, inner] = [13, 5, 70];
    let inputs = [random(rows * width, 1), random(inner, 2)];
    let [up, down] = [3, 4].map(|seed| random(inner * width, seed));
    let exact = |[input, bias]: &[Vec<f64>; 2]| {
        let mut output = Vec::new();
        for row in input.chunks(width) {
            let hidden: Vec<_> = (up.chunks(width).zip(bias))
                .map(|(weights, bias)| dot(row, &widened(weights)) + bias)
                .map(|x| x * normal_distribution(x))
                .collect();
            output.extend(down.chunks(inner).map(|row| dot(&hidden, &widened(row))));
        }
        output
    };
    let [first, second] = [(width, inner), (inner, width)].map(|(inputs, outputs)| Linear {
        rows,
        inputs,
        outputs,
    });
    assert_matches(&inputs, exact, |incoming| {
        let forward = |training| first.forward_with_gelu(&inputs[0], &up, &inputs[1], training);
        let (hidden, slopes) = forward(true);
        assert_eq!(forward(false), (hidden.clone(), None));
        let output = second.forward(&hidden, &down, None, Activation::None);
        let back = second.input_gradient_through(incoming, &down, &slopes.unwrap());
        let gradients = [first.input_gradient(&back, &up), first.bias_gradient(&back)];
        (output, gradients)
    });
}
