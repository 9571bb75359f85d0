//! Step times, on an HDR histogram.

use crate::record::Latency;
use base64::{Engine, engine::general_purpose::STANDARD};
use hdrhistogram::{
    Histogram,
    serialization::{Serializer, V2DeflateSerializer},
};
use std::time::Duration;

const LONGEST_NANOSECONDS: u64 = 24 * 3600 * 1_000_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;

/// Percentiles are right to 0.1%; the extremes and the mean are exact.
pub struct Latencies {
    histogram: Histogram<u64>,
    min: Duration,
    max: Duration,
    total: Duration,
}

impl Default for Latencies {
    fn default() -> Self {
        Self {
            histogram: Histogram::new_with_max(LONGEST_NANOSECONDS, SIGNIFICANT_DIGITS)
                .expect("the histogram's bounds are valid constants"),
            min: Duration::MAX,
            max: Duration::ZERO,
            total: Duration::ZERO,
        }
    }
}

impl Latencies {
    pub fn add(&mut self, time: Duration) {
        self.histogram.saturating_record(time.as_nanos() as u64);
        self.min = self.min.min(time);
        self.max = self.max.max(time);
        self.total += time;
    }

    /// Needs at least one sample.
    pub fn summary(&self) -> Latency {
        let ms = |time: Duration| time.as_nanos() as f64 / 1e6;
        // A bucket's upper edge can lie past the slowest step.
        let at = |quantile| {
            let edge = Duration::from_nanos(self.histogram.value_at_quantile(quantile));
            ms(edge.clamp(self.min, self.max))
        };
        Latency {
            count: self.histogram.len(),
            min: ms(self.min),
            p10: at(0.10),
            p50: at(0.50),
            p90: at(0.90),
            p95: at(0.95),
            p99: at(0.99),
            max: ms(self.max),
            mean: ms(self.total) / self.histogram.len() as f64,
        }
    }

    pub fn encoded(&self) -> String {
        let mut bytes = Vec::new();
        V2DeflateSerializer::new()
            .serialize(&self.histogram, &mut bytes)
            .expect("writing to memory does not fail");
        STANDARD.encode(bytes)
    }
}

impl Latency {
    /// The chance that so many samples all miss the tail beyond the percentile is about 0.1%.
    const SAMPLES_WANTED: [(&str, u64); 2] = [("P90", 64), ("P99", 662)];

    /// The lowest percentile that rests on too few samples, and how many it wants.
    pub fn doubtful_percentile(&self) -> Option<(&'static str, u64)> {
        let mut wanted = Self::SAMPLES_WANTED.into_iter();
        wanted.find(|&(_, samples)| self.count < samples)
    }
}
