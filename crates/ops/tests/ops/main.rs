//! The operators' tests, in one executable because each that links Burn is slow to build.

mod convolutions;
mod cuda;
mod dense;
mod gpu_arms;
mod lamb;
mod matmul;
mod stand_in;
mod update;

use burn::tensor::{Device, DeviceKind};
use burnmark_ops::{Implementation, Ops, Precision, runtime};
use std::sync::OnceLock;

/// The default wgpu adapter, which may be a software one, with autotuning off.
fn wgpu() -> Device {
    static DEVICE: OnceLock<Device> = OnceLock::new();
    let start = || {
        runtime::use_kernel_cache(true);
        let device = Device::wgpu(DeviceKind::DefaultDevice);
        runtime::skip_autotuning(&device);
        device
    };
    DEVICE.get_or_init(start).clone()
}

fn tuned_on_wgpu() -> Ops {
    Ops::new(&wgpu(), Implementation::Tuned, Precision::F32)
}

/// On `cpu`, which has no arms, it asks nothing.
fn assert_ran(ops: &Ops, operator: &str, arm: &str) {
    let entries = ops.tuned_operators();
    let ran = (entries.iter()).any(|it| it.name == operator && it.arm.as_deref() == Some(arm));
    assert!(
        ran || ops.on_cpu(),
        "{operator} never ran on {arm}: {entries:?}"
    );
}
