//! LAMB against Algorithm 2 of You et al. (arXiv:1904.00962), worked by hand.

use burn::{
    module::{Module, Param},
    tensor::{Device, Tensor},
};
use burnmark_ops::{
    Implementation, Ops, Precision,
    optimizer::{Optimizer, OptimizerConfig, Rule},
    parameters::{Gradients, read},
};

#[derive(Module, Debug)]
struct Row {
    weight: Param<Tensor<2>>,
}

#[test]
fn two_updates_are_those_of_the_paper() {
    let config = OptimizerConfig {
        rule: Rule::Lamb {
            betas: [0.5, 0.75],
            epsilon: 1e-12,
        },
        weight_decay: 0.25,
        decay_vectors: false,
        clip_norm: None,
    };
    // First: m = g and v = g² once corrected, so r = (1, -1), and r + x/4 = (1.75, 0). At a rate of
    // 0.2, x = (3, 4) moves by a fifth of its norm of 5 along that.
    // Second: m = (2, 2/3) and v = (4, 4), so r + x/4 = (3/2, 4/3), whose norm is √145 / 6.
    let length = 0.2 * 20f32.sqrt() / 145f32.sqrt();
    let updates = [
        ([2.0, -2.0], [2.0, 4.0]),
        ([2.0, 2.0], [2.0 - 9.0 * length, 4.0 - 8.0 * length]),
    ];
    for implementation in Implementation::ALL {
        let ops = Ops::new(&Device::flex(), implementation, Precision::F32);
        let tensor = |row: [f32; 2]| Tensor::<2>::from_data([row], &Device::flex().autodiff());
        let mut model = Row {
            weight: Param::from_tensor(tensor([3.0, 4.0])),
        };
        let mut optimizer = Optimizer::new(config);
        for (gradient, expected) in updates {
            let loss = (model.weight.val() * tensor(gradient)).sum();
            let gradients = Gradients::of(&loss, &model);
            model = optimizer.step(model, gradients, 0.2, &ops);
            let actual = read(model.weight.val()).unwrap();
            for (actual, expected) in actual.into_iter().zip(expected) {
                assert!(
                    (actual - expected).abs() < 1e-5,
                    "{implementation:?}: {actual} for {expected}"
                );
            }
        }
    }
}
