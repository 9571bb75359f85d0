//! Kim's convolutional network for classifying sentences (arXiv:1408.5882).

mod model;
mod splits;
mod workload;

use burnmark_core::{About, Error, Result, metrics::Metric, record::Warning, units};
use burnmark_data::{glue::Reading, labelled::LabelledTexts, vectors::Vectors};
use burnmark_harness::{
    Run, defaults,
    training::{Footprint, Mode, ModelFlags, Parts, Training},
    values,
};
use burnmark_ops::optimizer::{OptimizerConfig, Rule};
use clap::Parser;
use model::Config;
use serde::Serialize;
use splits::Splits;
use std::{path::PathBuf, process::ExitCode};
use workload::{Classifier, Fold};

const PRESET: &str = "textcnn";
/// About as many as the polarity set has.
const SYNTHETIC_TEXTS: usize = 10_000;
const OPTIMIZER: OptimizerConfig = OptimizerConfig {
    rule: Rule::Adam {
        betas: [0.9, 0.999],
        epsilon: 1e-5,
    },
    weight_decay: 1e-5,
    decay_vectors: false,
    clip_norm: Some(3.0),
};

/// Trains and times TextCNN on movie reviews, or on your own table of texts and labels
#[derive(Parser, Serialize)]
#[command(name = "textcnn", mut_args = defaults(&[("model", PRESET), ("batch_size", "50"), ("epochs", "25"), ("learning_rate", "5e-4")]))]
struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    training: ModelFlags,
    /// Cross-validate: train this many models, and test each on another share of the texts
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=100))]
    folds: Option<u32>,
    /// Start from these word vectors, in GloVe's or word2vec's layout [default: random ones]
    #[arg(long, value_name = "FILE", requires = "data")]
    #[serde(serialize_with = "values::any_path")]
    vectors: Option<PathBuf>,
    /// Leave the word vectors as they start, and train only the rest
    #[arg(long)]
    freeze_vectors: bool,
    /// The width of a word's vector; --vectors brings its own
    #[arg(long, value_name = "N", default_value = "300", value_parser = values::count, conflicts_with = "vectors")]
    width: usize,
    /// The words that each kind of filter spans
    #[arg(long, value_name = "N", num_args = 1.., value_delimiter = ',', default_value = "3,4,5", action = clap::ArgAction::Set, value_parser = |text: &str| values::count_up_to(text, 64))]
    windows: Vec<usize>,
    /// Filters of each kind
    #[arg(long, value_name = "N", default_value = "100", value_parser = values::count)]
    filters: usize,
    /// The probability of dropping each feature before the classifier
    #[arg(long, value_name = "P", default_value = "0.5", value_parser = values::below_one)]
    dropout: f64,
    /// Longer texts are cut to this many words
    #[arg(long, value_name = "N", default_value = "100", value_parser = |text: &str| values::count_up_to(text, 1 << 14))]
    seq_length: usize,
    /// The table's column of texts [default: sentence or text]
    #[arg(long, value_name = "NAME", requires = "data")]
    text_column: Option<String>,
    /// The table's column of labels [default: label, or the like]
    #[arg(long, value_name = "NAME", requires = "data")]
    label_column: Option<String>,
    /// Leave out a table's bad rows, and count them
    #[arg(long)]
    skip_bad: bool,
}

pub fn main() -> ExitCode {
    let shares = [
        "accuracy",
        "accuracy_deviation",
        "validation_accuracy",
        "best_on_test_accuracy",
    ];
    let about = About::model(
        "sentences",
        shares
            .map(Metric::share)
            .into_iter()
            .chain([Metric::loss("loss")]),
    )
    .label("seq_length", "length {}")
    .twins(&["pytorch"]);
    burnmark_harness::main_as(about, textcnn)
}

