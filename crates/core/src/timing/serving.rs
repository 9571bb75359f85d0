//! A server under load, after MLPerf Inference's Server scenario (Reddi et al., arXiv:1911.02549).
//!
//! Arrivals are scheduled beforehand, and latency counts from the schedule. A server that stalls
//! therefore delays every request behind it, where a client that waited would have sent fewer.

use super::{Clock, WallClock, latency::Latencies};
use crate::{
    Result,
    random::Seed,
    record::{Measurement, Serving, ServingTrial},
};
use rand::RngExt;
use std::{collections::VecDeque, fmt, str::FromStr, time::Duration};

/// The chance of finding that a bound holds where it does not, at each look.
const DOUBT: f64 = 0.01;
/// A trial that has not shown its bound to hold is doubled this often before it gives up.
const DOUBLINGS: u32 = 2;
/// The search ends once the rates that hold and miss are this close.
const CLOSE_ENOUGH: f64 = 1.05;
/// No rate below this share of the capacity is tried. Requests then hardly ever meet.
const LOWEST_SHARE: f64 = 1.0 / 32.0;

/// A clock that can be waited for.
pub trait Alarm: Clock {
    fn wait_until(&self, time: Duration);
}

impl Alarm for WallClock {
    fn wait_until(&self, time: Duration) {
        /// A sleep may end this late, which would count as latency.
        const SPIN: Duration = Duration::from_micros(300);
        std::thread::sleep(time.saturating_sub(self.now() + SPIN));
        while self.now() < time {
            std::hint::spin_loop();
        }
    }
}

/// `p99=20ms`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    pub percentile: f64,
    pub time: Duration,
}

/// A time with its unit, from 0 to an hour.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let units = [("ms", 1e-3), ("us", 1e-6), ("µs", 1e-6), ("s", 1.0)];
    let seconds = units
        .iter()
        .find_map(|(unit, size)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * size));
    (seconds.or((text == "0").then_some(0.0)))
        .filter(|seconds| (0.0..=3600.0).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or("give a time of up to an hour in us, ms or s, as in 20ms".into())
}

impl FromStr for Bound {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, time) = text.split_once('=').unwrap_or_default();
        let percentile = name
            .trim()
            .strip_prefix(['p', 'P'])
            .and_then(|it| it.parse().ok());
        let percentile = (percentile.filter(|it| (50.0..=99.99).contains(it)))
            .ok_or("write a percentile from 50 to 99.99 and a time, as in p99=20ms")?;
        let time = parse_time(time)?;
        Ok(Self { percentile, time })
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "p{}={}ms", self.percentile, self.milliseconds())
    }
}

impl Bound {
    fn milliseconds(self) -> f64 {
        self.time.as_nanos() as f64 / 1e6
    }

    /// The most late requests of so many that still show the bound to hold, if any number does.
    fn late_allowed(self, requests: u64) -> Option<u64> {
        let share = 1.0 - self.percentile / 100.0;
        // The binomial distribution, term by term and in logarithms.
        let (mut term, mut total) = (requests as f64 * (1.0 - share).ln(), 0.0);
        let first_too_many = (0..requests).find(|&late| {
            total += term.exp();
            term += ((requests - late) as f64 / (late + 1) as f64 * share / (1.0 - share)).ln();
            total > DOUBT
        });
        first_too_many?.checked_sub(1)
    }

    /// The fewest requests that can show it to hold though one is late: 662 for P99, as in MLPerf.
    pub fn fewest_requests(self) -> u64 {
        let enough = |&requests: &u64| self.late_allowed(requests) >= Some(1);
        (100..)
            .find(enough)
            .expect("enough requests show any percentile below 100")
    }
}

/// Takes the oldest requests once it has `size` of them, or the oldest has waited `max_wait`.
pub struct Batcher<'a, C> {
    pub clock: &'a C,
    pub size: usize,
    pub max_wait: Duration,
    /// Every rate gets the same arrivals, stretched, so that trials differ in nothing else.
    pub seed: Seed,
    /// Answers this many requests.
    pub answer: &'a mut dyn FnMut(usize) -> Result<()>,
}

/// The requests of one rate.
pub struct Trial {
    pub rate: f64,
    /// None without a bound.
    pub held: Option<bool>,
    latencies: Latencies,
    requests: u64,
    batches: u64,
    late: u64,
    busy: Duration,
    elapsed: Duration,
}

