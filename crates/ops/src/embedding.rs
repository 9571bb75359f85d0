//! Embedding look-ups, alone and in pairs. Results are f32, like the tables, unless they are lowered.

use crate::{
    Ops,
    host::Values,
    profile::Operator,
    tape::{Tape, input},
};
#[cfg(feature = "gpu")]
use crate::{
    arms::{Arm, Contest},
    gpu::{self, embedding::Joining},
};
use burn::tensor::{DType, Int, Tensor, module};
use burnmark_cpu::embedding as kernel;

/// The rows `ids` of a table of shape [rows, width].
#[derive(Clone, Debug)]
pub struct Lookup {
    pub table: Tensor<2>,
    pub ids: Tensor<1, Int>,
}

impl Lookup {
    fn entering(self, op: &Operator) -> Self {
        Self {
            table: op.input(self.table),
            ..self
        }
    }
}

#[cfg(feature = "gpu")]
pub(crate) static CONTEST: Contest = Contest {
    operator: "embedding",
    arms: &[Arm::Ours],
    obstacle: |_, _, _| None,
    call: |ops, case, inputs| {
        let ([count, left_rows, right_rows], [left_width, right_width, joining, is_lowered]) =
            (case.sizes(), case.exact());
        let mut lookup = |rows, width| Lookup {
            table: inputs.floats([rows, width]),
            ids: inputs.ids(count, rows),
        };
        let left = lookup(left_rows, left_width);
        if joining == Joining::None as usize {
            return ops.embedding(left).into_dispatch();
        }
        let lookups = [left, lookup(right_rows, right_width)];
        let dtype = [DType::F32, ops.precision().dtype()][is_lowered];
        match joining == Joining::Product as usize {
            true => ops.product_in(lookups, dtype).into_dispatch(),
            false => ops.concatenation_in(lookups, dtype).into_dispatch(),
        }
    },
};

impl Ops {
    /// [ids, width].
    pub fn embedding(&self, lookup: Lookup) -> Tensor<2> {
        let op = self.operator("embedding");
        let lookup = lookup.entering(&op);
        if self.tuned_on_cpu("embedding") {
            return op.output(concatenated([lookup]));
        }
        #[cfg(feature = "gpu")]
        if let Some(rows) = self.on_gpu([&lookup; 2], Joining::None, DType::F32) {
            return op.output(rows);
        }
        op.output(stock(lookup))
    }

    /// Two look-ups side by side.
    pub fn embedding_concatenation(&self, lookups: [Lookup; 2]) -> Tensor<2> {
        self.concatenation_in(lookups, DType::F32)
    }

    /// The element-wise product of two look-ups.
    pub fn embedding_product(&self, lookups: [Lookup; 2]) -> Tensor<2> {
        self.product_in(lookups, DType::F32)
    }

    /// [`Ops::embedding_concatenation`] in the run's precision.
    pub fn lowered_embedding_concatenation(&self, lookups: [Lookup; 2]) -> Tensor<2> {
        self.concatenation_in(lookups, self.precision().dtype())
    }

    /// [`Ops::embedding_product`] in the run's precision.
    pub fn lowered_embedding_product(&self, lookups: [Lookup; 2]) -> Tensor<2> {
        self.product_in(lookups, self.precision().dtype())
    }

    fn concatenation_in(&self, lookups: [Lookup; 2], dtype: DType) -> Tensor<2> {
        let op = self.operator("embedding");
        let lookups = lookups.map(|lookup| lookup.entering(&op));
        if self.tuned_on_cpu("embedding_concatenation") {
            return op.output(concatenated(lookups));
        }
        #[cfg(feature = "gpu")]
        if let Some(rows) = self.on_gpu(lookups.each_ref(), Joining::Concatenation, dtype) {
            return op.output(rows);
        }
        op.output(Tensor::cat(lookups.map(stock).into(), 1).cast(dtype))
    }

    fn product_in(&self, lookups: [Lookup; 2], dtype: DType) -> Tensor<2> {
        let op = self.operator("embedding");
        let lookups = lookups.map(|lookup| lookup.entering(&op));
        if self.tuned_on_cpu("embedding_product") {
            return op.output(multiplied(lookups));
        }
        #[cfg(feature = "gpu")]
        if let Some(rows) = self.on_gpu(lookups.each_ref(), Joining::Product, dtype) {
            return op.output(rows);
        }
        let [left, right] = lookups.map(stock);
        op.output((left * right).cast(dtype))
    }

    /// The result of our kernel, if that is the arm to run.
    #[cfg(feature = "gpu")]
    fn on_gpu(&self, lookups: [&Lookup; 2], joining: Joining, dtype: DType) -> Option<Tensor<2>> {
        let [[left_rows, left_width], [right_rows, right_width]] =
            lookups.map(|it| it.table.dims());
        let sizes = [lookups[0].ids.dims()[0], left_rows, right_rows];
        let is_lowered = usize::from(dtype != DType::F32);
        let exact = [left_width, right_width, joining as usize, is_lowered];
        let is_ours = lookups.iter().all(|it| it.table.dtype() == DType::F32)
            && self.arm(&CONTEST, sizes, exact, lookups[0].table.is_autodiff()) == Arm::Ours;
        is_ours.then(|| gpu::embedding::look_up(lookups.map(Lookup::clone), joining, dtype))
    }
}

fn stock(Lookup { table, ids }: Lookup) -> Tensor<2> {
    let shape = [ids.dims()[0], table.dims()[1]];
    module::embedding(table, ids.unsqueeze()).reshape(shape)
}

struct HostLookup {
    table: Values,
    ids: Values<i32>,
}

impl HostLookup {
    fn all<const N: usize>(lookups: [Lookup; N]) -> (Tape<N>, [Self; N]) {
        let tape = Tape::new(lookups.each_ref().map(|lookup| input(&lookup.table)));
        let lookups = lookups.map(|lookup| Self {
            table: Values::of(lookup.table),
            ids: Values::of_ints(lookup.ids),
        });
        (tape, lookups)
    }

    fn slices(&self) -> kernel::Lookup<'_> {
        kernel::Lookup {
            table: &self.table,
            width: self.table.shape()[1],
            ids: &self.ids,
        }
    }

    fn shaped_like_table(&self, gradient: Vec<f32>) -> Option<Values> {
        Some(Values::new(gradient, self.table.shape()))
    }
}

fn concatenated<const N: usize>(lookups: [Lookup; N]) -> Tensor<2> {
    let (tape, lookups) = HostLookup::all(lookups);
    let slices = lookups.each_ref().map(HostLookup::slices);
    let shape = [slices[0].ids.len(), slices.iter().map(|it| it.width).sum()];
    let output = Values::new(kernel::concatenate(&slices), shape);
    tape.finish(output, move |gradient| {
        let mut next_column = 0;
        lookups.map(|lookup| {
            let (slices, first_column) = (lookup.slices(), next_column);
            next_column += slices.width;
            lookup.shaped_like_table(slices.gradient(&gradient, first_column))
        })
    })
}

fn multiplied(lookups: [Lookup; 2]) -> Tensor<2> {
    let (tape, [left, right]) = HostLookup::all(lookups);
    let shape = [left.ids.len(), left.slices().width];
    let output = Values::new(kernel::multiply(left.slices(), right.slices()), shape);
    tape.finish(output, move |gradient| {
        [(&left, &right), (&right, &left)].map(|(own, other)| {
            own.shaped_like_table(own.slices().product_gradient(other.slices(), &gradient))
        })
    })
}
