//! A workload's one handle on the parts of its run: device, operators, timer and record.

use super::instruments;
use crate::{
    command_line::CommonFlags,
    devices::{Backend, KernelCache, Opened},
    ranks::Ranks,
    recorder::Recorder,
    timer::Timer,
};
use burn::tensor::Device;
use burnmark_core::{
    Error, Result,
    check::{Arithmetic, Verdict},
    events::{Event, Listener},
    host,
    random::Seed,
    record::{self, Warning},
};
use burnmark_cpu::gemm::bf16;
use burnmark_ops::{Implementation, Ops, Precision};
use serde::Serialize;
use std::{collections::BTreeSet, path::Path};

/// On a card, Burn's fusion still compiles new kernels after a shape's second step.
const GPU_WARMUP_STEPS: u32 = 6;

pub struct Run<'a> {
    pub(crate) recorder: &'a mut Recorder,
    pub(crate) flags: &'a CommonFlags,
    pub(crate) timer: Timer,
    /// What a model's examples are called.
    pub(crate) unit: String,
    pub(super) opened: Opened,
    pub(super) uses_matrix_units: bool,
    /// Of all checks so far.
    pub(super) verdict: Verdict,
    given: BTreeSet<String>,
    ops: Ops,
}

impl<'a> Run<'a> {
    pub(crate) fn start(
        recorder: &'a mut Recorder,
        flags: &'a CommonFlags,
        given: BTreeSet<String>,
        opened: Opened,
        cache: &KernelCache,
        ranks: &Ranks,
    ) -> Result<Self> {
        recorder.record.device = Some(opened.description.clone());
        recorder.record.memory.idle_host_bytes = host::peak_resident_bytes();
        opened.require(flags.precision)?;
        instruments::attach(recorder, flags, &opened, ranks)?;
        let ops = operators(flags, &opened, &recorder.record)?;
        let is_card = !ops.on_cpu() && !opened.description.software;
        let warmup_steps = match is_card && !given.contains("warmup_steps") {
            true => GPU_WARMUP_STEPS,
            false => flags.warmup_steps,
        };
        let mut run = Self {
            timer: Timer::new(flags, warmup_steps, ranks.clone(), &ops),
            unit: recorder.record.about().unit.clone(),
            ops,
            recorder,
            flags,
            opened,
            given,
            verdict: Verdict::default(),
            uses_matrix_units: true,
        };
        #[cfg(feature = "gpu")]
        if !run.ops.on_cpu() {
            run.ops = super::tuning::with_arms(&run, cache)?;
            run.timer.ops = run.ops.clone();
        }
        run.set_setting("backend", run.backend());
        run.set_setting("warmup_steps", warmup_steps);
        run.prepare_serving()?;
        run.warn_of_slow_settings(cache);
        if let Some(operator) = burnmark_ops::faults::faulty_operator()? {
            run.warn(Warning::new(
                format!("an error was planted in the tuned operator `{operator}`"),
                "unset BURNMARK_FAULT, which is meant for tests",
            ));
        }
        run.recorder.announce(|record| Event::Started(record))?;
        if !run.ops.on_cpu() {
            let state = if cache.existed { "warm" } else { "cold" };
            run.recorder.record.environment.kernel_cache = Some(state.into());
        }
        #[cfg(feature = "gpu")]
        if cache.untuned {
            burnmark_ops::runtime::skip_autotuning(run.device());
        }
        Ok(run)
    }

