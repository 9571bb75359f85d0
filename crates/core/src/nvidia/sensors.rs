//! What NVML says of the GPU while steps run. It is asked between steps, never during one.

use super::driver::Driver;
use crate::{
    Result,
    events::{Event, Listener},
    record::{Gpu, Record, Warning},
};
use nvml_wrapper::{Device, Nvml, bitmasks::device::ThrottleReasons, enum_wrappers::device::Clock};
use std::{path::Path, time::Duration};

/// NVML's own readings change about this often.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// Being idle, or held to a clock that the user chose, is not throttling.
const THROTTLES: [(ThrottleReasons, &str); 5] = [
    (ThrottleReasons::SW_POWER_CAP, "power_cap"),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN, "thermal"),
    (ThrottleReasons::HW_THERMAL_SLOWDOWN, "hardware_thermal"),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "power_brake"),
    (ThrottleReasons::HW_SLOWDOWN, "hardware_slowdown"),
];

/// How a backend names its GPU.
#[derive(Clone, Copy, Debug)]
pub enum Card<'a> {
    CudaOrdinal(usize),
    /// It must be the only one of that name.
    Named(&'a str),
}

pub struct Sensors {
    nvml: Nvml,
    index: u32,
    sampled: Option<Duration>,
    /// The time and the energy counter, in millijoules, when the steps being watched began.
    since: Option<(Duration, u64)>,
    clocks_mhz: Vec<u32>,
    throttled: Vec<ThrottleReasons>,
    /// The readings that need no summing up.
    gpu: Gpu,
}

impl Sensors {
    /// `None` without NVML, or if it cannot tell which GPU is meant.
    pub fn load(folder: &Path, card: Card<'_>) -> Option<Self> {
        let library = folder.join("libnvidia-ml.so.1");
        let nvml = Nvml::builder().lib_path(library.as_os_str()).init().ok()?;
        let index = match card {
            Card::CudaOrdinal(ordinal) => {
                let id = Driver::load(folder, ordinal).ok()?.pci_bus_id().ok()?;
                nvml.device_by_pci_bus_id(id).ok()?.index().ok()?
            }
            Card::Named(name) => {
                let mut named = (0..nvml.device_count().ok()?).filter(|&index| {
                    let found = nvml.device_by_index(index).and_then(|device| device.name());
                    found.is_ok_and(|found| found == name)
                });
                named.next().filter(|_| named.next().is_none())?
            }
        };
        let device = nvml.device_by_index(index).ok()?;
        let gpu = Gpu {
            memory_bytes: device.memory_info().ok().map(|memory| memory.total),
            power_limit_w: device.enforced_power_limit().ok().map(thousandths),
            max_clock_mhz: device.max_clock_info(Clock::SM).ok(),
            ..Gpu::default()
        };
        Some(Self {
            nvml,
            index,
            sampled: None,
            since: None,
            clocks_mhz: Vec::new(),
            throttled: Vec::new(),
            gpu,
        })
    }

    /// Watches from the end of a loop's first step that counts to the end of the loop.
    fn watch(&mut self, at: Duration, event: Event<'_>) {
        match event {
            Event::Step { sample, .. }
                if !sample.cold && self.sampled.is_none_or(|last| at >= last + SAMPLE_INTERVAL) =>
            {
                self.sampled = Some(at);
                self.sample();
                self.since = self.since.or_else(|| Some((at, self.millijoules()?)));
            }
            Event::StepsEnded { .. } => {
                self.sampled = None;
                if let Some((start, before)) = self.since.take()
                    && let Some(used) = self.millijoules().and_then(|now| now.checked_sub(before))
                {
                    *self.gpu.energy_j.get_or_insert(0.0) += used as f64 / 1e3;
                    *self.gpu.energy_over_s.get_or_insert(0.0) += (at - start).as_secs_f64();
                }
            }
            _ => {}
        }
    }

    fn device(&self) -> Option<Device<'_>> {
        self.nvml.device_by_index(self.index).ok()
    }

    fn millijoules(&self) -> Option<u64> {
        self.device()?.total_energy_consumption().ok()
    }

    fn sample(&mut self) {
        let Ok(device) = self.nvml.device_by_index(self.index) else {
            return;
        };
        let used = device.memory_info().ok().map(|memory| memory.used);
        self.gpu.peak_used_bytes = self.gpu.peak_used_bytes.max(used);
        self.gpu.memory_clock_mhz = device.clock_info(Clock::Memory).ok();
        self.clocks_mhz.extend(device.clock_info(Clock::SM));
        self.throttled.extend(device.current_throttle_reasons());
    }

    /// The record's `gpu`, and a warning if it was throttled.
    fn report(&self) -> (Gpu, Option<Warning>) {
        let mean = |sum: f64, count: usize| (count > 0).then(|| sum / count as f64);
        let any = (THROTTLES.iter()).fold(ThrottleReasons::empty(), |any, (flag, _)| any | *flag);
        let throttled = self.throttled.iter().filter(|seen| seen.intersects(any));
        let reasons = THROTTLES
            .iter()
            .filter(|(flag, _)| (self.throttled.iter()).any(|seen| seen.contains(*flag)));
        let clocks = &self.clocks_mhz;
        let gpu = Gpu {
            mean_clock_mhz: mean(clocks.iter().copied().map(f64::from).sum(), clocks.len()),
            min_clock_mhz: clocks.iter().copied().min(),
            throttled_share: mean(throttled.count() as f64, self.throttled.len()),
            throttle_reasons: reasons.map(|&(_, name)| name.into()).collect(),
            ..self.gpu.clone()
        };
        let warning = gpu
            .throttled_share
            .filter(|&share| share > 0.0)
            .map(|share| {
                let (percent, reasons) = (share * 100.0, gpu.throttle_reasons.join(", "));
                Warning::new(
                    format!("the GPU was throttled in {percent:.1}% of the readings ({reasons})"),
                    "for repeatable figures, cool it or lock its clocks with `nvidia-smi -lgc`",
                )
            });
        (gpu, warning)
    }
}

impl Listener for Sensors {
    fn on(&mut self, at: Duration, event: Event<'_>) -> Result<()> {
        self.watch(at, event);
        Ok(())
    }

    fn amend(&mut self, record: &mut Record) {
        let (gpu, warning) = self.report();
        record.gpu = Some(gpu);
        record.warnings.extend(warning);
    }
}

fn thousandths(value: u32) -> f64 {
    f64::from(value) / 1e3
}
