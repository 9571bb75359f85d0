//! What a workload is given: its device and operators, and the parts of the record that it fills.

mod instruments;
mod ledger;

pub(crate) use ledger::Ledger;

use crate::{
    Backend,
    command_line::{CommonFlags, settings},
    devices::Opened,
    ranks::ranks,
    summary::bytes_in_words,
};
use burn::tensor::Device;
use burnmark_core::{
    Error, ErrorKind, Result,
    check::{Arithmetic, Verdict},
    events::{Event, Listener},
    host,
    random::Seed,
    record::{self, CheckStatus, Warning},
};
use burnmark_ops::{Ops, Precision, runtime};
use serde::Serialize;
use std::{collections::BTreeSet, path::Path};

/// On a card, Burn's fusion still compiles new kernels after a shape's second step.
const GPU_WARMUP_STEPS: u32 = 6;

pub struct Run<'a> {
    pub(crate) ledger: &'a mut Ledger,
    pub(crate) flags: &'a CommonFlags,
    pub(crate) opened: Opened,
    pub(crate) uses_matrix_units: bool,
    given: BTreeSet<String>,
    ops: Ops,
    verdict: Verdict,
}

impl<'a> Run<'a> {
    pub(crate) fn start(
        ledger: &'a mut Ledger,
        flags: &'a CommonFlags,
        given: BTreeSet<String>,
        opened: Opened,
    ) -> Result<Self> {
        ledger.record.device = Some(opened.description.clone());
        ledger.record.memory.idle_host_bytes = host::peak_resident_bytes();
        opened.require(flags.precision)?;
        instruments::attach(ledger, flags, &opened)?;
        let mut run = Self {
            ops: Ops::new(&opened.device, flags.implementation, flags.precision),
            ledger,
            flags,
            opened,
            given,
            verdict: Verdict::default(),
            uses_matrix_units: true,
        };
        run.set_setting("backend", run.backend());
        run.set_setting("warmup_steps", run.warmup_steps());
        if run.opened.description.software {
            run.warn(Warning::new(
                "this is a software adapter: its figures say nothing about any GPU",
                "use a real GPU, or --backend cpu",
            ));
        }
        if run.ops.on_cpu() && flags.precision != Precision::F32 {
            run.warn(Warning::new(
                "half precision is no speed path on cpu",
                "use --precision f32",
            ));
        }
        if flags.trace_layers || (flags.trace && !run.ops.on_cpu()) {
            run.warn(Warning::new("a traced step waits for the device again and again, so these timings are not its best", "time it without a trace"));
        }
        run.ledger.announce(|record| Event::Started(record))?;
        Ok(run)
    }

    pub(crate) fn note_kernel_cache(&mut self, existed: bool, untuned: bool) {
        if self.ops.on_cpu() {
            return;
        }
        self.ledger.record.environment.kernel_cache =
            Some(if existed { "warm" } else { "cold" }.into());
        if untuned {
            runtime::skip_autotuning(self.device());
            self.warn(Warning::new(
                "kernels were not tuned, so these timings are not the backend's best",
                "unset BURNMARK_UNTUNED, which is meant for tests",
            ));
        }
    }

    pub(crate) fn warmup_steps(&self) -> u32 {
        let is_card = !self.ops.on_cpu() && !self.opened.description.software;
        match is_card && !self.was_given("warmup_steps") {
            true => GPU_WARMUP_STEPS,
            false => self.flags.warmup_steps,
        }
    }

    /// Never `Auto`.
    pub fn backend(&self) -> Backend {
        self.opened.backend
    }

    pub fn device(&self) -> &Device {
        &self.opened.device
    }

    pub fn ops(&self) -> &Ops {
        &self.ops
    }

    /// The record so far.
    pub fn record(&self) -> &record::Record {
        &self.ledger.record
    }

    pub fn seed(&self) -> Seed {
        Seed::new(self.flags.seed)
    }

    pub fn threads(&self) -> usize {
        self.flags.threads
    }

    /// Where the run's files go.
    pub fn folder(&self) -> &Path {
        &self.ledger.folder
    }

    /// Whether the user gave a flag, named as its field is, or left it at its default.
    pub fn was_given(&self, flag: &str) -> bool {
        self.given.contains(flag)
    }

    pub fn arithmetic(&self) -> Arithmetic {
        match self.flags.precision {
            Precision::F32 if self.opened.description.tf32_permitted => Arithmetic::Tf32,
            Precision::F32 => Arithmetic::F32,
            Precision::F16 => Arithmetic::F16,
            Precision::Bf16 => Arithmetic::Bf16,
        }
    }

    /// Records the value in effect for a setting that the workload resolved itself.
    pub fn set_setting(&mut self, name: &str, value: impl Serialize) {
        let value = serde_json::to_value(value).unwrap_or_default();
        self.ledger.record.settings.insert(name.into(), value);
    }

