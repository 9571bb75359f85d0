//! Time series on a regular grid, from a table with a time column.

mod grid;
mod rows;

use crate::fingerprint::Fingerprint;
use burnmark_core::{Result, random::Seed, record, record::Warning};
use jiff::Timestamp;
use rand::RngExt;
use std::{f32::consts::TAU, path::Path};

/// What a user says about a table's columns.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Columns {
    /// By default, one with a usual name.
    pub time: Option<String>,
    /// By default, all that are nothing else.
    pub targets: Vec<String>,
    /// Numbers that are known ahead of their time.
    pub known: Vec<String>,
    /// Their values tell a table's groups of rows apart.
    pub statics: Vec<String>,
    /// Whether gaps, repeated times and missing values are left as holes, and not refused.
    pub skip_bad: bool,
}

/// The rows that share their static values.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Group {
    /// Places in [`Panel::categories`].
    pub statics: Vec<usize>,
    /// The targets and then the known columns, each over the whole grid, with NaN in its holes.
    pub columns: Vec<Vec<f32>>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Panel {
    pub name: String,
    pub targets: Vec<String>,
    /// The values of each static column, in order.
    pub categories: Vec<Vec<String>>,
    pub groups: Vec<Group>,
    pub steps: usize,
    /// The grid's first time and its spacing. For dates, they are seconds since 1970.
    pub first: f64,
    pub spacing: f64,
    pub has_dates: bool,
    /// Gaps, repeated times and missing values.
    pub holes: u64,
    pub warnings: Vec<Warning>,
}

impl Panel {
    pub fn load(path: &Path, columns: &Columns) -> Result<Self> {
        let path = &crate::packed::single_file(&crate::local_path(path)?)?;
        grid::arrange(rows::read(path, columns)?, path)
    }

    /// Noisy waves of one `period`, around levels that drift.
    pub fn synthetic(series: usize, steps: usize, period: usize, seed: Seed) -> Self {
        let wave = |index: usize| {
            let mut random = seed.at(index as u64).generator();
            let (mut level, shift) = (random.random_range(5.0..10.0f32), random.random::<f32>());
            Vec::from_iter((0..steps).map(|step| {
                level += random.random_range(-0.02..0.02);
                level
                    + (TAU * (step as f32 / period as f32 + shift)).sin()
                    + random.random_range(-0.5..0.5)
            }))
        };
        Self {
            name: record::Data::SYNTHETIC.into(),
            targets: (1..=series)
                .map(|number| format!("series {number}"))
                .collect(),
            groups: vec![Group {
                statics: Vec::new(),
                columns: (0..series).map(wave).collect(),
            }],
            steps,
            spacing: 1.0,
            ..Self::default()
        }
    }

    /// A date in UTC, or a number, as the table has its times.
    pub fn time(&self, step: usize) -> String {
        let time = self.first + step as f64 * self.spacing;
        match Timestamp::from_millisecond((time * 1e3).round() as i64) {
            Ok(instant) if self.has_dates => instant.strftime("%F %T%.f").to_string(),
            _ => time.to_string(),
        }
    }

    pub fn fingerprint(&self) -> String {
        let mut fingerprint = Fingerprint::new();
        [self.first, self.spacing]
            .iter()
            .for_each(|it| fingerprint.number(it.to_bits()));
        for group in &self.groups {
            group
                .statics
                .iter()
                .for_each(|&it| fingerprint.number(it as u64));
            for column in &group.columns {
                fingerprint.ids(&Vec::from_iter(column.iter().map(|value| value.to_bits())));
            }
        }
        fingerprint.finish()
    }
}
