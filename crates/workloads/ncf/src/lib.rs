//! Neural collaborative filtering (NeuMF) on MovieLens ratings.

mod results_table;
mod workload;

use burnmark_core::{About, Error, Result, metrics::Metric};
use burnmark_data::ratings::{Ratings, Sample};
use burnmark_harness::{
    Run, defaults,
    training::{Footprint, Mode, ModelFlags, Parts, Training},
    values,
};
use burnmark_models::neumf::NeuMfConfig;
use burnmark_ops::optimizer::{OptimizerConfig, Rule};
use clap::Parser;
use results_table::ResultsTable;
use serde::Serialize;
use std::process::ExitCode;
use workload::Ncf;

const PRESET: &str = "neumf";
/// The users, items and ratings for each user of the synthetic set: about those of ml-100k.
const SYNTHETIC_SIZE: [usize; 3] = [1000, 1700, 100];
const MOST_IDS: usize = 1 << 30;

/// Trains and times NeuMF, a recommender, on MovieLens ratings
#[derive(Parser, Serialize)]
#[command(name = "ncf", mut_args = defaults(&[("model", PRESET), ("batch_size", "2048"), ("epochs", "8"), ("learning_rate", "0.001")]))]
struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    training: ModelFlags,
    /// The width of the matrix-factorisation embeddings
    #[arg(long, value_name = "N", default_value = "64", value_parser = values::count)]
    factors: usize,
    /// The MLP's widths; the first is that of the user's and the item's embedding together
    #[arg(long, value_name = "N", num_args = 1.., value_delimiter = ',', default_value = "256,256,128,64", action = clap::ArgAction::Set, value_parser = values::count)]
    layers: Vec<usize>,
    /// The probability of dropping each hidden unit
    #[arg(long, value_name = "P", default_value = "0.5", value_parser = values::below_one)]
    dropout: f64,
    /// Adam's decay of the gradient's mean
    #[arg(long, default_value = "0.9", value_parser = values::below_one)]
    beta1: f64,
    /// Adam's decay of the gradient's square
    #[arg(long, default_value = "0.999", value_parser = values::below_one)]
    beta2: f64,
    /// Adam's epsilon
    #[arg(long, default_value = "1e-8", value_parser = values::positive)]
    eps: f64,
    /// Negatives for each training rating, drawn afresh every epoch
    #[arg(long, value_name = "N", default_value = "4", value_parser = values::count)]
    negative_samples: usize,
    /// Negatives that each held-out item is ranked among, drawn once
    #[arg(long, value_name = "N", default_value = "100", value_parser = values::count)]
    valid_negative: usize,
    /// The K of HR@K and NDCG@K
    #[arg(long, value_name = "K", default_value = "10", value_parser = values::count)]
    topk: usize,
    /// Leave out users with fewer ratings
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count)]
    min_ratings: usize,
    /// The users of the synthetic set [default: 1000, or enough to fill an update]
    #[arg(long, value_name = "N", value_parser = |text: &str| values::count_up_to(text, MOST_IDS), conflicts_with = "data")]
    #[serde(skip_serializing_if = "Option::is_none")]
    users: Option<usize>,
    /// The items of the synthetic set [default: 1700]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(4..=MOST_IDS as i64), conflicts_with = "data")]
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<u32>,
}

pub fn main() -> ExitCode {
    let shares = ["hr", "ndcg", "auc"].map(Metric::share);
    let about = About::model("samples", shares.into_iter().chain([Metric::loss("loss")]))
        .label("users", "{} users")
        .label("items", "{} items")
        .recipe_settings(&["beta1", "beta2"])
        .twins(&["pytorch"]);
    burnmark_harness::main_as(about, ncf)
}

fn ncf(mut flags: Flags, run: &mut Run) -> Result<()> {
    flags.training.spell_preset(&[PRESET], run);
    let training = Training::new(&flags.training, run)?;
    let saved = training.saved_weights(&[PRESET])?;
    if let Some(saved) = &saved {
        if !run.was_given("factors") && !run.was_given("layers") {
            (flags.factors, flags.layers) = (saved.setting("factors")?, saved.setting("layers")?);
        }
        run.set_setting("factors", flags.factors);
        run.set_setting("layers", &flags.layers);
    }
    if !flags.layers[0].is_multiple_of(2) {
        return Err(Error::usage(
            "the first of --layers is shared by user and item; make it even",
        ));
    }
    let mut config = NeuMfConfig {
        users: flags.users.unwrap_or(0),
        items: flags.items.unwrap_or(0) as usize,
        factors: flags.factors,
        layers: flags.layers.clone(),
        dropout: flags.dropout,
    };
    training.require_widest_tensor(footprint(&config).largest_activation, run)?;
    // Once before the data, which can take a while, and once with its embeddings.
    training.require_memory(footprint(&config), run)?;
    let ratings = ratings(&flags, &training, run)?;
    (config.users, config.items) = (ratings.users(), ratings.items());
    training.require_memory(footprint(&config), run)?;
    let epoch_bytes = ratings.epoch_len(flags.negative_samples) as f64 * size_of::<Sample>() as f64;
    run.require_host_memory(epoch_bytes, "lower --negative-samples")?;
    run.require_host_memory(
        4.0 * config.users as f64 * flags.valid_negative as f64,
        "lower --valid-negative",
    )?;
    if let Some(saved) = &saved {
        // Embeddings belong to ids as this data numbers them.
        saved.require_data(&ratings.describe().fingerprint)?;
    }
    if matches!(training.mode, Mode::Fit | Mode::Eval) {
        run.listen(ResultsTable::create(run.folder(), flags.topk)?);
    }
    let optimizer = OptimizerConfig {
        rule: Rule::Adam {
            betas: [flags.beta1, flags.beta2],
            epsilon: flags.eps,
        },
        ..OptimizerConfig::ADAM
    };
    let ncf = Ncf::new(&flags, config, ratings, saved, run);
    training.run_parts(&Parts::new(&ncf, &ncf, &ncf, optimizer), run)
}

fn ratings(flags: &Flags, training: &Training, run: &mut Run) -> Result<Ratings> {
    let ratings = match &flags.training.data {
        Some(path) => Ratings::load(path, flags.min_ratings)?,
        None => {
            let [users, items, per_user] = SYNTHETIC_SIZE;
            // Enough users to fill an update; one rating of each is held out.
            let samples_per_user = (per_user - 1) * (1 + flags.negative_samples);
            let enough = users.max(training.global_batch_size.div_ceil(samples_per_user));
            let (users, items) = (
                flags.users.unwrap_or(enough),
                flags.items.map_or(items, |it| it as usize),
            );
            // The ratings, an epoch's samples, and the batches of one update.
            let samples = users as f64 * samples_per_user as f64;
            run.require_host_memory(
                f64::max(16.0 * users as f64 * per_user as f64, 8.0 * samples)
                    + 12.0 * samples.min(training.global_batch_size as f64),
                "lower --users, --negative-samples or --accumulate",
            )?;
            Ratings::synthetic(users, items, per_user, run.seed().named("ratings"))
        }
    };
    ratings
        .warnings()
        .into_iter()
        .for_each(|warning| run.warn(warning));
    Ok(ratings)
}

fn footprint(config: &NeuMfConfig) -> Footprint {
    let widths = config.layers.iter().map(|&width| width as f64);
    Footprint {
        parameters: config.parameters(),
        saved_activations: widths.clone().sum::<f64>() + config.factors as f64,
        largest_activation: widths.fold(config.factors as f64, f64::max),
    }
}
