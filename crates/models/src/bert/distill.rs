//! Distillation: soft labels (Hinton et al., arXiv:1503.02531) and TinyBERT's layer-wise losses
//! (Jiao et al., arXiv:1909.10351).

use super::{Bert, Config, Input, source::Source, summed_in_order};
use crate::layers::Linear;
use burn::{
    module::Module,
    tensor::{
        DType, Device, Tensor,
        activation::{log_softmax, softmax},
    },
};
use burnmark_core::{Error, Result, random::Seed};
use burnmark_ops::Ops;
use serde::Serialize;

/// Attention scores up to this count as padding, and are compared as zeros, as in TinyBERT.
const PADDING_SCORE: f32 = -100.0;

/// The temperature, and the weight of each loss.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Recipe {
    pub temperature: f64,
    /// Cross-entropy against the teacher's softmax, averaged over the batch and the classes.
    /// A regression has no soft labels, so this weighs its hard loss.
    pub soft: f64,
    /// The task's own loss.
    pub hard: f64,
    /// The mean squared error of the projected hidden states, summed over embeddings and layers.
    pub hidden: f64,
    /// That of the attention scores before softmax, summed over layers.
    pub attention: f64,
}

impl Recipe {
    /// Refuses a pair of models whose layers this recipe cannot compare.
    pub fn check(&self, student: &Config, teacher: &Config) -> Result<()> {
        if self.is_layer_wise() && !teacher.layers.is_multiple_of(student.layers) {
            return Err(Error::usage(format!(
                "layer-wise losses need the student's {} layers to divide the teacher's {}; \
                 choose another student, or distil the predictions alone",
                student.layers, teacher.layers
            )));
        }
        if self.attention > 0.0 && student.heads != teacher.heads {
            return Err(Error::usage(format!(
                "the attention loss needs equal numbers of heads, but the student has {} and the \
                 teacher {}; choose another student, or leave that loss out",
                student.heads, teacher.heads
            )));
        }
        Ok(())
    }

    pub fn is_layer_wise(&self) -> bool {
        self.hidden > 0.0 || self.attention > 0.0
    }

    /// [`Self::total_loss`] of [`Student::forward`]'s `outputs`.
    pub fn loss(
        &self,
        outputs: Tensor<2>,
        hard_loss: impl FnOnce(Tensor<2>) -> Tensor<1>,
    ) -> Tensor<1> {
        let classes = outputs.dims()[1] / 2;
        let columns = [(0, classes), (classes, classes), (2 * classes, 1)];
        let parts = columns.map(|(first, count)| outputs.clone().narrow(1, first, count));
        self.total_loss(parts, hard_loss)
    }

    /// The weighted sum of the losses, from [`Student::outputs`]. `hard_loss` takes its logits.
    pub fn total_loss(
        &self,
        [own, taught, layer_wise]: [Tensor<2>; 3],
        hard_loss: impl FnOnce(Tensor<2>) -> Tensor<1>,
    ) -> Tensor<1> {
        let (classes, mut loss) = (own.dims()[1], summed_in_order(layer_wise).mean());
        let (soft, hard) = match classes {
            1 => (0.0, self.soft + self.hard),
            _ => (self.soft, self.hard),
        };
        // The logits' terms come first: that sets the order, and so the rounding, of gradients' sums.
        if soft > 0.0 {
            let shares = softmax(taught.detach() / self.temperature, 1);
            loss = (shares * log_softmax(own.clone() / self.temperature, 1)).mean() * -soft + loss;
        }
        if hard > 0.0 {
            return hard_loss(own) * hard + loss;
        }
        match soft > 0.0 {
            true => loss,
            // Gradients of zero, so that weight decay still reaches what only the logits use.
            false => own.mean() * 0.0 + loss,
        }
    }
}

/// A model with a sequence head, and what training adds to it.
#[derive(Module, Debug)]
pub struct Student {
    bert: Bert,
    /// From the student's width to the teacher's, shared by all layers.
    projection: Option<Linear>,
    #[module(skip)]
    recipe: Recipe,
    /// Outside autodiff, and no part of the weights.
    #[module(skip)]
    teacher: Option<Bert>,
}

impl Student {
    pub fn new(
        bert: Bert,
        teacher: &Config,
        recipe: &Recipe,
        seed: Seed,
        device: &Device,
    ) -> Result<Self> {
        recipe.check(&bert.config, teacher)?;
        let widths = [bert.config.hidden_size, teacher.hidden_size];
        let projection = (recipe.hidden > 0.0)
            .then(|| Source::random(seed, device).linear("projection", widths))
            .transpose();
        Ok(Self {
            bert,
            projection: projection.map_err(Error::internal)?,
            recipe: *recipe,
            teacher: None,
        })
    }

