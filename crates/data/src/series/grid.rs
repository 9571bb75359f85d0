//! Puts rows on the grid of their commonest spacing, and names whatever does not fill it.

use super::{Group, Panel, rows::Rows};
use crate::text::file_name;
use burnmark_core::{Error, Result, units};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

/// A GiB of f32.
const MOST_VALUES: f64 = (1 << 28) as f64;
/// How far a time may lie from the grid, in steps. Spreadsheets round times to a second or so.
const SLACK: f64 = 0.01;

pub(super) fn arrange(mut rows: Rows, path: &Path) -> Result<Panel> {
    (rows.readings).sort_by(|one, other| {
        one.group
            .cmp(&other.group)
            .then(one.time.total_cmp(&other.time))
    });
    let neighbours = || {
        rows.readings
            .windows(2)
            .filter(|pair| pair[0].group == pair[1].group)
    };
    let mut spacings = BTreeMap::<u32, (usize, f64)>::new();
    for spacing in neighbours()
        .map(|pair| pair[1].time - pair[0].time)
        .filter(|&it| it > 0.0)
    {
        spacings
            .entry((spacing as f32).to_bits())
            .or_insert((0, spacing))
            .0 += 1;
    }
    let Some((_, spacing)) = spacings.into_values().rev().max_by_key(|it| it.0) else {
        return Err(Error::input(
            path,
            "no series in it has two times; check --time-column and --static",
        ));
    };
    let times = || rows.readings.iter().map(|it| it.time);
    let first = times().fold(f64::INFINITY, f64::min);
    let steps = ((times().fold(first, f64::max) - first) / spacing).round() + 1.0;
    let width = rows.readings[0].values.len();
    if steps * (rows.groups.len() * width) as f64 > MOST_VALUES {
        let (steps, most) = (units::count(steps as u64), units::count(MOST_VALUES as u64));
        let cause = format!(
            "its series span {steps} steps, which makes over {most} values; look for a mistyped time, or use a part"
        );
        return Err(Error::input(path, cause));
    }
    let statics = rows.groups.keys().next().map_or(0, Vec::len);
    let values_of = |at: usize| {
        Vec::from_iter(BTreeSet::from_iter(
            rows.groups.keys().map(|key| key[at].clone()),
        ))
    };
    let mut panel = Panel {
        name: file_name(path),
        targets: rows.targets,
        categories: (0..statics).map(values_of).collect(),
        steps: steps as usize,
        first,
        spacing,
        has_dates: rows.has_dates,
        ..Panel::default()
    };
    let mut places = vec![0; rows.groups.len()];
    for (place, (key, &number)) in rows.groups.iter().enumerate() {
        let statics = key
            .iter()
            .zip(&panel.categories)
            .map(|(value, all)| all.partition_point(|it| it < value));
        panel.groups.push(Group {
            statics: statics.collect(),
            columns: vec![vec![f32::NAN; panel.steps]; width],
        });
        places[number] = place;
    }
    // The group, step and line of the reading before.
    let mut before = None;
    for reading in &rows.readings {
        let (exact, fault) = ((reading.time - first) / spacing, |cause: String| {
            Error::input_at(path, reading.line, cause)
        });
        let (step, mut is_usable) = (exact.round() as usize, true);
        if (exact - exact.round()).abs() > SLACK {
            let around = [exact.floor(), exact.ceil()]
                .map(|it| panel.time(it as usize))
                .join(" and ");
            return Err(fault(format!(
                "its time lies between the steps {around}; resample the table, or give a column that numbers the steps"
            )));
        }
        match before
            .replace((reading.group, step, reading.line))
            .filter(|it| it.0 == reading.group)
        {
            Some((_, earlier, line)) if earlier == step => {
                let cause = format!(
                    "the time {} is repeated from line {line}; remove one row, or name the column that tells series apart with --static",
                    panel.time(step)
                );
                rows.holes.meet(fault(cause))?;
                is_usable = false;
            }
            Some((_, earlier, _)) if earlier + 1 < step => {
                let (missing, from) = (
                    units::counted(step - earlier - 1, "step"),
                    panel.time(earlier + 1),
                );
                rows.holes.meet(fault(format!(
                    "a gap of {missing} from {from} comes before it; fill the gap"
                )))?;
            }
            _ => {}
        }
        for (column, &value) in panel.groups[places[reading.group]]
            .columns
            .iter_mut()
            .zip(&reading.values)
        {
            column[step] = if is_usable { value } else { f32::NAN };
        }
    }
    panel.holes = rows.holes.count;
    panel.warnings.extend(
        rows.warning
            .into_iter()
            .chain(rows.holes.conclude(path, rows.readings.len())?),
    );
    Ok(panel)
}
