//! "Time this loader": a step is the wait for a batch and its upload.

use crate::{Output, Run};
use burnmark_core::{
    Error, Result,
    events::Event,
    logs::timeline,
    record::Measurement,
    timing::{Clock, StepSample, Steps, WallClock, Work},
};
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
        self.ledger.announce(|record| Event::Prepared(record))?;
        let mut meter = self.meter(name, unit);
        let mut feed = Feed {
            clock: self.ledger.clock,
            work,
            next,
            upload,
            last: None,
            pending: (0, Vec::new()),
            bytes: 0,
            stages: BTreeMap::new(),
        };
        self.time_within_bounds(&mut meter, &mut feed)?;
        let mut measurement = meter.measurement();
        let bytes_per_s = feed.bytes as f64 / measurement.timed_s;
        measurement.rates.insert("bytes".into(), bytes_per_s);
        let mean_ms = |time: Duration| time.as_secs_f64() * 1e3 / meter.steps() as f64;
        let stages = feed.stages.into_iter();
        measurement.phases_ms = Some(
            stages
                .map(|(stage, time)| (stage.into(), mean_ms(time)))
                .collect(),
        );
        self.ledger.record.measurements.push(measurement.clone());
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
        self.last.insert((self.upload)(delivery.batch)).wait()?;
        let uploaded = self.clock.now();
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
