//! Each operator's stock and tuned arm on `cpu`, forward and backward, at the workloads' shapes.

mod conv;
mod dense;
mod transformer;

use burn::tensor::{Device, Distribution, Tensor};
use burnmark_core::random::Seed;
use burnmark_ops::{Implementation, Ops, Precision};
use criterion::{Criterion, SamplingMode};
use std::time::Duration;

/// The allocator of the workloads' binaries.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Random values that want a gradient.
fn leaf<const D: usize>(shape: [usize; D]) -> Tensor<D> {
    let values = Distribution::Uniform(-0.1, 0.1);
    Tensor::random(shape, values, &Device::flex().autodiff()).require_grad()
}

/// Times `operator`, with dropout, and the backward pass from the sum of its output.
fn both_arms<const D: usize>(
    criterion: &mut Criterion,
    name: &str,
    operator: impl Fn(&Ops) -> Tensor<D>,
) {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    for implementation in Implementation::ALL {
        let ops = Ops::new(&Device::flex(), implementation, Precision::F32);
        let ops = ops.with_dropout(Seed::new(0));
        group.bench_function(implementation.name(), |bencher| {
            bencher.iter(|| operator(&ops).sum().backward());
        });
    }
}

fn main() {
    // Inside the pool, as a workload runs, so that no parallel loop starts with a hand-over.
    rayon::scope(|_| {
        let mut criterion = Criterion::default()
            .sample_size(10)
            .warm_up_time(Duration::from_millis(200))
            .measurement_time(Duration::from_secs(1))
            .configure_from_args();
        dense::all(&mut criterion);
        conv::all(&mut criterion);
        transformer::all(&mut criterion);
    });
}
