//! NeuMF's operators at batch 2048 on ml-100k, and the optimizers.

use crate::{both_arms, leaf};
use burn::{
    module::Param,
    tensor::{Device, Distribution, Tensor},
};
use burnmark_ops::{
    Implementation, Lookup, Ops, Precision,
    optimizer::{Optimizer, OptimizerConfig, Rule},
    parameters::{self, Gradients},
};
use criterion::{BatchSize, Criterion};

const BATCH: usize = 2048;

pub fn all(criterion: &mut Criterion) {
    let (x, weight, bias) = (leaf([BATCH, 256]), leaf([256, 256]), leaf([256]));
    both_arms(criterion, "linear_relu_dropout", |ops| {
        ops.linear_relu_dropout(x.clone(), weight.clone(), Some(bias.clone()), 0.5)
    });
    let (wide, narrow) = (lookups(128), lookups(64));
    both_arms(criterion, "embedding_concatenation", |ops| {
        ops.embedding_concatenation(wide.clone())
    });
    both_arms(criterion, "embedding_product", |ops| {
        ops.embedding_product(narrow.clone())
    });
    update(
        criterion,
        "adam",
        Rule::Adam {
            betas: [0.9, 0.999],
            epsilon: 1e-8,
        },
    );
    update(criterion, "sgd", Rule::Sgd { momentum: 0.9 });
}

fn lookups(width: usize) -> [Lookup; 2] {
    [943, 1682].map(|rows| {
        let (table, ids) = (
            leaf([rows, width]),
            Distribution::Uniform(0.0, rows as f64 - 1.0),
        );
        Lookup {
            ids: Tensor::<1>::random([BATCH], ids, &table.device()).int(),
            table,
        }
    })
}

fn update(criterion: &mut Criterion, name: &str, rule: Rule) {
    let mut group = criterion.benchmark_group(name);
    for implementation in Implementation::ALL {
        let ops = Ops::new(&Device::flex(), implementation, Precision::F32);
        let mut model = Some(vec![Param::from_tensor(leaf([1024, 1024]))]);
        let values = parameters::weights(&model).expect("cpu tensors can be read");
        let mut optimizer = Optimizer::new(OptimizerConfig {
            rule,
            weight_decay: 0.0,
            decay_vectors: false,
            clip_norm: None,
        });
        group.bench_function(implementation.name(), |bencher| {
            bencher.iter_batched(
                || Gradients::from_host(values.clone(), ops.device()),
                |gradients| model = optimizer.step(model.take(), gradients, 1e-3, &ops),
                BatchSize::PerIteration,
            );
        });
    }
}
