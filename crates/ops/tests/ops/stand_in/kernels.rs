//! The forms of our kernels that only CUDA takes: bf16 in vectors of 8, warps of 32, tensor cores,
//! and atomic sums of floats.

use super::{on_stand_in, tuned};
use crate::{
    assert_ran,
    gpu_arms::{assert_as_on_cpu, padded, popular_ids},
};
use burn::tensor::Tensor;
use burnmark_ops::{Lookup, Precision};

/// A few roundings to 8 bits.
const BF16: f64 = 8e-3;

#[test]
fn flash_attention_on_tensor_cores() {
    on_stand_in(|| {
        // The first has two tiles of each kind, and the second a head that is padded.
        for (precision, length, head_width, tolerance) in [
            (Precision::Bf16, 70, 64, BF16),
            (Precision::F16, 19, 24, 1e-3),
        ] {
            let ops = tuned(precision).forcing("attention", "flash");
            let shapes = [[2 * length, 3 * 2 * head_width]];
            assert_as_on_cpu(&ops, tolerance, shapes, |ops, [packed]| {
                let options = padded(length, length / 3, 2, &packed.device());
                ops.packed_attention(packed * 2.0, &options)
            });
            assert_ran(&ops, "attention", "flash");
        }
    });
}

#[test]
fn look_ups_a_norm_and_losses_in_bf16() {
    on_stand_in(|| {
        let ops = tuned(Precision::Bf16);
        let shapes = [[9, 16], [40, 16], [300, 16], [1, 16], [1, 16]];
        assert_as_on_cpu(&ops, BF16, shapes, |ops, inputs| {
            let [left, right, residual, weight, bias] = inputs;
            let lookup = |table: Tensor<2>| {
                let rows = table.dims()[0];
                let ids = popular_ids(rows as u64, 300, rows, &table.device());
                Lookup { table, ids }
            };
            let labels = popular_ids(0, 300, 16, &left.device());
            let x = ops.lowered_embedding_product([left, right].map(lookup));
            let parameters = [weight, bias].map(|it| it.flatten(0, 1));
            let logits = ops.lowered(ops.add_norm([x, residual], parameters, 1e-5, 0.3));
            ops.cross_entropy(logits, labels, 0.1).unsqueeze()
        });
    });
}
