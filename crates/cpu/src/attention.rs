//! Multi-head scaled dot-product attention, with dropout on the probabilities.
//!
//! A task takes one head of one sequence, and keeps a block of its scores in cache. The backward
//! pass computes the probabilities again, so nothing of size length² outlives a task.

use crate::{
    dropout::Mask,
    gemm::{Matrix, Product, Shared},
    row_math::{each_span, softmax, sum},
    simd::{self, Kernel, Lanes},
};
use rayon::prelude::*;
use std::ops::Range;

/// The most queries whose scores are held at once.
const BLOCK_QUERIES: usize = 192;

/// `dropout(softmax(query keyᵀ / √head_width + key_bias)) value`, for each head.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// `[batch, length, heads * head_width]`, as are the key, the value and the output.
    pub query: &'a [f32],
    pub key: &'a [f32],
    pub value: &'a [f32],
    /// `[batch, length]`: zero for a token, very negative for padding.
    pub key_bias: &'a [f32],
    pub length: usize,
    pub heads: usize,
    pub head_width: usize,
    /// Its indices run over `[batch, heads, length, length]`.
    pub dropout: Option<Mask>,
}

/// Which keys a query sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    All,
    /// Those up to its own position, as in a decoder.
    Causal,
}

impl Attention<'_> {
    pub fn forward(&self) -> Vec<f32> {
        self.forward_with(Sight::All)
    }

    /// The gradients of the query, the key and the value, given the output's.
    pub fn backward(&self, gradient: &[f32]) -> [Vec<f32>; 3] {
        self.backward_with(Sight::All, gradient)
    }

    pub fn forward_with(&self, sight: Sight) -> Vec<f32> {
        let [output] = self.for_each_block(sight, |block, [scores, _], [output]| {
            block.probabilities(scores);
            block.drop_out(0, scores);
            let context = Product::new(block.scores(scores), block.all_rows(self.value));
            block.write_own_rows(context, output);
        });
        output
    }

    pub fn backward_with(&self, sight: Sight, gradient: &[f32]) -> [Vec<f32>; 3] {
        assert_eq!(gradient.len(), self.query.len());
        self.for_each_block(sight, |block, [weights, slopes], [query, key, value]| {
            let gradient = block.own_rows(gradient);
            block.probabilities(weights);
            Product::new(gradient, block.all_rows(self.value).t())
                .serial()
                .write(slopes, self.length);
            simd::dispatch(SoftmaxBackward {
                block,
                weights,
                slopes,
            });
            let (weights, slopes) = (block.scores(weights), block.scores(slopes));
            let scaled = |left, right| Product::new(left, right).scale(self.scale());
            block.add_to_all_rows(Product::new(weights.t(), gradient), value);
            block.add_to_all_rows(scaled(slopes.t(), block.own_rows(self.query)), key);
            block.write_own_rows(scaled(slopes, block.all_rows(self.key)), query);
        })
    }

    fn width(&self) -> usize {
        self.heads * self.head_width
    }

    fn scale(&self) -> f32 {
        (self.head_width as f32).sqrt().recip()
    }

    /// Calls `fill(block, two scratch matrices, outputs)`, in order within each head. It must
    /// write to each output through one of the block's two methods for that.
    fn for_each_block<const N: usize>(
        &self,
        sight: Sight,
        fill: impl Fn(&Block, [&mut [f32]; 2], [Shared; N]) + Sync,
    ) -> [Vec<f32>; N] {
        let size = self.key_bias.len() * self.width();
        assert!(self.length > 0 && self.key_bias.len().is_multiple_of(self.length));
        assert_eq!(
            [self.query, self.key, self.value].map(<[_]>::len),
            [size; 3]
        );
        let mut outputs = [(); N].map(|()| Vec::with_capacity(size));
        let targets = outputs.each_mut().map(|output| Shared(output.as_mut_ptr()));
        let most_queries = self.length.div_ceil(self.length.div_ceil(BLOCK_QUERIES));
        let tasks = self.key_bias.len() / self.length * self.heads;
        (0..tasks).into_par_iter().for_each_init(
            || [(); 2].map(|()| vec![0.0; most_queries * self.length]),
            |scratch, task| {
                for first in (0..self.length).step_by(most_queries) {
                    let block = Block {
                        of: self,
                        sight,
                        sequence: task / self.heads,
                        head: task % self.heads,
                        queries: first..self.length.min(first + most_queries),
                    };
                    let used = block.queries.len() * self.length;
                    fill(&block, scratch.each_mut().map(|s| &mut s[..used]), targets);
                }
            },
        );
        for output in &mut outputs {
            // SAFETY: the blocks cover every row of every head, and `fill` has written each.
            unsafe { output.set_len(size) };
        }
        outputs
    }
}

