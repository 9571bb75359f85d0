//! Attention whose scores never leave the registers: Dao, "FlashAttention-2", arXiv:2307.08691.
//!
//! A cube owns some rows of one head, and goes through the others tile by tile. The backward pass
//! works the scores out twice, for the queries' gradient and for the rest, and so needs no atomics.
//! Scores and logarithms are in base 2.

use super::{
    dropout::{Draw, Mask},
    tiles::*,
    *,
};
use std::f32::consts::{LN_2, LOG2_E};

/// The parts of a packed row.
const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;
const PARTS: usize = 3;

#[derive(CubeLaunch, CubeType)]
pub struct Batch {
    pub sequences: usize,
    pub length: usize,
    pub heads: usize,
    #[cube(comptime)]
    pub form: Form,
}

#[cube]
impl Batch {
    /// This cube's head, counted through the whole batch.
    fn head(&self) -> usize {
        CUBE_POS / self.length.div_ceil(comptime!(self.form.own))
    }

    fn is_inside(&self) -> bool {
        self.head() < self.sequences * self.heads
    }

    fn first_token(&self) -> usize {
        self.head() / self.heads * self.length
    }

    /// The position in the sequence of this cube's first own row.
    fn first(&self) -> usize {
        CUBE_POS % self.length.div_ceil(comptime!(self.form.own)) * comptime!(self.form.own)
    }

    /// That of one of this unit's rows. Past the end it is the last, whose results are not stored.
    fn position(&self, half: usize) -> usize {
        (self.first() + own_row(half)).min(self.length - 1)
    }

    /// Whether this is the one unit that stores the figure of a row.
    fn leads(&self, half: usize) -> bool {
        own_pair(0usize) == 0 && self.first() + own_row(half) < self.length
    }

    /// From position `first` on, in part number `part` of a buffer whose rows have `parts`.
    fn rows<N: Size>(&self, first: usize, part: usize, parts: usize) -> Rows {
        let width = comptime!(self.form.head_width) / N::value();
        let pitch = parts * self.heads * width;
        Rows {
            start: (self.first_token() + first) * pitch
                + (part * self.heads + self.head() % self.heads) * width,
            pitch,
            count: self.length - first,
        }
    }

    fn load_own<F: Float, N: Size>(
        &self,
        source: &[Vector<F, N>],
        part: usize,
        parts: usize,
        tile: &mut Tile<F>,
    ) {
        let rows = self.rows::<N>(self.first(), part, parts);
        load::<F, N>(
            source,
            rows,
            tile,
            comptime!(self.form.own),
            comptime!(self.form),
        );
    }

    fn load_others<F: Float, N: Size>(
        &self,
        source: &[Vector<F, N>],
        first: usize,
        part: usize,
        parts: usize,
        tile: &mut Tile<F>,
    ) {
        let rows = self.rows::<N>(first, part, parts);
        load::<F, N>(
            source,
            rows,
            tile,
            comptime!(self.form.others),
            comptime!(self.form),
        );
    }

    fn load_biases(&self, key_bias: &[f32], first: usize, biases: &mut Tile<f32>) {
        self.load_figures(key_bias, self.first_token(), first, biases, LOG2_E, LOWEST);
    }

    fn scale(&self) -> f32 {
        f32::new(comptime!((self.form.head_width as f32).sqrt().recip()))
    }

    fn scores(&self, dots: Pair<f32>, biases: Pair<f32>) -> Pair<f32> {
        dots * Pair::<f32>::new(self.scale() * LOG2_E) + biases
    }

    /// The index of a probability in its mask.
    fn index(&self, query: usize, key: usize) -> usize {
        (self.head() * self.length + query) * self.length + key
    }

