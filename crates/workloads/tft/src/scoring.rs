//! Quantile risks in the data's own units, beside the seasonal-naive forecast's, and the file of forecasts.

use crate::{
    model::{QUANTILES, Tft},
    windows::{SPLITS, Window, Windows},
};
use burnmark_core::{Error, Result, files, metrics};
use burnmark_harness::training::{Evaluation, Scorer, Scores};
use std::cell::RefCell;

pub struct Scoring<'a> {
    windows: &'a Windows<'a>,
    static_names: &'a [String],
    writes_forecasts: bool,
    /// Of the split that was scored last: for each window's steps, the quantiles.
    forecasts: RefCell<Vec<[f32; 3]>>,
}

impl<'a> Scoring<'a> {
    pub fn new(windows: &'a Windows, static_names: &'a [String], writes_forecasts: bool) -> Self {
        Self {
            windows,
            static_names,
            writes_forecasts,
            forecasts: RefCell::default(),
        }
    }

    /// Each window with each of its forecast steps.
    fn steps(&self, windows: &[Window]) -> impl Iterator<Item = (Window, usize)> {
        let horizon = self.windows.spans.horizon;
        (windows.iter()).flat_map(move |&window| {
            (window.origin..window.origin + horizon).map(move |step| (window, step))
        })
    }

    /// The latest known value at the same place in the season.
    fn naive(&self, window: Window, step: usize) -> f32 {
        let back = (step + 1 - window.origin).next_multiple_of(self.windows.spans.season);
        self.windows.values(window)[step - back]
    }
}

impl Scorer<Tft> for Scoring<'_> {
    fn splits(&self) -> Vec<String> {
        SPLITS[1..].iter().map(|&name| name.into()).collect()
    }

    fn score(&self, split: &str, evaluation: &mut Evaluation<Tft>) -> Result<Scores> {
        let windows = &self.windows.splits[if split == SPLITS[1] { 1 } else { 2 }];
        let batches = windows
            .chunks(evaluation.batch_size())
            .map(|it| Ok(self.windows.batch(it)));
        let (mut forecasts, mut scales) =
            (Vec::new(), windows.iter().map(|&it| self.windows.scale(it)));
        let loss = evaluation.predict(batches, |batch, outputs| {
            for (row, scale) in outputs[0]
                .chunks(outputs[0].len() / batch.rows())
                .zip(&mut scales)
            {
                let unscaled =
                    |quantiles: &[f32; 3]| quantiles.map(|it| it * scale.deviation + scale.mean);
                forecasts.extend(row.as_chunks().0.iter().map(unscaled));
            }
        })?;
        let (mut own, mut naive, mut size, mut covered) = ([0.0; 3], [0.0; 3], 0.0, 0u64);
        for ((window, step), forecast) in self.steps(windows).zip(&forecasts) {
            let actual = self.windows.values(window)[step];
            for (at, quantile) in QUANTILES.into_iter().enumerate() {
                let pinball =
                    |shortfall: f64| f64::max(quantile * shortfall, (quantile - 1.0) * shortfall);
                own[at] += pinball(f64::from(actual) - f64::from(forecast[at]));
                naive[at] += pinball(f64::from(actual) - f64::from(self.naive(window, step)));
            }
            size += f64::from(actual.abs());
            covered += u64::from((forecast[0]..=forecast[2]).contains(&actual));
        }
        if size == 0.0 {
            return Err(Error::usage(format!(
                "every {split} value is 0, so a risk has no scale; check --targets and --split"
            )));
        }
        let names = [
            "q_risk_p10",
            "q_risk_p50",
            "q_risk_p90",
            "naive_q_risk_p10",
            "naive_q_risk_p50",
            "naive_q_risk_p90",
        ];
        let risks = names
            .into_iter()
            .zip(own.into_iter().chain(naive).map(|sum| 2.0 * sum / size));
        let metrics = metrics::named(risks.chain([
            ("coverage", covered as f64 / forecasts.len() as f64),
            ("loss", loss),
        ]));
        self.forecasts.replace(forecasts);
        Ok(Scores {
            examples: windows.len() as u64,
            metrics,
        })
    }

    /// In `eval`, writes the test's forecasts.
    fn finish(&self, evaluation: &mut Evaluation<Tft>) -> Result<()> {
        if !self.writes_forecasts {
            return Ok(());
        }
        let (panel, forecasts) = (self.windows.panel, self.forecasts.take());
        let own = [
            "target",
            "first_time",
            "time",
            "actual",
            "p10",
            "p50",
            "p90",
            "naive",
        ];
        let header = Vec::from_iter(self.static_names.iter().map(String::as_str).chain(own));
        let rows = self.steps(&self.windows.splits[2]).zip(forecasts).map(
            |((window, step), [low, median, high])| {
                let statics = panel.groups[window.group]
                    .statics
                    .iter()
                    .zip(&panel.categories);
                let place = [
                    panel.targets[window.target].clone(),
                    panel.time(window.origin),
                    panel.time(step),
                ];
                let values = [
                    self.windows.values(window)[step],
                    low,
                    median,
                    high,
                    self.naive(window, step),
                ];
                statics
                    .map(|(&at, values)| values[at].clone())
                    .chain(place)
                    .chain(values.map(|it| it.to_string()))
            },
        );
        files::write_csv(
            &evaluation.run.folder().join("forecasts.csv"),
            &header,
            rows,
        )
    }
}
