//! A ResNet and its images, as the harness trains and scores them.

use crate::{Flags, RateDecay, network::Network};
use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use burnmark_core::{Result, metrics, random::Seed, record, timing::Work};
use burnmark_data::images::{ImageBatch, ImageData, Loader, LoaderOptions, View};
use burnmark_harness::{
    Run,
    training::{BatchIterator, Batches, Decay, Mode, Predictor, Scores, Training, Workload},
};
use burnmark_models::resnet::ResNet;
use burnmark_ops::{
    Ops,
    optimizer::{OptimizerConfig, Rule},
    parameters::Arrays,
};
use rand::seq::SliceRandom;
use std::path::Path;

/// Horovod's recipe: epochs 30, 60 and 80 of 90.
const DECAY_STEPS: [f64; 3] = [30.0 / 90.0, 60.0 / 90.0, 80.0 / 90.0];

pub struct Classification {
    flags: Flags,
    network: Network,
    data: ImageData,
    mode: Mode,
    batch_size: usize,
    workers: usize,
    seed: Seed,
}

pub struct Input {
    images: Tensor<4>,
    labels: Tensor<1, Int>,
}

impl Classification {
    pub fn new(
        flags: Flags,
        network: Network,
        data: ImageData,
        training: &Training,
        run: &Run,
    ) -> Result<Self> {
        if training.mode.trains() {
            data.training()?;
        }
        Ok(Self {
            workers: flags.workers.unwrap_or(run.threads()),
            flags,
            network,
            data,
            mode: training.mode,
            batch_size: training.batch_size,
            seed: run.seed(),
        })
    }

    /// Starts to read the training images, or outside training the validation images.
    fn loader(
        &self,
        view: View,
        batches: impl Iterator<Item = Vec<usize>> + Send + 'static,
    ) -> Result<Loader> {
        let set = match view {
            View::Augmented(_) => self.data.training()?,
            View::Centre => self.data.evaluation(),
        };
        let options = LoaderOptions {
            preprocessing: self.network.preprocessing,
            view,
            workers: self.workers,
            skip_bad: self.flags.skip_bad,
        };
        Loader::start(set, batches, options)
    }

    fn arrays(&self, batch: &ImageBatch) -> [TensorData; 2] {
        let (rows, size) = (batch.labels.len(), self.network.preprocessing.size as usize);
        let labels = batch.labels.iter().map(|&label| label as i32);
        [
            TensorData::new(batch.pixels.clone(), [rows, size, size, 3]),
            TensorData::new(labels.collect(), [rows]),
        ]
    }
}

impl Workload for Classification {
    type Model = ResNet;
    type Batch = ImageBatch;
    type Input = Input;

    const UNIT: &'static str = "images";
    /// Two deviations: enough inputs stay below 0 for a wrong ReLU to show.
    const CHECKED_NORM_BIAS: f32 = 2.0;

    fn data(&self) -> record::Data {
        self.data.record()
    }

    fn model(&self, device: &Device) -> Result<ResNet> {
        self.network.build(self.seed.named("weights"), device)
    }

    fn optimizer(&self) -> OptimizerConfig {
        OptimizerConfig {
            rule: Rule::Sgd {
                momentum: self.flags.momentum,
            },
            weight_decay: self.flags.weight_decay,
            decay_vectors: false,
            clip_norm: None,
        }
    }

    fn decay(&self) -> Decay {
        match self.flags.lr_decay {
            RateDecay::Cosine => Decay::Cosine,
            RateDecay::Step => Decay::Steps(DECAY_STEPS.into()),
            RateDecay::None => Decay::None,
        }
    }

    fn train_examples(&self) -> usize {
        match self.data.training() {
            Ok(set) if self.mode.trains() => set.len(),
            _ => self.data.evaluation().len(),
        }
    }

