//! The update that stays on a GPU, against Burn's optimizers on `cpu`.

use burn::{
    module::{Module, Param},
    tensor::{Device, Tensor, TensorData},
};
use burnmark_core::{check::relative_error, random::Seed};
use burnmark_ops::{
    Implementation, Ops, Precision,
    optimizer::{
        Optimizer, OptimizerConfig, Rule,
        resident::{Resident, Scale},
    },
    parameters::{self, Arrays, Gradients, floats},
};
use rand::RngExt;

#[derive(Module, Debug)]
struct Model {
    matrices: Vec<Param<Tensor<2>>>,
    vectors: Vec<Param<Tensor<1>>>,
}

fn random(seed: Seed, shape: &[usize], bound: f32) -> TensorData {
    let mut generator = seed.generator();
    let values = (0..shape.iter().product()).map(|_| generator.random_range(-bound..bound));
    TensorData::new(values.collect(), shape)
}

/// More tensors than one launch binds, of ragged sizes, and some of several chunks.
fn model(device: &Device) -> Model {
    fn parameter<const D: usize>(shape: [usize; D], device: &Device) -> Param<Tensor<D>> {
        let values = random(Seed::new(shape[0] as u64), &shape, 1.0);
        Param::from_tensor(Tensor::from_data(values, &device.clone().autodiff()))
    }
    Model {
        matrices: [[70, 132], [33, 67], [1, 4]]
            .map(|it| parameter(it, device))
            .into(),
        vectors: (1..34)
            .map(|it| parameter([it * 4 - it / 33], device))
            .collect(),
    }
}

/// The first vector has none.
fn gradients(weights: &Arrays, update: u64, bound: f32, device: &Device) -> Gradients {
    let trained = weights.iter().filter(|(name, _)| *name != "vectors.0");
    let gradient = |(name, weight): (&String, &TensorData)| {
        (
            name.clone(),
            random(Seed::new(update).named(name), weight.shape(), bound),
        )
    };
    Gradients::from_host(trained.map(gradient).collect(), device)
}

fn config(rule: Rule) -> OptimizerConfig {
    OptimizerConfig {
        rule,
        weight_decay: 0.1,
        decay_vectors: false,
        clip_norm: Some(5.0),
    }
}

#[track_caller]
fn assert_close(actual: &Arrays, expected: &Arrays) {
    assert!(actual.keys().eq(expected.keys()));
    for (name, expected) in expected {
        let error = relative_error(floats(&actual[name]), floats(expected), 0.0);
        assert!(error < 2e-5, "{name}: {error}");
    }
}

fn tuned() -> Ops {
    Ops::new(&crate::wgpu(), Implementation::Tuned, Precision::F32)
}

#[test]
fn each_rule_follows_burns_and_leaves_a_clone_of_the_model_alone() {
    let (betas, epsilon) = ([0.9, 0.999], 1e-6);
    let rules = [
        Rule::Adam { betas, epsilon },
        Rule::Lamb { betas, epsilon },
        Rule::Sgd { momentum: 0.9 },
    ];
    for rule in rules {
        let [actual, expected] = [tuned(), Ops::reference()].map(|ops| {
            let (mut model, mut optimizer) = (model(ops.device()), Optimizer::new(config(rule)));
            let (first, mut clone) = (parameters::weights(&model).unwrap(), None);
            for update in 0..3 {
                clone = Some((model.clone(), parameters::weights(&model).unwrap()));
                let gradients = gradients(&first, update, 1.0, ops.device());
                model = optimizer.step(model, gradients, 0.05 * (1 + update) as f64, &ops);
            }
            let (clone, as_it_was) = clone.unwrap();
            assert_eq!(parameters::weights(&clone).unwrap(), as_it_was);
            [parameters::weights(&model), optimizer.state()].map(Result::unwrap)
        });
        assert_close(&actual[0], &expected[0]);
        assert_close(&actual[1], &expected[1]);
    }
}

#[test]
fn an_overflow_skips_the_update_and_halves_the_scale_which_grows_after_2000_without_one() {
    let (ops, reference) = (tuned(), Ops::reference());
    let config = config(OptimizerConfig::ADAM.rule);
    let first = parameters::weights(&model(reference.device())).unwrap();
    let scale = Scale {
        factor: 8.0,
        updates_since_overflow: 1999,
    };
    let mut optimizer = Optimizer::new(config);
    let (mut resident, on_gpu) =
        Resident::new(model(ops.device()), &mut optimizer, Some(scale), &ops);
    let mut update = |number: u64, factor: f32| {
        let scaled = gradients(&first, number, 1.0, ops.device()).scaled(factor);
        resident.update(
            &mut optimizer,
            scaled,
            Tensor::from_floats([1.5], ops.device()),
            0.1,
        );
        let (loss, scale) = resident.wait(&mut optimizer).unwrap();
        let scale = scale.unwrap();
        (
            loss,
            scale.factor,
            scale.updates_since_overflow,
            optimizer.updates(),
        )
    };
    assert_eq!(update(0, 8.0), (1.5, 16.0, 2000, 1));
    assert_eq!(update(1, 1e30), (1.5, 8.0, 0, 1));
    assert_eq!(update(2, 8.0), (1.5, 8.0, 1, 2));

    let mut optimizer = Optimizer::new(config);
    let expected = [0, 2]
        .into_iter()
        .fold(model(reference.device()), |model, number| {
            let gradients = gradients(&first, number, 1.0, reference.device());
            optimizer.step(model, gradients, 0.1, &reference)
        });
    assert_close(
        &parameters::weights(&on_gpu).unwrap(),
        &parameters::weights(&expected).unwrap(),
    );
}
