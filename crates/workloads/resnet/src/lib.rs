//! ResNet v1.5 on a folder of images for each class.

mod network;
mod preprocessing;
mod workload;

use burnmark_core::{About, Result, metrics::Metric, record::Warning};
use burnmark_data::images::ImageData;
use burnmark_harness::{
    Run, defaults,
    training::{Decay, Footprint, Int8Flags, Mode, ModelFlags, Parts, PipelineFlags, Training},
    values,
};
use burnmark_models::resnet::PRESETS;
use burnmark_ops::optimizer::{OptimizerConfig, Rule};
use clap::Parser;
use network::Network;
use serde::Serialize;
use std::{path::PathBuf, process::ExitCode};
use workload::{Calibration, Classification};

/// OneFlow's 0.256 for 256 images.
const RATE_PER_IMAGE: f64 = 0.001;
/// Horovod's recipe: epochs 30, 60 and 80 of 90.
const DECAY_STEPS: [f64; 3] = [30.0 / 90.0, 60.0 / 90.0, 80.0 / 90.0];
const SYNTHETIC_IMAGES: usize = 512;
/// The share of the wall time that may go to waiting for images before a warning.
const TOLERATED_WAIT: f64 = 0.1;

#[derive(Clone, Copy, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum RateDecay {
    /// Along half a cosine, to 0
    Cosine,
    /// To a tenth after 30, 60 and 80 ninetieths of the run
    Step,
    None,
}

/// Trains and times ResNet, an image classifier, on a folder of images for each class
#[derive(Parser, Serialize)]
#[command(
    name = "resnet",
    mut_args = defaults(&[("model", "resnet50"), ("batch_size", "8"), ("epochs", "90"), ("learning_rate", "0.008"), ("lr_warmup", "0.0556")]),
    mut_arg("model", |flag| flag.help("resnet18, 34, 50, 101 or 152 with random weights, a folder, or a Hugging Face id")),
    mut_arg("learning_rate", |flag| flag.hide_default_value(true).help("The rate at its peak [default: 0.001 for each image of an update]"))
)]
struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    training: ModelFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pipeline: PipelineFlags,
    #[command(flatten)]
    #[serde(flatten)]
    int8: Int8Flags,
    /// The side of the square that the model sees [default: the loaded model's, else 224]
    #[arg(long, value_name = "PIXELS", value_parser = clap::value_parser!(u32).range(1..=4096))]
    image_size: Option<u32>,
    /// The class folders' names, one a line, in the order of the model's outputs
    #[arg(long, value_name = "FILE", requires = "data")]
    #[serde(serialize_with = "values::any_path")]
    classes: Option<PathBuf>,
    /// Replace the loaded classifier even if it has as many classes as the data
    #[arg(long)]
    fresh_head: bool,
    /// SGD's momentum
    #[arg(long, default_value = "0.875", value_parser = values::below_one)]
    momentum: f64,
    /// Added to the gradient, times the weight; norms and biases are exempt
    #[arg(long, value_name = "RATE", default_value = "0.000030517578125", value_parser = values::non_negative)]
    weight_decay: f64,
    /// The share of each label that is spread over all classes
    #[arg(long, value_name = "FRACTION", default_value = "0.1", value_parser = values::below_one)]
    label_smoothing: f64,
    /// What the rate does after its warm-up
    #[arg(long, value_enum, default_value = "cosine")]
    lr_decay: RateDecay,
    /// Threads that decode images [default: --threads]
    #[arg(long, value_name = "N", value_parser = |text: &str| values::count_up_to(text, 1024))]
    workers: Option<usize>,
    /// Count and pass over images that cannot be read, instead of stopping
    #[arg(long)]
    skip_bad: bool,
}

impl Flags {
    fn optimizer(&self) -> OptimizerConfig {
        OptimizerConfig {
            rule: Rule::Sgd {
                momentum: self.momentum,
            },
            weight_decay: self.weight_decay,
            decay_vectors: false,
            clip_norm: None,
        }
    }

