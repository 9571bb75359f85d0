//! Watches a model's activations in f32, to find the ranges that their bytes are to cover.

use super::{FEWEST_OUTPUTS, Side};
use crate::{Ops, host::Values, packing::Names};
use burn::module::Module;
use burnmark_core::Result;
use burnmark_cpu::int8::{Extremes, Histogram, Method, Quantizer, Scale};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// By layer and side: `layers.0.query input`.
pub type Ranges = BTreeMap<String, Range>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub low: f32,
    pub high: f32,
    /// What each channel is divided by first.
    pub divisors: Vec<f32>,
}

impl Range {
    pub(super) fn quantizer(&self) -> Quantizer {
        Quantizer::new(Scale::covering([self.low, self.high]), &self.divisors)
    }
}

pub(crate) struct Observer {
    names: Names,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Each with whether it is smoothed.
    extremes: BTreeMap<String, (Extremes, bool)>,
    /// Empty in the first pass.
    histograms: BTreeMap<String, Histogram>,
}

impl Observer {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an observer of activations")
    }
}

impl Ops {
    /// Calls `passes` twice. It must run `model` on the same samples each time.
    #[doc(hidden)]
    pub fn calibrate(
        &self,
        model: &impl Module,
        method: Method,
        mut passes: impl FnMut(&Ops) -> Result<()>,
    ) -> Result<Ranges> {
        let observer = Arc::new(Observer {
            names: Names::of(model),
            seen: Mutex::default(),
        });
        let mut ops = self.with_own_record();
        ops.observer = Some(observer.clone());
        passes(&ops)?;
        let extremes = std::mem::take(&mut observer.seen().extremes).into_iter();
        let empty = extremes.map(|(site, (extremes, smooths))| (site, extremes.histogram(smooths)));
        observer.seen().histograms = empty.collect();
        passes(&ops)?;
        let range = |(site, histogram): (String, Histogram)| {
            let ([low, high], divisors) = (histogram.range(method), histogram.divisors);
            (
                site,
                Range {
                    low,
                    high,
                    divisors,
                },
            )
        };
        let histograms = std::mem::take(&mut observer.seen().histograms);
        Ok(histograms.into_iter().map(range).collect())
    }

    /// While calibrating, takes in what a layer reads or writes.
    pub(crate) fn observe(&self, weight: &Values, side: Side, values: &[f32]) {
        let Some(observer) = &self.observer else {
            return;
        };
        let (shape, mut seen) = (weight.shape(), observer.seen());
        let is_dense = shape.len() == 2;
        let name = observer.names.get(weight);
        let Some(name) = name.filter(|_| !is_dense || shape[0] >= FEWEST_OUTPUTS) else {
            return;
        };
        let (site, channels) = (side.of(name), shape[usize::from(side == Side::Input)]);
        match seen.histograms.get_mut(&site) {
            Some(histogram) => histogram.add(values),
            None => {
                let new = (Extremes::default(), is_dense);
                seen.extremes
                    .entry(site)
                    .or_insert(new)
                    .0
                    .add(values, channels);
            }
        }
    }
}
