//! Telling machines apart, from records that hold no host name.

use super::naming;
use crate::units;
use burnmark_core::record::Record;

/// What no process can change. Memory is rounded, since its total moves a little between boots.
fn fixed_parts(record: &Record) -> [Option<String>; 3] {
    let environment = &record.environment;
    let gibibytes = |bytes: u64| format!("{:.0} GiB", bytes as f64 / f64::from(1 << 30));
    [
        environment.cpu.clone(),
        environment.memory_bytes.map(gibibytes),
        environment.os.clone(),
    ]
}

/// `AMD EPYC, 2 cores, 24 GiB, Linux`. Runs with one description count as from one machine.
pub fn describe<'a>(record: &'a Record, all: impl Iterator<Item = &'a Record>) -> Option<String> {
    // A rank may be bound to some of the cores, and a single process then knows their number better.
    let single = (record.ranks > 1).then(|| {
        let mut singles = all.filter(|other| other.ranks <= 1);
        singles.find(|other| fixed_parts(other) == fixed_parts(record))
    });
    let cores = single.flatten().unwrap_or(record).environment.cores;
    let cores = cores.map(|cores| units::counted(cores as usize, "core"));
    let [cpu, memory, os] = fixed_parts(record);
    let parts = [cpu, cores, memory, os].into_iter().flatten();
    Some(naming::joined(parts, ", ")).filter(|text| !text.is_empty())
}