    /// Gives `figures` a value for each of the others from `first` on: `factor` times that in
    /// `source` from `start` on, or `absent` past the end.
    fn load_figures(
        &self,
        source: &[f32],
        start: usize,
        first: usize,
        figures: &mut Tile<f32>,
        factor: f32,
        absent: f32,
    ) {
        let unit = UNIT_POS as usize;
        if unit < comptime!(self.form.others / 2) {
            let mut pair = Pair::<f32>::empty();
            #[unroll]
            for index in 0..2usize {
                let position = first + 2 * unit + index;
                let value = factor * source[start + position.min(self.length - 1)];
                pair.insert(index, select(position < self.length, value, absent));
            }
            figures[unit] = pair;
        }
    }

    /// 2 to the power of `x`.
    fn power(&self, x: f32) -> f32 {
        if comptime!(self.form.has_tensor_cores) {
            // One instruction, where CUDA's `exp` takes about eight. Its error is far below half precision's.
            let power: f32;
            gpu_asm!("ex2.approx.ftz.f32 {power}, {x};", power = out(_) power, x = in(_) x, options(pure, nomem));
            power
        } else {
            (x * LN_2).exp()
        }
    }

    fn powers(&self, x: Pair<f32>) -> Pair<f32> {
        let mut powers = Pair::<f32>::new(self.power(x.extract(0usize)));
        powers.insert(1usize, self.power(x.extract(1usize)));
        powers
    }

    fn across_row(&self, value: f32, #[comptime] is_maximum: bool) -> f32 {
        across(value, SHARERS, comptime!(self.form.plane), is_maximum)
    }
}

#[cube]
fn new_figures(#[comptime] form: Form) -> Tile<f32> {
    Tile::<f32>::new_slice(comptime!(form.others / 2))
}

/// Also gives the logarithm of each row's denominator.
#[cube(launch)]
pub fn flash<F: Float, N: Size>(
    packed: &[Vector<F, N>],
    key_bias: &[f32],
    output: &mut [Vector<F, N>],
    logs: &mut [f32],
    batch: &Batch,
    draw: &ComptimeOption<Draw>,
    #[define(F)] _element: ElemType,
) {
    if !batch.is_inside() {
        terminate!();
    }
    let form = comptime!(batch.form);
    let (own, others) = comptime!((form.own, form.others));
    let mask = Mask::of(draw);
    let mut queries = new_tile::<F>(own, form);
    let mut keys = new_tile::<F>(others, form);
    let mut values = new_tile::<F>(others, form);
    let mut biases = new_figures(form);
    batch.load_own::<F, N>(packed, QUERY, PARTS, &mut queries);

    let mut context = zeros(comptime!(form.depth()));
    let mut tops = Array::<f32>::new(2usize);
    let mut sums = Array::<f32>::new(2usize);
    tops[0] = f32::new(LOWEST);
    tops[1] = f32::new(LOWEST);
    for first in range_stepped(0usize, batch.length, others) {
        batch.load_others::<F, N>(packed, first, KEY, PARTS, &mut keys);
        batch.load_others::<F, N>(packed, first, VALUE, PARTS, &mut values);
        batch.load_biases(key_bias, first, &mut biases);
        sync_cube();
        let mut weights = dots::<F>(&queries, &keys, form);
        #[unroll]
        for half in 0..2usize {
            let mut top = tops[half];
            #[unroll]
            for block in 0..comptime!(others / 8) {
                let scores = batch.scores(weights[2 * block + half], biases[own_pair(block)]);
                weights[2 * block + half] = scores;
                top = larger(top, largest::<Two>(scores));
            }
            let highest = batch.across_row(top, true);
            // What has been summed so far was relative to a lower maximum.
            let fading = batch.power(tops[half] - highest);
            let mut sum = sums[half] * fading;
            #[unroll]
            for block in 0..comptime!(others / 8) {
                let shares = batch.powers(weights[2 * block + half] - Pair::<f32>::new(highest));
                let index = batch.index(batch.position(half), first + 2 * own_pair(block));
                weights[2 * block + half] = shares * mask.factors_from::<Two>(index, 1usize);
                sum += shares.vector_sum();
            }
            #[unroll]
            for block in 0..comptime!(form.depth() / 8) {
                context[2 * block + half] *= Pair::<f32>::new(fading);
            }
            tops[half] = highest;
            sums[half] = sum;
        }
        add_weighted::<F>(&weights, &values, &mut context, form);
        sync_cube();
    }

    #[unroll]
    for half in 0..2usize {
        let total = batch.across_row(sums[half], false);
        #[unroll]
        for block in 0..comptime!(form.depth() / 8) {
            context[2 * block + half] *= Pair::<f32>::new(1.0f32 / total);
        }
        if batch.leads(half) {
            logs[batch.head() * batch.length + batch.position(half)] =
                tops[half] + total.ln() * LOG2_E;
        }
    }
    let rows = batch.rows::<N>(batch.first(), 0usize, 1usize);
    store::<F, N>(&context, &mut queries, output, rows, form);
}