    fn decay(&self) -> Decay {
        match self.lr_decay {
            RateDecay::Cosine => Decay::Cosine,
            RateDecay::Step => Decay::Steps(DECAY_STEPS.into()),
            RateDecay::None => Decay::None,
        }
    }
}

pub fn main() -> ExitCode {
    let metrics = [
        Metric::share("top1"),
        Metric::share("top5"),
        Metric::loss("loss"),
    ];
    let about = About::model("images", metrics)
        .label("image_size", "{} px")
        .speed_settings(&["workers"])
        .twins(&["pytorch"]);
    burnmark_harness::main_as(about, resnet)
}

fn resnet(mut flags: Flags, run: &mut Run) -> Result<()> {
    flags
        .training
        .spell_preset(&PRESETS.map(|preset| preset.0), run);
    if !run.was_given("learning_rate") {
        let model = &mut flags.training;
        let images = (model.global_batch_size).unwrap_or(model.batch_size * model.accumulate);
        model.learning_rate = RATE_PER_IMAGE * images as f64;
        run.set_setting("learning_rate", model.learning_rate);
    }
    let training = Training::with_pipeline(&flags.training, &flags.pipeline, run)?;
    let training = training.with_int8(&flags.int8, run)?;
    let mut network = Network::find(&flags, &training)?;
    let size = network.preprocessing.size;
    run.set_setting("image_size", size);
    run.set_setting("workers", flags.workers.unwrap_or(run.threads()));
    training.require_widest_tensor(footprint(&network).largest_activation, run)?;
    training.require_memory(footprint(&network), run)?;
    let update_bytes =
        4.0 * network.preprocessing.values() as f64 * training.global_batch_size as f64;
    run.require_host_memory(update_bytes, "lower --batch-size or --accumulate")?;

    let data = match &flags.training.data {
        Some(folder) => network.open_data(folder, flags.classes.as_deref())?,
        None => {
            let images = SYNTHETIC_IMAGES.max(4 * training.global_batch_size);
            ImageData::synthetic(run.seed().named("images"), size, images)
        }
    };
    let data = match training.mode {
        Mode::Fit => data.hold_out()?,
        _ => data,
    };
    let warned = data.warnings();
    warned.iter().for_each(|warning| run.warn(warning.clone()));
    network.fit_head(data.classes().len(), &flags, training.mode)?;
    run.set_setting("outputs", network.config.classes);

    let (optimizer, decay) = (flags.optimizer(), flags.decay());
    let all = Classification::new(flags, network, data.clone(), training.mode, run)?;
    let calibration = Calibration(&all);
    if training.calibrates() && training.mode == Mode::Eval && !calibration.is_apart() {
        run.warn(Warning::new(
            "int8 is calibrated on images that it is then scored on, as there are no others",
            "give --data with train and val folders, or scales that --calibration saved from other images",
        ));
    }
    let parts = Parts::new(&all, &all, &all, optimizer).with_decay(decay);
    let result = training.run_parts(&parts.calibrated_on(&calibration), run);
    // Bad images are counted as they are met.
    for warning in data.warnings().into_iter().skip(warned.len()) {
        run.warn(warning);
    }
    warn_of_slow_loader(run);
    result
}

fn footprint(network: &Network) -> Footprint {
    let (config, size) = (&network.config, network.preprocessing.size as usize);
    Footprint {
        parameters: config.parameters(),
        // A convolution's output, and its ReLU's.
        saved_activations: 2.0 * config.activations(size),
        largest_activation: (size.div_ceil(2).pow(2) * config.embedding_size) as f64,
    }
}

fn warn_of_slow_loader(run: &mut Run) {
    let slow = run.record().measurements.iter().find_map(|measurement| {
        let waiting = 1.0 - measurement.wall_throughput? / measurement.throughput?;
        (waiting > TOLERATED_WAIT).then(|| (measurement.name.clone(), 100.0 * waiting))
    });
    if let Some((name, percent)) = slow {
        run.warn(Warning::new(
            format!("the loader is the limit: {name} waited for images {percent:.0}% of the time"),
            "raise --workers, or store smaller images; io-test times the loader alone",
        ));
    }
}
