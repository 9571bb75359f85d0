//! The quantile loss, and the training windows in each epoch's order.

use crate::{
    model::{Config, QUANTILES, Steps, Tft},
    windows::Windows,
};
use burn::tensor::{Device, FloatDType, activation::relu};
use burnmark_core::{Result, random::Seed, record, timing::Work};
use burnmark_harness::training::{
    Batch, Batches, Input, Named, Objective, SavedWeights, Source, Stream, stream,
};
use burnmark_ops::{Ops, counting};
use rand::seq::SliceRandom;

pub struct Forecasting<'a> {
    pub config: Config,
    pub windows: &'a Windows<'a>,
    pub saved: Option<SavedWeights>,
    pub seed: Seed,
}

impl Objective for Forecasting<'_> {
    type Model = Tft;

    fn model(&self, device: &Device) -> Result<Tft> {
        SavedWeights::or_fresh(
            self.saved.as_ref(),
            self.config.init(self.seed.named("weights"), device),
        )
    }

    fn work(&self, batch: &Batch) -> Work {
        let rows = batch.rows();
        Work::new(rows as u64, [rows]).with_flops(rows as f64 * self.config.forward_flops())
    }

    fn forward(&self, model: &Tft, input: &Input, ops: &Ops) -> Named<2> {
        let steps = |reals, calendar| Steps {
            reals: input.floats(reals),
            calendar: input.ints(calendar),
        };
        let (past, future) = (
            steps("past_reals", "past_calendar"),
            steps("future_reals", "future_calendar"),
        );
        model
            .forward(ops, input.ints("statics"), past, future)
            .into()
    }

    /// The sum over the quantiles q of `max(q·e, (q − 1)·e)`, where e is what a forecast falls short by.
    fn loss(&self, forecasts: Named<2>, input: &Input, _: &Ops) -> Named<1> {
        let (labels, count) = (input.floats::<1>("labels"), QUANTILES.len());
        let shape = [labels.dims()[0], count];
        let shortfall = labels.unsqueeze_dim(1) - forecasts.first().reshape(shape);
        // Made on the device, since a recorded step cannot upload them. They are evenly spaced.
        let quantiles = counting(count, &shortfall.device()).cast(FloatDType::F32)
            * (QUANTILES[1] - QUANTILES[0])
            + QUANTILES[0];
        ((shortfall.clone() * quantiles.unsqueeze() + relu(shortfall.neg())).mean() * count as f64)
            .into()
    }

    fn export_config(&self) -> serde_json::Value {
        serde_json::json!(self.config)
    }
}

impl Source<Tft> for Forecasting<'_> {
    fn data(&self) -> record::Data {
        let (panel, [train, validation, test]) = (
            self.windows.panel,
            self.windows.splits.each_ref().map(|it| it.len() as u64),
        );
        record::Data {
            source: panel.name.clone(),
            fingerprint: panel.fingerprint(),
            train_examples: Some(train),
            eval_examples: Some(validation + test),
            skipped: panel.holes,
        }
    }

    fn examples(&self) -> usize {
        self.windows.splits[0].len()
    }

    fn batches(&self, epoch: u64, positions: Batches) -> Result<Stream<'_, Tft>> {
        let mut order = self.windows.splits[0].clone();
        order.shuffle(&mut self.seed.named("epoch").at(epoch).generator());
        Ok(stream(
            positions.map(move |it| Ok(self.windows.batch(&order[it]))),
        ))
    }
}
