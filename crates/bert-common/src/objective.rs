//! What an encoder with a head for a task makes of a batch.

use crate::{batch, encoder::Encoder};
use burn::tensor::{Device, Tensor};
use burnmark_core::{Result, timing::Work};
use burnmark_harness::training::{Batch, Blocks, Input, Named, Objective};
use burnmark_models::bert::{self, Bert, Head};
use burnmark_ops::Ops;
use std::{ops::Range, path::Path};

impl Encoder {
    /// Under the span head, a row is the start logits and then the end logits.
    pub(crate) fn logits(&self, model: &Bert, tokens: &bert::Input, ops: &Ops) -> Tensor<2> {
        match self.head {
            Head::Span => Tensor::cat(model.span(ops, tokens).into(), 1),
            _ => model.classify(ops, tokens),
        }
    }
}

impl Objective for Encoder {
    type Model = Bert;

    fn model(&self, device: &Device) -> Result<Bert> {
        self.build(device)
    }

    fn work(&self, batch: &Batch) -> Work {
        batch::work(batch, &self.config)
    }

    fn forward(&self, model: &Bert, input: &Input, ops: &Ops) -> Named<2> {
        self.logits(model, &batch::tokens(input), ops).into()
    }

    fn loss(&self, outputs: Named<2>, input: &Input, ops: &Ops) -> Named<1> {
        let logits = outputs.first();
        let [rows, width] = logits.dims();
        let loss = if input.has("starts") {
            // The mean of the start's loss and the end's, as one over twice the rows.
            let ends = ["starts", "ends"].map(|name| input.ints::<1>(name));
            let positions = Tensor::stack::<2>(ends.into(), 1).reshape([2 * rows]);
            ops.cross_entropy(logits.reshape([2 * rows, width / 2]), positions, 0.0)
        } else if !input.has("labels") {
            // Evaluation scores on the host.
            Tensor::zeros([1], &logits.device())
        } else if width == 1 {
            (logits.reshape([rows]) - input.floats("labels"))
                .square()
                .mean()
        } else {
            ops.cross_entropy(logits, input.ints("labels"), 0.0)
        };
        loss.into()
    }

    fn blocks(&self) -> Option<&dyn Blocks<Bert, Input>> {
        matches!(self.head, Head::Sequence { .. }).then_some(self)
    }

    fn save(&self, model: &Bert, folder: &Path) -> Result<()> {
        self.save(model, folder)
    }

    fn export_config(&self) -> serde_json::Value {
        let mut config = serde_json::json!({"bert": self.config, "head": self.head});
        if self.pooler_dropout > 0.0 {
            config["bert"]["pooler_dropout"] = self.pooler_dropout.into();
        }
        config
    }
}

impl Blocks<Bert, Input> for Encoder {
    fn count(&self) -> usize {
        self.config.layers
    }

    fn block_of(&self, weight: &str) -> usize {
        Bert::layer_of(&self.config, weight)
    }

    fn forward_blocks(
        &self,
        model: &Bert,
        blocks: Range<usize>,
        incoming: Option<Tensor<4>>,
        input: &Input,
        ops: &Ops,
    ) -> Tensor<4> {
        let incoming = incoming.map(|it| it.flatten(1, 3));
        (model.classify_layers(ops, &batch::tokens(input), blocks, incoming))
            .unsqueeze_dims(&[2, 3])
    }
}