/// Some queries of one head of one sequence.
struct Block<'a> {
    of: &'a Attention<'a>,
    sight: Sight,
    sequence: usize,
    head: usize,
    queries: Range<usize>,
}

impl Block<'_> {
    /// Where this head's part of a token's row starts.
    fn offset(&self, token: usize) -> usize {
        (self.sequence * self.of.length + token) * self.of.width() + self.head * self.of.head_width
    }

    fn rows<'m>(&self, values: &'m [f32], tokens: &Range<usize>) -> Matrix<'m> {
        let values = &values[self.offset(tokens.start)..];
        Matrix::strided(values, tokens.len(), self.of.head_width, self.of.width())
    }

    fn own_rows<'m>(&self, values: &'m [f32]) -> Matrix<'m> {
        self.rows(values, &self.queries)
    }

    fn all_rows<'m>(&self, values: &'m [f32]) -> Matrix<'m> {
        self.rows(values, &(0..self.of.length))
    }

    fn scores<'m>(&self, values: &'m [f32]) -> Matrix<'m> {
        Matrix::new(values, self.queries.len(), self.of.length)
    }

    /// Writes a `[queries, head_width]` product.
    fn write_own_rows(&self, product: Product, output: Shared) {
        let start = output.at(self.offset(self.queries.start));
        // SAFETY: these rows of this head lie inside the output, and belong to this task alone.
        unsafe { product.serial().write_raw(start, self.of.width(), false) }
    }

    /// Adds a `[length, head_width]` product to those of the head's earlier blocks.
    fn add_to_all_rows(&self, product: Product, output: Shared) {
        let (start, later) = (output.at(self.offset(0)), self.queries.start > 0);
        // SAFETY: as above, and the head's first block has initialised what later ones add to.
        unsafe { product.serial().write_raw(start, self.of.width(), later) }
    }

    fn probabilities(&self, scores: &mut [f32]) {
        let Attention { length, .. } = *self.of;
        Product::new(self.own_rows(self.of.query), self.all_rows(self.of.key).t())
            .scale(self.of.scale())
            .bias(&self.of.key_bias[self.sequence * length..][..length])
            .serial()
            .write(scores, length);
        if self.sight == Sight::Causal {
            for (query, row) in self.queries.clone().zip(scores.chunks_exact_mut(length)) {
                row[query + 1..].fill(f32::MIN);
            }
        }
        simd::dispatch(Softmax { scores, length });
    }

    /// Applies dropout to whole rows of probabilities, the first being row `first` of this block.
    #[inline(always)]
    fn drop_out(&self, first: usize, rows: &mut [f32]) {
        let Attention { length, heads, .. } = *self.of;
        if let Some(dropout) = self.of.dropout {
            let row = (self.sequence * heads + self.head) * length + self.queries.start + first;
            dropout.apply(row * length, rows);
        }
    }
}

struct Softmax<'a> {
    scores: &'a mut [f32],
    length: usize,
}

impl Kernel for Softmax<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        for row in self.scores.chunks_exact_mut(self.length) {
            softmax::<V>(row);
        }
    }
}

/// Takes the probabilities and the gradient of what dropout made of them. Leaves, in their places,
/// what dropout made of them and the gradient of the scores.
struct SoftmaxBackward<'a> {
    block: &'a Block<'a>,
    weights: &'a mut [f32],
    slopes: &'a mut [f32],
}

impl Kernel for SoftmaxBackward<'_> {
    type Output = ();

    #[inline(always)]
    fn run<V: Lanes>(self) {
        let length = self.block.of.length;
        let mut probabilities = vec![0.0; length];
        let weights = self.weights.chunks_exact_mut(length);
        let rows = weights.zip(self.slopes.chunks_exact_mut(length));
        for (index, (weights, slopes)) in rows.enumerate() {
            probabilities.copy_from_slice(weights);
            self.block.drop_out(index, weights);
            let expected = V::splat(sum(
                length,
                #[inline(always)]
                |span| span.load::<V>(weights) * span.load(slopes),
            ));
            each_span::<V>(
                length,
                #[inline(always)]
                |span| {
                    let own = span.load::<V>(weights) * span.load(slopes);
                    span.store(own - expected * span.load(&probabilities), slopes);
                },
            );
        }
    }
}
