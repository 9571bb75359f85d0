//! Forecasting with the Temporal Fusion Transformer (Lim et al., arXiv:1912.09363).

mod blocks;
mod model;
mod scoring;
mod windows;
mod workload;

use burnmark_core::{About, Error, Result, metrics::Metric};
use burnmark_data::series::{Columns, Panel};
use burnmark_harness::{
    Run, defaults,
    training::{Decay, Footprint, Mode, ModelFlags, Parts, Training},
    values,
};
use burnmark_ops::optimizer::OptimizerConfig;
use clap::Parser;
use model::Config;
use scoring::Scoring;
use serde::Serialize;
use std::process::ExitCode;
use windows::{Spans, Windows};
use workload::Forecasting;

const PRESET: &str = "tft";
const SYNTHETIC_SERIES: usize = 7;
const ETT_COLUMNS: [&str; 7] = ["HUFL", "HULL", "MUFL", "MULL", "LUFL", "LULL", "OT"];
/// Twelve, four and four months of 30 days, as in Zhou et al.'s Informer.
const ETT_SPLIT: [usize; 3] = [8640, 2880, 2880];

fn span(text: &str) -> Result<usize, String> {
    values::count_up_to(text, 1 << 14)
}

/// Trains, scores and times the Temporal Fusion Transformer on ETTh1, or on your own time series
#[derive(Parser, Serialize)]
#[command(name = "tft", mut_args = defaults(&[("model", PRESET), ("batch_size", "64"), ("epochs", "3"), ("learning_rate", "0.001")]))]
struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    training: ModelFlags,
    /// The column of dates or step numbers [default: date, time, timestamp or the like]
    #[arg(long, value_name = "NAME", requires = "data")]
    time_column: Option<String>,
    /// The columns to forecast, each as a series of its own [default: all that are nothing else]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "data")]
    targets: Vec<String>,
    /// Columns of numbers that are known ahead, such as a price or a holiday's mark
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "data")]
    known: Vec<String>,
    /// Columns that never change within a series, and tell series apart, such as a shop's name
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "data")]
    r#static: Vec<String>,
    /// Leave out the windows that touch a gap, a repeated time or a missing value, and count those
    #[arg(long)]
    skip_bad: bool,
    /// The steps for training, validation and the test [default: 60, 20 and 20%; for ETTh1, Informer's]
    #[arg(long, value_name = "N,N,N", value_delimiter = ',', value_parser = values::count)]
    split: Vec<usize>,
    /// The steps that a forecast looks back on
    #[arg(long, value_name = "N", default_value = "168", value_parser = span)]
    past: usize,
    /// The steps that it looks ahead
    #[arg(long, value_name = "N", default_value = "24", value_parser = span)]
    horizon: usize,
    /// The steps after which the series roughly repeat
    #[arg(long, value_name = "N", default_value = "24", value_parser = span)]
    season: usize,
    /// The model's width
    #[arg(long, value_name = "N", default_value = "128", value_parser = span)]
    width: usize,
    /// The attention's heads
    #[arg(long, value_name = "N", default_value = "4", value_parser = span)]
    heads: usize,
    /// The probability of dropping each unit before a gate
    #[arg(long, value_name = "P", default_value = "0.1", value_parser = values::below_one)]
    dropout: f64,
}

pub fn main() -> ExitCode {
    let risks = [
        "q_risk_p50",
        "q_risk_p10",
        "q_risk_p90",
        "naive_q_risk_p10",
        "naive_q_risk_p50",
        "naive_q_risk_p90",
        "loss",
    ];
    let about = About::model(
        "windows",
        risks
            .map(Metric::loss)
            .into_iter()
            .chain([Metric::share("coverage")]),
    )
    .label("width", "width {}")
    .recipe_settings(&["split"])
    .twins(&["pytorch"]);
    burnmark_harness::main_as(about, tft)
}

