//! Advantage actor-critic on MinAtar's Breakout: A3C (Mnih et al., arXiv:1602.01783) with its games
//! in step, and GA3C (Babaeizadeh et al., arXiv:1611.06256) with threads and queues.

mod model;
mod player;
mod queues;
mod screen;
mod workload;

use burnmark_core::{
    About, Error, Result,
    metrics::{Direction, Metric},
};
use burnmark_harness::{
    Run, defaults,
    training::{Decay, Footprint, ModelFlags, Parts, Training},
    values,
};
use burnmark_ops::optimizer::{OptimizerConfig, Rule};
use clap::Parser;
use screen::Observation;
use serde::Serialize;
use std::process::ExitCode;
use workload::Learning;

const PRESET: &str = "a3c";
const GAME: &str = "breakout";
/// Adam without momentum is RMSProp, with the bias of its first steps corrected.
const RMS_PROP: Rule = Rule::Adam {
    betas: [0.0, 0.99],
    epsilon: 1e-6,
};

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Algorithm {
    /// All games take each step together, and Adam learns
    A3c,
    /// Actors, predictors and the trainer are threads with queues between them, and RMSProp learns
    Ga3c,
}

fn up_to_1024(text: &str) -> Result<usize, String> {
    values::count_up_to(text, 1024)
}

/// Learns MinAtar's Breakout with A3C or GA3C, and times playing, predicting and training
#[derive(Parser, Serialize)]
#[command(name = "a3c", mut_args = defaults(&[("model", PRESET), ("batch_size", "160"), ("epochs", "10"), ("learning_rate", "0.002")]))]
#[command(mut_arg("data", |it| it.hide(true)))]
struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    training: ModelFlags,
    #[arg(long, value_enum, default_value = "a3c")]
    algorithm: Algorithm,
    /// What the model sees: the game's own 10x10 channels, or four 84x84 frames [default: 84 for timing, 10 for fit and eval]
    #[arg(long, value_name = "SIDE", value_parser = values::one_of([10usize, 84], |side| if side == 10 { "10" } else { "84" }))]
    observation: Option<usize>,
    /// The steps of one game before its rewards are summed. --batch-size over this many games are played at once
    #[arg(long, value_name = "N", default_value = "5", value_parser = up_to_1024)]
    rollout: usize,
    /// GA3C's threads that run the model for the actors
    #[arg(long, value_name = "N", default_value = "2", value_parser = |text: &str| values::count_up_to(text, 64))]
    predictors: usize,
    /// The weight of the policy's entropy in the loss
    #[arg(long, value_name = "WEIGHT", default_value = "0.01", value_parser = values::non_negative)]
    entropy: f64,
    /// The frames between two evaluations
    #[arg(long, value_name = "N", default_value = "100000", value_parser = values::count)]
    epoch_frames: usize,
    /// The games that an evaluation plays
    #[arg(long, value_name = "N", default_value = "256", value_parser = |text: &str| values::count_up_to(text, 1 << 16))]
    episodes: usize,
}

pub fn main() -> ExitCode {
    let about = About::model(
        "frames",
        [Metric::new("score", Direction::Higher, 0.0..=f64::INFINITY)],
    )
    .label("algorithm", "{}")
    .label("observation", "observation {}")
    .recipe_settings(&["entropy", "epoch_frames", "episodes"])
    .twins(&["pytorch"]);
    burnmark_harness::main_as(about, a3c)
}

fn a3c(mut flags: Flags, run: &mut Run) -> Result<()> {
    // The game is the data, so loaded weights always have something to be scored on.
    if flags.training.data.replace(GAME.into()).is_some() {
        return Err(Error::usage("a3c plays for its data; leave out --data"));
    }
    flags.training.spell_preset(&[PRESET], run);
    let training = Training::new(&flags.training, run)?;
    let saved = training.saved_weights(&[PRESET])?;
    if let Some(saved) = &saved {
        saved.adopt("observation", &mut flags.observation, run)?;
    }
    let observation = Observation::new(flags.observation, training.mode);
    run.set_setting("observation", observation.side());
    let games = training.batch_size.div_ceil(flags.rollout);
    if flags.algorithm == Algorithm::Ga3c && games > queues::MOST_ACTORS {
        return Err(Error::usage(format!(
            "{games} actors are over the limit of {}; lower --batch-size, or raise --rollout",
            queues::MOST_ACTORS
        )));
    }
    let values = observation.values() as f64;
    training.require_widest_tensor(values, run)?;
    training.require_memory(
        Footprint {
            parameters: 1e5,
            saved_activations: 2.0 * values,
            largest_activation: values,
        },
        run,
    )?;

    let learning = Learning::new(&flags, observation, games, saved, run);
    let rule = if flags.algorithm == Algorithm::Ga3c {
        RMS_PROP
    } else {
        OptimizerConfig::ADAM.rule
    };
    let parts = Parts::new(
        &learning,
        &learning,
        &learning,
        OptimizerConfig {
            rule,
            ..OptimizerConfig::ADAM
        },
    );
    training.run_parts(&parts.with_decay(Decay::Linear), run)?;
    if training.mode.trains() {
        [&learning.play, &learning.predictor.stopwatch]
            .into_iter()
            .for_each(|it| run.add_measurement(it));
    }
    Ok(())
}