    fn train_batches(
        &self,
        epoch: u64,
        positions: Batches,
    ) -> Result<BatchIterator<'_, ImageBatch>> {
        let mut order = Vec::from_iter(0..self.train_examples());
        order.shuffle(&mut self.seed.named("order").at(epoch).generator());
        let view = match self.mode.trains() {
            true => View::Augmented(self.seed.named("augment").at(epoch)),
            false => View::Centre,
        };
        let batches = positions.map(move |positions| order[positions].to_vec());
        Ok(Box::new(self.loader(view, batches)?))
    }

    fn work(&self, batch: &ImageBatch) -> Work {
        let (rows, size) = (batch.labels.len(), self.network.preprocessing.size as usize);
        let flops = rows as f64 * self.network.config.forward_flops(size);
        Work::new(rows as u64, [rows]).with_flops(flops)
    }

    fn select(&self, batch: &ImageBatch, rows: &[usize]) -> ImageBatch {
        let values = self.network.preprocessing.values();
        let image = |&row: &usize| &batch.pixels[row * values..][..values];
        ImageBatch {
            pixels: rows.iter().flat_map(image).copied().collect(),
            labels: rows.iter().map(|&row| batch.labels[row]).collect(),
            ..Default::default()
        }
    }

    fn upload(&self, batch: &ImageBatch, device: &Device) -> Input {
        let [images, labels] = self.arrays(batch);
        Input {
            images: Tensor::from_data(images, (device, DType::F32)),
            labels: Tensor::from_data(labels, (device, DType::I32)),
        }
    }

    fn forward(&self, model: &ResNet, input: &Input, ops: &Ops) -> Tensor<2> {
        model.forward(ops, input.images.clone())
    }

    /// Labels are smoothed in training only.
    fn loss(&self, logits: Tensor<2>, input: &Input, ops: &Ops) -> Tensor<1> {
        let smoothing = if logits.is_autodiff() {
            self.flags.label_smoothing
        } else {
            0.0
        };
        ops.cross_entropy(logits, input.labels.clone(), smoothing)
    }

    fn splits(&self) -> Vec<String> {
        vec![self.data.evaluation_split().into()]
    }

    fn evaluate(&self, _split: &str, predictor: &mut Predictor<'_, '_, Self>) -> Result<Scores> {
        let batches = Batches::new(0..self.data.evaluation().len(), self.batch_size);
        let loader = self.loader(View::Centre, batches.map(Vec::from_iter))?;
        let (mut examples, mut top1, mut top5) = (0, 0, 0);
        let loss = predictor.predict(loader, |batch, logits| {
            for (logits, &label) in logits
                .chunks(self.network.config.classes)
                .zip(&batch.labels)
            {
                examples += 1;
                top1 += u32::from(is_among_best(1, logits, label));
                top5 += u32::from(is_among_best(5, logits, label));
            }
        })?;
        let [top1, top5] = [top1, top5].map(|hits| f64::from(hits) / examples as f64);
        Ok(Scores {
            examples,
            metrics: metrics::named([("loss", loss), ("top1", top1), ("top5", top5)]),
        })
    }

    fn main_metric(&self) -> &'static str {
        "top1"
    }

    fn save_best(&self, model: &ResNet, folder: &Path) -> Result<()> {
        self.network.save(model, self.data.classes(), folder)
    }

    fn export_config(&self) -> serde_json::Value {
        serde_json::json!(self.network.config)
    }

    fn export_batch(&self, batch: &ImageBatch) -> Arrays {
        let names = ["images", "labels"].map(String::from);
        names.into_iter().zip(self.arrays(batch)).collect()
    }
}

/// Ties lose, so that a model which says the same of every class scores nothing; so does a NaN.
fn is_among_best(count: usize, logits: &[f32], label: u32) -> bool {
    let own = logits[label as usize];
    let beaten = logits.iter().filter(|&&logit| logit < own).count();
    !own.is_nan() && logits.len() - beaten <= count
}
