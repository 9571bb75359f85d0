//! The arms of cuBLASLt and cuDNN, on a stand-in that computes on the host.
//!
//! On `cuda` it is the driver too, under CubeCL's own runtime, with its padded rows and its stream.
//! It runs no kernel, so arms that need ours are tried on `wgpu`, through copies.

#![cfg(all(target_os = "linux", feature = "cuda"))]

use crate::{assert_ran, convolutions::assert_network_agrees, matmul};
use burn::tensor::{DType, Device, Tensor, TensorData};
use burnmark_core::{
    check::relative_error,
    random::Seed,
    testing::{stand_in_card, succeed},
};
use burnmark_ops::{
    Implementation, Ops, Precision,
    matmul::{Factor, Kernel},
    parameters::read,
};
use rand::RngExt;
use std::{env, process::Command};

/// The loader reads its path only once, so the calling test runs again in a process of its own.
fn on_stand_in(test: impl FnOnce()) {
    if env::var_os("BURNMARK_STAND_IN").is_some() {
        return test();
    }
    let Some(card) = stand_in_card() else { return };
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let path = env::join_paths(
        [card.path().into()]
            .into_iter()
            .chain(env::split_paths(&inherited)),
    );
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]);
    again
        .env("BURNMARK_STAND_IN", "1")
        .env("LD_LIBRARY_PATH", path.unwrap());
    assert!(succeed(&mut again).contains("1 passed"));
}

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
                let ops = Ops::new(&Device::cuda(0), Implementation::Tuned, precision);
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
        let ops = Ops::new(&Device::cuda(0), Implementation::Tuned, Precision::F32);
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

/// The output of a dense layer of each kind, one after another, and in training every gradient.
fn dense_results(ops: &Ops, training: bool) -> Vec<Vec<f32>> {
    let device = match training {
        true => ops.device().clone().autodiff(),
        false => ops.device().clone(),
    };
    let mut generator = Seed::new(7).generator();
    let shapes = [
        [18, 7],
        [12, 7],
        [1, 12],
        [10, 12],
        [1, 10],
        [5, 10],
        [1, 5],
        [18, 5],
    ];
    let inputs = shapes.map(|shape| {
        let values = (0..shape[0] * shape[1]).map(|_| generator.random_range(-1.0f32..1.0));
        let tensor = Tensor::<2>::from_data(TensorData::new(values.collect(), shape), &device);
        if training {
            tensor.require_grad()
        } else {
            tensor
        }
    });
    let [x, first, first_bias, up, up_bias, down, down_bias, slopes] = inputs.clone();
    let [first_bias, up_bias, down_bias] =
        [first_bias, up_bias, down_bias].map(|it| it.flatten(0, 1));
    let ops = &if training {
        ops.with_dropout(Seed::new(8))
    } else {
        ops.clone()
    };
    let hidden = ops.linear_relu_dropout(x.reshape([2, 9, 7]), first, Some(first_bias), 0.3);
    let output = ops.feed_forward(hidden.flatten(0, 1), [up, down], [up_bias, down_bias]);
    let mut results = vec![output.clone().inner()];
    if training {
        let gradients = (output.cast(DType::F32) * slopes).sum().backward();
        results.extend(inputs.map(|input| input.grad(&gradients).unwrap()));
    }
    results.into_iter().map(|it| read(it).unwrap()).collect()
}

#[test]
fn dense_layers_and_convolutions_match_cpu() {
    on_stand_in(|| {
        let [on_gpu, on_cpu] = [crate::wgpu(), Device::flex()]
            .map(|device| Ops::new(&device, Implementation::Tuned, Precision::F32));
        let on_gpu = on_gpu.forcing("linear", "cublaslt");
        for training in [true, false] {
            let [actual, expected] = [&on_gpu, &on_cpu].map(|ops| dense_results(ops, training));
            for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
                let error = relative_error(actual, expected, 0.0);
                assert!(error < 1e-4, "result {index}, training {training}: {error}");
            }
        }
        assert_ran(&on_gpu, "linear", "cublaslt");
        for arm in ["cudnn", "cublaslt"] {
            let before = searches();
            assert_network_agrees(arm, Precision::F32, 1e-4);
            assert!(searches() > before);
        }
    });
}

#[test]
fn another_backend_passes_a_library_over_and_says_why() {
    let ops = Ops::new(&crate::wgpu(), Implementation::Tuned, Precision::F32)
        .forcing("linear", "cublaslt");
    dense_results(&ops, false);
    assert_ran(&ops, "linear", "ours");
    let passed_over = &ops.tuned_operators()[0].passed_over[0];
    assert_eq!(
        [&passed_over.arm, &passed_over.reason],
        ["cublaslt", "it needs --backend cuda"]
    );
}
