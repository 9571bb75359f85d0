//! The GPU arms of a convolutional network, against Burn's operators on `cpu`.

use burn::{
    module::{Param, RunningState},
    tensor::{DType, Device, Tensor, TensorData},
};
use burnmark_core::{
    check::relative_error,
    random::{Generator, Seed},
};
use burnmark_ops::{BatchNorm, ConvNorm, Ops, Shortcut, parameters::read};
use rand::RngExt;

#[derive(Clone, Copy)]
pub struct Network {
    pub images: [usize; 4],
    /// Channels, filters, kernel and stride: of a first layer, a bottleneck with its projection, and
    /// a plain block.
    pub layers: [[usize; 4]; 7],
}

/// The first layer has enough windows for two slices, the maps have odd and even sides, and the
/// widths take vectors of every size.
pub const RAGGED: Network = Network {
    images: [8, 25, 22, 3],
    layers: [
        [3, 8, 7, 2],
        [8, 6, 1, 1],
        [6, 5, 3, 2],
        [5, 8, 1, 1],
        [8, 8, 1, 2],
        [8, 8, 3, 1],
        [8, 8, 3, 1],
    ],
};

fn random<const D: usize>(
    generator: &mut Generator,
    shape: [usize; D],
    centre: f32,
    device: &Device,
) -> Tensor<D> {
    let values = (0..shape.iter().product()).map(|_| centre + generator.random_range(-0.5f32..0.5));
    Tensor::from_data(TensorData::new(values.collect(), shape), device)
}

/// The output, the running statistics, and in training every gradient.
fn results(ops: &Ops, network: Network, training: bool) -> Vec<Vec<f32>> {
    let device = &match training {
        true => ops.device().clone().autodiff(),
        false => ops.device().clone(),
    };
    let generator = &mut Seed::new(1).generator();
    let layers = network.layers.map(|[channels, filters, kernel, stride]| {
        let [weight, bias, mean, variance] =
            [1.0, 0.3, 0.0, 1.0].map(|centre| random(generator, [filters], centre, device));
        let norm = BatchNorm {
            weight: Param::from_tensor(weight),
            bias: Param::from_tensor(bias),
            running_mean: RunningState::new(mean),
            running_var: RunningState::new(variance),
        };
        let filters = random(generator, [filters, channels, kernel, kernel], 0.0, device);
        (Param::from_tensor(filters), stride, norm)
    });
    let parts = (layers.each_ref()).map(|(filters, stride, norm)| ConvNorm {
        filters,
        stride: *stride,
        norm,
    });
    let images = random(generator, network.images, 0.0, device);
    let images = if training {
        images.require_grad()
    } else {
        images
    };

    let maps = ops.conv_block(ops.maps(images.clone()), &parts[..1], Shortcut::None);
    let maps = ops.conv_block(
        ops.max_pool(maps, 3, 2),
        &parts[1..4],
        Shortcut::Projection(parts[4]),
    );
    let maps = ops.conv_block(maps, &parts[5..], Shortcut::Identity);
    let output = ops.global_average(maps).cast(DType::F32);

    let mut results = vec![read(output.clone().inner())];
    for (_, _, norm) in &layers {
        results.extend([&norm.running_mean, &norm.running_var].map(|it| read(it.value().inner())));
    }
    if training {
        let gradients = (random(generator, output.dims(), 0.0, device) * output)
            .sum()
            .backward();
        results.push(read(images.grad(&gradients).unwrap()));
        for (filters, _, norm) in &layers {
            results.push(read(filters.grad(&gradients).unwrap()));
            results.extend([&norm.weight, &norm.bias].map(|it| read(it.grad(&gradients).unwrap())));
        }
    }
    results.into_iter().map(Result::unwrap).collect()
}

fn assert_arm_agrees(arm: &str) {
    let ops = crate::tuned_on_wgpu().forcing("conv", arm);
    assert_network_agrees(&ops, RAGGED, 1e-4);
    crate::assert_ran(&ops, "conv", arm);
}

pub fn assert_network_agrees(ops: &Ops, network: Network, tolerance: f64) {
    for training in [true, false] {
        let [actual, expected] =
            [ops, &Ops::reference()].map(|ops| results(ops, network, training));
        for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
            let error = relative_error(actual, &expected, 0.0);
            assert!(
                error < tolerance,
                "result {index}, training {training}: {error}"
            );
        }
    }
}

#[test]
fn convolutions_as_products() {
    assert_arm_agrees("products");
}

#[test]
fn convolutions_without_unfolding_where_burn_has_a_kernel() {
    assert_arm_agrees("ours");
}

#[test]
fn burn_s_operators_take_their_turn_on_channels_last_maps() {
    let operators = ["conv", "norm_relu", "max_pool", "mean_pool"].iter();
    let ops = operators.fold(crate::tuned_on_wgpu(), |ops, it| ops.forcing(it, "stock"));
    assert_network_agrees(&ops, RAGGED, 1e-4);
}

#[test]
fn the_first_of_equal_values_wins_a_window() {
    let [on_gpu, on_cpu] = [crate::tuned_on_wgpu(), Ops::reference()].map(|ops| {
        let device = ops.device().clone().autodiff();
        let generator = &mut Seed::new(2).generator();
        let values =
            Vec::from_iter((0..2 * 7 * 6 * 4).map(|_| generator.random_range(-3..0) as f32));
        let maps = Tensor::from_data(TensorData::new(values, [2, 7, 6, 4]), &device).require_grad();
        let pooled = ops.max_pool(ops.maps(maps.clone()), 3, 2);
        read(
            maps.grad(&ops.global_average(pooled).sum().backward())
                .unwrap(),
        )
        .unwrap()
    });
    assert!(relative_error(&on_gpu, &on_cpu, 0.0) < 1e-6);
}
