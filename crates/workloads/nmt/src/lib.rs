//! Neural machine translation, with a transformer or with GNMT's LSTMs.

mod batches;
mod corpus;
mod flags;
mod gnmt;
mod inference;
mod model;
mod objective;
mod scoring;
mod search;
mod transformer;

use batches::Buckets;
use burnmark_core::{
    About, Result,
    metrics::{Direction, Metric},
};
use burnmark_harness::{
    Run,
    training::{Decay, Footprint, Mode, Parts, Training},
};
use burnmark_ops::optimizer::{OptimizerConfig, Rule};
use corpus::Corpus;
use flags::Flags;
use model::Architecture;
use objective::Translation;
use scoring::Scoring;
use std::process::ExitCode;

pub fn main() -> ExitCode {
    let metrics = [
        Metric::new("bleu", Direction::Higher, 0.0..=100.0),
        Metric::new("perplexity", Direction::Lower, 1.0..=f64::INFINITY),
        Metric::loss("loss"),
    ];
    let about = About::model("sentences", metrics)
        .label("width", "width {}")
        .label("seq_length", "length {}")
        .recipe_settings(&[
            "architecture",
            "dropout",
            "label_smoothing",
            "heads",
            "inner_width",
        ])
        .twins(&["pytorch"]);
    burnmark_harness::main_as(about, nmt)
}

fn nmt(mut flags: Flags, run: &mut Run) -> Result<()> {
    flags.follow_preset(run);
    let training = Training::new(&flags.training, run)?;
    let saved = training.saved_weights(&Architecture::NAMES)?;
    let mut config = flags.config(saved.as_ref(), run)?;
    let longest = flags.longest(run);
    // Once before the data, and once with its subwords. An example is one token.
    let require_room = |config: &model::Config, run: &Run| {
        let logits = config.words as f64;
        training.require_widest_tensor(logits, run)?;
        let footprint = Footprint {
            parameters: config.parameters(),
            saved_activations: logits,
            largest_activation: logits,
        };
        training.require_memory(footprint, run)
    };
    require_room(&config, run)?;
    let corpus = Corpus::new(&flags, longest, &config, saved.as_ref(), &training, run)?;
    config.words = corpus.words;
    run.set_setting("vocabulary", corpus.words);
    require_room(&config, run)?;
    flags.require_words(corpus.words)?;

    let optimizer = match config.architecture {
        Architecture::Gnmt => OptimizerConfig {
            clip_norm: Some(1.0),
            ..OptimizerConfig::ADAM
        },
        Architecture::Transformer => OptimizerConfig {
            rule: Rule::Adam {
                betas: [0.9, 0.98],
                epsilon: 1e-8,
            },
            ..OptimizerConfig::ADAM
        },
    };
    let translation = Translation {
        config,
        saved,
        subwords: corpus.subwords.as_ref(),
        smoothing: flags.label_smoothing,
        beam: flags.beam_size,
        searches: training.mode == Mode::Infer,
        seed: run.seed(),
    };
    let buckets = Buckets::new(&corpus, &flags, &training, run.seed())?;
    let scoring = Scoring::new(&corpus, &translation, flags.bucket_width, training.mode);
    let parts = Parts::new(&translation, &buckets, &scoring, optimizer).with_decay(Decay::Linear);
    if run.is_export() {
        inference::export(&translation, &buckets, &corpus, &training, run)?;
    } else if translation.searches {
        return inference::time(&translation, &parts, &training, run);
    }
    training.run_parts(&parts, run)
}