fn tft(mut flags: Flags, run: &mut Run) -> Result<()> {
    flags.training.spell_preset(&[PRESET], run);
    let training = Training::new(&flags.training, run)?;
    let saved = training.saved_weights(&[PRESET])?;
    if let Some(saved) = &saved {
        let sizes = [
            ("past", &mut flags.past),
            ("horizon", &mut flags.horizon),
            ("season", &mut flags.season),
            ("width", &mut flags.width),
            ("heads", &mut flags.heads),
        ];
        sizes
            .into_iter()
            .try_for_each(|(name, value)| saved.adopt(name, value, run))?;
        let lists = [
            ("targets", &mut flags.targets),
            ("known", &mut flags.known),
            ("static", &mut flags.r#static),
        ];
        lists
            .into_iter()
            .try_for_each(|(name, value)| saved.adopt(name, value, run))?;
        saved.adopt("time_column", &mut flags.time_column, run)?;
        saved.adopt("split", &mut flags.split, run)?;
    }
    if !flags.width.is_multiple_of(flags.heads) {
        return Err(Error::usage(format!(
            "{} heads cannot share a width of {}; change --heads or --width",
            flags.heads, flags.width
        )));
    }
    let spans = Spans {
        past: flags.past,
        horizon: flags.horizon,
        season: flags.season,
    };
    let mut config = Config {
        spans,
        width: flags.width,
        heads: flags.heads,
        known: flags.known.len(),
        categories: Vec::new(),
        dropout: flags.dropout,
    };
    let [steps, width] = [spans.past + spans.horizon, flags.width].map(|it| it as f64);
    let widest = steps
        * f64::max(
            (4 + config.known) as f64 * width,
            (flags.heads * spans.horizon) as f64,
        );
    training.require_widest_tensor(widest, run)?;
    let footprint = Footprint {
        parameters: 60.0 * width * width,
        saved_activations: 30.0 * steps * width,
        largest_activation: widest,
    };
    training.require_memory(footprint, run)?;

    let panel = panel(&flags, spans, &training, run)?;
    if let Some(saved) = &saved {
        // Static embeddings and scales belong to this data's series.
        saved.require_data(&panel.fingerprint())?;
    }
    let split = split(&flags, &panel)?;
    run.set_setting("split", split);
    config.categories = [panel.targets.len()]
        .into_iter()
        .chain(panel.categories.iter().map(Vec::len))
        .collect();
    let windows = Windows::new(&panel, spans, split, run)?;
    let forecasting = Forecasting {
        config,
        windows: &windows,
        saved,
        seed: run.seed(),
    };
    let scoring = Scoring::new(&windows, &flags.r#static, training.mode == Mode::Eval);
    let parts = Parts::new(&forecasting, &forecasting, &scoring, OptimizerConfig::ADAM);
    training.run_parts(&parts.with_decay(Decay::Cosine), run)
}

fn panel(flags: &Flags, spans: Spans, training: &Training, run: &mut Run) -> Result<Panel> {
    let Some(path) = &flags.training.data else {
        let enough =
            5 * (spans.history() + spans.horizon + 100) + training.global_batch_size.div_ceil(4);
        return Ok(Panel::synthetic(
            SYNTHETIC_SERIES,
            enough,
            spans.season,
            run.seed().named("series"),
        ));
    };
    let mut columns = Columns::default();
    (columns.time, columns.skip_bad) = (flags.time_column.clone(), flags.skip_bad);
    (columns.targets, columns.known, columns.statics) = (
        flags.targets.clone(),
        flags.known.clone(),
        flags.r#static.clone(),
    );
    let panel = Panel::load(path, &columns)?;
    panel.warnings.iter().for_each(|it| run.warn(it.clone()));
    Ok(panel)
}

fn split(flags: &Flags, panel: &Panel) -> Result<[usize; 3]> {
    let fits = |split: &[usize]| split.iter().sum::<usize>() <= panel.steps;
    let is_ett = panel.spacing == 3600.0
        && panel
            .targets
            .iter()
            .all(|it| ETT_COLUMNS.contains(&&*it.to_uppercase()));
    match flags.split[..] {
        [] if is_ett && fits(&ETT_SPLIT) => Ok(ETT_SPLIT),
        [] => Ok([
            panel.steps - panel.steps / 5 * 2,
            panel.steps / 5,
            panel.steps / 5,
        ]),
        [train, validation, test] if fits(&flags.split) => Ok([train, validation, test]),
        _ => Err(Error::usage(format!(
            "give --split three numbers that add up to at most {}, the data's steps",
            panel.steps
        ))),
    }
}
