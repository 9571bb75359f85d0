//! The fused dense layer, its dropout, and the embedding look-ups.

use burn::tensor::{Device, Int, Tensor, TensorData};
use burnmark_core::{check::relative_error, random::Seed};
use burnmark_ops::{Implementation, Lookup, Ops, Precision, parameters::read};
use proptest::{prelude::*, test_runner::RngSeed};
use rand::RngExt;

fn ops(implementation: Implementation) -> Ops {
    Ops::new(&Device::flex(), implementation, Precision::F32)
}

fn leaf<const D: usize>(values: Vec<f32>, shape: [usize; D]) -> Tensor<D> {
    Tensor::from_data(TensorData::new(values, shape), &Device::flex().autodiff()).require_grad()
}

fn random<const D: usize>(name: &str, shape: [usize; D]) -> Tensor<D> {
    let mut generator = Seed::new(0).named(name).generator();
    leaf(
        (0..shape.iter().product())
            .map(|_| generator.random_range(-1.0..1.0))
            .collect(),
        shape,
    )
}

/// The output and the input's gradient of a layer that would pass ones through unchanged.
fn drop_ones(ops: &Ops, probability: f64) -> (Vec<f32>, Vec<f32>) {
    let (rows, width) = (1000, 100);
    let ones = leaf(vec![1.0; rows * width], [rows, width]);
    let identity = Tensor::eye(width, &ones.device());
    let output = ops.linear_relu_dropout(ones.clone(), identity, None, probability);
    let gradient = ones.grad(&output.clone().sum().backward()).unwrap();
    (read(output).unwrap(), read(gradient).unwrap())
}

fn share(values: impl ExactSizeIterator<Item = bool>) -> f64 {
    let count = values.len();
    values.filter(|&value| value).count() as f64 / count as f64
}

#[test]
fn fused_dropout_keeps_the_stated_share_scales_it_and_masks_the_gradient_alike() {
    for (probability, scale) in [(0.5, 2.0), (0.2, 1.25)] {
        let (output, gradient) = drop_ones(
            &ops(Implementation::Tuned).with_dropout(Seed::new(1)),
            probability,
        );
        assert!(output.iter().all(|&value| value == 0.0 || value == scale));
        assert!((share(output.iter().map(|&value| value == 0.0)) - probability).abs() < 0.007);
        assert_eq!(gradient, output);
    }
}

#[test]
fn fused_dropout_draws_a_fresh_mask_for_each_step_and_each_layer() {
    let step = |number| ops(Implementation::Tuned).with_dropout(Seed::new(1).at(number));
    let first_step = step(0);
    let [first, next_layer, next_step] =
        [&first_step, &first_step, &step(1)].map(|ops| drop_ones(ops, 0.5).0);
    for other in [next_layer, next_step] {
        assert!((share(first.iter().zip(&other).map(|(a, b)| a == b)) - 0.5).abs() < 0.007);
    }
    assert_eq!(drop_ones(&step(0), 0.5).0, first);
}

#[test]
fn dropout_is_off_outside_training() {
    for implementation in Implementation::ALL {
        assert!(
            drop_ones(&ops(implementation), 0.5)
                .0
                .iter()
                .all(|&value| value == 1.0)
        );
    }
}

/// The output and the gradients of `leaves`, which the parity tests hold to PyTorch for `stock`.
fn assert_arms_agree(leaves: &[&Tensor<2>], operator: impl Fn(&Ops) -> Tensor<2>) {
    let [tuned, stock] = Implementation::ALL.map(|implementation| {
        let output = operator(&ops(implementation));
        let gradients = (output.clone() * random("upstream", output.dims()).detach())
            .sum()
            .backward();
        let gradients = leaves.iter().map(|leaf| leaf.grad(&gradients).unwrap());
        gradients
            .chain([output])
            .map(|tensor| read(tensor).unwrap())
            .collect::<Vec<_>>()
    });
    for (tuned, stock) in tuned.iter().zip(&stock) {
        assert!(relative_error(tuned, stock, 0.1) < 1e-5);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), cases: 24, ..ProptestConfig::default() })]

    #[test]
    fn dense_layers_match_stock_on_ragged_shapes(rows in 1usize..300, inputs in 1usize..70, outputs in 1usize..70) {
        let (x, weight, bias) = (random("x", [inputs, rows]), random("w", [outputs, inputs]), random("b", [1, outputs]));
        // A transposed input has to be made contiguous on its way to the kernel.
        let (input, vector) = (|| x.clone().transpose(), || Some(bias.clone().reshape([outputs])));
        assert_arms_agree(&[&x, &weight, &bias], |ops| ops.linear(input(), weight.clone(), vector()));
        assert_arms_agree(&[&x, &weight], |ops| ops.linear(input(), weight.clone(), None));
        assert_arms_agree(&[&x, &weight, &bias], |ops| ops.linear_relu_dropout(input(), weight.clone(), vector(), 0.0));
    }

    #[test]
    fn look_ups_match_stock_with_repeated_ids(rows in 1usize..9, width in 1usize..40, ids in prop::collection::vec(0usize..99, 1..600)) {
        let (left, right) = (random("left", [rows, width]), random("right", [rows + 4, width]));
        let pair = || [&left, &right].map(|table| {
            let ids: Vec<_> = ids.iter().map(|id| (id % table.dims()[0]) as i32).collect();
            Lookup { table: table.clone(), ids: Tensor::<1, Int>::from_data(&ids[..], &table.device()) }
        });
        assert_arms_agree(&[&left], |ops| ops.embedding(pair()[0].clone()));
        assert_arms_agree(&[&left, &right], |ops| ops.embedding_concatenation(pair()));
        assert_arms_agree(&[&left, &right], |ops| ops.embedding_product(pair()));
    }
}
