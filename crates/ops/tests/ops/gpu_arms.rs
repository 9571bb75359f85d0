//! The GPU arms against those of `cpu`, which draw the same dropout masks from a seed. The
//! workloads' parity tests hold both to PyTorch, but only with dropout off and in small batches.

use crate::assert_ran;
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use burnmark_core::{check::relative_error, random::Seed};
use burnmark_ops::{
    AttentionOptions, Implementation, Lookup, LstmOptions, Ops, Precision, gpu::Keys,
    parameters::read,
};
use rand::RngExt;
use std::process::Command;

/// Multiples of 1/128, which every precision holds exactly.
fn random(seed: usize, shape: [usize; 2], device: &Device) -> Tensor<2> {
    let mut generator = Seed::new(seed as u64).generator();
    let values = (0..shape[0] * shape[1]).map(|_| generator.random_range(-128..128) as f32 / 128.0);
    Tensor::from_data(TensorData::new(values.collect(), shape), device)
}

fn assert_arms_agree<const N: usize>(
    shapes: [[usize; 2]; N],
    operator: impl Fn(&Ops, [Tensor<2>; N]) -> Tensor<2>,
) {
    assert_as_on_cpu(&crate::tuned_on_wgpu(), 1e-4, shapes, operator);
}

/// Compares `operator`'s output and the gradient of each input with those in f32 on `cpu`.
pub fn assert_as_on_cpu<const N: usize>(
    ops: &Ops,
    tolerance: f64,
    shapes: [[usize; 2]; N],
    operator: impl Fn(&Ops, [Tensor<2>; N]) -> Tensor<2>,
) {
    let cpu = Ops::new(&Device::flex(), Implementation::Tuned, Precision::F32);
    let [on_gpu, on_cpu] = [ops, &cpu].map(|ops| {
        let ops = ops.with_dropout(Seed::new(5));
        let device = ops.device().clone().autodiff();
        let inputs: [_; N] =
            std::array::from_fn(|index| random(index, shapes[index], &device).require_grad());
        let output = operator(&ops, inputs.clone()).cast(DType::F32);
        let gradients = (output.clone() * random(N, output.dims(), &device))
            .sum()
            .backward();
        let gradients = inputs.map(|input| input.grad(&gradients).unwrap());
        Vec::from_iter(
            [output.inner()]
                .into_iter()
                .chain(gradients)
                .map(|it| read(it).unwrap()),
        )
    });
    for (index, (actual, expected)) in on_gpu.iter().zip(&on_cpu).enumerate() {
        let error = relative_error(actual, expected, 0.0);
        assert!(error < tolerance, "result {index} of {shapes:?}: {error}");
    }
}

#[test]
fn a_dense_layer_with_dropout_and_a_gradient_in_slices() {
    for (rows, outputs) in [(3, 35), (2052, 136)] {
        assert_arms_agree(
            [[rows, 7], [outputs, 7], [1, outputs]],
            |ops, [x, weight, bias]| {
                ops.linear_relu_dropout(x, weight, Some(bias.flatten(0, 1)), 0.3)
            },
        );
    }
}

/// The last has more rows than its cubes take in one round, and the one before more lanes than a plane.
#[test]
fn reducing_a_norm_with_dropout() {
    for [rows, width] in [[67, 45], [5, 1100], [4300, 36]] {
        let shapes = [[rows, width], [rows, width], [1, width], [1, width]];
        assert_arms_agree(shapes, |ops, [x, residual, weight, bias]| {
            let parameters = [weight, bias].map(|it| it.flatten(0, 1));
            ops.add_norm([x, residual], parameters, 1e-5, 0.3)
        });
    }
}

/// Two sequences, of which the second ends after `real` tokens.
pub fn padded(length: usize, real: usize, heads: usize, device: &Device) -> AttentionOptions {
    let bias = (0..2 * length).map(|at| match at < length + real {
        true => 0.0,
        false => AttentionOptions::PADDING,
    });
    AttentionOptions {
        key_bias: Tensor::from_data(TensorData::new(bias.collect(), [2, length]), device),
        heads,
        dropout: 0.3,
    }
}

#[test]
fn reducing_attention_with_dropout_and_padding() {
    for (arm, length, heads, head_width) in [
        ("flash", 37, 3, 6),
        ("flash", 64, 2, 20),
        ("flash", 1, 2, 20),
        ("flash", 70, 1, 64),
        ("ours", 37, 3, 4),
        ("ours", 40, 3, 4),
        ("stock", 37, 3, 4),
    ] {
        assert_arms_agree([[2 * length, 3 * heads * head_width]], |ops, [packed]| {
            let options = padded(length, length.div_ceil(3), heads, &packed.device());
            let ops = ops.forcing("attention", arm);
            // Sharper probabilities, so that a row's maximum changes from tile to tile.
            let context = ops.packed_attention(packed * 3.0, &options);
            assert_ran(&ops, "attention", arm);
            context
        });
    }
}

#[test]
fn flash_attention_takes_separate_inputs_and_leaves_odd_heads_to_another_arm() {
    for (head_width, arm) in [(6, "flash"), (3, "ours")] {
        assert_arms_agree([[2 * 37, 3 * head_width]; 3], |ops, inputs| {
            let options = padded(37, 23, 3, &inputs[0].device());
            let ops = ops.forcing("attention", "flash");
            let context = ops.attention(inputs, &options);
            assert_ran(&ops, "attention", arm);
            context
        });
    }
}

