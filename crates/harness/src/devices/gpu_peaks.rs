//! A GPU's limits, by CubeCL's probes.

use super::environment::is_untuned;
use burn::backend::cubecl::dtype_to_storage_type;
use burnmark_ops::Precision;
use cubecl::{
    ir::FloatKind,
    prelude::Client,
    std::throughput::measure_peak_throughput,
    throughput::{
        MemoryAccess, ThroughputKey, ThroughputMode, ThroughputValue, compute_throughput_key,
        select_cmma_tile,
    },
};

/// CubeCL keeps the result in the kernel cache.
fn probe(client: &Client, key: ThroughputKey) -> Option<ThroughputValue> {
    // Without tuning, the stored peaks are false ones.
    let value = (!is_untuned()).then(|| measure_peak_throughput(client, key))?;
    value.ok().filter(|value| value.ops_per_s() > 0.0)
}

pub(super) fn arithmetic(client: &Client, precision: Precision) -> Option<f64> {
    let element = dtype_to_storage_type(precision.dtype());
    Some(probe(client, compute_throughput_key(None, element, element))?.ops_per_s())
}

pub(super) fn matrix_arithmetic(client: &Client, precision: Precision) -> Option<f64> {
    let input = match precision {
        Precision::F32 => FloatKind::TF32.into(),
        half => dtype_to_storage_type(half.dtype()),
    };
    let sum = FloatKind::F32.into();
    let tile = select_cmma_tile(client, input, input, sum, (16, 16, 16))?;
    Some(probe(client, compute_throughput_key(Some(tile), input, sum))?.ops_per_s())
}

pub(super) fn bandwidth(client: &Client) -> Option<f64> {
    let mode = ThroughputMode::memory(MemoryAccess::Copy);
    let key = ThroughputKey { mode };
    Some(probe(client, key)?.bytes_per_s(&key))
}

pub(super) fn launch_s(client: &Client) -> Option<f64> {
    let mode = ThroughputMode::Launch;
    Some(probe(client, ThroughputKey { mode })?.ops_per_s().recip())
}