    fn warn_of_slow_settings(&mut self, cache: &KernelCache) {
        let (flags, on_cpu) = (self.flags, self.ops.on_cpu());
        let conditions = [
            (
                self.opened.description.software,
                "this is a software adapter: its figures say nothing about any GPU",
                "use a real GPU, or --backend cpu",
            ),
            (
                on_cpu && self.ops.precision() != Precision::F32,
                "half precision is no speed path on cpu",
                "use --precision f32",
            ),
            (
                self.ops.precision() != flags.precision && !bf16::is_native(),
                "this processor has no AVX-512 BF16, so bf16 is emulated: correct, and no speed path",
                "use --precision f32",
            ),
            (
                flags.trace_layers || (flags.trace && !on_cpu),
                "a traced step waits for the device again and again, so these timings are not its best",
                "time it without a trace",
            ),
            (
                cache.untuned && !on_cpu,
                "kernels were not tuned, so these timings are not the backend's best",
                "unset BURNMARK_UNTUNED, which is meant for tests",
            ),
            (
                self.opened.lacks_headers(),
                "some of CUDA's headers are missing, so Burn's fastest products cannot be compiled",
                "install the CUDA toolkit, or the wheels nvidia-cuda-cccl and nvidia-cuda-crt",
            ),
        ];
        for (_, message, remedy) in conditions.into_iter().filter(|it| it.0) {
            self.warn(Warning::new(message, remedy));
        }
    }

    /// Whether batches are pinned before a step's clock starts, as the twins' are. wgpu cannot.
    pub(crate) fn pins_batches(&self) -> bool {
        self.backend() == Backend::Cuda
    }

    /// Whether a batch goes up on a stream of its own, while the step before it still runs.
    pub(crate) fn overlaps_uploads(&self) -> bool {
        self.flags.pipelined
            && !self.ops.on_cpu()
            && self.flags.implementation == Implementation::Tuned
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

    pub(crate) fn set_ops(&mut self, ops: Ops) {
        self.timer.ops = ops.clone();
        self.ops = ops;
    }

    /// Does `work` with other operators.
    pub(crate) fn with_ops<T>(&mut self, ops: Ops, work: impl FnOnce(&mut Self) -> T) -> T {
        let own = std::mem::replace(&mut self.ops, ops);
        let result = work(self);
        self.ops = own;
        result
    }

    /// The record so far.
    pub fn record(&self) -> &record::Record {
        &self.recorder.record
    }

    pub fn seed(&self) -> Seed {
        Seed::new(self.flags.seed)
    }

    pub fn threads(&self) -> usize {
        self.flags.threads
    }

    /// Where the run's files go.
    pub fn folder(&self) -> &Path {
        &self.recorder.folder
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
        self.recorder.record.settings.insert(name.into(), value);
    }

    pub fn set_data(&mut self, data: record::Data) {
        self.recorder.record.data = Some(data);
    }

    /// Shows a warning at once, and keeps it in the record.
    pub fn warn(&mut self, warning: Warning) {
        self.recorder.warn(warning);
    }

    /// Shows a line that is worth knowing and no warning, once however many ranks there are.
    pub fn tell(&self, line: &str) {
        self.recorder.tell(line);
    }

    /// Feeds a workload's own log from the run's events.
    pub fn listen(&mut self, listener: impl Listener + 'static) {
        self.recorder.listen(listener);
    }
}

fn operators(flags: &CommonFlags, opened: &Opened, record: &record::Record) -> Result<Ops> {
    let with = |precision| Ops::new(&opened.device, flags.implementation, precision);
    let (on_cpu, is_tuned) = (
        opened.backend == Backend::Cpu,
        flags.implementation == Implementation::Tuned,
    );
    // A program that does not describe itself may count on tensors in bf16, as 0.1.0 gave it.
    let is_model = record.about.as_ref().is_some_and(|about| about.trains);
    if flags.is_int8 && !on_cpu {
        Err(Error::unavailable(format!(
            "int8 needs integer dot products, and Burnmark has no kernels for them on {}; use --backend cpu",
            opened.backend.name()
        )))
    } else if flags.is_int8 && !is_tuned {
        Err(Error::unavailable(
            "stock Burn has no int8 products on cpu, where it turns bytes back into floats; use --implementation tuned",
        ))
    } else if on_cpu && is_tuned && is_model && flags.precision == Precision::Bf16 {
        bf16::use_in_this_pool();
        Ok(with(Precision::F32))
    } else {
        Ok(with(flags.precision))
    }
}
