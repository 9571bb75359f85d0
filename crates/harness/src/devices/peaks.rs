//! A device's limits, as measured: arithmetic, memory bandwidth and the cost of a launch.

#[cfg(feature = "gpu")]
use super::gpu_peaks as gpu;
use super::opened::Opened;
use burnmark_core::{host, units};
use burnmark_cpu::peak;
use burnmark_ops::Precision;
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
            .map(|(name, &rate)| format!("{} in {name}", units::rate(rate, "flop")));
        let matrix = self.matrix_flops_per_s.iter().map(|(name, &rate)| {
            format!("{} in {name} on matrix units", units::rate(rate, "flop"))
        });
        let memory = self
            .bytes_per_s
            .map(|rate| format!("{} in a copy", units::rate(rate, "bytes")));
        let launch = self
            .launch_s
            .map(|time| format!("{} µs a launch", units::figure(time * 1e6)));
        let lines = plain.chain(matrix).chain(memory).chain(launch);
        lines.map(|line| format!("        {line}\n")).collect()
    }
}

impl Opened {
    pub(super) fn peaks(&self) -> Peaks {
        #[cfg(feature = "gpu")]
        if let Some(client) = self.client() {
            let by_precision = |rate: fn(&_, Precision) -> Option<f64>| {
                let entry = |it: Precision| Some((it.name(), rate(&client, it)?));
                Precision::ALL.into_iter().filter_map(entry).collect()
            };
            return Peaks {
                flops_per_s: by_precision(gpu::arithmetic),
                matrix_flops_per_s: by_precision(gpu::matrix_arithmetic),
                bytes_per_s: gpu::bandwidth(&client),
                launch_s: gpu::launch_s(&client),
            };
        }
        Peaks {
            flops_per_s: [(Precision::F32.name(), cpu_arithmetic(0.0))].into(),
            matrix_flops_per_s: BTreeMap::new(),
            bytes_per_s: Some(cpu_bandwidth()),
            launch_s: Some(cpu_launches().recip()),
        }
    }

    /// The most floating-point operations a second that work in `precision` could do here.
    /// `reached` is a rate that the device is known to be capable of.
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables))]
    pub fn peak_flops_per_s(
        &self,
        precision: Precision,
        matrix_units: bool,
        reached: f64,
    ) -> Option<f64> {
        #[cfg(feature = "gpu")]
        if let Some(client) = self.client() {
            let matrix = matrix_units.then(|| gpu::matrix_arithmetic(&client, precision));
            let peaks = [gpu::arithmetic(&client, precision), matrix.flatten()];
            return peaks.into_iter().flatten().reduce(f64::max);
        }
        Some(cpu_arithmetic(reached))
    }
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
