//! The listeners that the flags and the device add to a run: logs, trace, profiler and sensors.

use super::Ledger;
use crate::{Backend, command_line::CommonFlags, devices::Opened, ranks::ranks};
use burnmark_core::{
    Result,
    logs::{TraceOptions, create_trace},
    nvidia::{Card, Profiler, Sensors},
};
use std::{collections::BTreeSet, path::Path};

pub(super) fn attach(ledger: &mut Ledger, flags: &CommonFlags, opened: &Opened) -> Result<()> {
    if flags.export.is_some() {
        return Ok(());
    }
    let system_libraries = Path::new("");
    let cuda_ordinal = (opened.backend == Backend::Cuda).then_some(opened.index);
    // First, so that a step's range ends before the other listeners write.
    if let Some(steps) = flags.profile_steps {
        let profiler = Profiler::load(system_libraries, steps, cuda_ordinal);
        ledger.listeners.insert(0, Box::new(profiler));
    }
    if opened.backend != Backend::Cpu && !opened.description.software {
        let card = cuda_ordinal.map_or(Card::Named(&opened.description.name), Card::CudaOrdinal);
        if let Some(sensors) = Sensors::load(system_libraries, card) {
            ledger.listeners.push(Box::new(sensors));
        }
    }
    for format in BTreeSet::from_iter(&flags.log) {
        ledger.listeners.push(format.create(&ledger.folder)?);
    }
    if flags.is_traced() {
        let device = opened.device.clone();
        let options = TraceOptions {
            clock: ledger.clock,
            rank: ranks().are_several().then_some(ranks().index),
            by_layer: flags.trace_layers,
            steps: flags.profile_steps,
            device_bytes: Box::new(move || Some(device.memory_pool_usage()?.bytes_in_use)),
        };
        ledger
            .listeners
            .push(create_trace(&ledger.folder, options)?);
    }
    Ok(())
}
