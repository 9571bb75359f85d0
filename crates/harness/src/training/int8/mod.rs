//! `--precision int8`: calibrates a model, and holds it to integer arithmetic and beside f32.

mod file;
mod flags;

pub use flags::Int8Flags;

use super::{
    answers, batch::HostBatch, parts::Parts, passes::Passes, positions::Batches, saved::checksum,
    setup::Training, traits::stream,
};
use crate::run::Run;
use burn::module::Module;
use burnmark_core::{
    Error, ErrorKind, Result,
    check::{INT8_TOLERANCE, Verdict, relative_error},
    record::{Baseline, Warning},
    timing::{Bounds, Meter, time_steps},
};
use burnmark_ops::{
    Ops,
    int8::{Instructions, Ranges},
    parameters,
};
use std::time::Duration;

/// How long f32 is timed for, beside int8.
const BASELINE_BOUNDS: Bounds = Bounds {
    steps: Some(100),
    time: Some(Duration::from_secs(1)),
};
/// For a layer's values in f32, given exact sums.
const FLOAT_TOLERANCE: f64 = 1e-4;

impl Training {
    /// In an int8 run, makes the run's operators those for `model` in int8.
    pub(super) fn quantize<M: Module, B: HostBatch>(
        &self,
        parts: &Parts<M, B>,
        model: &M,
        run: &mut Run,
    ) -> Result<()> {
        let Some(flags) = &self.int8 else {
            return Ok(());
        };
        let weights = || parameters::weights(model).map(|it| checksum(&it));
        let ranges = match flags.stored() {
            Some(path) => file::read(path, weights()?)?,
            None => self.calibrate(flags, parts, model, run)?,
        };
        if let Some(path) = flags
            .calibration
            .as_ref()
            .filter(|_| flags.stored().is_none())
        {
            let name = run.record().model.as_ref().map_or("", |model| &model.name);
            file::write(path, name, weights()?, &ranges)?;
        }
        run.set_ops(run.ops().quantizing(model, ranges));
        Ok(())
    }

    fn calibrate<M: Module, B: HostBatch>(
        &self,
        flags: &Int8Flags,
        parts: &Parts<M, B>,
        model: &M,
        run: &mut Run,
    ) -> Result<Ranges> {
        let source = parts.calibration.unwrap_or(parts.source);
        let examples = source.examples().min(flags.batches() * self.batch_size);
        if examples == 0 {
            return Err(Error::usage(
                "int8 is calibrated on training examples, and the data has none; give other --data, \
                 or scales that --calibration has saved",
            ));
        }
        let ranges = run
            .ops()
            .for_check()
            .calibrate(model, flags.method(), |ops| {
                let mut batches = source.batches(0, Batches::new(0..examples, self.batch_size))?;
                while let Some(batch) = batches(model) {
                    answers::outputs(parts.objective, model, &batch?, ops)?;
                }
                Ok(())
            })?;
        match ranges
            .iter()
            .find(|(_, it)| !(it.high - it.low).is_finite())
        {
            None => Ok(ranges),
            Some((site, _)) => Err(Error::new(
                ErrorKind::Diverged,
                format!(
                    "the values of `{site}` are not finite, so they have no scale; copy the model again"
                ),
            )),
        }
    }
}

/// Follows an int8 run's timing. `baseline` is what f32 has scored, if it has.
pub(super) fn conclude_int8<M: Module, B: HostBatch>(
    parts: &Parts<M, B>,
    (model, timed): (&M, &B),
    baseline: Option<Baseline>,
    run: &mut Run,
) -> Result<()> {
    run.read_peak_memory();
    let (ops, plain) = (run.ops().clone(), run.ops().for_check());
    let outputs = |ops: &Ops| -> Result<Vec<f32>> {
        let named = answers::outputs(parts.objective, model, timed, ops)?;
        Ok(named.into_iter().flat_map(|it| it.1).collect())
    };
    let (own, audit) = ops.audit(|| outputs(&ops));
    let distance = relative_error(&own?, &outputs(&plain)?, 1e-3);
    let mut baseline = match baseline {
        Some(scored) => scored,
        None => time_in_f32(parts, (model, timed), &plain, run)?,
    };
    if let Some(model) = &mut run.recorder.record.model {
        baseline.model_bytes = model.bytes;
        model.bytes -= ops.bytes_saved_by_int8();
    }
    baseline.distance = Some(distance).filter(|it| it.is_finite());
    run.recorder.record.baseline = Some(baseline);
    if distance > INT8_TOLERANCE {
        run.warn(Warning::new(
            format!(
                "on one batch, the outputs in int8 are {:.0}% from those in f32",
                100.0 * distance
            ),
            "raise --calibrate, try the other --calibrate-by, or calibrate on data like this",
        ));
    }
    let compared = format!(
        "int8 layers on {} against exact integer arithmetic",
        Instructions::best().name()
    );
    run.check(&compared, || {
        let mut verdict = Verdict::default();
        if audit.sums > 0 {
            verdict.compare("wrong sums", audit.wrong_sums as f64, 0.0);
            verdict.compare("wrongly rounded activations", audit.wrong_bytes as f64, 0.0);
            verdict.compare(
                "values made from the sums",
                audit.float_error,
                FLOAT_TOLERANCE,
            );
        }
        Ok(verdict)
    })
}

fn time_in_f32<M: Module, B: HostBatch>(
    parts: &Parts<M, B>,
    (model, timed): (&M, &B),
    plain: &Ops,
    run: &mut Run,
) -> Result<Baseline> {
    let mut meter = Meter::new("infer", &run.unit);
    run.with_ops(plain.clone(), |run| {
        let batches = stream(std::iter::repeat(Ok(timed.clone())));
        let mut passes = Passes::new(parts.objective, model, batches, run);
        time_steps(
            &run.recorder.clock,
            BASELINE_BOUNDS,
            &mut meter,
            &mut passes,
        )
    })?;
    Ok(Baseline {
        throughput: meter.measurement().throughput,
        ..Baseline::default()
    })
}
