//! Embedding look-ups, alone and in pairs. Results are f32, like the tables.

use crate::{
    Ops,
    host::Values,
    profile::Operator,
    tape::{Tape, input},
};
use burn::tensor::{Int, Tensor, module};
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

impl Ops {
    /// [ids, width].
    pub fn embedding(&self, lookup: Lookup) -> Tensor<2> {
        let op = self.operator("embedding");
        let lookup = lookup.entering(&op);
        if self.tuned_on_cpu("embedding") {
            return op.output(concatenated([lookup]));
        }
        let Lookup { table, ids } = lookup;
        let shape = [ids.dims()[0], table.dims()[1]];
        #[cfg(feature = "gpu")]
        if self.tuned_on_gpu("embedding") {
            // Burn's embedding backward gives each column one thread, which walks through every
            // id. That of `gather` gives each element a thread, where the device has f32 atomics.
            return op.output(table.gather(0, ids.unsqueeze_dim::<2>(1).expand(shape)));
        }
        op.output(module::embedding(table, ids.unsqueeze()).reshape(shape))
    }

    /// Two look-ups side by side.
    pub fn embedding_concatenation(&self, lookups: [Lookup; 2]) -> Tensor<2> {
        let op = self.operator("embedding");
        let lookups = lookups.map(|lookup| lookup.entering(&op));
        if self.tuned_on_cpu("embedding_concatenation") {
            return op.output(concatenated(lookups));
        }
        op.output(Tensor::cat(
            lookups.map(|lookup| self.embedding(lookup)).into(),
            1,
        ))
    }

    /// The element-wise product of two look-ups.
    pub fn embedding_product(&self, lookups: [Lookup; 2]) -> Tensor<2> {
        let op = self.operator("embedding");
        let lookups = lookups.map(|lookup| lookup.entering(&op));
        if self.tuned_on_cpu("embedding_product") {
            return op.output(multiplied(lookups));
        }
        let [left, right] = lookups.map(|lookup| self.embedding(lookup));
        op.output(left * right)
    }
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
