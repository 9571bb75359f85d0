//! What a reader should know about a pair besides its ratio.

use super::answers::{self, Answers};
use crate::{
    flags::{self, Role},
    results::{Cell, Series},
    statistics::{Estimate, Verdict},
    units,
};
use std::collections::{BTreeMap, BTreeSet};

/// Something that is not the same on both sides.
pub struct Difference {
    pub text: String,
    pub bearing: Bearing,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bearing {
    /// It may be what is being compared.
    None,
    /// The two were timed under other conditions, so that neither regressed.
    Speed,
    /// They did different work, so that their answers differ too.
    Work,
}

/// Why a pair's speeds cannot be judged.
pub fn obstacle(a: &Series, b: &Series) -> Option<String> {
    let mut all = differences(a, b).into_iter();
    all.find(|it| it.bearing != Bearing::None).map(|it| it.text)
}

pub fn differences(a: &Series, b: &Series) -> Vec<Difference> {
    let mut found = Vec::new();
    let mut note = |what: &str, a: Option<String>, b: Option<String>, bearing| {
        if let (Some(a), Some(b)) = (a, b)
            && a != b
        {
            let text = format!("{what} differs: {a} in A, {b} in B");
            found.push(Difference { text, bearing });
        }
    };
    let name = |series: &Series| Some(series.name().to_owned());
    note("the measurement", name(a), name(b), Bearing::Work);

    let (a, b) = (a.cell, b.cell);
    let settings = [a.settings(), b.settings()];
    let all: BTreeSet<_> = settings.iter().flat_map(|side| side.keys()).collect();
    for flag in all.into_iter().filter(|flag| !a.origin.contains_key(*flag)) {
        let value = |cell: &Cell, side: usize| {
            let unstated = match flag.as_str() {
                flags::PRECISION => Some("f32".to_owned()),
                flag if flags::TRACING.contains(&flag) => Some("false".to_owned()),
                // A setting that one version does not have is no difference.
                _ => (cell.record().settings.get(flag)).map(|value| value.to_string()),
            };
            settings[side].get(flag).cloned().or(unstated)
        };
        let bearing = match a.role(flag) {
            Role::Incidental | Role::Contender => continue,
            // The data's fingerprint speaks for its path.
            Role::Task if flag == "data" => continue,
            Role::Task => Bearing::Work,
            Role::Setting if flag == flags::BATCH_SIZE => Bearing::Work,
            Role::Setting if flags::TRACING.contains(&flag.as_str()) => Bearing::Speed,
            Role::Setting => Bearing::None,
        };
        note(&flags::spelled(flag), value(a, 0), value(b, 1), bearing);
    }

    let fingerprint = |cell: &Cell| Some(cell.record().data.as_ref()?.fingerprint.clone());
    let same_content = a.is_synthetic() == b.is_synthetic() && fingerprint(a) == fingerprint(b);
    let same_backend = a.backend() == b.backend();
    let device = if same_backend {
        Bearing::Speed
    } else {
        Bearing::None
    };
    let origins = [
        ("the data", flags::DATA_SET, !same_content, Bearing::Work),
        ("the machine", flags::MACHINE, true, Bearing::Speed),
        ("the device", flags::DEVICE_NAME, true, device),
        ("the commit", flags::COMMIT, true, Bearing::None),
        ("Burn", flags::BURN, true, Bearing::None),
    ];
    for (what, field, _, bearing) in origins.into_iter().filter(|origin| origin.2) {
        let value = |cell: &Cell| cell.origin.get(field).cloned();
        note(what, value(a), value(b), bearing);
    }
    if same_backend {
        let driver = |cell: &Cell| cell.record().device.as_ref()?.driver.clone();
        note("the driver", driver(a), driver(b), Bearing::None);
    }
    found
}

/// Whether some of each side's runs fell between the other's.
fn are_interleaved(a: &Series, b: &Series) -> bool {
    let span = |series: &Series| {
        let starts = series
            .records()
            .map(|record| record.started_at.parse().ok());
        let starts: Vec<jiff::Timestamp> = starts.collect::<Option<_>>()?;
        Some((*starts.iter().min()?, *starts.iter().max()?))
    };
    let overlap = |((a_first, a_last), (b_first, b_last))| a_first < b_last && b_first < a_last;
    !a.paired_ratios(b).is_empty() || span(a).zip(span(b)).is_some_and(overlap)
}

/// Remarks on a pair, of which there are `cells` in all.
pub fn remarks(a: &Series, b: &Series, estimate: &Estimate, cells: usize) -> Vec<String> {
    let mut remarks: Vec<_> = differences(a, b).into_iter().map(|d| d.text).collect();
    for (side, series) in [("A", a), ("B", b)] {
        let marks = series.cell.marks().into_iter();
        remarks.extend(marks.map(|mark| format!("{side}: {mark}")));
    }
    match answers::compare(a, b) {
        Answers::Agree => {}
        other => remarks.push(other.to_string()),
    }
    match estimate.corrected_interval(cells) {
        None => remarks.push("one run on a side gives no interval; repeat each five times".into()),
        Some((low, high)) => {
            let is_called = matches!(estimate.verdict(), Verdict::Faster | Verdict::Slower);
            if is_called && (low..=high).contains(&1.0) {
                remarks.push(format!("among {cells} cells, this verdict could be chance"));
            }
            if !are_interleaved(a, b) {
                remarks.push(
                    "the runs were not interleaved, so the machine's drift counts as a \
                     difference; run both in one suite"
                        .into(),
                );
            }
        }
    }
    remarks
}

/// The phase that accounts for most of a verdict of faster or slower.
pub fn phase_that_moved(a: &Series, b: &Series, estimate: &Estimate) -> Option<String> {
    let [a, b] = [a, b].map(|series| {
        let phases = series.phases_ms().into_iter();
        Times::from_iter(phases.map(|(name, ms)| (name.to_owned(), ms)))
    });
    largest_move(&a, &b, estimate)
}

/// The same for operators. One that only a side has may be a renamed or a joined one, and is left out.
pub fn operator_that_moved(a: &Series, b: &Series, estimate: &Estimate) -> Option<String> {
    // A twin's operators are cut differently, and share no more than `other` with Burn's.
    if a.cell.is_twin() != b.cell.is_twin() {
        return None;
    }
    let [a, b] = [a, b].map(|series| {
        let operators = series.operators().into_iter();
        Times::from_iter(operators.map(|it| (format!("{} in {}", it.name, it.phase), it.ms)))
    });
    largest_move(&a, &b, estimate)
}

/// Milliseconds by name.
type Times = BTreeMap<String, f64>;

fn largest_move(a: &Times, b: &Times, estimate: &Estimate) -> Option<String> {
    let direction = match estimate.verdict() {
        Verdict::Slower => 1.0,
        Verdict::Faster => -1.0,
        Verdict::Same | Verdict::Inconclusive => return None,
    };
    let shared = a.iter().filter_map(|(name, &before)| {
        let after = *b.get(name)?;
        Some((direction * (after - before), name, before, after))
    });
    let moved = shared.filter(|part| part.0 > 0.0);
    let (_, name, before, after) = moved.max_by(|x, y| x.0.total_cmp(&y.0))?;
    let [before, after] = [before, after].map(units::milliseconds);
    Some(format!("{name}: {before} to {after}"))
}
