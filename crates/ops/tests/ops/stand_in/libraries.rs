//! The arms of cuBLASLt and cuDNN, with CubeCL's padded rows and its stream.

use super::{on_stand_in, tuned};
use crate::{
    assert_ran,
    convolutions::{Network, RAGGED, assert_network_agrees},
    gpu_arms::assert_as_on_cpu,
    matmul,
};
use burn::tensor::{Tensor, TensorData};
use burnmark_core::random::Seed;
use burnmark_ops::{
    Ops, Precision,
    matmul::{Factor, Kernel},
    parameters::read,
};

fn searches() -> i32 {
    // SAFETY: this is the stand-in, which is loaded already and declares the counter as an int.
    unsafe {
        let card = libloading::Library::new("libcuda.so.1").unwrap();
        **card.get::<*const i32>("stand_in_searches").unwrap()
    }
}

#[test]
fn products_read_padded_rows_in_the_order_of_cubecl_s_stream() {
    on_stand_in(|| {
        let random = &mut Seed::new(6).generator();
        // A search waits for the card. The second round has none, and so depends on the fences alone.
        let [first, second] = [0; 2].map(|_| {
            for precision in Precision::ALL {
                let ops = tuned(precision);
                for shape in
                    matmul::EDGES
                        .into_iter()
                        .chain([[3, 1, 9, 5], [3, 5, 1, 9], [3, 9, 5, 1]])
                {
                    for transposed in [[false, false], [false, true], [true, false], [true, true]] {
                        matmul::check_kernel(&ops, Kernel::CublasLt, shape, transposed, random);
                    }
                }
            }
            searches()
        });
        assert!(
            first > 0 && second == first,
            "{first} searches, then {second}"
        );
    });
}

#[test]
fn a_shape_that_the_library_refuses_fails_its_result_and_no_other() {
    on_stand_in(|| {
        let ops = tuned(Precision::F32);
        let product = |k: usize| {
            let factors = [[1, 2, k], [1, k, 2]].map(|shape| Factor {
                stored: Tensor::from_data(
                    TensorData::new(vec![1.0f32; 2 * k], shape),
                    ops.device(),
                ),
                transposed: false,
            });
            read(ops.matmul_by(Kernel::CublasLt, factors))
        };
        let refusal = product(101).unwrap_err().to_string();
        assert!(
            refusal.contains("cuBLASLt failed: the library has no kernel"),
            "{refusal}"
        );
        assert_eq!(product(100).unwrap(), [100.0; 4]);
    });
}

#[test]
fn dense_layers_and_their_gradients_in_bf16() {
    on_stand_in(|| {
        let ops = tuned(Precision::Bf16).forcing("linear", "cublaslt");
        // With one input a product keeps its sign when it is rounded, so ReLU passes the same values.
        assert_as_on_cpu(&ops, 8e-3, [[18, 1], [16, 1]], |ops, [x, weight]| {
            let bias = Some(Tensor::zeros([16], &x.device()));
            (ops.linear_relu_dropout(x.reshape([2, 9, 1]), weight, bias, 0.3)).flatten(0, 1)
        });
        let shapes = [[18, 7], [16, 7], [1, 16], [5, 16], [1, 5]];
        assert_as_on_cpu(&ops, 8e-3, shapes, |ops, [x, up, first, down, second]| {
            ops.feed_forward(x, [up, down], [first, second].map(|it| it.flatten(0, 1)))
        });
        assert_ran(&ops, "linear", "cublaslt");
    });
}

/// `relu(x · weightᵀ + bias)`, in inference.
fn relu_layer(ops: &Ops) -> Vec<f32> {
    let x = Tensor::<2>::from_data([[1.0, 2.0], [-3.0, 0.5]], ops.device());
    let weight = Tensor::from_data([[1.0, 1.0], [-1.0, 2.0], [0.0, -4.0]], ops.device());
    let bias = Tensor::from_data([0.5, -1.0, 3.0], ops.device());
    read(ops.linear_relu_dropout(x, weight, Some(bias), 0.3)).unwrap()
}

#[test]
fn inference_leaves_the_bias_and_relu_to_the_library() {
    on_stand_in(|| {
        let ops = tuned(Precision::F32).forcing("linear", "cublaslt");
        assert_eq!(relu_layer(&ops), [3.5, 2.0, 0.0, 0.0, 3.0, 1.0]);
        assert_eq!(searches(), 1);
    });
}

#[test]
fn convolutions_in_all_three_passes() {
    on_stand_in(|| {
        // Layers of one width share their kernels, which are slow to compile.
        let alike = RAGGED.layers.map(|[channels, _, kernel, stride]| {
            [if channels == 3 { 3 } else { 8 }, 8, kernel, stride]
        });
        let plain = alike.map(|[channels, filters, ..]| [channels, filters, 1, 1]);
        // With fewer images no pooled window is all zero, and the first bias has no gradient.
        for (arm, images, layers) in [
            ("cudnn", [6, 13, 14, 3], alike),
            ("cublaslt", [8, 5, 4, 3], plain),
        ] {
            let (ops, before) = (tuned(Precision::F32).forcing("conv", arm), searches());
            assert_network_agrees(&ops, Network { images, layers }, 1e-4);
            assert_ran(&ops, "conv", arm);
            assert!(searches() > before);
        }
    });
}

#[test]
fn another_backend_passes_a_library_over_and_says_why() {
    let ops = crate::tuned_on_wgpu().forcing("linear", "cublaslt");
    relu_layer(&ops);
    assert_ran(&ops, "linear", "ours");
    let passed_over = &ops.tuned_operators()[0].passed_over[0];
    assert_eq!(
        [&passed_over.arm, &passed_over.reason],
        ["cublaslt", "it needs --backend cuda"]
    );
}
