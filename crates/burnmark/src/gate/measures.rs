//! The figures that the gate holds to a limit, and what the runs so far prove of each.

use super::sequential::{self, Decision};
use crate::{
    compare::{parse_limit, parse_percent},
    results::{Figure, Series},
    units,
};
use statrs::statistics::Statistics;

/// An alias, since clap would take an `Option` for a flag that may be left out.
type LimitOrOff = Option<f64>;

#[derive(Debug, clap::Args)]
pub struct Limits {
    /// How much throughput B may lose
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = parse_limit)]
    limit: f64,
    /// How much more peak memory it may take, or `off`
    #[arg(long, alias = "memory_limit", value_name = "PERCENT", default_value = "10%", value_parser = parse_growth)]
    memory_limit: LimitOrOff,
    /// How much longer its P99 step may be, or `off`
    #[arg(long, alias = "p99_limit", value_name = "PERCENT", default_value = "50%", value_parser = parse_growth)]
    p99_limit: LimitOrOff,
    /// How much longer its cold start may be, or `off`
    #[arg(long, alias = "cold_start_limit", value_name = "PERCENT", default_value = "50%", value_parser = parse_growth)]
    cold_start_limit: LimitOrOff,
}

fn parse_growth(text: &str) -> Result<LimitOrOff, String> {
    match text {
        "off" => Ok(None),
        _ => parse_percent(text)
            .map(Some)
            .ok_or_else(|| "write `off`, or a percentage with its sign, as in 10%".into()),
    }
}

pub struct Measure {
    pub name: &'static str,
    pub heading: &'static str,
    figure: Figure,
    /// The change in B's figure that is just allowed: below zero where more is better.
    allowed: fn(&Limits) -> Option<f64>,
}

pub const MEASURES: [Measure; 4] = [
    Measure {
        name: "throughput",
        heading: "Throughput",
        figure: |_, measurement| measurement.throughput,
        allowed: |limits| Some(-limits.limit),
    },
    Measure {
        name: "memory",
        heading: "Memory",
        figure: |record, _| {
            Some(
                record
                    .memory
                    .peak_device_bytes
                    .or(record.memory.peak_host_bytes)? as f64,
            )
        },
        allowed: |limits| limits.memory_limit,
    },
    Measure {
        name: "P99",
        heading: "P99",
        figure: |_, measurement| Some(measurement.latency_ms.as_ref()?.p99),
        allowed: |limits| limits.p99_limit,
    },
    Measure {
        name: "cold start",
        heading: "Cold start",
        figure: |_, measurement| measurement.cold_start_ms,
        allowed: |limits| limits.cold_start_limit,
    },
];

pub struct Finding {
    pub decision: Decision,
    /// B's figure over A's, with its interval.
    pub shown: String,
}

impl Measure {
    /// `throughput -5.0%`.
    pub fn limit(&self, limits: &Limits) -> Option<String> {
        let allowed = (self.allowed)(limits)?;
        let sign = if allowed.is_sign_negative() { "" } else { "+" };
        Some(format!("{} {sign}{}", self.name, units::percent(allowed)))
    }

    /// None where it is off, or the runs do not have it. `tests` counts all that could fail the gate.
    pub fn find(&self, a: &Series, b: &Series, limits: &Limits, tests: usize) -> Option<Finding> {
        let allowed = (self.allowed)(limits)?;
        let logs = b.paired(a, self.figure).into_iter().map(f64::ln);
        let logs = Vec::from_iter(logs.filter(|log| log.is_finite()));
        logs.first()?;
        let worse = allowed.signum();
        let losses = Vec::from_iter(logs.iter().map(|log| worse * log));
        let ratio = units::ratio(logs.iter().mean().exp());
        Some(Finding {
            decision: sequential::decide(&losses, worse * allowed.ln_1p(), tests),
            shown: match sequential::bounds(&logs) {
                Some((low, high)) => format!("{ratio} ({})", units::range((low.exp(), high.exp()))),
                None => ratio,
            },
        })
    }
}
