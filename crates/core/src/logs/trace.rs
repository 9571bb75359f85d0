//! `trace.json`: Chrome's trace events, which <https://ui.perfetto.dev> shows.

use super::{
    Encoder, Log, Moment, StepRange, Window,
    timeline::{self, Boundary, Notes, Span},
};
use crate::{
    Result,
    events::{Event, Listener},
    record::{Record, Warning},
    timing::{StepSample, WallClock},
};
use serde_json::{Value, json};
use std::{
    fs::File,
    io::{self, Seek, SeekFrom, Write},
    path::Path,
    time::Duration,
};

/// About 100 MB, which a browser still opens.
const MAX_ENTRIES: u64 = 1_000_000;
pub const TRACE_FILE: &str = "trace.json";
const OPENING: &str = "{\"traceEvents\":[\n";
const CLOSING: &str = "\n]}\n";
const STEPS_TRACK: &str = "steps";

pub struct TraceOptions {
    pub clock: WallClock,
    /// `None` for a process that runs alone.
    pub rank: Option<usize>,
    pub by_layer: bool,
    /// `None` traces every step.
    pub steps: Option<StepRange>,
    pub device_bytes: Box<dyn Fn() -> Option<u64>>,
}

/// Starts the trace in a run's folder, and with it the timeline.
pub fn create_trace(folder: &Path, options: TraceOptions) -> Result<Box<dyn Listener>> {
    timeline::start(options.clock, options.by_layer);
    let trace = Trace {
        window: options.steps.map(Window::new),
        device_bytes: options.device_bytes,
        rank: options.rank,
        tracks: Vec::new(),
        entries: 0,
        is_cut_short: false,
    };
    Ok(Box::new(Log::create(folder.join(TRACE_FILE), trace)?))
}

/// Adds the events of another rank's finished trace to the finished one at `path`.
pub fn append_trace(path: &Path, other: &[u8]) -> io::Result<()> {
    let events = other
        .strip_prefix(OPENING.as_bytes())
        .ok_or(io::ErrorKind::InvalidData)?;
    let mut file = File::options().write(true).open(path)?;
    file.seek(SeekFrom::End(-(CLOSING.len() as i64)))?;
    file.write_all(b",\n")?;
    file.write_all(events)
}

struct Trace {
    window: Option<Window>,
    rank: Option<usize>,
    device_bytes: Box<dyn Fn() -> Option<u64>>,
    tracks: Vec<String>,
    entries: u64,
    is_cut_short: bool,
}

impl Drop for Trace {
    fn drop(&mut self) {
        timeline::stop();
    }
}

impl Encoder for Trace {
    fn encode(&mut self, _: Moment, event: Event<'_>, out: &mut dyn Write) -> io::Result<()> {
        let in_view = self.window.as_ref().is_none_or(Window::is_open);
        if let Some(window) = &mut self.window {
            window.follow(event);
        }
        match event {
            Event::Started(record) => {
                let args = json!({ "name": self.rank.map_or_else(|| title(record), |rank| format!("rank {rank}: {}", title(record))) });
                let entry =
                    json!({"name": "process_name", "ph": "M", "pid": self.pid(), "args": args});
                write!(out, "{OPENING}{entry}")
            }
            Event::Step {
                measurement,
                sample,
                ..
            } if in_view && self.entries < MAX_ENTRIES => self.step(out, measurement, sample),
            Event::Step { .. } => {
                self.is_cut_short |= in_view;
                timeline::take();
                Ok(())
            }
            Event::Finished(_) => write!(out, "{CLOSING}"),
            _ => Ok(()),
        }
    }

    fn amend(&mut self, record: &mut Record) {
        record.warnings.extend(self.is_cut_short.then(|| {
            Warning::new(
                format!("trace.json stops after {MAX_ENTRIES} events"),
                "choose its steps with --profile-steps",
            )
        }));
    }
}

impl Trace {
    fn pid(&self) -> usize {
        self.rank.unwrap_or(0) + 1
    }