    pub fn set_data(&mut self, data: record::Data) {
        self.ledger.record.data = Some(data);
    }

    /// Shows a warning at once, and keeps it in the record.
    pub fn warn(&mut self, warning: Warning) {
        let kept = Warning::new(settings::without_folders(&warning.message), &warning.remedy);
        if !self.ledger.record.warnings.contains(&kept) {
            show(&warning);
            self.ledger.record.warnings.push(kept);
        }
    }

    /// Shows a line that is worth knowing and no warning, once however many ranks there are.
    pub fn tell(&self, line: &str) {
        if ranks().is_first() {
            eprintln!("{line}");
        }
    }

    /// Feeds a workload's own log from the run's events.
    pub fn listen(&mut self, listener: impl Listener + 'static) {
        self.ledger.listeners.push(Box::new(listener));
    }

    /// Refuses work whose tensors need at least `bytes`, if the device has less.
    pub fn require_device_memory(&self, bytes: f64, remedy: &str) -> Result<()> {
        require_memory(
            bytes,
            self.opened.capacity_bytes(),
            &self.opened.description.name,
            remedy,
        )
    }

    /// Refuses work that needs at least `bytes` on the host, if the machine has less.
    pub fn require_host_memory(&self, bytes: f64, remedy: &str) -> Result<()> {
        require_memory(bytes, host::memory_bytes(), "this machine", remedy)
    }

    /// Checks the run's answer, unless `--no-check`; a failure ends the run without a score.
    /// It comes after all timing, since the reference would count in the peak memory.
    pub fn check(
        &mut self,
        compared: &str,
        compare: impl FnOnce() -> Result<Verdict>,
    ) -> Result<()> {
        self.read_peak_memory();
        if self.flags.no_check {
            return Ok(());
        }
        let verdict = compare()?;
        // A verdict that compared nothing must not hide behind an earlier one.
        match verdict.passed() {
            true => self.verdict.merge(verdict),
            false => self.verdict = verdict,
        }
        let check = &mut self.ledger.record.check;
        *check = self.verdict.clone().into_check(compared);
        if check.status == CheckStatus::Passed {
            return Ok(());
        }
        let message = format!(
            "wrong result, so no score: an error of {:.1e} where {:.1e} is allowed ({}); try \
             --implementation stock, --precision f32 or a newer driver to find the cause",
            check.error.unwrap_or(f64::INFINITY),
            check.tolerance.unwrap_or(0.0),
            check.compared.as_deref().unwrap_or(compared),
        );
        Err(Error::new(ErrorKind::WrongResult, message))
    }

    fn read_peak_memory(&mut self) {
        let memory = &mut self.ledger.record.memory;
        if memory.peak_host_bytes.is_none() {
            memory.peak_host_bytes = host::peak_resident_bytes();
            memory.peak_device_bytes = self.opened.peak_bytes();
        }
    }

    /// Completes the record of a run whose workload has ended well.
    pub(crate) fn conclude(mut self) -> Result<()> {
        self.ledger.poll()?;
        self.read_peak_memory();
        self.note_shares_of_peak();
        self.ledger.record.tuned_operators = self.ops.tuned_operators();
        let measurements = self.ledger.record.measurements.iter();
        let timed_steps =
            measurements.filter(|it| it.name != crate::training::CHECKPOINT_MEASUREMENT);
        let warnings: Vec<_> = timed_steps.filter_map(too_few_samples).collect();
        warnings.into_iter().for_each(|warning| self.warn(warning));
        Ok(())
    }
}

fn show(warning: &Warning) {
    if ranks().is_first() {
        eprintln!("warning: {}; {}", warning.message, warning.remedy);
    }
}

fn too_few_samples(measurement: &record::Measurement) -> Option<Warning> {
    let name = &measurement.name;
    if measurement.throughput.is_none() {
        let message = format!(
            "{name} has no speed, as each of its steps was among the first two of its shape"
        );
        return Some(Warning::new(
            message,
            "use more data or a smaller --batch-size",
        ));
    }
    let latency = measurement.latency_ms.as_ref()?;
    let (percentile, wanted) = latency.doubtful_percentile()?;
    Some(Warning::new(
        format!(
            "{name}: {percentile} and above rest on only {} steps",
            latency.count
        ),
        format!("time {wanted} or more to trust {percentile}"),
    ))
}

fn require_memory(needed: f64, capacity: Option<u64>, holder: &str, remedy: &str) -> Result<()> {
    match capacity {
        Some(capacity) if needed > capacity as f64 => Err(Error::new(
            ErrorKind::OutOfMemory,
            format!(
                "this needs at least {} of memory and {holder} has {}; {remedy}",
                bytes_in_words(needed),
                bytes_in_words(capacity as f64)
            ),
        )),
        _ => Ok(()),
    }
}
