//! Plants one error in a tuned operator, to show that a run's check finds it.

use crate::{host::Values, tape::Carrier};
use burn::{
    backend::{TensorMetadata, ops::FloatTensorOps},
    tensor::TensorData,
};
use burnmark_core::{Error, Result};
use std::sync::{
    LazyLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

const VARIABLE: &str = "BURNMARK_FAULT";
const SCALE: f32 = 1.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The output is 2% too large.
    Output,
    /// The output's last row is zero.
    OutputRow,
    /// The gradient of this input is 2% too large.
    Gradient(usize),
    /// The last row of the output's gradient is taken for zero.
    GradientRow,
}

/// The operator and its fault, unless the variable makes no sense.
static PLANTED: LazyLock<Option<(String, Fault)>> = LazyLock::new(|| {
    let text = std::env::var(VARIABLE).ok()?;
    let (operator, fault) = text.split_once(':')?;
    let fault = match fault {
        "output" => Fault::Output,
        "output-row" => Fault::OutputRow,
        "gradient-row" => Fault::GradientRow,
        _ => Fault::Gradient(fault.strip_prefix("gradient-")?.parse().ok()?),
    };
    Some((operator.into(), fault))
});
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

/// The operator that `BURNMARK_FAULT` makes wrong.
pub fn faulty_operator() -> Result<Option<&'static str>> {
    match (&*PLANTED, std::env::var_os(VARIABLE)) {
        (None, Some(text)) if !text.is_empty() => Err(Error::usage(format!(
            "{VARIABLE} is {text:?}; unset it, or write an operator, a colon, and then output, \
             output-row, gradient-N or gradient-row"
        ))),
        (planted, _) => Ok(planted.as_ref().map(|it| it.0.as_str())),
    }
}

/// Notes which tuned operator runs next.
pub(crate) fn enter(operator: &str) {
    if let Some((faulty, _)) = &*PLANTED {
        IS_RUNNING.store(faulty == operator, Relaxed);
    }
}

pub(crate) fn leave() {
    enter("");
}

/// That of the operator which is running.
pub(crate) fn current() -> Option<Fault> {
    (PLANTED.as_ref().map(|it| it.1)).filter(|_| IS_RUNNING.load(Relaxed))
}

impl Fault {
    pub fn spoil<V: Carrier>(self, values: V) -> V {
        let tensor = values.into_primitive();
        let (shape, device) = (tensor.shape(), tensor.device());
        let mut factors = vec![1.0; shape.num_elements()];
        match self {
            Self::Output | Self::Gradient(_) => factors.fill(SCALE),
            Self::OutputRow | Self::GradientRow => {
                let width = shape[1..].last().copied().unwrap_or(1);
                factors
                    .iter_mut()
                    .rev()
                    .take(width)
                    .for_each(|it| *it = 0.0);
            }
        }
        let factors = TensorData::new(factors, shape).convert_dtype(tensor.dtype());
        let factors = V::Backend::float_from_data(factors, &device);
        V::of_primitive(V::Backend::float_mul(tensor, factors))
    }
}

/// The output of the operator which is running, with its fault.
pub(crate) fn in_output(values: Values) -> Values {
    match current() {
        Some(fault @ (Fault::Output | Fault::OutputRow)) => fault.spoil(values),
        _ => values,
    }
}

/// The same for rows of `width` counts.
pub(crate) fn in_counts(counts: &mut [i32], width: usize) {
    match current() {
        Some(Fault::Output) => counts.iter_mut().for_each(|it| *it += *it / 50),
        Some(Fault::OutputRow) => counts.iter_mut().rev().take(width).for_each(|it| *it = 0),
        _ => {}
    }
}

/// The same for rows of `width` bytes.
pub(crate) fn in_bytes(bytes: &mut [u8], width: usize) {
    match current() {
        Some(Fault::Output) => bytes
            .iter_mut()
            .for_each(|it| *it = it.saturating_add(*it / 50)),
        Some(Fault::OutputRow) => bytes.iter_mut().rev().take(width).for_each(|it| *it = 0),
        _ => {}
    }
}

/// The same for a list of merges, whose first two change places, or whose last is lost.
pub(crate) fn in_order<T>(list: &mut Vec<T>) {
    match current() {
        Some(Fault::Output) if list.len() > 1 => list.swap(0, 1),
        Some(Fault::OutputRow) => drop(list.pop()),
        _ => {}
    }
}

/// The same for an optimizer, whose output is a step of `rate` along `gradient`.
pub(crate) fn in_update(rate: &mut f64, gradient: Values) -> Values {
    match current() {
        Some(Fault::Output) => *rate *= f64::from(SCALE),
        Some(fault @ Fault::GradientRow) => return fault.spoil(gradient),
        _ => {}
    }
    gradient
}