fn textcnn(mut flags: Flags, run: &mut Run) -> Result<()> {
    flags.training.spell_preset(&[PRESET], run);
    if flags.folds.is_some() && *flags.training.mode.get_or_insert(Mode::Fit) != Mode::Fit {
        return Err(Error::usage(
            "--folds trains a model for each fold; leave out --mode",
        ));
    }
    let training = Training::new(&flags.training, run)?;
    let saved = training.saved_weights(&[PRESET])?;
    // The fold whose test texts a checkpoint has never seen, and how many there were.
    let mut held_out = None;
    if let Some(saved) = &saved {
        if flags.folds.is_some() {
            return Err(Error::usage(
                "a trained --model has seen the folds' test texts; leave out --model or --folds",
            ));
        }
        saved.adopt("width", &mut flags.width, run)?;
        saved.adopt("windows", &mut flags.windows, run)?;
        saved.adopt("filters", &mut flags.filters, run)?;
        held_out = saved
            .setting::<Option<usize>>("folds")?
            .zip(saved.setting::<usize>("fold").ok());
    }
    let texts = texts(&flags, &training, run)?;
    if let Some(saved) = &saved {
        // Vectors belong to words as this data numbers them.
        saved.require_data(&texts.fingerprint())?;
    }
    let vectors = vectors(&flags, &texts, run)?;
    let config = Config {
        words: texts.vocabulary.len(),
        width: vectors.as_ref().map_or(flags.width, |it| it.width),
        windows: flags.windows.clone(),
        filters: flags.filters,
        classes: texts.classes,
        dropout: flags.dropout,
        is_frozen: flags.freeze_vectors,
    };
    run.set_setting("width", config.width);
    let activations = flags.seq_length as f64 * config.width.max(config.filters) as f64;
    training.require_widest_tensor(activations, run)?;
    let footprint = Footprint {
        parameters: config.parameters(),
        saved_activations: activations,
        largest_activation: activations,
    };
    training.require_memory(footprint, run)?;

    let splits = match (flags.folds.map(|it| it as usize), held_out) {
        (Some(folds), _) => (1..=folds)
            .map(|fold| Splits::of_fold(&texts, folds, fold))
            .collect::<Result<_>>()?,
        (None, Some((folds, fold))) => vec![Splits::of_fold(&texts, folds, fold)?],
        (None, None) => vec![Splits::as_given(&texts)?],
    };
    let classifier = Classifier {
        config,
        vectors,
        saved,
        seed: run.seed(),
    };
    let fold = |splits| Fold {
        texts: &texts,
        splits,
        longest: flags.seq_length,
        widest_window: classifier.config.widest_window(),
        has_one_shape: matches!(training.mode, Mode::Train | Mode::Infer),
        seed: classifier.seed,
    };
    let folds = Vec::from_iter(splits.into_iter().map(fold));
    match &Vec::from_iter(
        folds
            .iter()
            .map(|it| Parts::new(&classifier, it, it, OPTIMIZER)),
    )[..]
    {
        [one] => training.run_parts(one, run),
        several => training.cross_validate(several, run),
    }
}

fn texts(flags: &Flags, training: &Training, run: &mut Run) -> Result<LabelledTexts> {
    let Some(path) = &flags.training.data else {
        let count = SYNTHETIC_TEXTS.max(2 * training.global_batch_size);
        run.require_host_memory(
            4.0 * count as f64 * flags.seq_length as f64,
            "lower --batch-size",
        )?;
        return Ok(LabelledTexts::synthetic(
            count,
            flags.seq_length,
            run.seed().named("texts"),
        ));
    };
    let mut reading = Reading::default();
    reading.text_columns.extend(flags.text_column.clone());
    (reading.label_column, reading.skip_bad) = (flags.label_column.clone(), flags.skip_bad);
    let texts = LabelledTexts::load(path, &reading)?;
    texts.warnings.iter().for_each(|it| run.warn(it.clone()));
    let cut = texts
        .texts
        .iter()
        .filter(|it| it.words.len() > flags.seq_length)
        .count();
    if cut > 0 {
        let message = format!(
            "{} cut to {} words",
            units::counted(cut, "text"),
            flags.seq_length
        );
        run.warn(Warning::new(
            message,
            "raise --seq-length to keep them whole",
        ));
    }
    Ok(texts)
}

fn vectors(flags: &Flags, texts: &LabelledTexts, run: &Run) -> Result<Option<Vectors>> {
    let Some(path) = &flags.vectors else {
        return Ok(None);
    };
    let vectors = Vectors::read(path, &texts.vocabulary)?;
    let [found, all] = [
        vectors.rows.iter().flatten().count(),
        vectors.rows.len() - 1,
    ]
    .map(|it| it as u64);
    if found == 0 {
        return Err(Error::input(
            path,
            "it has none of the texts' words; give vectors of their language",
        ));
    }
    run.tell(&format!(
        "{} of {} words have a vector; the rest start at random",
        units::count(found),
        units::count(all)
    ));
    Ok(Some(vectors))
}
