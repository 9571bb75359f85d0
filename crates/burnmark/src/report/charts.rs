//! The geometry of the page's charts. The template draws them.

use crate::{statistics::extent, units};
use serde::Serialize;

/// The plot's edges inside a chart of 440 by 240.
const LEFT: f64 = 58.0;
const RIGHT: f64 = 420.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 198.0;
const MOST_POINTS: usize = 120;

/// Maps values to shares of a length.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    low: f64,
    high: f64,
    logarithmic: bool,
}

impl Scale {
    /// Covers the values, with `margin` of their range to spare at each end.
    pub fn over(values: impl IntoIterator<Item = f64>, logarithmic: bool, margin: f64) -> Self {
        let place = |value: f64| if logarithmic { value.ln() } else { value };
        let placed = values.into_iter().map(place).filter(|at| at.is_finite());
        let (low, high) = extent(placed).unwrap_or((0.0, 1.0));
        let spare = if high > low {
            (high - low) * margin
        } else {
            0.5
        };
        Self {
            low: low - spare,
            high: high + spare,
            logarithmic,
        }
    }

    pub fn share(&self, value: f64) -> f64 {
        let at = if self.logarithmic { value.ln() } else { value };
        let share = (at - self.low) / (self.high - self.low);
        if share.is_nan() {
            0.0
        } else {
            share.clamp(0.0, 1.0)
        }
    }

    /// A few round values within the scale.
    pub fn ticks(&self) -> Vec<f64> {
        if !self.logarithmic {
            return even_ticks(self.low, self.high);
        }
        let (low, high) = (self.low.exp(), self.high.exp());
        let decades = (high / low).log10();
        let leads: &[f64] = match decades {
            ..0.8 => return even_ticks(low, high),
            ..1.7 => &[1.0, 2.0, 5.0],
            ..2.6 => &[1.0, 3.0],
            _ => &[1.0],
        };
        let powers = low.log10().floor() as i32..=high.log10().min(308.0) as i32;
        let powers = powers.step_by(1 + decades.min(700.0) as usize / 6).take(8);
        let ticks = powers.flat_map(|power| leads.iter().map(move |lead| lead * 10f64.powi(power)));
        ticks.filter(|tick| (low..=high).contains(tick)).collect()
    }
}

fn even_ticks(low: f64, high: f64) -> Vec<f64> {
    let least = (high - low) / 5.0;
    let power = 10f64.powf(least.log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|lead| lead * power);
    let step = steps.find(|step| *step >= least).unwrap_or(10.0 * power);
    let ticks = (0..=5).map(|index| ((low / step).ceil() + f64::from(index)) * step);
    ticks.filter(|tick| *tick <= high + step * 1e-9).collect()
}

/// A tick's label: no trailing zeros, and a prefix from ten thousand up.
pub fn tick_label(value: f64) -> String {
    let sizes = [
        (1e12, 1e12, " T"),
        (1e9, 1e9, " G"),
        (1e6, 1e6, " M"),
        (1e4, 1e3, " k"),
    ];
    let fitting = sizes.into_iter().find(|size| value >= size.0);
    let (_, size, prefix) = fitting.unwrap_or((1.0, 1.0, ""));
    let rounded = format!("{:.4e}", value / size).parse().unwrap_or(value);
    format!("{}{prefix}", rounded + 0.0)
}

/// A line before it is placed.
pub struct Curve {
    pub label: String,
    pub marks: Vec<&'static str>,
    /// The implementation, whose colour the line takes unless two lines would share one.
    pub colour: String,
    pub points: Vec<(f64, f64)>,
}

#[derive(Serialize)]
pub struct LineChart {
    lines: Vec<Line>,
    x_ticks: Vec<(f64, String)>,
    y_ticks: Vec<(f64, String)>,
    x_title: String,
    y_title: String,
}

#[derive(Serialize)]
struct Line {
    label: String,
    marks: Vec<&'static str>,
    colour: String,
    path: String,
    /// Each with its values, on lines of few points.
    dots: Vec<(f64, f64, String)>,
}

impl LineChart {
    /// None where no curve has two points.
    pub fn new(mut curves: Vec<Curve>, titles: [&str; 2], logarithmic: bool) -> Option<Self> {
        for curve in &mut curves {
            curve.points.retain(|(x, y)| x.is_finite() && y.is_finite());
            curve.points = thinned(&curve.points);
        }
        curves.retain(|curve| !curve.points.is_empty());
        curves.iter().find(|curve| curve.points.len() > 1)?;
        let points = curves.iter().flat_map(|curve| curve.points.clone());
        let (mut xs, ys): (Vec<_>, Vec<_>) = points.unzip();
        let x_scale = Scale::over(xs.clone(), logarithmic, 0.02);
        let y_scale = Scale::over(ys, logarithmic, 0.08);
        let tenths = |position: f64| (position * 10.0).round() / 10.0;
        let x = |value| tenths(LEFT + (RIGHT - LEFT) * x_scale.share(value));
        let y = |value| tenths(BOTTOM - (BOTTOM - TOP) * y_scale.share(value));

        xs.sort_by(f64::total_cmp);
        xs.dedup();
        let x_ticks = match logarithmic {
            true if xs.iter().any(|x| x.fract() != 0.0) => x_scale.ticks(),
            true => xs.iter().copied().step_by(xs.len().div_ceil(6)).collect(),
            false => Vec::from_iter(
                x_scale
                    .ticks()
                    .into_iter()
                    .filter(|tick| tick.fract() == 0.0),
            ),
        };
        let colours_suffice = crate::group_by(&curves, |curve| &curve.colour).len() == curves.len();
        let line = |(index, curve): (usize, Curve)| {
            let path = curve
                .points
                .iter()
                .map(|p| format!("{},{} ", x(p.0), y(p.1)));
            let dots = curve.points.iter().filter(|_| curve.points.len() <= 16);
            let dot = |p: &(f64, f64)| {
                (
                    x(p.0),
                    y(p.1),
                    format!("{}: {}", tick_label(p.0), units::figure(p.1)),
                )
            };
            Line {
                path: path.collect(),
                dots: dots.map(dot).collect(),
                colour: if colours_suffice {
                    curve.colour
                } else {
                    format!("n{} dash{}", index % 8, index / 8 % 3)
                },
                label: curve.label,
                marks: curve.marks,
            }
        };
        let x_label = |tick: f64| {
            if logarithmic && tick.fract() == 0.0 {
                units::count(tick as u64)
            } else {
                tick_label(tick)
            }
        };
        Some(Self {
            lines: curves.into_iter().enumerate().map(line).collect(),
            x_ticks: x_ticks.into_iter().map(|t| (x(t), x_label(t))).collect(),
            y_ticks: (y_scale.ticks().into_iter().map(|t| (y(t), tick_label(t)))).collect(),
            x_title: titles[0].to_owned(),
            y_title: titles[1].to_owned(),
        })
    }
}

/// Replaces neighbours with their mean, so that a long run does not make a heavy page.
fn thinned(points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let mean = |near: &[(f64, f64)]| {
        let sum = (near.iter()).fold((0.0, 0.0), |sum, point| (sum.0 + point.0, sum.1 + point.1));
        (sum.0 / near.len() as f64, sum.1 / near.len() as f64)
    };
    points
        .chunks(points.len().div_ceil(MOST_POINTS).max(1))
        .map(mean)
        .collect()
}
