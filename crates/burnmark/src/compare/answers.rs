//! Holding B's answers to A's, by the digests in their records.

use super::notes::{self, Bearing};
use crate::{
    flags::{PRECISION, RANKS, SEED},
    results::Series,
};
use burnmark_core::{
    check::{Arithmetic, relative_error},
    record::Record,
};
use std::fmt;

/// Settings that compete for speed, and also change the examples or the sums of an update.
const SHAPING: [&str; 4] = ["accumulate", "global_batch_size", RANKS, "compress"];

pub enum Answers {
    Agree,
    Differ {
        quantity: String,
        error: f64,
        tolerance: f64,
    },
    NotCompared,
}

impl fmt::Display for Answers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agree => formatter.write_str("the answers agree"),
            Self::NotCompared => formatter.write_str("answers not compared"),
            Self::Differ {
                quantity,
                error,
                tolerance,
            } => write!(
                formatter,
                "another answer in B: an error of {error:.1e} in its {quantity}, where {tolerance:.1e} is allowed"
            ),
        }
    }
}

/// Holds each run of B to a run of A with its seed.
pub fn compare(a: &Series, b: &Series) -> Answers {
    let other_work = notes::differences(a, b)
        .iter()
        .any(|it| it.bearing == Bearing::Work);
    if other_work
        || SHAPING
            .iter()
            .any(|flag| a.cell.value(flag) != b.cell.value(flag))
    {
        return Answers::NotCompared;
    }
    let mut answers = Answers::NotCompared;
    for actual in b.records() {
        let is_partner = |it: &&Record| {
            it.settings.get(SEED) == actual.settings.get(SEED) && !it.check.digest.is_empty()
        };
        let Some(expected) = a.records().find(is_partner) else {
            continue;
        };
        for (quantity, list) in &expected.check.digest {
            let Some(own) = actual.check.digest.get(quantity) else {
                continue;
            };
            let own = Vec::from_iter(own.iter().map(|&value| value as f32));
            let error = relative_error(&own, list, 0.0);
            let tolerance = tolerance(actual, quantity).max(tolerance(expected, quantity));
            if error > tolerance {
                let quantity = quantity.clone();
                return Answers::Differ {
                    quantity,
                    error,
                    tolerance,
                };
            }
            answers = Answers::Agree;
        }
    }
    answers
}

fn tolerance(record: &Record, quantity: &str) -> f64 {
    let arithmetic = match record.settings.get(PRECISION).and_then(|it| it.as_str()) {
        Some("bf16") => Arithmetic::Bf16,
        Some("f16") => Arithmetic::F16,
        _ if record.device.as_ref().is_some_and(|it| it.tf32_permitted) => Arithmetic::Tf32,
        _ => Arithmetic::F32,
    };
    match quantity {
        "gradients" => arithmetic.tolerances().gradient,
        _ => arithmetic.tolerances().output,
    }
}
