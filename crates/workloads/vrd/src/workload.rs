//! The two binary cross-entropies, and the training pairs in each epoch's order.

use crate::{model::Vrd, pairs::Pairs};
use burn::tensor::Device;
use burnmark_core::{Result, random::Seed, record, timing::Work};
use burnmark_harness::training::{
    Batch, Batches, Input, Named, Objective, SavedWeights, Source, Stream, stream,
};
use burnmark_ops::Ops;
use rand::seq::SliceRandom;

pub struct Relating<'a> {
    pub pairs: &'a Pairs<'a>,
    pub saved: Option<SavedWeights>,
    pub seed: Seed,
}

impl Objective for Relating<'_> {
    type Model = Vrd;

    fn model(&self, device: &Device) -> Result<Vrd> {
        SavedWeights::or_fresh(
            self.saved.as_ref(),
            self.pairs.config.init(self.seed.named("weights"), device),
        )
    }

    fn work(&self, batch: &Batch) -> Work {
        let rows = batch.rows();
        Work::new(rows as u64, [rows]).with_flops(rows as f64 * self.pairs.config.forward_flops())
    }

    fn forward(&self, model: &Vrd, input: &Input, ops: &Ops) -> Named<2> {
        model.forward(ops, input)
    }

    /// The predicates' losses are summed, or the confidence would outweigh each seventy times.
    fn loss(&self, outputs: Named<2>, input: &Input, ops: &Ops) -> Named<1> {
        let [predicates, confidence] = outputs.into_array();
        let predicates = ops.binary_cross_entropy(predicates, input.floats("labels"))
            * self.pairs.config.predicates as f64;
        (predicates + ops.binary_cross_entropy(confidence, input.floats("related"))).into()
    }

    fn checked_norm_bias(&self) -> f32 {
        2.0
    }

    /// ResNet's last norms see each crop at a 32nd of its side, and need 16 values.
    fn fewest_checked_rows(&self) -> usize {
        16usize.div_ceil(self.pairs.config.image_size.div_ceil(32).pow(2))
    }

    fn export_config(&self) -> serde_json::Value {
        serde_json::json!(self.pairs.config)
    }
}

impl Source<Vrd> for Relating<'_> {
    fn data(&self) -> record::Data {
        let Pairs {
            relations,
            train,
            validation,
            test,
            ..
        } = self.pairs;
        record::Data {
            source: relations.name.clone(),
            fingerprint: relations.fingerprint(),
            train_examples: Some(train.len() as u64),
            eval_examples: Some((validation.len() + test.len()) as u64),
            skipped: 0,
        }
    }

    fn examples(&self) -> usize {
        self.pairs.train.len()
    }

    fn batches(&self, epoch: u64, positions: Batches) -> Result<Stream<'_, Vrd>> {
        let mut order = self.pairs.train.clone();
        order.shuffle(&mut self.seed.named("epoch").at(epoch).generator());
        Ok(stream(
            positions.map(move |it| self.pairs.batch(&order[it])),
        ))
    }
}
