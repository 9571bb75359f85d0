//! The windows of each split, scaled by the training steps alone, and batches of them.

use burnmark_core::{Error, Result, record::Warning, units};
use burnmark_data::series::Panel;
use burnmark_harness::{Run, training::Batch};
use serde::Serialize;
use std::ops::Range;

/// With hours in a day as the season, the days of a week.
pub const SEASONS_IN_A_CYCLE: usize = 7;
pub const SPLITS: [&str; 3] = ["training", "validation", "test"];

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spans {
    pub past: usize,
    pub horizon: usize,
    pub season: usize,
}

impl Spans {
    /// The fewest whole seasons that reach back from every forecast step into the past.
    fn lag(self) -> usize {
        self.horizon.next_multiple_of(self.season)
    }

    /// The steps that a window needs before its first forecast.
    pub fn history(self) -> usize {
        self.past + self.lag()
    }
}

#[derive(Clone, Copy)]
pub struct Window {
    pub group: usize,
    pub target: usize,
    /// The first step that is forecast.
    pub origin: usize,
}

#[derive(Clone, Copy)]
pub struct Scale {
    pub mean: f32,
    pub deviation: f32,
}

impl Scale {
    /// A constant column is only centred.
    fn of(values: &[f32]) -> Option<Self> {
        let known = || {
            values
                .iter()
                .filter(|it| it.is_finite())
                .map(|&it| f64::from(it))
        };
        let count = Some(known().count() as f64).filter(|&count| count > 0.0)?;
        let mean = known().sum::<f64>() / count;
        let deviation = (known().map(|it| (it - mean).powi(2)).sum::<f64>() / count).sqrt() as f32;
        Some(Self {
            mean: mean as f32,
            deviation: if deviation.is_normal() {
                deviation
            } else {
                1.0
            },
        })
    }

    fn apply(self, value: f32) -> f32 {
        (value - self.mean) / self.deviation
    }
}

pub struct Windows<'a> {
    pub panel: &'a Panel,
    pub spans: Spans,
    /// In the order of [`SPLITS`].
    pub splits: [Vec<Window>; 3],
    /// For each group's columns.
    scales: Vec<Vec<Option<Scale>>>,
}

impl<'a> Windows<'a> {
    /// A window belongs to the split that holds all of its forecast steps. Its past may lie before that.
    pub fn new(
        panel: &'a Panel,
        spans: Spans,
        [train, validation, test]: [usize; 3],
        run: &mut Run,
    ) -> Result<Self> {
        let ranges = [
            0..train,
            train..train + validation,
            train + validation..train + validation + test,
        ];
        let series = panel.groups.len() * panel.targets.len();
        run.require_host_memory(
            (series * panel.steps * 2 * size_of::<Window>()) as f64,
            "forecast fewer --targets",
        )?;
        let scales = panel
            .groups
            .iter()
            .map(|it| Vec::from_iter(it.columns.iter().map(|column| Scale::of(&column[..train]))));
        let mut windows = Self {
            panel,
            spans,
            splits: Default::default(),
            scales: scales.collect(),
        };
        let mut unused = 0;
        for (group, target) in
            (0..series).map(|it| (it / panel.targets.len(), it % panel.targets.len()))
        {
            let before: usize = windows.splits.iter().map(Vec::len).sum();
            windows.add_series(group, target, &ranges);
            unused += usize::from(windows.splits.iter().map(Vec::len).sum::<usize>() == before);
        }
        if let Some(empty) = windows.splits.iter().position(Vec::is_empty) {
            return Err(Error::usage(format!(
                "no window fits the {} {} steps: one needs {} unbroken steps and then {} inside them; \
                 give more data, or lower --past, --horizon or --season",
                ranges[empty].len(),
                SPLITS[empty],
                spans.history(),
                spans.horizon
            )));
        }
        if unused > 0 {
            let message = format!(
                "{} of {series} series left out, being too short or absent from the training steps",
                units::count(unused as u64)
            );
            run.warn(Warning::new(message, "lower --past, or change --split"));
        }
        Ok(windows)
    }

