//! A device's limits, as measured: arithmetic, memory bandwidth and the cost of a launch.

use super::Opened;
use crate::summary::{figure, flops};
use burn::backend::{DispatchDevice, cubecl::dtype_to_storage_type};
use burnmark_core::host;
use burnmark_cpu::peak;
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
use serde::Serialize;
use std::{collections::BTreeMap, time::Instant};

/// About 10 ms of multiply-adds.
const ARITHMETIC_ROUNDS: u64 = 1_500_000;
/// Larger than any last-level cache.
const COPY_BYTES: u64 = 512 << 20;

#[derive(Serialize)]
pub(super) struct Peaks {
    /// Without matrix units, by precision.
    flops_per_s: BTreeMap<&'static str, f64>,
    /// On matrix units, such as tensor cores, which take f32 as TF32.
    matrix_flops_per_s: BTreeMap<&'static str, f64>,
    /// Read and written, in a copy.
    bytes_per_s: Option<f64>,
    launch_s: Option<f64>,
}

impl Peaks {
    /// An indented line for each figure that is known.
    pub fn in_words(&self) -> String {
        let plain = self
            .flops_per_s
            .iter()
            .map(|(name, &rate)| format!("{} in {name}", flops(rate)));
        let matrix = self
            .matrix_flops_per_s
            .iter()
            .map(|(name, &rate)| format!("{} in {name} on matrix units", flops(rate)));
        let memory = self
            .bytes_per_s
            .map(|rate| format!("{} GB/s in a copy", figure(rate / 1e9)));
        let launch = self
            .launch_s
            .map(|time| format!("{} µs a launch", figure(time * 1e6)));
        let lines = plain.chain(matrix).chain(memory).chain(launch);
        lines.map(|line| format!("        {line}\n")).collect()
    }
}

impl Opened {
    pub(super) fn peaks(&self) -> Peaks {
        let by_precision = |rate: &dyn Fn(Precision) -> Option<f64>| {
            let entry = |precision: Precision| Some((precision.name(), rate(precision)?));
            Precision::ALL.into_iter().filter_map(entry).collect()
        };
        let Some(client) = self.client() else {
            return Peaks {
                flops_per_s: [(Precision::F32.name(), cpu_arithmetic(0.0))].into(),
                matrix_flops_per_s: BTreeMap::new(),
                bytes_per_s: Some(cpu_bandwidth()),
                launch_s: Some(cpu_launches().recip()),
            };
        };
        let copy = ThroughputKey {
            mode: ThroughputMode::memory(MemoryAccess::Copy),
        };
        let launch = ThroughputKey {
            mode: ThroughputMode::Launch,
        };
        Peaks {
            flops_per_s: by_precision(&|precision| gpu_arithmetic(&client, precision)),
            matrix_flops_per_s: by_precision(&|precision| {
                gpu_matrix_arithmetic(&client, precision)
            }),
            bytes_per_s: probe(&client, copy).map(|value| value.bytes_per_s(&copy)),
            launch_s: probe(&client, launch).map(|value| value.ops_per_s().recip()),
        }
    }

    /// The most floating-point operations a second that work in `precision` could do here.
    /// `reached` is a rate that the device is known to be capable of.
    pub fn peak_flops_per_s(
        &self,
        precision: Precision,
        matrix_units: bool,
        reached: f64,
    ) -> Option<f64> {
        let Some(client) = self.client() else {
            return Some(cpu_arithmetic(reached));
        };
        let matrix = matrix_units.then(|| gpu_matrix_arithmetic(&client, precision));
        [gpu_arithmetic(&client, precision), matrix.flatten()]
            .into_iter()
            .flatten()
            .reduce(f64::max)
    }

    fn client(&self) -> Option<Client> {
        match self.device.as_dispatch() {
            DispatchDevice::Cube(device) => Some(device.client()),
            _ => None,
        }
    }
}

/// CubeCL's own probes, whose results it keeps in the kernel cache.
fn probe(client: &Client, key: ThroughputKey) -> Option<ThroughputValue> {
    // Without tuning, the stored peaks are false ones.
    let value = (!super::is_untuned()).then(|| measure_peak_throughput(client, key))?;
    value.ok().filter(|value| value.ops_per_s() > 0.0)
}

fn gpu_arithmetic(client: &Client, precision: Precision) -> Option<f64> {
    let element = dtype_to_storage_type(precision.dtype());
    Some(probe(client, compute_throughput_key(None, element, element))?.ops_per_s())
}

fn gpu_matrix_arithmetic(client: &Client, precision: Precision) -> Option<f64> {
    let input = match precision {
        Precision::F32 => FloatKind::TF32.into(),
        half => dtype_to_storage_type(half.dtype()),
    };
    let sum = FloatKind::F32.into();
    let tile = select_cmma_tile(client, input, input, sum, (16, 16, 16))?;
    Some(probe(client, compute_throughput_key(Some(tile), input, sum))?.ops_per_s())
}

/// The amount that `work` reports, a second, once for each item.
fn rates(mut work: impl FnMut() -> u64) -> impl Iterator<Item = f64> {
    std::iter::repeat_with(move || {
        let started = Instant::now();
        work() as f64 / started.elapsed().as_secs_f64()
    })
}

/// Other programs can only slow a probe, so the best counts. It keeps trying, for about a second,
/// while that is below a rate that was `reached`.
fn cpu_arithmetic(reached: f64) -> f64 {
    let mut best = 0.0;
    for (index, rate) in rates(|| peak::arithmetic(ARITHMETIC_ROUNDS))
        .take(100)
        .enumerate()
    {
        best = rate.max(best);
        if index >= 15 && best > reached {
            break;
        }
    }
    best
}

fn cpu_bandwidth() -> f64 {
    let bytes = COPY_BYTES.min(host::memory_bytes().unwrap_or(u64::MAX) / 8) as usize;
    let (source, mut target) = (vec![1; bytes], vec![0; bytes]);
    rates(|| peak::copy(&source, &mut target))
        .take(5)
        .fold(0.0, f64::max)
}

fn cpu_launches() -> f64 {
    const LAUNCHES: u64 = 200;
    let launch_many = || {
        (0..LAUNCHES).for_each(|_| peak::launch());
        LAUNCHES
    };
    rates(launch_many).take(10).fold(0.0, f64::max)
}
