//! A dense layer with one output, over two inputs.

use crate::Ops;
#[cfg(feature = "gpu")]
use crate::{
    arms::{Arm, Contest},
    gpu,
};
use burn::tensor::{DType, Tensor};

#[cfg(feature = "gpu")]
pub(crate) static CONTEST: Contest = Contest {
    operator: "logit",
    arms: &[Arm::Ours],
    obstacle: |_, _, _| None,
    call: |ops, case, inputs| {
        let ([rows], widths) = (case.sizes(), case.exact::<2>());
        let parts = widths.map(|width| inputs.lowered([rows, width]));
        let weight = inputs.weights([1, widths[0] + widths[1]]);
        ops.logit(parts, weight, inputs.floats([1])).into_dispatch()
    },
};

impl Ops {
    /// [`Ops::linear`] of `parts` side by side, for a weight of one row: [batch, 1], in f32.
    pub fn logit(&self, parts: [Tensor<2>; 2], weight: Tensor<2>, bias: Tensor<1>) -> Tensor<2> {
        assert_eq!(weight.dims()[0], 1, "a logit is one output");
        let parts = parts.map(|part| self.lowered(part));
        #[cfg(feature = "gpu")]
        if let [[rows, left], [_, right]] = parts.each_ref().map(Tensor::dims)
            && self.arm(&CONTEST, [rows], [left, right], weight.is_autodiff()) == Arm::Ours
        {
            let op = self.operator("linear");
            let parts = parts.map(|part| op.input(part));
            let (weight, bias) = (op.input(weight), op.input(bias));
            return op.output(gpu::logit::logit(parts, weight, bias));
        }
        let both = Tensor::cat(parts.into(), 1);
        self.linear(both, weight, Some(bias)).cast(DType::F32)
    }
}
