//! `--mode serve`: warms each batch size, and then puts the model under load.

use super::context::Run;
use crate::command_line::serving::ServingFlags;
use burnmark_core::{
    Error, Result,
    record::Warning,
    timing::{
        Clock,
        serving::{self, Batcher, Trial},
    },
    units,
};
use std::time::Duration;

/// The full batches whose fastest gives the capacity.
const CAPACITY_STEPS: usize = 3;

impl Run<'_> {
    pub(crate) fn serving(&self) -> Option<&ServingFlags> {
        self.flags.serving.as_ref()
    }

    /// Refuses what `--mode serve` cannot do, before any model is loaded.
    pub(super) fn prepare_serving(&mut self) -> Result<()> {
        let flags = self.flags;
        let Some(serving) = &flags.serving else {
            return Ok(());
        };
        let is_bounded = flags.steps.is_some() || flags.seconds.is_some();
        let conflict = match (serving.rate, serving.latency_bound) {
            (None, None) => "needs a load; give --rate, or --latency-bound as in p99=20ms",
            (_, Some(_)) if is_bounded => {
                "runs until a bound can be judged; leave out --steps and --seconds"
            }
            _ if flags.pipelined
                || flags.is_traced()
                || flags.profile_ops
                || flags.profile_steps.is_some() =>
            {
                "times requests and not steps; use --mode infer to pipeline, trace or profile"
            }
            _ if self.timer.ranks.are_several() => "is one process; start it without mpirun",
            _ => "",
        };
        if !conflict.is_empty() {
            return Err(Error::usage(format!("--mode serve {conflict}")));
        } else if self.is_export() {
            return Err(Error::unavailable(
                "the twins do not serve; use --mode infer",
            ));
        }
        let wait = serving.max_wait.filter(|wait| !wait.is_zero());
        self.set_setting("rate", serving.rate);
        self.set_setting(
            "max_wait",
            wait.map(|it| format!("{}ms", it.as_nanos() as f64 / 1e6)),
        );
        self.set_setting(
            "latency_bound",
            serving.latency_bound.map(|it| it.to_string()),
        );
        Ok(())
    }

    /// The sizes that batches are padded to, smallest first. Each has to be warmed, and on a GPU compiled.
    pub(crate) fn served_sizes(&self, largest: usize) -> Vec<usize> {
        let next = |&size: &usize| match self.ops().on_cpu() {
            true => Some(size + 1.max(size / 8)),
            false => Some(2 * size),
        };
        let smaller = std::iter::successors(Some(1), next).take_while(|&size| size < largest);
        smaller.chain([largest]).collect()
    }

    /// `answer(index)` takes a batch of `sizes[index]` from the host, and brings its outputs back.
    pub(crate) fn serve(
        &mut self,
        sizes: &[usize],
        answer: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let flags = self
            .serving()
            .cloned()
            .ok_or_else(|| Error::internal("not serving"))?;
        let was_polling = self.recorder.set_polling(true);
        let outcome = self.warm_and_load(&flags, sizes, answer);
        self.recorder.set_polling(was_polling);
        let (trials, cold) = outcome?;
        let Some((serving, mut measurement)) = serving::outcome(&trials, flags.latency_bound)
        else {
            return Ok(());
        };
        measurement.cold_start_ms = Some(1e3 * cold.as_secs_f64());
        if let (Some(bound), Some(false)) = (flags.latency_bound, serving.held) {
            let rate = units::rate(serving.rate, "requests");
            self.warn(match flags.rate {
                Some(_) => Warning::new(
                    format!("{bound} does not hold at {rate}"),
                    "leave out --rate to search for one that holds",
                ),
                None => Warning::new(
                    format!("no rate holds {bound}, down to {rate}"),
                    "loosen the bound, lower --max-wait, or choose a faster backend or model",
                ),
            });
        }
        self.recorder.record.measurements.push(measurement);
        self.recorder.record.serving = Some(serving);
        Ok(())
    }

    /// Also gives the time that warming took.
    fn warm_and_load(
        &mut self,
        flags: &ServingFlags,
        sizes: &[usize],
        answer: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<(Vec<Trial>, Duration)> {
        let (clock, largest, seed) = (self.recorder.clock, sizes[sizes.len() - 1], self.seed());
        let (bounds, cold_steps, ops) = (
            self.timer.bounds,
            self.timer.cold_steps(),
            self.ops().clone(),
        );
        let recorder = std::cell::RefCell::new(&mut *self.recorder);
        let mut answer = |count: usize| {
            answer(sizes.partition_point(|&size| size < count))?;
            #[cfg(feature = "gpu")]
            ops.end_trials();
            recorder.borrow_mut().poll()
        };
        let began = clock.now();
        for &size in sizes {
            (0..cold_steps).try_for_each(|_| answer(size))?;
        }
        let (cold, mut fastest) = (clock.now() - began, Duration::MAX);
        for _ in 0..CAPACITY_STEPS {
            let began = clock.now();
            answer(largest)?;
            fastest = fastest.min(clock.now() - began);
        }
        let mut batcher = Batcher {
            clock: &clock,
            size: largest,
            max_wait: flags.max_wait.unwrap_or_default(),
            seed: seed.named("arrivals"),
            answer: &mut answer,
        };
        let trials = match (flags.rate, flags.latency_bound) {
            _ if self.flags.compile_only => Vec::new(),
            (Some(rate), Some(bound)) => vec![batcher.judge(rate, bound)?],
            (None, Some(bound)) => {
                let capacity = largest as f64 / fastest.as_secs_f64();
                batcher.search(capacity, bound, |trial| {
                    recorder.borrow().tell(&line(trial))
                })?
            }
            (rate, None) => {
                let rate = rate.unwrap_or(1.0);
                let in_time = bounds.time.map(|time| (rate * time.as_secs_f64()) as u64);
                let requests = bounds.steps.into_iter().chain(in_time).min();
                vec![batcher.run(rate, requests.unwrap_or(1))?]
            }
        };
        Ok((trials, cold))
    }
}

fn line(trial: &Trial) -> String {
    let latency = trial.summary().latency_ms;
    format!(
        "{}: {} after {} requests, with P99 at {}",
        units::rate(trial.rate, "requests"),
        if trial.held == Some(true) {
            "held"
        } else {
            "missed"
        },
        units::count(latency.count),
        units::milliseconds(latency.p99),
    )
}
