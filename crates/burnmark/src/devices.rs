//! `burnmark devices`: this machine's devices and their measured limits.

use crate::{
    programs::{ListedDevice, Programs},
    suite::Suite,
    table::{Table, one_line},
    units,
};
use burnmark_core::Result;
use std::collections::BTreeMap;

pub fn main() -> Result<()> {
    crate::tell("measuring each device; a GPU takes some seconds the first time");
    let (programs, quick) = (Programs::beside_this_one()?, Suite::general()?);
    // Other programs may share the folder, so only those that a suite names are asked.
    let built = quick.workloads().find(|name| programs.path(name).is_ok());
    let workload = built.or(quick.workloads().next()).unwrap_or_default();
    let list = programs.devices_with_peaks(workload)?;
    let mut table = Table::new([
        "Backend",
        ">Device",
        "Name",
        "Precisions",
        "Arithmetic",
        "Matrix units",
        ">Memory",
        ">Launch",
    ]);
    list.devices
        .iter()
        .for_each(|device| table.push(row(device)));
    let missing = list.missing.iter().map(|it| {
        format!(
            "\n{}\n",
            one_line(&format!("No {}: {}", it.backend, it.reason))
        )
    });
    crate::print(&(table.without_empty_columns().plain() + &missing.collect::<String>()))
}

fn row(device: &ListedDevice) -> [String; 8] {
    let by_precision = |rates: &BTreeMap<String, f64>| {
        let known = device
            .precisions
            .iter()
            .filter_map(|name| Some((name, rates.get(name)?)));
        let each = known.map(|(name, &rate)| format!("{} {name}", units::rate(rate, "flop")));
        each.collect::<Vec<_>>().join(", ")
    };
    let (peaks, label) = (
        &device.peaks,
        if device.software {
            ", a software adapter"
        } else {
            ""
        },
    );
    [
        device.backend.clone(),
        device.index.to_string(),
        format!("{}{label}", device.name),
        device.precisions.join(", "),
        by_precision(&peaks.flops_per_s),
        by_precision(&peaks.matrix_flops_per_s),
        peaks
            .bytes_per_s
            .map(|rate| units::rate(rate, "bytes"))
            .unwrap_or_default(),
        peaks
            .launch_s
            .map(|time| format!("{} µs", units::figure(time * 1e6)))
            .unwrap_or_default(),
    ]
}
