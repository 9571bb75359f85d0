//! The gated blocks that the model is made of. Activations are [rows, width], in f32.

use burn::{
    module::Module,
    tensor::{Device, Tensor},
};
use burnmark_core::random::Seed;
use burnmark_models::layers::{LayerNorm, Linear};
use burnmark_ops::Ops;

/// NVIDIA's, and TensorFlow's default.
const EPSILON: f64 = 1e-3;

/// What all blocks of one model are made with.
#[derive(Clone, Copy)]
pub struct Maker<'a> {
    pub width: usize,
    pub dropout: f64,
    pub seed: Seed,
    pub device: &'a Device,
}

impl Maker<'_> {
    pub fn named(self, name: &str) -> Self {
        Self {
            seed: self.seed.named(name),
            ..self
        }
    }

    pub fn at(self, index: usize) -> Self {
        Self {
            seed: self.seed.at(index as u64),
            ..self
        }
    }

    pub fn linear(self, name: &str, shape: [usize; 2]) -> Linear {
        Linear::usual(shape, self.seed.named(name), self.device)
    }

    pub fn gate(self, outputs: usize) -> Gate {
        Gate {
            linear: self.linear("gate", [self.width, 2 * outputs]),
            norm: LayerNorm::new(outputs, self.device),
            dropout: self.dropout,
        }
    }

    /// One that keeps the width.
    pub fn residual(self, has_context: bool) -> GatedResidual {
        self.residual_of([self.width; 2], has_context)
    }

    fn residual_of(
        self,
        shape @ [inputs, outputs]: [usize; 2],
        has_context: bool,
    ) -> GatedResidual {
        GatedResidual {
            first: self.linear("first", [inputs, self.width]),
            context: has_context.then(|| self.linear("context", [self.width; 2])),
            second: self.linear("second", [self.width; 2]),
            gate: self.gate(outputs),
            skip: (inputs != outputs).then(|| self.linear("skip", shape)),
        }
    }

    pub fn selection(self, variables: usize, has_context: bool) -> Selection {
        let joint = || {
            self.named("joint")
                .residual_of([variables * self.width, variables], has_context)
        };
        Selection {
            joint: (variables > 1).then(joint),
            each: (0..variables)
                .map(|index| self.at(index).residual(false))
                .collect(),
        }
    }
}

/// `layer_norm(residual + glu(linear(dropout(x))))`.
#[derive(Module, Debug)]
pub struct Gate {
    linear: Linear,
    norm: LayerNorm,
    #[module(skip)]
    dropout: f64,
}

impl Gate {
    pub fn forward(&self, ops: &Ops, x: Tensor<2>, residual: Tensor<2>) -> Tensor<2> {
        ops.gate(x, residual, self.parameters())
    }

    fn parameters(&self) -> burnmark_ops::Gate {
        burnmark_ops::Gate {
            linear: parameters(&self.linear),
            norm: self.norm.parameters(),
            epsilon: EPSILON,
            dropout: self.dropout,
        }
    }
}

fn parameters(layer: &Linear) -> (Tensor<2>, Tensor<1>) {
    (layer.weight.val(), layer.bias.val())
}

#[derive(Module, Debug)]
pub struct GatedResidual {
    first: Linear,
    context: Option<Linear>,
    second: Linear,
    gate: Gate,
    skip: Option<Linear>,
}

impl GatedResidual {
    /// `context` has a row for each window.
    pub fn forward(&self, ops: &Ops, x: Tensor<2>, context: Option<&Tensor<2>>) -> Tensor<2> {
        let context = self
            .context
            .as_ref()
            .zip(context)
            .map(|(layer, it)| layer.forward(ops, it.clone()));
        let skip = self.skip.as_ref().map(|it| it.forward(ops, x.clone()));
        let layers = [&self.first, &self.second].map(parameters);
        ops.gated_residual(x, context, skip, layers, self.gate.parameters())
    }
}

/// Weighs variables by a softmax over all of them. A lone one needs no weights.
#[derive(Module, Debug)]
pub struct Selection {
    joint: Option<GatedResidual>,
    each: Vec<GatedResidual>,
}

impl Selection {
    pub fn forward(
        &self,
        ops: &Ops,
        mut variables: Vec<Tensor<2>>,
        context: Option<&Tensor<2>>,
    ) -> Tensor<2> {
        let Some(joint) = &self.joint else {
            return self.each[0].forward(ops, variables.swap_remove(0), None);
        };
        let weights = ops.softmax(joint.forward(ops, Tensor::cat(variables.clone(), 1), context));
        let parts = self.each.iter().zip(variables).enumerate();
        let sum = parts.fold(None, |sum, (index, (block, variable))| {
            Some(ops.add_scaled(
                sum,
                block.forward(ops, variable, None),
                weights.clone().narrow(1, index, 1),
            ))
        });
        sum.expect("there are several")
    }
}
