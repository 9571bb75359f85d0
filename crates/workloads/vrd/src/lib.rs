//! Visual relationship detection, after Zhan et al.'s MF-URLN (arXiv:1905.01595).

mod model;
mod pairs;
mod scoring;
mod words;
mod workload;

use burnmark_core::{About, Error, Result, metrics::Metric};
use burnmark_data::relations::Relations;
use burnmark_harness::{
    Run, defaults,
    training::{Decay, Footprint, Mode, ModelFlags, Parts, Training},
    values,
};
use burnmark_ops::optimizer::OptimizerConfig;
use clap::Parser;
use model::{Branch, Config};
use pairs::Pairs;
use scoring::Scoring;
use serde::Serialize;
use std::{path::PathBuf, process::ExitCode};
use workload::Relating;

const PRESET: &str = "vrd";
const SYNTHETIC_SCENES: usize = 200;

/// Trains, scores and times a model that names the relation between two objects in a photograph
#[derive(Parser, Serialize)]
#[command(name = "vrd", mut_args = defaults(&[("model", PRESET), ("batch_size", "32"), ("epochs", "5"), ("learning_rate", "0.001")]))]
struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    training: ModelFlags,
    /// What the model is told of a pair. Only the picture needs photographs
    #[arg(
        long,
        value_name = "NAMES",
        value_enum,
        value_delimiter = ',',
        default_value = "picture,words,boxes"
    )]
    branches: Vec<Branch>,
    /// The side that a pair's crop is scaled to
    #[arg(long, value_name = "N", default_value = "224", value_parser = |text: &str| values::count_up_to(text, 2048))]
    image_size: usize,
    /// The classes' word vectors, in GloVe's or word2vec's layout [default: the data's object_vectors.txt, else random ones]
    #[arg(long, value_name = "FILE")]
    #[serde(serialize_with = "values::any_path")]
    vectors: Option<PathBuf>,
}

pub fn main() -> ExitCode {
    let about = About::model(
        "pairs",
        [
            Metric::share("predicate_recall"),
            Metric::share("recall_at_50"),
            Metric::loss("loss"),
        ],
    )
    .label("branches", "{}")
    .label("image_size", "{} px")
    .recipe_settings(&["vectors"])
    .twins(&["pytorch"]);
    burnmark_harness::main_as(about, vrd)
}

fn vrd(mut flags: Flags, run: &mut Run) -> Result<()> {
    flags.training.spell_preset(&[PRESET], run);
    let training = Training::new(&flags.training, run)?;
    flags.branches.sort();
    flags.branches.dedup();
    run.set_setting("branches", &flags.branches);
    let saved = training.saved_weights(&[PRESET])?;
    if let Some(saved) = &saved {
        saved.adopt("branches", &mut flags.branches, run)?;
        saved.adopt("image_size", &mut flags.image_size, run)?;
        // The file may have moved since.
        if flags.vectors.is_none() {
            saved.adopt("vectors", &mut flags.vectors, run)?;
        }
    }
    let mut config = Config::new(&flags.branches, flags.image_size);
    let (saved_activations, widest) = config.activations();
    training.require_widest_tensor(widest, run)?;
    training.require_memory(
        Footprint {
            parameters: 1e6,
            saved_activations,
            largest_activation: widest,
        },
        run,
    )?;

    let relations = match &flags.training.data {
        Some(path) => Relations::load(path)?,
        None => Relations::synthetic(
            SYNTHETIC_SCENES.max(training.global_batch_size),
            SYNTHETIC_SCENES / 4,
            run.seed().named("scenes"),
        ),
    };
    if config.picture.is_some() {
        relations.require_photographs()?;
    }
    let vectors = match config.word_width {
        Some(_) => words::class_vectors(&relations, flags.vectors.as_deref(), run)?,
        None => Vec::new(),
    };
    (config.predicates, config.word_width) = (relations.predicates, vectors.first().map(Vec::len));
    let pairs = Pairs::new(&relations, &config, vectors, run.seed().named("pairs"));
    if [&pairs.train, &pairs.validation, &pairs.test]
        .iter()
        .any(|it| it.is_empty())
    {
        return Err(Error::input(
            &relations.folder,
            "too few images have relations; give two for training and one for the test, or more",
        ));
    }
    let relating = Relating {
        pairs: &pairs,
        saved,
        seed: run.seed(),
    };
    let scoring = Scoring {
        pairs: &pairs,
        scores_detections: training.mode == Mode::Eval,
    };
    let parts = Parts::new(&relating, &relating, &scoring, OptimizerConfig::ADAM);
    training.run_parts(&parts.with_decay(Decay::Cosine), run)
}