    fn step(&mut self, out: &mut dyn Write, name: &str, sample: &StepSample) -> io::Result<()> {
        timeline::memory(&self.device_bytes);
        let mut notes = timeline::take();
        let (start, end) = (sample.started, sample.started + sample.time);
        let asked = start.saturating_sub(sample.wait);
        let span = |name: &str, start, end| Span {
            name: name.into(),
            start,
            end,
        };
        // Passes that are no step, such as a check's, leave notes too.
        notes.phases.retain(|phase| phase.start >= start);
        notes.memory.retain(|memory| memory.at >= start);
        if let Some(last) = notes.phases.last() {
            notes.phases.push(span("read back", last.end, end));
        }

        self.span(
            out,
            STEPS_TRACK,
            "data",
            &span("data wait", asked, start),
            None,
        )?;
        let args = json!({"step": sample.number, "loss": sample.loss, "cold": sample.cold});
        self.span(
            out,
            STEPS_TRACK,
            "step",
            &span(name, start, end),
            Some(args),
        )?;
        for phase in &notes.phases {
            self.span(out, STEPS_TRACK, "phase", phase, None)?;
            for layer in layers(phase, &notes) {
                self.span(out, STEPS_TRACK, "layer", &layer, None)?;
            }
        }
        for (track, work) in &notes.background {
            if self.window.is_none() || work.end >= asked {
                self.span(out, track, "loader", work, None)?;
            }
        }
        for memory in &notes.memory {
            for (name, bytes) in [
                ("host memory", memory.host_bytes),
                ("device memory", memory.device_bytes),
            ] {
                if let Some(bytes) = bytes {
                    let (ts, args) = (microseconds(memory.at), json!({ "bytes": bytes }));
                    self.write(
                        out,
                        json!({"name": name, "ph": "C", "ts": ts, "args": args}),
                    )?;
                }
            }
        }
        Ok(())
    }

    fn span(
        &mut self,
        out: &mut dyn Write,
        track: &str,
        category: &str,
        span: &Span,
        args: Option<Value>,
    ) -> io::Result<()> {
        let known = self.tracks.iter().position(|name| name == track);
        let tid = known.unwrap_or(self.tracks.len()) + 1;
        if known.is_none() {
            self.tracks.push(track.into());
            let args = json!({ "name": track });
            self.write(
                out,
                json!({"name": "thread_name", "ph": "M", "tid": tid, "args": args}),
            )?;
        }
        let (ts, dur) = (
            microseconds(span.start),
            microseconds(span.end.saturating_sub(span.start)),
        );
        let mut entry = json!({"name": span.name, "cat": category, "ph": "X", "ts": ts, "dur": dur, "tid": tid});
        if let Some(args) = args {
            entry["args"] = args;
        }
        self.write(out, entry)
    }

    fn write(&mut self, out: &mut dyn Write, mut entry: Value) -> io::Result<()> {
        self.entries += 1;
        entry["pid"] = self.pid().into();
        write!(out, ",\n{entry}")
    }
}

/// Forward, a layer runs from the boundary before its own; backward, up to the one after.
fn layers(phase: &Span, notes: &Notes) -> Vec<Span> {
    let inside = |(at, ..): &&(Duration, _, _)| (phase.start..phase.end).contains(at);
    let boundaries: Vec<_> = notes.boundaries.iter().filter(inside).collect();
    let time = |index: Option<usize>| Some(boundaries.get(index?)?.0);
    let layer = |(index, (at, boundary, name)): (usize, &&(Duration, Boundary, String))| {
        let (start, end) = match boundary {
            Boundary::ForwardEnded => (time(index.checked_sub(1)).unwrap_or(phase.start), *at),
            Boundary::BackwardBegan => (*at, time(Some(index + 1)).unwrap_or(phase.end)),
        };
        let name = name.clone();
        Span { name, start, end }
    };
    boundaries.iter().enumerate().map(layer).collect()
}

fn title(record: &Record) -> String {
    let device = record.device.clone().unwrap_or_default();
    let software = if device.software {
        ", a software adapter"
    } else {
        ""
    };
    format!(
        "{} on {} ({}{software})",
        record.workload, device.backend, device.name
    )
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}
