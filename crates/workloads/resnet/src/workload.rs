//! A ResNet and its images, as the harness trains and scores them.

use crate::{Flags, network::Network};
use burn::tensor::{Device, Tensor};
use burnmark_core::{Result, metrics, random::Seed, record, timing::Work};
use burnmark_data::images::{ImageBatch, ImageData, ImageSet, Loader, LoaderOptions, View};
use burnmark_harness::{
    Run,
    training::{
        Batch, Batches, Blocks, Evaluation, Input, Mode, Named, Objective, Scorer, Scores, Source,
        Stream, stream,
    },
};
use burnmark_models::resnet::ResNet;
use burnmark_ops::Ops;
use rand::seq::SliceRandom;
use std::{ops::Range, path::Path};

pub struct Classification {
    flags: Flags,
    network: Network,
    data: ImageData,
    mode: Mode,
    workers: usize,
    seed: Seed,
}

impl Classification {
    pub fn new(
        flags: Flags,
        network: Network,
        data: ImageData,
        mode: Mode,
        run: &Run,
    ) -> Result<Self> {
        if mode.trains() {
            data.training()?;
        }
        Ok(Self {
            workers: flags.workers.unwrap_or(run.threads()),
            flags,
            network,
            data,
            mode,
            seed: run.seed(),
        })
    }

    fn shuffled<'a>(
        &'a self,
        set: &'a ImageSet,
        view: View,
        epoch: u64,
        positions: Batches,
    ) -> Result<Stream<'a, ResNet>> {
        let mut order = Vec::from_iter(0..set.len());
        order.shuffle(&mut self.seed.named("order").at(epoch).generator());
        let batches = positions.map(move |positions| order[positions].to_vec());
        Ok(stream(self.loader(set, view, batches)?))
    }

    fn loader(
        &self,
        set: &ImageSet,
        view: View,
        batches: impl Iterator<Item = Vec<usize>> + Send + 'static,
    ) -> Result<impl Iterator<Item = Result<Batch>>> {
        let options = LoaderOptions {
            preprocessing: self.network.preprocessing,
            view,
            workers: self.workers,
            skip_bad: self.flags.skip_bad,
        };
        let size = self.network.preprocessing.size as usize;
        let arrays = move |images: ImageBatch| {
            let labels = Vec::from_iter(images.labels.iter().map(|&label| label as i32));
            let rows = labels.len();
            let batch = Batch::default().with("images", images.pixels, [rows, size, size, 3]);
            batch.with("labels", labels, [rows])
        };
        Ok(
            Loader::start(&set.framed(self.network.framing), batches, options)?
                .map(move |images| images.map(arrays)),
        )
    }
}

impl Objective for Classification {
    type Model = ResNet;

    fn model(&self, device: &Device) -> Result<ResNet> {
        self.network.build(self.seed.named("weights"), device)
    }

    fn work(&self, batch: &Batch) -> Work {
        let (rows, size) = (batch.rows(), self.network.preprocessing.size as usize);
        let flops = rows as f64 * self.network.config.forward_flops(size);
        Work::new(rows as u64, [rows]).with_flops(flops)
    }

    fn forward(&self, model: &ResNet, input: &Input, ops: &Ops) -> Named<2> {
        model.forward(ops, input.floats("images")).into()
    }

    /// Labels are smoothed in training only.
    fn loss(&self, outputs: Named<2>, input: &Input, ops: &Ops) -> Named<1> {
        let logits = outputs.first();
        let smoothing = if logits.is_autodiff() {
            self.flags.label_smoothing
        } else {
            0.0
        };
        (ops.cross_entropy(logits, input.ints("labels"), smoothing)).into()
    }

    /// Two deviations: enough inputs stay below 0 for a wrong ReLU to show.
    fn checked_norm_bias(&self) -> f32 {
        2.0
    }

    /// The last norms see each image at a 32nd of its side.
    fn fewest_checked_rows(&self) -> usize {
        const VALUES_IN_A_NORM: usize = 16;
        let side = (self.network.preprocessing.size as usize).div_ceil(32);
        VALUES_IN_A_NORM.div_ceil(side * side)
    }

    fn blocks(&self) -> Option<&dyn Blocks<ResNet, Input>> {
        Some(self)
    }

    fn save(&self, model: &ResNet, folder: &Path) -> Result<()> {
        self.network.save(model, self.data.classes(), folder)
    }

    fn export_config(&self) -> serde_json::Value {
        serde_json::json!(self.network.config)
    }
}

impl Blocks<ResNet, Input> for Classification {
    fn count(&self) -> usize {
        self.network.config.depths.iter().sum()
    }

    fn block_of(&self, weight: &str) -> usize {
        ResNet::block_of(&self.network.config, weight)
    }

    fn forward_blocks(
        &self,
        model: &ResNet,
        blocks: Range<usize>,
        incoming: Option<Tensor<4>>,
        input: &Input,
        ops: &Ops,
    ) -> Tensor<4> {
        model.forward_blocks(
            ops,
            incoming.unwrap_or_else(|| input.floats("images")),
            blocks,
        )
    }
}

impl Source<ResNet> for Classification {
    fn data(&self) -> record::Data {
        self.data.record()
    }

    fn examples(&self) -> usize {
        match self.data.training() {
            Ok(set) if self.mode.trains() => set.len(),
            _ => self.data.evaluation().len(),
        }
    }

    fn batches(&self, epoch: u64, positions: Batches) -> Result<Stream<'_, ResNet>> {
        let (set, view) = match self.mode.trains() {
            true => (
                self.data.training()?,
                View::Augmented(self.seed.named("augment").at(epoch)),
            ),
            false => (self.data.evaluation(), View::Centre),
        };
        self.shuffled(set, view, epoch, positions)
    }
}

/// The training images as evaluation sees them, for int8's scales.
pub struct Calibration<'a>(pub &'a Classification);

impl Calibration<'_> {
    fn set(&self) -> &ImageSet {
        self.0.data.training().unwrap_or(self.0.data.evaluation())
    }

    /// Whether they are other images than those that are scored.
    pub fn is_apart(&self) -> bool {
        !std::ptr::eq(self.set(), self.0.data.evaluation())
    }
}

impl Source<ResNet> for Calibration<'_> {
    fn data(&self) -> record::Data {
        self.0.data()
    }

    fn examples(&self) -> usize {
        self.set().len()
    }

    fn batches(&self, epoch: u64, positions: Batches) -> Result<Stream<'_, ResNet>> {
        self.0.shuffled(self.set(), View::Centre, epoch, positions)
    }
}

impl Scorer<ResNet> for Classification {
    fn splits(&self) -> Vec<String> {
        vec![self.data.evaluation_split().into()]
    }

    fn score(&self, _: &str, evaluation: &mut Evaluation<ResNet>) -> Result<Scores> {
        let batches = Batches::new(0..self.data.evaluation().len(), evaluation.batch_size());
        let loader = self.loader(
            self.data.evaluation(),
            View::Centre,
            batches.map(Vec::from_iter),
        )?;
        let (mut examples, mut top1, mut top5) = (0, 0, 0);
        let loss = evaluation.predict(loader, |batch, outputs| {
            let rows = outputs[0].chunks(self.network.config.classes);
            for (logits, &label) in rows.zip(batch.values::<i32>("labels")) {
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
}

/// Ties lose, so that a model which says the same of every class scores nothing.
fn is_among_best(count: usize, logits: &[f32], label: i32) -> bool {
    let own = logits[label as usize];
    let beaten = logits.iter().filter(|&&logit| logit < own).count();
    logits.len() - beaten <= count
}
