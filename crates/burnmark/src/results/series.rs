//! One measurement of a cell, across its runs.

use super::Cell;
use crate::{
    statistics::{extent, median},
    units,
};
use burnmark_core::record::{Latency, Measurement, Record};

/// Something that a run may have measured.
pub type Figure = fn(&Record, &Measurement) -> Option<f64>;

#[derive(Clone, Debug)]
pub struct Series<'a> {
    pub cell: &'a Cell,
    /// Never empty, and each has a throughput.
    samples: Vec<(&'a Record, &'a Measurement)>,
}

impl Cell {
    /// What the cell is scored on. Checkpoints, and evaluation between epochs, are by-products.
    pub fn series(&self) -> Vec<Series<'_>> {
        let records = self.runs.iter().map(|run| &run.record);
        let samples = records.flat_map(|record| {
            let trains = record.measurements.iter().any(|m| m.name == "train");
            let by_product = move |name: &str| name == "checkpoint" || (trains && name == "eval");
            let scored = record.measurements.iter();
            let scored = scored.filter(move |m| m.throughput.is_some() && !by_product(&m.name));
            scored.map(move |measurement| (record, measurement))
        });
        let groups = crate::group_by(samples, |(_, measurement)| &measurement.name);
        let series = |(_, samples)| Series {
            cell: self,
            samples,
        };
        groups.into_iter().map(series).collect()
    }

    /// In seconds, where most of its runs reached their target.
    pub fn time_to_target(&self) -> Option<f64> {
        let time =
            |record: &Record| Some(record.target.as_ref()?.reached_s.unwrap_or(f64::INFINITY));
        self.median(time).filter(|time| time.is_finite())
    }

    /// The median over its runs of a figure that they may lack.
    pub fn median(&self, figure: impl Fn(&Record) -> Option<f64>) -> Option<f64> {
        median(self.runs.iter().filter_map(|run| figure(&run.record)))
    }
}

impl<'a> Series<'a> {
    pub fn name(&self) -> &'a str {
        &self.samples[0].1.name
    }

    pub fn unit(&self) -> &'a str {
        &self.samples[0].1.unit
    }

    pub fn records(&self) -> impl Iterator<Item = &'a Record> {
        self.samples.iter().map(|sample| sample.0)
    }

    /// One for each process.
    pub fn throughputs(&self) -> Vec<f64> {
        self.samples.iter().filter_map(|s| s.1.throughput).collect()
    }

    /// The median over its runs.
    pub fn throughput(&self) -> f64 {
        self.median(|m| m.throughput).unwrap_or_default()
    }

    pub fn median(&self, figure: impl Fn(&Measurement) -> Option<f64>) -> Option<f64> {
        median(self.samples.iter().filter_map(|sample| figure(sample.1)))
    }

    /// Half the distance from its slowest run to its fastest, as a share of the median.
    pub fn spread(&self) -> Option<f64> {
        let (low, high) = extent(self.throughputs())?;
        (self.samples.len() > 1).then(|| (high - low) / 2.0 / self.throughput())
    }

    /// The median of each percentile, with the extremes of all runs and the count of the shortest.
    pub fn latency(&self) -> Option<Latency> {
        let all = (self.samples.iter()).filter_map(|sample| sample.1.latency_ms.as_ref());
        let typical = |figure: fn(&Latency) -> f64| median(all.clone().map(figure));
        let (min, max) = extent(all.clone().flat_map(|latency| [latency.min, latency.max]))?;
        Some(Latency {
            count: all.clone().map(|latency| latency.count).min()?,
            min,
            p10: typical(|latency| latency.p10)?,
            p50: typical(|latency| latency.p50)?,
            p90: typical(|latency| latency.p90)?,
            p95: typical(|latency| latency.p95)?,
            p99: typical(|latency| latency.p99)?,
            max,
            mean: typical(|latency| latency.mean)?,
        })
    }

    /// `12.3 ms`, with a `*` where it rests on too few samples.
    pub fn p99(&self) -> Option<String> {
        let latency = self.latency()?;
        let mark = latency.doubtful_percentile().map_or("", |_| "*");
        Some(units::milliseconds(latency.p99) + mark)
    }

    /// The median time of each phase, in the order of a step. Any that are not declared follow.
    pub fn phases_ms(&self) -> Vec<(&'a str, f64)> {
        let all = self.samples.iter().filter_map(|s| s.1.phases_ms.as_ref());
        let by_name = crate::group_by(all.flatten(), |phase| phase.0.as_str());
        let typical = |(name, times): (_, Vec<(_, &f64)>)| {
            Some((name, median(times.into_iter().map(|phase| *phase.1))?))
        };
        let mut phases: Vec<(&str, f64)> = by_name.into_iter().filter_map(typical).collect();
        phases.sort_by_key(|phase| {
            self.cell
                .about()
                .step_phases()
                .take_while(|&known| known != phase.0)
                .count()
        });
        phases
    }

    /// This one's figure over `base`'s, for each pair of runs from one round of one suite.
    pub fn paired(&self, base: &Series, figure: Figure) -> Vec<f64> {
        let round = |record: &Record| record.suite.as_ref().map(|s| (s.id.clone(), s.round));
        let ratio = |&(record, measurement): &(&Record, &Measurement)| {
            let own = Some(round(record)?);
            let partner = base.samples.iter().find(|other| round(other.0) == own)?;
            Some(figure(record, measurement)? / figure(partner.0, partner.1)?)
        };
        self.samples.iter().filter_map(ratio).collect()
    }

    /// The same for throughput.
    pub fn paired_ratios(&self, base: &Series) -> Vec<f64> {
        self.paired(base, |_, measurement| measurement.throughput)
    }

    /// The median ratio of such pairs, or else the ratio of the medians.
    pub fn ratio_to(&self, base: &Series) -> f64 {
        median(self.paired_ratios(base)).unwrap_or(self.throughput() / base.throughput())
    }
}
