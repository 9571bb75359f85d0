//! Layer norm, together with the residual connection and dropout that come before it.

use crate::{
    Implementation, Ops,
    host::Values,
    tape::{Tape, input},
};
#[cfg(feature = "gpu")]
use crate::{
    arms::{Arm, Contest},
    gpu,
};
use burn::tensor::{DType, Tensor, module};
use burnmark_cpu::layer_norm::AddNorm;

#[cfg(feature = "gpu")]
pub(crate) static CONTEST: Contest = Contest {
    operator: "add_norm",
    arms: &[Arm::Ours],
    obstacle: |_, _, case| {
        let ([width], widest) = (case.exact(), gpu::add_norm::WIDEST);
        (width > widest).then(|| format!("it takes rows of up to {widest} values, not {width}"))
    },
    call: |ops, case, inputs| {
        let ([rows], [width]) = (case.sizes(), case.exact());
        let terms = [inputs.lowered([rows, width]), inputs.floats([rows, width])];
        let parameters = [inputs.floats([width]), inputs.floats([width])];
        (ops.add_norm(terms, parameters, 1e-12, case.dropout())).into_dispatch()
    },
};

impl Ops {
    /// Over each row, with `[weight, bias]`, in f32.
    pub fn layer_norm(
        &self,
        x: Tensor<2>,
        [weight, bias]: [Tensor<1>; 2],
        epsilon: f64,
    ) -> Tensor<2> {
        if self.implementation() == Implementation::Tuned {
            // The norm of twice the row, with four times the epsilon, is the same.
            return self.add_norm([x.clone(), x], [weight, bias], 4.0 * epsilon, 0.0);
        }
        let op = self.operator("add_norm");
        let (x, weight, bias) = (op.input(x), op.input(weight), op.input(bias));
        op.output(module::layer_norm(
            x.cast(DType::F32),
            weight,
            Some(bias),
            epsilon,
        ))
    }

    /// `layer_norm(dropout(x) + residual)` over each row, with `[weight, bias]`, in f32.
    pub fn add_norm(
        &self,
        [x, residual]: [Tensor<2>; 2],
        [weight, bias]: [Tensor<1>; 2],
        epsilon: f64,
        dropout: f64,
    ) -> Tensor<2> {
        let op = self.operator("add_norm");
        let [x, residual] = [x, residual].map(|it| op.input(it));
        let [weight, bias] = [weight, bias].map(|it| op.input(it));
        #[cfg(feature = "gpu")]
        if self.arm(&CONTEST, [x.dims()[0]], [x.dims()[1]], x.is_autodiff()) == Arm::Ours {
            let (terms, mask) = ([x, residual.cast(DType::F32)], self.next_gpu_mask(dropout));
            return op.output(gpu::add_norm::add_norm(
                terms,
                [weight, bias],
                epsilon as f32,
                mask,
            ));
        }
        if !self.tuned_on_cpu("add_norm") {
            let sum = self.stock_dropout(x, dropout).cast(DType::F32) + residual;
            return op.output(module::layer_norm(sum, weight, Some(bias), epsilon));
        }
        let tape = Tape::new([input(&x), input(&residual), input(&weight), input(&bias)]);
        let (shape, dropout) = (x.dims(), self.next_mask(dropout));
        let weight = Values::of(weight);
        let norm = AddNorm {
            weight: &weight,
            dropout,
        };
        let (output, kept) = norm.forward(
            [&Values::of(x), &Values::of(residual)],
            &Values::of(bias),
            epsilon as f32,
            tape.wanted().contains(&true),
        );
        op.output(tape.finish(Values::new(output, shape), move |gradient| {
            let weight = &weight;
            let kept = kept.expect("kept whenever a gradient is wanted");
            let found = AddNorm { weight, dropout }.backward(&kept, &gradient);
            let residual = Values::new(found.residual, shape);
            let x = (found.input).map_or_else(|| residual.clone(), |x| Values::new(x, shape));
            let [weight, bias] = [found.weight, found.bias].map(|it| Values::new(it, [shape[1]]));
            [x, residual, weight, bias].map(Some)
        }))
    }
}
