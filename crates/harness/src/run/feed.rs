//! "Time this loader": a step is the wait for a batch and its upload.

use super::{context::Run, measure::Output};
use burnmark_core::{
    Error, Result,
    logs::timeline,
    record::Measurement,
    timing::{Clock, StepSample, Steps, WallClock, Work},
};
use burnmark_ops::profile;
use std::{collections::BTreeMap, time::Duration};

/// A host batch, and what making it cost.
pub struct Delivery<B> {
    pub batch: B,
    /// The size of the files behind it.
    pub bytes: u64,
    /// The time of each stage, summed over the threads that shared it.
    pub stages: Vec<(&'static str, Duration)>,
}

impl Run<'_> {
    /// Times `next` and `upload` within `--steps` and `--seconds`. The measurement's phases are the
    /// deliveries' stages and the upload. Returns it, and the last upload for the check.
    pub fn measure_feed<B, O: Output>(
        &mut self,
        name: &str,
        unit: &str,
        work: Work,
        next: impl FnMut() -> Result<Delivery<B>>,
        upload: impl FnMut(B) -> O,
    ) -> Result<(Measurement, O)> {
        if self.flags.pipelined {
            return Err(Error::usage(
                "a loader always runs ahead; leave out --pipelined",
            ));
        }
        let mut feed = Feed {
            clock: self.recorder.clock,
            work,
            next,
            upload,
            last: None,
            pending: (0, Vec::new()),
            bytes: 0,
            stages: BTreeMap::new(),
        };
        let (mut measurement, steps) = self.measure_steps(name, unit, &mut feed)?;
        let bytes_per_s = feed.bytes as f64 / measurement.timed_s;
        measurement.rates.insert("bytes".into(), bytes_per_s);
        let mean_ms = |time: Duration| time.as_secs_f64() * 1e3 / steps as f64;
        let stages = feed.stages.into_iter();
        measurement.phases_ms = Some(
            stages
                .map(|(stage, time)| (stage.into(), mean_ms(time)))
                .collect(),
        );
        self.recorder.record.measurements.push(measurement.clone());
        let last = feed.last.ok_or_else(|| Error::internal("no step ran"))?;
        Ok((measurement, last))
    }
}

struct Feed<O, N, U> {
    clock: WallClock,
    work: Work,
    next: N,
    upload: U,
    last: Option<O>,
    /// The bytes and stages of the step that is not yet known to be warm.
    pending: (u64, Vec<(&'static str, Duration)>),
    bytes: u64,
    stages: BTreeMap<&'static str, Duration>,
}

impl<B, O: Output, N: FnMut() -> Result<Delivery<B>>, U: FnMut(B) -> O> Steps for Feed<O, N, U> {
    type Input = ();

    fn next_input(&mut self) -> Result<Option<((), Work)>> {
        Ok(Some(((), self.work.clone())))
    }

    fn launch(&mut self, (): ()) -> Result<()> {
        let asked = self.clock.now();
        // Freed on the clock, since the workers would run ahead unseen during any work off it.
        self.last = None;
        let mut delivery = (self.next)()?;
        let delivered = self.clock.now();
        profile::end_phase("batch wait");
        self.last.insert((self.upload)(delivery.batch)).wait()?;
        let uploaded = self.clock.now();
        profile::end_phase("upload");
        timeline::phase("batch wait", asked, delivered);
        timeline::phase("upload", delivered, uploaded);
        delivery.stages.push(("upload", uploaded - delivered));
        self.pending = (delivery.bytes, delivery.stages);
        Ok(())
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        Ok(None)
    }

    fn report(&mut self, sample: &StepSample) -> Result<()> {
        let (bytes, stages) = std::mem::take(&mut self.pending);
        if !sample.cold {
            self.bytes += bytes;
            for (stage, time) in stages {
                *self.stages.entry(stage).or_default() += time;
            }
        }
        Ok(())
    }
}
