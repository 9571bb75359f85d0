//! Holds a run's answers to a reference.

use crate::record::{Check, CheckStatus, Warning};

/// The arithmetic that a run used, which decides how close its answers must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    F32,
    /// f32 on a device that may round the inputs of products to 10 bits.
    Tf32,
    F16,
    Bf16,
}

/// How far outputs in int8 may be from those in f32. Trained models come within 0.05, but rounding
/// moves the small logits of a BERT with random weights by up to 0.3. Unrelated outputs give 1 or more.
#[doc(hidden)]
pub const INT8_TOLERANCE: f64 = 0.5;

/// The largest errors that pass, relative per tensor (see [`relative_error`]).
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Tolerances {
    /// Outputs and the loss.
    pub output: f64,
    /// Wider, since a unit within rounding of a ReLU's kink passes all of its gradient or none.
    pub gradient: f64,
    /// The change in each weight, given the same gradients. Optimizers always work in f32.
    pub update: f64,
    /// A gradient below this share of the model's typical one is rounding noise, as for attention's key bias.
    pub gradient_floor: f64,
}

impl Arithmetic {
    pub fn tolerances(self) -> Tolerances {
        let (output, gradient, gradient_floor) = match self {
            Self::F32 => (1e-4, 5e-3, 1e-3),
            Self::Tf32 | Self::F16 => (1e-2, 1e-1, 1e-2),
            Self::Bf16 => (5e-2, 2.5e-1, 5e-2),
        };
        Tolerances {
            output,
            gradient,
            update: 1e-3,
            gradient_floor,
        }
    }
}

/// ‖actual − expected‖ / ‖expected‖, where `floor` stands in for a smaller root mean square of
/// `expected`. Infinite if the lengths differ or a value is not finite.
pub fn relative_error<E: Copy + Into<f64>>(actual: &[f32], expected: &[E], floor: f64) -> f64 {
    if actual.len() != expected.len() || actual.is_empty() {
        return f64::INFINITY;
    }
    let (mut difference, mut size) = (0.0, 0.0);
    for (&actual, &expected) in actual.iter().zip(expected) {
        let expected: f64 = expected.into();
        difference += (f64::from(actual) - expected).powi(2);
        size += expected * expected;
    }
    let size = f64::max(size, floor * floor * actual.len() as f64);
    if difference == 0.0 {
        0.0
    } else if difference.is_finite() {
        (difference / size).sqrt()
    } else {
        f64::INFINITY
    }
}

#[derive(Clone, Debug)]
struct Comparison {
    subject: String,
    error: f64,
    tolerance: f64,
}

impl Comparison {
    fn passed(&self) -> bool {
        self.error <= self.tolerance
    }

    fn share_of_tolerance(&self) -> f64 {
        match self.error {
            0.0 => 0.0,
            error => error / self.tolerance,
        }
    }
}

/// Collects comparisons and keeps the worst. One that compared nothing has not passed.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    worst: Option<Comparison>,
    gap: Option<Warning>,
}

impl Verdict {
    pub fn compare(&mut self, subject: impl Into<String>, error: f64, tolerance: f64) {
        let new = Comparison {
            subject: subject.into(),
            error: if error.is_nan() { f64::INFINITY } else { error },
            tolerance,
        };
        let worst_so_far = self.worst.as_ref().map(Comparison::share_of_tolerance);
        if worst_so_far.is_none_or(|share| new.share_of_tolerance() > share) {
            self.worst = Some(new);
        }
    }

    /// Notes that the run left nothing to compare in some part. It can then fail, but not pass.
    pub fn note_gap(&mut self, gap: Warning) {
        self.gap.get_or_insert(gap);
    }

    pub fn gap(&self) -> Option<&Warning> {
        self.gap.as_ref()
    }

    pub fn merge(&mut self, other: Self) {
        if let Some(worst) = other.worst {
            self.compare(worst.subject, worst.error, worst.tolerance);
        }
        self.gap = self.gap.take().or(other.gap);
    }

    pub fn passed(&self) -> bool {
        !self.failed() && self.gap.is_none()
    }

    pub fn failed(&self) -> bool {
        !self.worst.as_ref().is_some_and(Comparison::passed)
    }

    /// The record's entry; `compared` says what was compared with what.
    pub fn into_check(self, compared: &str) -> Check {
        if let Some(gap) = self.gap().filter(|_| !self.failed()) {
            return Check {
                status: CheckStatus::Skipped,
                compared: Some(gap.message.clone()),
                ..Check::default()
            };
        }
        let worst = self.worst.as_ref();
        Check {
            status: match self.passed() {
                true => CheckStatus::Passed,
                false => CheckStatus::Failed,
            },
            error: worst.map(|it| it.error).filter(|error| error.is_finite()),
            tolerance: worst.map(|it| it.tolerance),
            compared: Some(match worst {
                Some(worst) => format!("{compared}; worst: {}", worst.subject),
                None => format!("{compared}; nothing was compared"),
            }),
            digest: Default::default(),
        }
    }
}
