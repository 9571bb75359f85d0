//! The GPU arms against those of `cpu`, which draw the same dropout masks from a seed. The
//! workloads' parity tests hold both to PyTorch, but only with dropout off and in small batches.

use burn::tensor::{Device, Tensor, TensorData};
use burnmark_core::{check::relative_error, random::Seed};
use burnmark_ops::{AttentionOptions, Implementation, Ops, Precision, parameters::read};
use rand::RngExt;

fn random(seed: usize, shape: [usize; 2], device: &Device) -> Tensor<2> {
    let mut generator = Seed::new(seed as u64).generator();
    let values = (0..shape[0] * shape[1]).map(|_| generator.random_range(-1.0f32..1.0));
    Tensor::from_data(TensorData::new(values.collect(), shape), device)
}

/// Compares `operator`'s output and the gradient of each input.
fn assert_arms_agree<const N: usize>(
    shapes: [[usize; 2]; N],
    operator: impl Fn(&Ops, [Tensor<2>; N]) -> Tensor<2>,
) {
    let [on_gpu, on_cpu] = [crate::wgpu(), Device::flex()].map(|device| {
        let ops =
            Ops::new(&device, Implementation::Tuned, Precision::F32).with_dropout(Seed::new(5));
        let device = device.autodiff();
        let inputs: [_; N] =
            std::array::from_fn(|index| random(index, shapes[index], &device).require_grad());
        let output = operator(&ops, inputs.clone());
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
        assert!(error < 1e-4, "result {index} of {shapes:?}: {error}");
    }
}

#[test]
fn a_dense_layer_with_dropout_and_a_gradient_in_slices() {
    for rows in [3, 2052] {
        assert_arms_agree([[rows, 7], [35, 7], [1, 35]], |ops, [x, weight, bias]| {
            ops.linear_relu_dropout(x, weight, Some(bias.flatten(0, 1)), 0.3)
        });
    }
}

#[test]
fn a_norm_with_dropout() {
    assert_arms_agree(
        [[67, 45], [67, 45], [1, 45], [1, 45]],
        |ops, [x, residual, weight, bias]| {
            ops.add_norm(
                [x, residual],
                [weight, bias].map(|it| it.flatten(0, 1)),
                1e-5,
                0.3,
            )
        },
    );
}

#[test]
fn attention_with_dropout_and_padding() {
    assert_arms_agree([[2 * 37, 12]; 3], |ops, inputs| {
        let bias = (0..2 * 37).map(|at| {
            if at >= 60 {
                AttentionOptions::PADDING
            } else {
                0.0
            }
        });
        let key_bias = Tensor::from_data(
            TensorData::new(bias.collect(), [2, 37]),
            &inputs[0].device(),
        );
        ops.attention(
            inputs,
            &AttentionOptions {
                key_bias,
                heads: 3,
                dropout: 0.3,
            },
        )
    });
}
