//! `--list-devices`.

use super::{
    opened::{Backend, Opened},
    peaks::Peaks,
};
use burnmark_core::Error;
use serde::Serialize;

#[derive(Default, Serialize)]
struct Listing {
    devices: Vec<Present>,
    missing: Vec<Missing>,
}

#[derive(Serialize)]
struct Present {
    backend: &'static str,
    index: usize,
    name: String,
    software: bool,
    precisions: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peaks: Option<Peaks>,
}

#[derive(Serialize)]
struct Missing {
    backend: &'static str,
    reason: String,
}

pub(crate) fn listing(json: bool, with_peaks: bool) -> String {
    let mut listing = Listing::default();
    for backend in [Backend::Cpu, Backend::Wgpu, Backend::Cuda] {
        let open_each = |count| {
            (0..count).try_for_each(|index| {
                let opened = Opened::new(backend, index)?;
                listing.devices.push(Present {
                    backend: backend.name(),
                    index,
                    precisions: opened.precisions(),
                    peaks: with_peaks.then(|| opened.peaks()),
                    name: opened.description.name,
                    software: opened.description.software,
                });
                Ok(())
            })
        };
        if let Err(Error { message, .. }) = backend.count().and_then(open_each) {
            listing.missing.push(Missing {
                backend: backend.name(),
                reason: message,
            });
        }
    }
    if json {
        return serde_json::to_string_pretty(&listing).expect("its keys are all strings") + "\n";
    }
    let present = listing.devices.iter().map(|device| {
        let label = if device.software {
            " (software adapter, not a GPU)"
        } else {
            ""
        };
        let precisions = device.precisions.join(", ");
        let peaks = device
            .peaks
            .as_ref()
            .map(Peaks::in_words)
            .unwrap_or_default();
        format!(
            "{:<5}{}  {}{label}: {precisions}\n{peaks}",
            device.backend, device.index, device.name
        )
    });
    let missing = listing
        .missing
        .iter()
        .map(|it| format!("{:<5}-  {}\n", it.backend, it.reason));
    present.chain(missing).collect()
}