/// Half of them are 0, and a few rows are never looked up.
pub fn popular_ids(seed: u64, count: usize, rows: usize, device: &Device) -> Tensor<1, Int> {
    let mut generator = Seed::new(seed).generator();
    let id = |_| generator.random_range(-(rows as i32)..rows as i32).max(0);
    Tensor::from_data(
        TensorData::new((0..count).map(id).collect(), [count]),
        (device, DType::I32),
    )
}

#[test]
fn look_ups_of_popular_rows() {
    for (count, rows, width) in [(1, 3, 5), (777, 2, 5), (3000, 900, 136)] {
        let pair = |tables: [Tensor<2>; 2]| {
            tables.map(|table| Lookup {
                ids: popular_ids(
                    table.dims()[0] as u64,
                    count,
                    table.dims()[0],
                    &table.device(),
                ),
                table,
            })
        };
        assert_arms_agree([[rows, width]], |ops, [table]| {
            let [lookup, _] = pair([table.clone(), table]);
            ops.embedding(lookup)
        });
        assert_arms_agree([[rows, width], [rows + 5, width]], |ops, tables| {
            ops.embedding_product(pair(tables))
        });
        assert_arms_agree([[rows, width], [rows + 5, 8]], |ops, tables| {
            ops.embedding_concatenation(pair(tables))
        });
    }
}

#[test]
fn reducing_cross_entropy() {
    for (rows, classes, smoothing) in [(5, 3, 0.0), (70, 100, 0.1)] {
        assert_arms_agree([[rows, classes]], |ops, [logits]| {
            let labels = popular_ids(0, rows, classes, &logits.device());
            (ops.cross_entropy(logits * 100.0, labels, smoothing)).unsqueeze()
        });
    }
    assert_arms_agree([[3, 7], [9002, 7], [1, 9002]], |ops, [x, weight, bias]| {
        let labels = popular_ids(1, 3, 9002, &x.device());
        (ops.linear_cross_entropy(x, weight, bias.flatten(0, 1), labels)).unsqueeze()
    });
}

#[test]
fn reducing_a_logit_and_its_loss() {
    for (rows, left, right) in [(5, 3, 2), (5000, 8, 12)] {
        let shapes = [[rows, left], [rows, right], [1, left + right], [1, 1]];
        assert_arms_agree(shapes, |ops, [left, right, weight, bias]| {
            let labels = popular_ids(0, rows, 2, &left.device())
                .float()
                .unsqueeze_dim(1);
            let logits = ops.logit([left, right], weight, bias.flatten(0, 1));
            (ops.binary_cross_entropy(logits * 50.0, labels)).unsqueeze()
        });
    }
}

#[test]
fn dropout_draws_the_masks_of_cpu_on_any_arm() {
    assert_arms_agree([[9, 7], [12, 7]], |ops, [x, weight]| {
        // More masks than one buffer of keys holds.
        let x = (0..70).fold(x, |x, _| ops.dropout(x, 0.01));
        ops.dropout(ops.linear_relu_dropout(x, weight, None, 0.3), 0.3)
    });
}

#[test]
fn rewritten_keys_change_later_masks_and_no_earlier_one() {
    let masked = |ops: Ops| ops.dropout(Tensor::<1>::ones([64], ops.device()), 0.5);
    let tuned = |device| Ops::new(&device, Implementation::Tuned, Precision::F32);
    let (gpu, cpu) = (tuned(crate::wgpu()), tuned(Device::flex()));
    let keys = Keys::new(gpu.device(), Seed::new(0));
    let passes = [0; 3].map(|_| gpu.with_keys(&keys));
    let mut seeds = (1..).map(Seed::new);
    // Nothing is read until all are queued.
    let results = passes.map(|ops| {
        let result = masked(ops);
        keys.rewrite(seeds.next().unwrap());
        result
    });
    for (seed, result) in (0..).map(Seed::new).zip(results) {
        assert_eq!(
            read(result).unwrap(),
            read(masked(cpu.with_dropout(seed))).unwrap()
        );
    }
}

/// Runs the tests of reductions again, in the form that this adapter does not take by itself.
#[test]
fn sums_agree_with_and_without_subgroups() {
    let client = burnmark_ops::runtime::client(&crate::wgpu()).unwrap();
    let other = if client.features().plane.is_empty() {
        "1"
    } else {
        "0"
    };
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .arg("gpu_arms::reducing")
        .env("BURNMARK_SUBGROUPS", other);
    assert!(burnmark_core::testing::succeed(&mut command).contains("4 passed"));
}

#[test]
fn an_lstm_with_a_mask_and_a_state_in_both_directions() {
    let (sequences, length, width) = (27, 4, 11);
    for is_reversed in [false, true] {
        let shapes = [
            [sequences, length * 4 * width],
            [4 * width, width],
            [2 * sequences, width],
        ];
        assert_arms_agree(shapes, |ops, [gates, weight, state]| {
            let mask = (0..sequences * length).map(|at| f32::from(at % length <= at / length % 5));
            let mask = Tensor::from_data(
                TensorData::new(mask.collect(), [sequences, length]),
                &gates.device(),
            );
            let options = LstmOptions {
                state: Some(state),
                mask: Some(mask),
                is_reversed,
            };
            let (outputs, state) = ops.lstm(
                gates.reshape([sequences, length, 4 * width]),
                weight,
                options,
            );
            assert_ran(ops, "lstm", "ours");
            Tensor::cat(vec![outputs.flatten(0, 1), state], 0)
        });
    }
}
