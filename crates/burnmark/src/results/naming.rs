//! Short names for cells: the flags that people expect to see, and any that tell two cells apart.

use super::Cell;
use crate::{
    flags::{self, BACKEND, BATCH_SIZE, IMPLEMENTATION, MODE, PRECISION, Role, WORKLOAD},
    twins,
};
use burnmark_core::{About, record::Target, units};
use std::collections::BTreeSet;

/// The flags that are shown whenever they have a value, in order.
fn notable(about: &About) -> Vec<&str> {
    let labels = about.labels.iter().map(|label| label.setting.as_str());
    let own_speed = about.speed_settings.iter().map(String::as_str);
    let all = labels.chain([BATCH_SIZE, PRECISION]).chain(own_speed);
    let all = all
        .chain([flags::RANKS, "accumulate", "pipelined"])
        .chain([flags::LATENCY_BOUND, flags::RATE, flags::MAX_WAIT])
        .chain(flags::TRACING);
    crate::group_by(all, |flag| *flag)
        .into_iter()
        .map(|group| group.0)
        .collect()
}

/// The flags whose values are not the same in all of `cells`.
pub fn varying<'a>(cells: impl IntoIterator<Item = &'a Cell>) -> BTreeSet<&'a str> {
    let cells: Vec<_> = cells.into_iter().collect();
    let stated = cells.iter().flat_map(|cell| cell.identity.keys());
    let mut flags: BTreeSet<&str> = stated.map(String::as_str).collect();
    flags.retain(|flag| {
        cells
            .iter()
            .any(|cell| cell.value(flag) != cells[0].value(flag))
    });
    flags
}

/// The cell's notable and varying flags of one role: `base, length 128`, or `batch 8, f16`.
pub fn describe(cell: &Cell, role: Role, varying: &BTreeSet<&str>) -> String {
    let (about, notable) = (cell.about(), notable(cell.about()));
    // These appear in a title, or as a measurement's name.
    let elsewhere = |flag: &str| match flag {
        WORKLOAD | MODE | "data" => true,
        _ if about.case_settings.iter().any(|name| name == flag) => cell.is_ok(),
        _ => notable.contains(&flag),
    };
    let further = varying.iter().copied().filter(|flag| !elsewhere(flag));
    let shown = notable.iter().copied().chain(further).filter(|flag| {
        let own = cell.role(flag);
        own == role || (own == Role::Incidental && role == Role::Setting)
    });
    let phrases = shown.filter_map(|flag| Some(phrase(about, flag, &cell.value(flag)?)));
    phrases.collect::<Vec<_>>().join(", ")
}

fn phrase(about: &About, flag: &str, value: &str) -> String {
    if let Some(label) = about.labels.iter().find(|label| label.setting == flag) {
        return label.phrase.replace("{}", value);
    }
    match flag {
        PRECISION | flags::VARIANT | flags::DEVICE_NAME => value.to_owned(),
        flags::LATENCY_BOUND => value.replace('=', " within "),
        BATCH_SIZE => format!("batch {value}"),
        _ if value == "true" => flags::spelled(flag),
        _ => format!("{} {value}", flags::spelled(flag)),
    }
}

fn with_details(cell: &Cell, name: &str, details: &[&str]) -> String {
    let phrases = (details.iter())
        .filter_map(|flag| Some(phrase(cell.about(), flag, cell.identity.get(*flag)?)));
    joined(std::iter::once(name.to_owned()).chain(phrases), " ")
}

/// The backend, and which of its devices where that matters.
pub fn backend(cell: &Cell) -> String {
    with_details(cell, cell.backend(), &[flags::DEVICE, flags::DEVICE_NAME])
}

const CODE: [&str; 4] = [flags::VARIANT, flags::BUILD, flags::COMMIT, flags::BURN];

/// The implementation, with its variant and build.
pub fn implementation(cell: &Cell) -> String {
    with_details(cell, cell.implementation(), &CODE)
}

/// The same, with only those details that are among `varying`.
pub fn implementation_among(cell: &Cell, varying: &BTreeSet<&str>) -> String {
    let details = Vec::from_iter(CODE.into_iter().filter(|flag| varying.contains(flag)));
    with_details(cell, cell.implementation(), &details)
}

pub fn contender(cell: &Cell) -> String {
    format!("{} {}", backend(cell), implementation(cell))
}

/// The workload and what was timed: `ncf train`, `matmul 2048x2048x2048`.
pub fn title(cell: &Cell, measurement: Option<&str>) -> String {
    let mode = cell.value(MODE);
    let timed = match (mode.as_deref(), measurement) {
        (mode @ Some("fit"), _) | (mode, None) => mode,
        (_, Some(name)) => Some(name).filter(|name| *name != cell.workload()),
    };
    joined(
        [cell.workload(), timed.unwrap_or_default()].map(str::to_owned),
        " ",
    )
}

/// `synthetic data`, or the data set's name.
pub fn data(cell: &Cell) -> String {
    let source = cell.record().data.as_ref().map(|data| data.source.clone());
    match source.or_else(|| cell.value("data")) {
        _ if cell.is_synthetic() => "synthetic data".into(),
        name => name.unwrap_or_default(),
    }
}

/// `12.3 s to hr 0.62`, or `missed hr 0.62`.
pub fn reached(target: &Target, seconds: Option<f64>) -> String {
    let time = seconds.map_or("missed".into(), |it| units::milliseconds(1e3 * it) + " to");
    format!("{time} {} {}", target.metric, target.value)
}

/// Joins the parts that are not empty.
pub fn joined(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    parts.join(separator)
}

/// `name (mark, mark)`, or the name alone.
pub fn marked(name: String, marks: &[&str]) -> String {
    match marks {
        [] => name,
        _ => format!("{name} ({})", marks.join(", ")),
    }
}

/// A value's place in a table: the usual order of well-known names, then numbers by size.
pub fn rank(value: &str) -> (usize, u64, String) {
    let twins = twins::LIBRARIES.map(|library| library.implementation);
    let usual = (flags::BACKENDS.into_iter().chain(flags::BURNS).chain(twins)).chain([
        "train",
        "infer",
        "serve",
        "fit",
        "eval",
        "f16",
        "bf16",
        flags::INT8,
    ]);
    let usual = usual.take_while(|&known| known != value).count();
    let digits = value.split(|c: char| !c.is_ascii_digit()).next();
    let number = digits.and_then(|digits| digits.parse().ok());
    (usual, number.unwrap_or(u64::MAX), value.to_owned())
}

/// Sorts cells by workload, task, setting, backend and implementation.
pub fn order(cell: &Cell) -> impl Ord + use<> {
    let part = |role: Role| -> Vec<_> {
        let flags = cell.identity.iter();
        let of_role = flags.filter(|(flag, _)| cell.role(flag) == role && *flag != MODE);
        of_role
            .map(|(flag, value)| (flag.clone(), rank(value)))
            .collect()
    };
    let ranked = |flag: &str| cell.value(flag).map(|value| rank(&value));
    (
        cell.origin.get(flags::MACHINE).cloned(),
        cell.workload().to_owned(),
        ["model", MODE].map(ranked),
        part(Role::Task),
        ranked(PRECISION),
        [part(Role::Setting), part(Role::Incidental)],
        [BACKEND, IMPLEMENTATION].map(ranked),
        part(Role::Contender),
    )
}
