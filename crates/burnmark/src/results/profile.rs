//! Where a step's time goes, and what it asks of a GPU, across a cell's runs.

use super::Series;
use crate::statistics::median;
use burnmark_core::record::{Counts, KernelTime, OperatorTime};

impl Series<'_> {
    /// Each operator's median over the profiled runs, the slowest first.
    pub fn operators(&self) -> Vec<OperatorTime> {
        let all = self.records().flat_map(|record| &record.operator_profile);
        let own = all.filter(|row| row.measurement == self.name());
        let groups = crate::group_by(own, |row| (&row.name, &row.phase));
        let mut operators = Vec::from_iter(groups.into_iter().map(|(_, runs)| OperatorTime {
            ms: median(runs.iter().map(|row| row.ms)).unwrap_or_default(),
            kernels: kernels(&runs),
            ..runs[0].clone()
        }));
        operators.sort_by(|a, b| b.ms.total_cmp(&a.ms));
        operators
    }

    pub fn count(&self, read: fn(&Counts) -> Option<u64>) -> Option<f64> {
        self.median(|measurement| Some(read(measurement.counts.as_ref()?)? as f64))
    }
}

fn kernels(runs: &[&OperatorTime]) -> Vec<KernelTime> {
    let groups = crate::group_by(runs.iter().flat_map(|row| &row.kernels), |it| &it.name);
    let mut kernels = Vec::from_iter(groups.into_iter().map(|(_, runs)| KernelTime {
        ms: median(runs.iter().filter_map(|kernel| kernel.ms)),
        ..runs[0].clone()
    }));
    kernels.sort_by(|a, b| b.ms.unwrap_or(0.0).total_cmp(&a.ms.unwrap_or(0.0)));
    kernels
}