/// The queries' part of `outgoing`, and each row's `means`: those of its probabilities' gradients,
/// weighted by them.
#[cube(launch)]
pub fn flash_to_queries<F: Float, N: Size>(
    packed: &[Vector<F, N>],
    key_bias: &[f32],
    output: &[Vector<F, N>],
    logs: &[f32],
    incoming: &[Vector<F, N>],
    outgoing: &mut [Vector<F, N>],
    means: &mut [f32],
    batch: &Batch,
    draw: &ComptimeOption<Draw>,
    #[define(F)] _element: ElemType,
) {
    if !batch.is_inside() {
        terminate!();
    }
    let form = comptime!(batch.form);
    let (own, others) = comptime!((form.own, form.others));
    let mask = Mask::of(draw);
    let mut queries = new_tile::<F>(own, form);
    let mut gradients = new_tile::<F>(own, form);
    let mut keys = new_tile::<F>(others, form);
    let mut values = new_tile::<F>(others, form);
    let mut biases = new_figures(form);
    batch.load_own::<F, N>(packed, QUERY, PARTS, &mut queries);
    batch.load_own::<F, N>(incoming, 0usize, 1usize, &mut gradients);

    let mut own_logs = Array::<f32>::new(2usize);
    let mut own_means = Array::<f32>::new(2usize);
    #[unroll]
    for half in 0..2usize {
        let start = batch.rows::<N>(batch.position(half), 0usize, 1usize).start;
        let mut sum = 0.0f32;
        for column in range_stepped(
            own_pair(0usize),
            comptime!(form.head_width) / N::value(),
            SHARERS,
        ) {
            let at = start + column;
            sum += (Floats::<N>::cast_from(output[at]) * Floats::<N>::cast_from(incoming[at]))
                .vector_sum();
        }
        let row = batch.head() * batch.length + batch.position(half);
        own_logs[half] = logs[row];
        own_means[half] = batch.across_row(sum, false);
        if batch.leads(half) {
            means[row] = own_means[half];
        }
    }

    let mut to_queries = zeros(comptime!(form.depth()));
    for first in range_stepped(0usize, batch.length, others) {
        batch.load_others::<F, N>(packed, first, KEY, PARTS, &mut keys);
        batch.load_others::<F, N>(packed, first, VALUE, PARTS, &mut values);
        batch.load_biases(key_bias, first, &mut biases);
        sync_cube();
        let products = dots::<F>(&queries, &keys, form);
        let mut slopes = dots::<F>(&gradients, &values, form);
        #[unroll]
        for at in 0..comptime!(others / 4) {
            let (half, pair) = (at % 2, own_pair(at / 2));
            let scores = batch.scores(products[at], biases[pair]);
            let shares = batch.powers(scores - Pair::<f32>::new(own_logs[half]));
            let index = batch.index(batch.position(half), first + 2 * pair);
            let kept = slopes[at] * mask.factors_from::<Two>(index, 1usize);
            slopes[at] = shares * (kept - Pair::<f32>::new(own_means[half]));
        }
        add_weighted::<F>(&slopes, &keys, &mut to_queries, form);
        sync_cube();
    }

    #[unroll]
    for at in 0..comptime!(form.depth() / 4) {
        to_queries[at] *= Pair::<f32>::new(batch.scale());
    }
    let rows = batch.rows::<N>(batch.first(), QUERY, PARTS);
    store::<F, N>(&to_queries, &mut queries, outgoing, rows, form);
}

