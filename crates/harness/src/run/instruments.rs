//! The listeners that the flags and the device add to a run: logs, trace, profiler and sensors.

use crate::{
    command_line::CommonFlags,
    devices::{Backend, Opened},
    ranks::Ranks,
    recorder::Recorder,
};
use burnmark_core::{
    Result,
    logs::{TraceOptions, create_trace},
    nvidia::{Card, Profiler, Sensors},
};
use std::{collections::BTreeSet, path::Path};

pub(super) fn attach(
    recorder: &mut Recorder,
    flags: &CommonFlags,
    opened: &Opened,
    ranks: &Ranks,
) -> Result<()> {
    if !flags.leaves_record() {
        return Ok(());
    }
    let system_libraries = Path::new("");
    let cuda_ordinal = (opened.backend == Backend::Cuda).then_some(opened.index);
    // First, so that a step's range ends before the other listeners write.
    if let Some(steps) = flags.profile_steps {
        let profiler = Profiler::load(system_libraries, steps, cuda_ordinal);
        recorder.listeners.insert(0, Box::new(profiler));
    }
    if opened.backend != Backend::Cpu && !opened.description.software {
        let card = cuda_ordinal.map_or(Card::Named(&opened.description.name), Card::CudaOrdinal);
        if let Some(sensors) = Sensors::load(system_libraries, card) {
            recorder.listeners.push(Box::new(sensors));
        }
    }
    for format in BTreeSet::from_iter(&flags.log) {
        recorder.listeners.push(format.create(&recorder.folder)?);
    }
    if flags.is_traced() {
        let device = opened.device.clone();
        let options = TraceOptions {
            clock: recorder.clock,
            rank: ranks.are_several().then_some(ranks.index),
            by_layer: flags.trace_layers,
            steps: flags.profile_steps,
            device_bytes: Box::new(move || Some(device.memory_pool_usage()?.bytes_in_use)),
        };
        recorder
            .listeners
            .push(create_trace(&recorder.folder, options)?);
    }
    Ok(())
}
