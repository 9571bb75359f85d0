//! The scores of additive attention.

use crate::{
    Ops,
    host::Values,
    tape::{Tape, input},
};
use burn::tensor::{DType, Tensor};
use burnmark_cpu::additive::Additive;

impl Ops {
    /// `vector · tanh(query + key)` for each pair of a sequence's queries and keys, which are
    /// [sequences, count, width]. The result is [sequences, queries, keys], in f32.
    pub fn additive_scores(
        &self,
        queries: Tensor<3>,
        keys: Tensor<3>,
        vector: Tensor<1>,
    ) -> Tensor<3> {
        let op = self.operator("additive_scores");
        let (queries, keys, vector) = (op.input(queries), op.input(keys), op.input(vector));
        let [sequences, count, width] = queries.dims();
        let shape = [sequences, count, keys.dims()[1]];
        if !self.tuned_on_cpu("additive_scores") {
            let squashed = (queries.unsqueeze_dim::<4>(2) + keys.unsqueeze_dim(1)).tanh();
            let scores = squashed
                .flatten::<2>(0, 2)
                .matmul(self.lowered(vector).reshape([width, 1]));
            return op.output(scores.reshape(shape).cast(DType::F32));
        }
        let tape = Tape::new([input(&queries), input(&keys), input(&vector)]);
        let held = [Values::of(queries), Values::of(keys), Values::of(vector)];
        let scores = Values::new(kernel(&held).scores(), shape);
        op.output(tape.finish(scores, move |gradient| {
            let mut shapes = held.iter().map(Values::shape);
            (kernel(&held).backward(&gradient))
                .map(|values| Some(Values::new(values, shapes.next()?)))
        }))
    }
}

fn kernel([queries, keys, vector]: &[Values; 3]) -> Additive<'_> {
    Additive {
        sequences: queries.shape()[0],
        queries,
        keys,
        vector,
    }
}
