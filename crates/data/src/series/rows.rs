//! A table's rows as times, static values and numbers.

use super::Columns;
use crate::{
    bad_rows::BadRows,
    table::{Numbers, Row, Table, Times, column, listed, number, plain_name},
    text::{GIB, quoted},
};
use burnmark_core::{Error, Result, record::Warning};
use std::{collections::BTreeMap, path::Path};

const TIME_NAMES: [&str; 8] = [
    "date",
    "time",
    "timestamp",
    "datetime",
    "ds",
    "timeidx",
    "step",
    "t",
];

pub(super) struct Reading {
    pub line: u64,
    pub time: f64,
    /// Its group's number, by first appearance.
    pub group: usize,
    pub values: Vec<f32>,
}

pub(super) struct Rows {
    pub readings: Vec<Reading>,
    /// Each group's static values, and its number.
    pub groups: BTreeMap<Vec<String>, usize>,
    pub targets: Vec<String>,
    pub has_dates: bool,
    pub holes: BadRows,
    pub warning: Option<Warning>,
}

struct Layout {
    time: usize,
    targets: Vec<usize>,
    known: Vec<usize>,
    statics: Vec<usize>,
}

impl Layout {
    fn of(header: &Row, columns: &Columns) -> Result<Self, String> {
        let missing = |what: &str, flag: &str| {
            format!("there is no {what} among {}; check {flag}", listed(header))
        };
        let named = |name: &String, flag| {
            column(header, name).ok_or_else(|| missing(&format!("column {}", quoted(name)), flag))
        };
        let all = |names: &[String], flag| {
            names
                .iter()
                .map(|name| named(name, flag))
                .collect::<Result<Vec<_>, _>>()
        };
        let time = match &columns.time {
            Some(name) => named(name, "--time-column")?,
            None => (TIME_NAMES.iter().find_map(|name| column(header, name)))
                .ok_or_else(|| missing("time column", "--time-column"))?,
        };
        let (known, statics) = (
            all(&columns.known, "--known")?,
            all(&columns.statics, "--static")?,
        );
        let mut targets = all(&columns.targets, "--targets")?;
        let mut taken = [&[time][..], &known, &statics, &targets].concat();
        if targets.is_empty() {
            // pandas writes its index under no name, and reads that back as "Unnamed: 0".
            let is_index =
                |at| header.get(at).is_empty() || plain_name(header.get(at)) == "unnamed0";
            targets.extend((0..header.len()).filter(|&at| !taken.contains(&at) && !is_index(at)));
        }
        taken.sort_unstable();
        if let Some(twice) = taken.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(format!(
                "the column {} is given two roles; name it once",
                quoted(header.get(twice[0]))
            ));
        }
        match targets.is_empty() {
            true => Err(missing("column left to forecast", "--targets")),
            false => Ok(Self {
                time,
                targets,
                known,
                statics,
            }),
        }
    }
}

pub(super) fn read(path: &Path, columns: &Columns) -> Result<Rows> {
    let mut table = Table::open(path, 2 * GIB)?;
    let (header, layout) = table.begin_below(|header| Layout::of(header, columns))?;
    let mut rows = Rows {
        readings: Vec::new(),
        groups: BTreeMap::new(),
        targets: layout
            .targets
            .iter()
            .map(|&at| header.get(at).into())
            .collect(),
        has_dates: false,
        holes: BadRows::new(columns.skip_bad),
        warning: None,
    };
    let (mut row, mut times, mut numbers) = (Row::default(), Times::default(), Numbers::default());
    while table.read_within(&mut row, &header)? {
        let (line, time) = (row.number, row.get(layout.time));
        rows.has_dates |= number(time).is_none();
        let time = times
            .read(time, line)
            .map_err(|cause| table.error(line, cause))?;
        let mut values = Vec::new();
        for &at in layout.targets.iter().chain(&layout.known) {
            let value = numbers
                .read(&row, at)
                .map(|it| it as f32)
                .filter(|it| it.is_finite());
            if value.is_none() {
                let (name, found) = (quoted(header.get(at)), quoted(row.get(at)));
                let cause = format!(
                    "the value of {name} is missing or no number ({found}); fill it in, or choose columns with --targets and --static"
                );
                rows.holes.meet(table.error(line, cause))?;
            }
            values.push(value.unwrap_or(f32::NAN));
        }
        let (key, next) = (
            layout.statics.iter().map(|&at| row.get(at).into()),
            rows.groups.len(),
        );
        let group = *rows.groups.entry(key.collect()).or_insert(next);
        rows.readings.push(Reading {
            line,
            time,
            group,
            values,
        });
    }
    let corrections = numbers.conclude().and_then(|()| times.corrections());
    for (place, time) in corrections.map_err(|(line, cause)| Error::input_at(path, line, cause))? {
        rows.readings[place].time = time;
    }
    rows.warning = table.warning();
    Ok(rows)
}
