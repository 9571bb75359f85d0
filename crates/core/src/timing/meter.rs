//! Adds steps up into a measurement.

use super::latency::Latencies;
use crate::record::Measurement;
use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

/// Lazy backends compile and tune kernels during a shape's first step, and again in its second.
const COLD_STEPS_PER_SHAPE: u64 = 2;

/// What a step does. Workloads state it, and the meter derives the rates.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Work {
    /// In the measurement's unit.
    pub units: u64,
    /// Nominal floating-point operations; 0 if unknown.
    pub flops: f64,
    /// Further things that are reported per second, such as `tokens`.
    pub counts: Vec<(&'static str, u64)>,
    /// The sizes that kernels are compiled for.
    pub shape: Vec<usize>,
}

impl Work {
    pub fn new(units: u64, shape: impl Into<Vec<usize>>) -> Self {
        Self {
            units,
            shape: shape.into(),
            ..Self::default()
        }
    }

    #[must_use]
    pub fn with_flops(self, flops: f64) -> Self {
        Self { flops, ..self }
    }

    #[must_use]
    pub fn with_count(mut self, name: &'static str, count: u64) -> Self {
        self.counts.push((name, count));
        self
    }

    /// Adds the amounts of `other`, but not its shape.
    pub fn add(&mut self, other: &Self) {
        self.units = self.units.saturating_add(other.units);
        self.flops += other.flops;
        for &(name, count) in &other.counts {
            match self.counts.iter_mut().find(|(known, _)| *known == name) {
                Some((_, total)) => *total = total.saturating_add(count),
                None => self.counts.push((name, count)),
            }
        }
    }
}

/// A loss that has several terms, and those terms, by name.
pub type LossTerms = Vec<(&'static str, f64)>;

/// One step, or with `--pipelined` the steps between two waits for the device.
#[derive(Clone, Debug, Default)]
pub struct StepSample {
    /// The number of its last step, counting from 1 and including cold ones.
    pub number: u64,
    pub steps: u64,
    /// The clock's reading at launch.
    pub started: Duration,
    pub time: Duration,
    /// The wait for data before it.
    pub wait: Duration,
    pub work: Work,
    pub loss: Option<f64>,
    pub loss_terms: LossTerms,
    /// Left out of the figures, as compilation or warm-up.
    pub cold: bool,
}

impl StepSample {
    /// Units of work a second, unless it is cold.
    pub fn throughput(&self) -> Option<f64> {
        (!self.cold).then(|| self.work.units as f64 / self.time.as_secs_f64())
    }

    /// The time of one of its steps, unless it is cold.
    pub fn step_ms(&self) -> Option<f64> {
        (!self.cold).then(|| milliseconds(self.time) / self.steps as f64)
    }
}

/// The running totals of one measurement.
pub struct Meter {
    name: String,
    unit: String,
    warmup_steps: u64,
    pipelined: bool,
    steps_by_shape: HashMap<Vec<usize>, u64>,
    launched: u64,
    last_number: u64,
    steps: u64,
    work: Work,
    timed: Duration,
    waited: Duration,
    cold: Option<Duration>,
    latencies: Latencies,
    phases: BTreeMap<String, Duration>,
    steps_with_phases: u64,
    last_losses: LossTerms,
}

impl Meter {
    pub fn new(name: &str, unit: &str) -> Self {
        Self {
            name: name.into(),
            unit: unit.into(),
            warmup_steps: 0,
            pipelined: false,
            steps_by_shape: HashMap::new(),
            launched: 0,
            last_number: 0,
            steps: 0,
            work: Work::default(),
            timed: Duration::ZERO,
            waited: Duration::ZERO,
            cold: None,
            latencies: Latencies::default(),
            phases: BTreeMap::new(),
            steps_with_phases: 0,
            last_losses: Vec::new(),
        }
    }

    /// Leaves the first `steps` out of the figures, whatever their shapes.
    #[must_use]
    pub fn with_warmup(mut self, steps: u64) -> Self {
        self.warmup_steps = steps;
        self
    }

    #[must_use]
    pub fn with_pipelining(mut self, pipelined: bool) -> Self {
        self.pipelined = pipelined;
        self
    }

    /// Numbers steps on from those of the run that this one resumes.
    #[must_use]
    pub fn after_step(mut self, number: u64) -> Self {
        self.last_number = number;
        self
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn unit(&self) -> &str {
        &self.unit
    }

    /// The steps that count in the figures.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The number of the last step entered.
    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    pub(super) fn wall_time(&self) -> Duration {
        self.timed + self.waited
    }

    pub(super) fn is_pipelined(&self) -> bool {
        self.pipelined
    }

    /// Counts a step that is about to start, and says whether it stays out of the figures.
    pub(super) fn is_cold(&mut self, work: &Work) -> bool {
        let seen = self.steps_by_shape.entry(work.shape.clone()).or_default();
        *seen += 1;
        self.launched += 1;
        *seen <= COLD_STEPS_PER_SHAPE || self.launched <= self.warmup_steps
    }

    /// Numbers a sample and adds it.
    pub fn enter(&mut self, sample: &mut StepSample) {
        self.last_number += sample.steps;
        sample.number = self.last_number;
        self.last_losses.clone_from(&sample.loss_terms);
        if sample.cold {
            *self.cold.get_or_insert_default() += sample.time;
        } else {
            self.steps += sample.steps;
            self.work.add(&sample.work);
            self.timed += sample.time;
            self.latencies.add(sample.time);
        }
        // An epoch's sampling falls on its first step, cold or not; only start-up is left out.
        if self.steps > 0 {
            self.waited += sample.wait;
        }
    }

    /// Adds the time that `steps` steps spent in each phase.
    pub fn enter_phases(
        &mut self,
        steps: u64,
        phases: impl IntoIterator<Item = (String, Duration)>,
    ) {
        self.steps_with_phases += steps;
        for (name, time) in phases {
            *self.phases.entry(name).or_default() += time;
        }
    }

    pub fn measurement(&self) -> Measurement {
        let per = |amount: f64, time: Duration| {
            (amount > 0.0 && !self.timed.is_zero()).then(|| amount / time.as_secs_f64())
        };
        let counts = self.work.counts.iter();
        let has_latencies = !self.pipelined && self.steps > 0;
        Measurement {
            name: self.name.clone(),
            unit: self.unit.clone(),
            work: self.work.units,
            timed_s: self.timed.as_secs_f64(),
            throughput: per(self.work.units as f64, self.timed),
            wall_throughput: per(self.work.units as f64, self.wall_time()),
            flops_per_s: per(self.work.flops, self.timed),
            rates: counts
                .filter_map(|&(name, count)| Some((name.into(), per(count as f64, self.timed)?)))
                .collect(),
            cold_start_ms: self.cold.map(milliseconds),
            phases_ms: self.mean_phases(),
            latency_ms: has_latencies.then(|| self.latencies.summary()),
            histogram: has_latencies.then(|| self.latencies.encoded()),
            last_losses: (self.last_losses.iter())
                .map(|&(name, value)| (name.into(), Some(value).filter(|it| it.is_finite())))
                .collect(),
            ..Measurement::default()
        }
    }

    fn mean_phases(&self) -> Option<BTreeMap<String, f64>> {
        if self.phases.is_empty() || self.steps == 0 {
            return None;
        }
        let mean = |time, steps| milliseconds(time) / steps as f64;
        let mut phases = BTreeMap::from([("data".to_string(), mean(self.waited, self.steps))]);
        for (name, &time) in &self.phases {
            phases.insert(name.clone(), mean(time, self.steps_with_phases));
        }
        Some(phases)
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