    fn add_series(&mut self, group: usize, target: usize, ranges: &[Range<usize>; 3]) {
        let columns = &self.panel.groups[group].columns;
        let used = || {
            [target]
                .into_iter()
                .chain(self.panel.targets.len()..columns.len())
        };
        if used().any(|column| self.scales[group][column].is_none()) {
            return;
        }
        let is_whole = |step: usize| used().all(|column| columns[column][step].is_finite());
        let mut unbroken = 0;
        for last in 0..ranges[2].end {
            unbroken = if is_whole(last) { unbroken + 1 } else { 0 };
            if unbroken >= self.spans.history() + self.spans.horizon {
                let origin = last + 1 - self.spans.horizon;
                let split = ranges
                    .iter()
                    .position(|it| it.contains(&origin) && it.contains(&last));
                split.into_iter().for_each(|split| {
                    self.splits[split].push(Window {
                        group,
                        target,
                        origin,
                    })
                });
            }
        }
    }

    pub fn values(&self, window: Window) -> &[f32] {
        &self.panel.groups[window.group].columns[window.target]
    }

    /// The series' own deviation, around the window's last season. Levels drift, and a model that
    /// had learned those of the training steps would be lost after them.
    pub fn scale(&self, window: Window) -> Scale {
        let recent = &self.values(window)[window.origin - self.spans.season..window.origin];
        let own = self.scales[window.group][window.target].expect("it has training steps");
        Scale {
            mean: recent.iter().sum::<f32>() / recent.len() as f32,
            ..own
        }
    }

    pub fn batch(&self, windows: &[Window]) -> Batch {
        let (
            Spans {
                past,
                horizon,
                season,
            },
            targets,
        ) = (self.spans, self.panel.targets.len());
        let (mut statics, mut labels) = (Vec::new(), Vec::new());
        let (mut reals, mut calendars) = <([Vec<f32>; 2], [Vec<i32>; 2])>::default();
        // Counted from the times' own zero, so that an hour keeps its place whenever the table begins.
        let offset = (self.panel.first / self.panel.spacing).round() as i64;
        for &window in windows {
            let (group, values, scale) = (
                &self.panel.groups[window.group],
                self.values(window),
                self.scale(window),
            );
            statics.extend(
                [window.target]
                    .iter()
                    .chain(&group.statics)
                    .map(|&it| it as i32),
            );
            for step in window.origin - past..window.origin + horizon {
                let part = usize::from(step >= window.origin);
                (if part == 0 {
                    &mut reals[0]
                } else {
                    &mut labels
                })
                .push(scale.apply(values[step]));
                reals[part].push(scale.apply(values[step - self.spans.lag()]));
                let known = group
                    .columns
                    .iter()
                    .zip(&self.scales[window.group])
                    .skip(targets);
                reals[part].extend(
                    known.flat_map(|(column, scale)| scale.map(|it| it.apply(column[step]))),
                );
                let place = offset
                    .saturating_add(step as i64)
                    .rem_euclid((season * SEASONS_IN_A_CYCLE) as i64)
                    as usize;
                calendars[part].extend([place % season, place / season].map(|it| it as i32));
            }
        }
        let ([past_reals, future_reals], [past_calendar, future_calendar]) = (reals, calendars);
        let (rows, known) = (windows.len(), self.panel.groups[0].columns.len() - targets);
        Batch::default()
            .with("statics", statics, [rows, 1 + self.panel.categories.len()])
            .with("past_reals", past_reals, [rows, past, 2 + known])
            .with("past_calendar", past_calendar, [rows, past, 2])
            .with("future_reals", future_reals, [rows, horizon, 1 + known])
            .with("future_calendar", future_calendar, [rows, horizon, 2])
            .with("labels", labels, [rows, horizon])
    }
}