/// The keys' and the values' parts of `outgoing`. The own rows are keys here, and the others queries.
#[cube(launch)]
pub fn flash_to_keys<F: Float, N: Size>(
    packed: &[Vector<F, N>],
    key_bias: &[f32],
    logs: &[f32],
    means: &[f32],
    incoming: &[Vector<F, N>],
    outgoing: &mut [Vector<F, N>],
    batch: &Batch,
    draw: &ComptimeOption<Draw>,
    #[define(F)] _element: ElemType,
) {
    if !batch.is_inside() {
        terminate!();
    }
    let form = comptime!(batch.form);
    let (own, others) = comptime!((form.own, form.others));
    let mask = Mask::of(draw);
    let mut keys = new_tile::<F>(own, form);
    let mut values = new_tile::<F>(own, form);
    let mut queries = new_tile::<F>(others, form);
    let mut gradients = new_tile::<F>(others, form);
    let mut their_logs = new_figures(form);
    let mut their_means = new_figures(form);
    batch.load_own::<F, N>(packed, KEY, PARTS, &mut keys);
    batch.load_own::<F, N>(packed, VALUE, PARTS, &mut values);
    let mut biases = Array::<f32>::new(2usize);
    #[unroll]
    for half in 0..2usize {
        biases[half] = key_bias[batch.first_token() + batch.position(half)] * LOG2_E;
    }

    let mut to_keys = zeros(comptime!(form.depth()));
    let mut to_values = zeros(comptime!(form.depth()));
    let first_row = batch.head() * batch.length;
    for first in range_stepped(0usize, batch.length, others) {
        batch.load_others::<F, N>(packed, first, QUERY, PARTS, &mut queries);
        batch.load_others::<F, N>(incoming, first, 0usize, 1usize, &mut gradients);
        // A query past the end gives every key the probability 0.
        batch.load_figures(
            logs,
            first_row,
            first,
            &mut their_logs,
            1.0f32,
            comptime!(-LOWEST),
        );
        batch.load_figures(means, first_row, first, &mut their_means, 1.0f32, 0.0f32);
        sync_cube();
        let mut weights = dots::<F>(&keys, &queries, form);
        let mut slopes = dots::<F>(&values, &gradients, form);
        #[unroll]
        for at in 0..comptime!(others / 4) {
            let (half, pair) = (at % 2, own_pair(at / 2));
            let scores = batch.scores(weights[at], Pair::<f32>::new(biases[half]));
            let shares = batch.powers(scores - their_logs[pair]);
            let index = batch.index(first + 2 * pair, batch.position(half));
            let factors = mask.factors_from::<Two>(index, batch.length);
            weights[at] = shares * factors;
            slopes[at] = shares * (slopes[at] * factors - their_means[pair]);
        }
        add_weighted::<F>(&weights, &gradients, &mut to_values, form);
        add_weighted::<F>(&slopes, &queries, &mut to_keys, form);
        sync_cube();
    }

    #[unroll]
    for at in 0..comptime!(form.depth() / 4) {
        to_keys[at] *= Pair::<f32>::new(batch.scale());
    }
    store::<F, N>(
        &to_keys,
        &mut keys,
        outgoing,
        batch.rows::<N>(batch.first(), KEY, PARTS),
        form,
    );
    let rows = batch.rows::<N>(batch.first(), VALUE, PARTS);
    store::<F, N>(&to_values, &mut values, outgoing, rows, form);
}