    pub fn bert(&self) -> &Bert {
        &self.bert
    }

    /// Keeps the teacher with the student, on its device.
    #[must_use]
    pub fn taught_by(self, teacher: Option<Bert>) -> Self {
        Self { teacher, ..self }
    }

    pub fn teacher(&self) -> Option<&Bert> {
        self.teacher.as_ref()
    }

    /// [`Self::outputs`] side by side.
    pub fn forward(&self, ops: &Ops, teacher: &Bert, input: &Input) -> Tensor<2> {
        Tensor::cat(self.outputs(ops, teacher, input).into(), 1)
    }

    /// [`Self::outputs_beside`] side by side.
    pub fn forward_beside(&self, ops: &Ops, taught: Tensor<2>, input: &Input) -> Tensor<2> {
        Tensor::cat(self.outputs_beside(ops, taught, input).into(), 1)
    }

    /// The student's logits, the teacher's, and each example's weighted layer-wise losses.
    /// `teacher` is outside autodiff, and runs without dropout.
    pub fn outputs(&self, ops: &Ops, teacher: &Bert, input: &Input) -> [Tensor<2>; 3] {
        let stride = (teacher.config.layers / self.bert.config.layers).max(1);
        let taught = teacher.trace(&ops.without_dropout(), &input.inner(), &self.recipe, stride);
        let own = self.bert.trace(ops, input, &self.recipe, 1);
        let [batch, _] = input.shape();
        let error = |difference: Tensor<2>| difference.square().mean_dim(1);
        let mut layer_wise = own.logits.clone().narrow(1, 0, 1).zeros_like();
        if let Some(projection) = &self.projection {
            for (own, taught) in own.states.into_iter().zip(taught.states) {
                let difference = projection.forward(ops, own).cast(DType::F32) - taught;
                let error = error(difference.reshape([batch as i64, -1]));
                layer_wise = layer_wise + error * self.recipe.hidden;
            }
        }
        for (own, taught) in own.scores.into_iter().zip(taught.scores) {
            let [own, taught] = [own, taught].map(|scores| {
                let padding = scores.clone().lower_equal_scalar(PADDING_SCORE);
                scores.mask_fill(padding, 0.0)
            });
            layer_wise = layer_wise + error((own - taught).flatten(1, 3)) * self.recipe.attention;
        }
        in_one_graph(own.logits, taught.logits, layer_wise)
    }

    /// The same for a recipe without layer-wise losses, from the teacher's logits alone.
    pub fn outputs_beside(&self, ops: &Ops, taught: Tensor<2>, input: &Input) -> [Tensor<2>; 3] {
        let own = self.bert.classify(ops, input);
        let layer_wise = own.clone().narrow(1, 0, 1).zeros_like();
        in_one_graph(own, taught, layer_wise)
    }
}

fn in_one_graph(own: Tensor<2>, taught: Tensor<2>, layer_wise: Tensor<2>) -> [Tensor<2>; 3] {
    let taught = match own.is_autodiff() {
        true => taught.autodiff(),
        false => taught,
    };
    [own, taught, layer_wise]
}

/// What a recipe compares of one forward pass.
struct Trace {
    logits: Tensor<2>,
    states: Vec<Tensor<2>>,
    scores: Vec<Tensor<4>>,
}

impl Bert {
    /// Keeps the embeddings, and the last of every `stride` layers.
    fn trace(&self, ops: &Ops, input: &Input, recipe: &Recipe, stride: usize) -> Trace {
        let mut hidden = self.embeddings.forward(ops, &self.config, input);
        let mut states = Vec::from_iter((recipe.hidden > 0.0).then(|| hidden.clone()));
        let mut scores = Vec::new();
        for (number, layer) in (1usize..).zip(&self.layers) {
            let compared = |weight: f64| weight > 0.0 && number.is_multiple_of(stride);
            let kept_scores = compared(recipe.attention).then_some(&mut scores);
            hidden = layer.forward(ops, &self.config, input, hidden, kept_scores);
            states.extend(compared(recipe.hidden).then(|| hidden.clone()));
        }
        Trace {
            logits: self.sequence_logits(ops, input, hidden, self.config.head_dropout),
            states,
            scores,
        }
    }
}
