//! The loss of a batch of translations.

use crate::{
    batches::lengths,
    model::{Config, Model, Sources},
};
use burn::tensor::Device;
use burnmark_core::{Result, random::Seed, timing::Work};
use burnmark_data::parallel::Subwords;
use burnmark_harness::training::{Batch, Input, Named, Objective, SavedWeights};
use burnmark_ops::Ops;
use std::path::Path;

pub struct Translation<'a> {
    pub config: Config,
    pub saved: Option<SavedWeights>,
    pub subwords: Option<&'a Subwords>,
    pub smoothing: f64,
    pub beam: usize,
    /// Whether a step is a search, whose operations are not known before it ends.
    pub searches: bool,
    pub seed: Seed,
}

impl Objective for Translation<'_> {
    type Model = Model;

    fn model(&self, device: &Device) -> Result<Model> {
        SavedWeights::or_fresh(
            self.saved.as_ref(),
            self.config.init(self.seed.named("weights"), device),
        )
    }

    fn work(&self, batch: &Batch) -> Work {
        let (shape, source) = (
            batch.shape("source"),
            lengths(batch, "source_mask").sum::<usize>() as u64,
        );
        let work = Work::new(batch.rows() as u64, shape);
        match self.searches {
            true => work.with_count("words", source),
            false => (work.with_count("words", source + self.weight(batch)))
                .with_flops(2.0 * (shape[0] * shape[1]) as f64 * self.config.parameters()),
        }
    }

    fn weight(&self, batch: &Batch) -> u64 {
        lengths(batch, "label_mask").sum::<usize>() as u64
    }

    /// Each token's loss, and 0 in padding. Labels are smoothed in training only.
    fn forward(&self, model: &Model, input: &Input, ops: &Ops) -> Named<2> {
        let sources = Sources {
            ids: input.ints("source"),
            mask: input.floats("source_mask"),
        };
        let hidden = model.network().forward(ops, &sources, input.ints("shown"));
        let (weight, bias) = model.network().classifier();
        let smoothing = if hidden.is_autodiff() {
            self.smoothing
        } else {
            0.0
        };
        let losses = ops.smoothed_linear_cross_entropy(
            hidden,
            weight,
            bias,
            input.ints("labels"),
            smoothing,
        );
        (losses.reshape(sources.mask.dims()) * input.floats("label_mask")).into()
    }

    fn loss(&self, losses: Named<2>, input: &Input, _: &Ops) -> Named<1> {
        (losses.first().sum() / input.floats::<1>("label_mask").sum()).into()
    }

    /// Fresh keys hardly differ, so GNMT would attend to all alike, whatever its scores' kernel did.
    fn checked_gain(&self, name: &str) -> f32 {
        match name {
            "gnmt.score" if self.saved.is_none() => 500.0 / (self.config.width as f32).sqrt(),
            _ => 1.0,
        }
    }

    fn save(&self, _: &Model, folder: &Path) -> Result<()> {
        self.subwords.map_or(Ok(()), |it| it.write(folder))
    }

    fn export_config(&self) -> serde_json::Value {
        serde_json::json!(self.config)
    }
}
