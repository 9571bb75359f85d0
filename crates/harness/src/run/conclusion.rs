//! What follows the timing: the check, the peaks, and warnings about the figures.

use super::context::Run;
use burnmark_core::{
    Error, ErrorKind, Result,
    check::Verdict,
    host,
    record::{self, Warning},
};
use burnmark_ops::{Implementation, Precision};

/// The one measurement whose steps are too few, by their nature, for percentiles.
pub(crate) const CHECKPOINT_MEASUREMENT: &str = "checkpoint";

impl Run<'_> {
    /// Checks the run's answer, unless `--no-check`; a failure ends the run without a score.
    /// It comes after all timing, since the reference would count in the peak memory.
    pub fn check(
        &mut self,
        compared: &str,
        compare: impl FnOnce() -> Result<Verdict>,
    ) -> Result<()> {
        if !self.begin_check() {
            return Ok(());
        }
        let verdict = compare()?;
        // A verdict that compared nothing must not hide behind an earlier one.
        match verdict.failed() {
            false => self.verdict.merge(verdict),
            true => self.verdict = verdict,
        }
        let digest = std::mem::take(&mut self.recorder.record.check.digest);
        self.recorder.record.check = self.verdict.clone().into_check(compared);
        self.recorder.record.check.digest = digest;
        if !self.verdict.failed() {
            let gap = self.verdict.gap().cloned();
            gap.into_iter().for_each(|gap| self.warn(gap));
            return Ok(());
        }
        let check = &self.recorder.record.check;
        let message = format!(
            "wrong result, so no score: an error of {:.1e} where {:.1e} is allowed ({}); {}",
            check.error.unwrap_or(f64::INFINITY),
            check.tolerance.unwrap_or(0.0),
            check.compared.as_deref().unwrap_or(compared),
            self.remedy_for_wrong_result(),
        );
        Err(Error::new(ErrorKind::WrongResult, message))
    }

    /// Names only what this run has that could be the cause.
    fn remedy_for_wrong_result(&self) -> String {
        let on_gpu = !self.ops().on_cpu();
        let is_tuned = self.flags.implementation == Implementation::Tuned;
        let trials = [
            (on_gpu && is_tuned, "--implementation stock"),
            (
                self.flags.precision != Precision::F32 || self.flags.is_int8,
                "--precision f32",
            ),
            (on_gpu, "a newer driver"),
        ];
        match Vec::from_iter(trials.iter().filter(|it| it.0).map(|it| it.1)) {
            trials if trials.is_empty() => {
                "unless this build has changes to Burn or to a kernel, please report it".into()
            }
            trials => format!("try {} to find the cause", trials.join(" or ")),
        }
    }

    pub(crate) fn read_peak_memory(&mut self) {
        let memory = &mut self.recorder.record.memory;
        if memory.peak_host_bytes.is_none() {
            memory.peak_host_bytes = host::peak_resident_bytes();
            memory.peak_device_bytes = self.opened.peak_bytes();
        }
    }

    /// Completes the record of a run whose workload has ended well.
    pub(crate) fn conclude(mut self) -> Result<()> {
        self.recorder.poll()?;
        self.read_peak_memory();
        self.note_shares_of_peak();
        self.recorder.record.tuned_operators = self.ops().tuned_operators();
        let measurements = self.recorder.record.measurements.iter();
        // A bound decides for itself how many requests it needs.
        let is_judged = self.serving().is_some_and(|it| it.latency_bound.is_some());
        let timed_steps = measurements.filter(|it| it.name != CHECKPOINT_MEASUREMENT && !is_judged);
        let warnings: Vec<_> = timed_steps.filter_map(too_few_samples).collect();
        warnings.into_iter().for_each(|warning| self.warn(warning));
        Ok(())
    }

    /// Holds this run against the peak without tensor cores, for work that has no matrix products.
    pub fn forgo_matrix_units(&mut self) {
        self.uses_matrix_units = false;
    }

    /// Probes the device, and gives each measurement that knows its operations its share of the peak.
    fn note_shares_of_peak(&mut self) {
        let measurements = &mut self.recorder.record.measurements;
        let Some(reached) = measurements
            .iter()
            .filter_map(|it| it.flops_per_s)
            .reduce(f64::max)
            // The probe multiplies floats, which says nothing of the limit for bytes.
            .filter(|_| !self.flags.is_int8)
        else {
            return;
        };
        let peak = self.opened.peak_flops_per_s(
            self.flags.precision,
            self.uses_matrix_units,
            reached / self.timer.ranks.count as f64,
        );
        for measurement in measurements {
            measurement.share_of_peak = measurement
                .flops_per_s
                .zip(peak)
                .map(|(rate, peak)| rate / (peak * self.timer.ranks.count as f64));
        }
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
    let samples = crate::summary::samples(measurement);
    Some(Warning::new(
        format!(
            "{name}: {percentile} and above rest on only {} {samples}",
            latency.count
        ),
        format!("time {wanted} or more to trust {percentile}"),
    ))
}
