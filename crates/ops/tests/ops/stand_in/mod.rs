//! `cuda`, under CubeCL's own runtime, on a stand-in for a card that computes on the host.

#![cfg(all(target_os = "linux", feature = "cuda"))]

mod kernels;
mod libraries;

use burn::tensor::Device;
use burnmark_core::testing::{StandInCard, succeed};
use burnmark_ops::{Implementation, Ops, Precision, runtime};
use std::{env, process::Command};

/// The loader reads its path only once, so the calling test runs again in a process of its own.
fn on_stand_in(test: impl FnOnce()) {
    const IS_CHILD: &str = "BURNMARK_TEST_HAS_STAND_IN";
    if env::var_os(IS_CHILD).is_some() {
        runtime::use_kernel_cache(true);
        runtime::skip_autotuning(&Device::cuda(0));
        return test();
    }
    let Some(card) = StandInCard::new() else {
        return;
    };
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]);
    assert!(succeed(card.serve(&mut again).env(IS_CHILD, "1")).contains("1 passed"));
}

fn tuned(precision: Precision) -> Ops {
    Ops::new(&Device::cuda(0), Implementation::Tuned, precision)
}