impl<C: Alarm> Batcher<'_, C> {
    /// Answers at least `requests` at `rate` a second.
    pub fn run(&mut self, rate: f64, requests: u64) -> Result<Trial> {
        self.until(rate, Duration::MAX, |trial| trial.requests >= requests)
    }

    /// Runs until the bound is shown to hold at this rate, or no longer can be.
    pub fn judge(&mut self, rate: f64, bound: Bound) -> Result<Trial> {
        let (mut look, mut held) = (bound.fewest_requests(), false);
        let last_look = look << DOUBLINGS;
        let hopeless = bound.late_allowed(last_look);
        let mut trial = self.until(rate, bound.time, |trial| {
            while trial.requests >= look && !held {
                held = Some(trial.late) <= bound.late_allowed(trial.requests);
                look *= 2;
            }
            held || look > last_look || Some(trial.late) > hopeless
        })?;
        trial.held = Some(held);
        Ok(trial)
    }

    /// Bisects below `capacity`, the requests a second of full batches: past it, a queue only grows.
    pub fn search(
        &mut self,
        capacity: f64,
        bound: Bound,
        mut seen: impl FnMut(&Trial),
    ) -> Result<Vec<Trial>> {
        let (mut holds, mut misses, mut trials) = (0.0, capacity, Vec::new());
        while misses > CLOSE_ENOUGH * holds && (holds > 0.0 || misses > LOWEST_SHARE * capacity) {
            let trial = self.judge((holds + misses) / 2.0, bound)?;
            *(if trial.held == Some(true) {
                &mut holds
            } else {
                &mut misses
            }) = trial.rate;
            seen(&trial);
            trials.push(trial);
        }
        Ok(trials)
    }

    fn until(
        &mut self,
        rate: f64,
        limit: Duration,
        mut ends: impl FnMut(&Trial) -> bool,
    ) -> Result<Trial> {
        let (mut generator, began) = (self.seed.generator(), self.clock.now());
        let (mut coming, mut seconds) = (VecDeque::new(), 0.0);
        let mut trial = Trial {
            rate,
            held: None,
            latencies: Latencies::default(),
            requests: 0,
            batches: 0,
            late: 0,
            busy: Duration::ZERO,
            elapsed: Duration::ZERO,
        };
        loop {
            while coming.len() < self.size {
                seconds -= (1.0 - generator.random::<f64>()).ln() / rate;
                coming.push_back(began + Duration::from_secs_f64(seconds));
            }
            (self.clock).wait_until(coming[self.size - 1].min(coming[0] + self.max_wait));
            let started = self.clock.now();
            let count = coming.partition_point(|&arrival| arrival <= started);
            (self.answer)(count)?;
            let answered = self.clock.now();
            for arrival in coming.drain(..count) {
                trial.latencies.add(answered - arrival);
                trial.late += u64::from(answered - arrival > limit);
            }
            trial.requests += count as u64;
            trial.batches += 1;
            trial.busy += answered - started;
            trial.elapsed = answered - began;
            if ends(&trial) {
                return Ok(trial);
            }
        }
    }
}

impl Trial {
    pub fn summary(&self) -> ServingTrial {
        ServingTrial {
            rate: self.rate,
            held: self.held,
            latency_ms: self.latencies.summary(),
        }
    }

    /// Its latencies are those of requests, and not of steps.
    fn measurement(&self) -> Measurement {
        let (requests, seconds) = (self.requests as f64, self.elapsed.as_secs_f64());
        let figures = [
            ("batch_size", requests / self.batches as f64),
            ("busy_share", self.busy.as_secs_f64() / seconds),
        ];
        // By chance a stream runs ahead of its rate, but only the rate was shown to hold.
        let shown = if self.held == Some(true) {
            self.rate
        } else {
            requests / seconds
        };
        Measurement {
            name: "serve".into(),
            unit: "requests".into(),
            work: self.requests,
            timed_s: requests / shown,
            throughput: Some(shown),
            figures: figures.map(|(name, value)| (name.into(), value)).into(),
            latency_ms: Some(self.latencies.summary()),
            histogram: Some(self.latencies.encoded()),
            ..Measurement::default()
        }
    }
}

/// What the record holds of some trials. The highest rate that held speaks for them, else the last.
pub fn outcome(trials: &[Trial], bound: Option<Bound>) -> Option<(Serving, Measurement)> {
    let held = trials.iter().filter(|trial| trial.held == Some(true));
    let best = held
        .max_by(|a, b| a.rate.total_cmp(&b.rate))
        .or(trials.last())?;
    let serving = Serving {
        rate: best.rate,
        percentile: bound.map(|bound| bound.percentile),
        bound_ms: bound.map(Bound::milliseconds),
        held: best.held,
        trials: trials.iter().map(Trial::summary).collect(),
    };
    Some((serving, best.measurement()))
}
