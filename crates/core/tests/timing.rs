//! The timing loop, on a clock that moves only when told to.

use base64::{Engine, engine::general_purpose::STANDARD};
use burnmark_core::{
    ErrorKind, Result,
    record::Measurement,
    timing::{Bounds, Clock, Meter, StepSample, Steps, Work, time_steps},
};
use hdrhistogram::{Histogram, serialization::Deserializer};
use proptest::{prelude::*, test_runner::RngSeed};
use std::{cell::Cell, collections::VecDeque, time::Duration};

#[derive(Default)]
struct FakeClock(Cell<Duration>);

impl FakeClock {
    fn advance(&self, milliseconds: u64) {
        self.0
            .set(self.0.get() + Duration::from_millis(milliseconds));
    }
}

impl Clock for FakeClock {
    fn now(&self) -> Duration {
        self.0.get()
    }
}

/// A device that does its work only when waited for. Data takes 5 ms, and reporting a second.
struct LazyDevice<'a> {
    clock: &'a FakeClock,
    /// Each step's batch size and milliseconds.
    script: VecDeque<(usize, u64)>,
    owed: u64,
    loss: f64,
    samples: Vec<StepSample>,
}

impl Steps for LazyDevice<'_> {
    type Input = u64;

    fn next_input(&mut self) -> Result<Option<(u64, Work)>> {
        self.clock.advance(5);
        Ok(self.script.pop_front().map(|(size, cost)| {
            let work = Work::new(size as u64, [size]).with_flops(1e6);
            (cost, work.with_count("tokens", 3 * size as u64))
        }))
    }

    fn launch(&mut self, cost: u64) -> Result<()> {
        self.owed += cost;
        Ok(())
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        self.clock.advance(std::mem::take(&mut self.owed));
        Ok(Some(self.loss))
    }

    fn report(&mut self, sample: &StepSample) -> Result<()> {
        self.clock.advance(1000);
        self.samples.push(sample.clone());
        Ok(())
    }
}

fn try_run(
    mut meter: Meter,
    bounds: Bounds,
    script: &[(usize, u64)],
    loss: f64,
) -> Result<(Measurement, Vec<StepSample>)> {
    let clock = FakeClock::default();
    let mut device = LazyDevice {
        clock: &clock,
        script: script.iter().copied().collect(),
        owed: 0,
        loss,
        samples: Vec::new(),
    };
    time_steps(&clock, bounds, &mut meter, &mut device)?;
    Ok((meter.measurement(), device.samples))
}

fn run(meter: Meter, script: &[(usize, u64)]) -> (Measurement, Vec<StepSample>) {
    try_run(meter, Bounds::default(), script, 0.5).unwrap()
}

fn meter() -> Meter {
    Meter::new("train", "samples")
}

#[test]
fn rates_cover_the_device_but_neither_cold_steps_nor_reporting() {
    let (result, _) = run(meter(), &[(10, 900), (10, 100), (10, 20), (10, 20)]);
    assert_eq!((result.work, result.timed_s), (20, 0.04));
    assert_eq!(result.throughput, Some(500.0));
    assert_eq!(result.wall_throughput, Some(400.0));
    assert_eq!(result.flops_per_s, Some(5e7));
    assert_eq!(result.rates["tokens"], 1500.0);
    assert_eq!(result.cold_start_ms, Some(1000.0));
}

#[test]
fn each_new_shape_is_cold_twice() {
    let script = [8, 8, 8, 3, 8, 3, 3].map(|size| (size, 1));
    let (_, samples) = run(meter(), &script);
    let cold: Vec<_> = samples.iter().map(|sample| sample.cold).collect();
    assert_eq!(cold, [true, true, false, true, false, true, false]);
}

#[test]
fn a_run_of_cold_steps_alone_has_no_figures() {
    let (result, _) = run(meter().with_warmup(4), &[(8, 10); 4]);
    assert_eq!((result.throughput, result.latency_ms), (None, None));
}

#[test]
fn the_first_bound_reached_ends_the_loop() {
    let steps_within = |steps, milliseconds: Option<u64>| {
        let time = milliseconds.map(Duration::from_millis);
        let result = try_run(meter(), Bounds { steps, time }, &[(1, 15); 50], 0.5);
        result.unwrap().0.work
    };
    assert_eq!(steps_within(Some(7), None), 7);
    assert_eq!(steps_within(None, Some(100)), 5);
    assert_eq!(steps_within(Some(3), Some(100)), 3);
    assert_eq!(steps_within(None, Some(0)), 1);
}

#[test]
fn pipelining_waits_at_intervals_loses_no_time_and_gives_no_percentiles() {
    let (result, samples) = run(meter().with_pipelining(true), &[(1, 10); 27]);
    let steps: Vec<_> = samples.iter().map(|sample| sample.steps).collect();
    assert_eq!(steps, [1, 1, 10, 10, 5]);
    assert_eq!(result.work, 25);
    // 25 steps, and the 22 waits for data that fell while the device had work queued.
    assert_eq!(result.timed_s, 0.36);
    assert_eq!((result.latency_ms, result.histogram), (None, None));
}

#[test]
fn a_loss_that_is_not_finite_ends_the_run() {
    for loss in [f64::NAN, f64::INFINITY] {
        let error = try_run(meter(), Bounds::default(), &[(1, 1); 5], loss).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Diverged);
        assert!(error.message.contains("step 1"));
    }
}

#[test]
fn percentiles_from_too_few_samples_are_flagged() {
    let doubt = |steps: usize| {
        let (result, _) = run(meter(), &vec![(1, 1); steps + 2]);
        result.latency_ms.unwrap().doubtful_percentile()
    };
    assert_eq!(doubt(63), Some(("P90", 64)));
    assert_eq!(doubt(64), Some(("P99", 662)));
    assert_eq!(doubt(662), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn percentiles_match_the_sorted_times(mut times in prop::collection::vec(1u64..100_000, 1..300)) {
        let script: Vec<_> = [1, 1].iter().chain(&times).map(|&time| (1, time)).collect();
        let (result, _) = run(meter(), &script);
        let latency = result.latency_ms.unwrap();
        times.sort_unstable();
        let percentiles = [(10, latency.p10), (50, latency.p50), (90, latency.p90), (95, latency.p95), (99, latency.p99)];
        for (percent, reported) in percentiles {
            let nearest_rank = times[(percent * times.len()).div_ceil(100) - 1] as f64;
            prop_assert!((reported / nearest_rank - 1.0).abs() < 1e-3, "P{percent}");
        }
        prop_assert_eq!((latency.min, latency.max), (times[0] as f64, times[times.len() - 1] as f64));
        let bytes = STANDARD.decode(result.histogram.unwrap()).unwrap();
        let decoded: Histogram<u64> = Deserializer::new().deserialize(&mut &bytes[..]).unwrap();
        prop_assert_eq!(decoded.len(), times.len() as u64);
    }
}
