//! Holds arms to `stock`, and times those that pass.

use super::{Arm, Standing};
use crate::parameters::{self, device_failure};
use burn::{
    backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps},
    tensor::{DType, Device, Tensor},
};
use burnmark_core::{Result, check::Tolerances};
use std::{
    panic::{self, AssertUnwindSafe},
    time::{Duration, Instant},
};

/// Burn's fusion compiles for an operator's first passes.
const COLD_PASSES: usize = 3;
/// A sample is long enough to hide the wait that ends it.
const SAMPLE: Duration = Duration::from_millis(2);
const MOST_PASSES_IN_A_SAMPLE: u32 = 32;
const ROUNDS: std::ops::RangeInclusive<usize> = 2..=7;
const ENOUGH: Duration = Duration::from_millis(250);

/// Computes with the arm that it is given. Its first result is an output, and the rest are gradients.
pub(crate) type Runner<'a> = dyn FnMut(Arm) -> Vec<DispatchTensor> + 'a;

/// `arms` leaves out `Stock`. It fails only if `Stock` does.
pub(super) fn hold(
    arms: &[Arm],
    run: &mut Runner,
    device: &Device,
    tolerances: Tolerances,
) -> Result<Standing> {
    let expected = guarded(|| finished(run(Arm::Stock)))?;
    let (mut right, mut dropped) = (vec![Arm::Stock], Vec::new());
    for &arm in arms {
        match guarded(|| fault(&run(arm), &expected, tolerances)) {
            Ok(None) => right.push(arm),
            Ok(Some(fault)) => dropped.push((arm, format!("wrong: {fault}"))),
            Err(error) => dropped.push((arm, format!("failed: {error}"))),
        }
    }
    drop(expected);
    let times = fastest_times(right.len(), |index, passes| {
        // Fusion skips what nobody holds, so each pass is sent on while its results live.
        for _ in 0..passes {
            let _results = run(right[index]);
            crate::gpu::drain(device);
        }
        parameters::sync(device)
    })?;
    Ok(Standing::timed(right.into_iter().zip(times)).dropping(dropped))
}

/// Each rival's least seconds for a pass, over samples taken in turn. `sample` gets a rival's index
/// and a number of passes, and waits for the device.
pub fn fastest_times(
    rivals: usize,
    mut sample: impl FnMut(usize, u32) -> Result<()>,
) -> Result<Vec<f64>> {
    let mut time = |rival, passes| -> Result<f64> {
        let began = Instant::now();
        sample(rival, passes)?;
        Ok(began.elapsed().as_secs_f64() / f64::from(passes))
    };
    let mut passes = Vec::new();
    for rival in 0..rivals {
        let last = (0..COLD_PASSES).try_fold(0.0, |_, _| time(rival, 1))?;
        passes.push(((SAMPLE.as_secs_f64() / last) as u32).clamp(1, MOST_PASSES_IN_A_SAMPLE));
    }
    let (mut fastest, began) = (vec![f64::INFINITY; rivals], Instant::now());
    for round in 1..=*ROUNDS.end() {
        for rival in 0..rivals {
            fastest[rival] = fastest[rival].min(time(rival, passes[rival])?);
        }
        if round >= *ROUNDS.start() && began.elapsed() > ENOUGH {
            break;
        }
    }
    Ok(fastest)
}

/// Burn reports many failures by panicking.
pub(super) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        Err(device_failure(text.unwrap_or("a panic")))
    })
}

/// A failed launch shows only when its result is read.
pub(super) fn finished(results: Vec<DispatchTensor>) -> Result<Vec<DispatchTensor>> {
    for result in &results {
        parameters::read(flat(result).sum())?;
    }
    Ok(results)
}

fn flat(tensor: &DispatchTensor) -> Tensor<1> {
    let shape = [tensor.shape().num_elements()].into();
    Tensor::<1>::from_dispatch(Dispatch::float_reshape(tensor.clone(), shape)).cast(DType::F32)
}

/// The results stay on the device, since those of a large batch take gigabytes.
fn fault(
    actual: &[DispatchTensor],
    expected: &[DispatchTensor],
    tolerances: Tolerances,
) -> Result<Option<String>> {
    let shapes = |all: &[DispatchTensor]| Vec::from_iter(all.iter().map(|it| it.shape()));
    if shapes(actual) != shapes(expected) {
        return Ok(Some("its results have other shapes than stock's".into()));
    }
    let norm = |it: Tensor<1>| Ok(f64::from(parameters::read(it.square().sum())?[0]).sqrt());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let (what, allowed) = match index {
            0 => ("its output".into(), tolerances.output),
            _ => (format!("its gradient {index}"), tolerances.gradient),
        };
        let norms: [Result<f64>; 2] = [flat(actual) - flat(expected), flat(expected)].map(norm);
        let [difference, size] = norms;
        let (difference, size) = (difference?, size?);
        if !difference.is_finite() || difference > allowed * size {
            let error = difference / size;
            return Ok(Some(format!(
                "{what} is off by {error:.1e}, where {allowed:.1e} is allowed"
            )));
        }
    }
    Ok(None)
}
