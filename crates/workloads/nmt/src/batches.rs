//! Batches by token count: sentences of one padded length, as many as fit.

use crate::{
    corpus::{Corpus, Example},
    flags::Flags,
    model::Model,
};
use burnmark_core::{Error, Result, random::Seed, record};
use burnmark_data::parallel::Subwords;
use burnmark_harness::training::{Batch, Batches, Source, Stream, Training, stream};
use rand::seq::SliceRandom;
use std::ops::Range;

/// Both sides are padded alike, which keeps the shapes few.
fn padded_length(example: &Example, bucket: usize) -> usize {
    (example[0].len().max(example[1].len())).next_multiple_of(bucket)
}

/// `source` and `labels`, each with a mask of ones and zeros, and what the decoder is `shown`.
pub fn batch<'a>(examples: impl Iterator<Item = &'a Example> + Clone, length: usize) -> Batch {
    let shape = [examples.clone().count(), length];
    let padded = |side: usize, shift: usize| {
        let row = move |example: &'a Example| {
            let words = std::iter::repeat_n(&Subwords::START, shift).chain(&example[side]);
            let real = words.take(example[side].len()).map(|&word| word as i32);
            real.chain(std::iter::repeat(0)).take(length)
        };
        Vec::from_iter(examples.clone().flat_map(row))
    };
    let mask = |side: usize| {
        let row = move |example: &'a Example| {
            (0..length).map(move |at| f32::from(at < example[side].len()))
        };
        Vec::from_iter(examples.clone().flat_map(row))
    };
    Batch::default()
        .with("source", padded(0, 0), shape)
        .with("source_mask", mask(0), shape)
        .with("shown", padded(1, 1), shape)
        .with("labels", padded(1, 0), shape)
        .with("label_mask", mask(1), shape)
}

/// The real tokens of each row.
pub fn lengths(batch: &Batch, mask: &str) -> impl Iterator<Item = usize> {
    let rows = batch.values::<f32>(mask).chunks(batch.shape(mask)[1]);
    rows.map(|row| row.iter().sum::<f32>() as usize)
}

/// Runs of an order in which sentences grow longer, each with its padded length.
pub struct Groups(pub Vec<(Range<usize>, usize)>);

impl Groups {
    /// Sorts `order`, and cuts it into groups of at most `tokens`, or else of the `fewest` rows.
    pub fn new(
        examples: &[Example],
        order: &mut [usize],
        bucket: usize,
        tokens: usize,
        fewest: usize,
    ) -> Self {
        order.sort_by_key(|&index| padded_length(&examples[index], bucket));
        let mut groups = Vec::<(Range<usize>, usize)>::new();
        for (place, &index) in order.iter().enumerate() {
            let (length, left) = (padded_length(&examples[index], bucket), order.len() - place);
            let is_open =
                |rows: usize| (rows + 1) * length <= tokens || rows < fewest || left < fewest;
            match groups.last_mut().filter(|it| is_open(it.0.len())) {
                Some(last) => *last = (last.0.start..place + 1, length),
                None => groups.push((place..place + 1, length)),
            }
        }
        Self(groups)
    }
}

/// The harness counts an epoch in tokens. Each update's tokens are one group, and a batch that is
/// a part of the update takes that part of the group's rows.
pub struct Buckets<'a> {
    corpus: &'a Corpus,
    bucket: usize,
    update_tokens: usize,
    fewest_rows: usize,
    updates_per_pass: usize,
    updates_per_epoch: usize,
    seed: Seed,
}

impl<'a> Buckets<'a> {
    pub fn new(corpus: &'a Corpus, flags: &Flags, training: &Training, seed: Seed) -> Result<Self> {
        let (update_tokens, batch_tokens) = (training.global_batch_size, training.batch_size);
        // Every batch of an update needs a row. One may be smaller than the others, but not by half.
        let fewest_rows = match update_tokens.div_ceil(batch_tokens) {
            batches if update_tokens.is_multiple_of(batch_tokens) => batches,
            batches if batch_tokens > 2 * flags.training.accumulate => 2 * batches,
            _ => {
                return Err(Error::usage(
                    "--global-batch-size counts tokens, and leaves too few for each pass; raise it",
                ));
            }
        };
        if corpus.examples.len() < fewest_rows {
            let count = corpus.examples.len();
            return Err(Error::usage(format!(
                "{count} pairs cannot fill an update's batches; give more, raise --seq-length, or lower --accumulate"
            )));
        }
        let mut buckets = Self {
            corpus,
            bucket: flags.bucket_width,
            update_tokens,
            fewest_rows,
            updates_per_pass: 0,
            updates_per_epoch: 0,
            seed,
        };
        buckets.updates_per_pass = buckets.pass(0).1.0.len();
        buckets.updates_per_epoch = flags
            .checkpoint_interval
            .unwrap_or(buckets.updates_per_pass);
        Ok(buckets)
    }

    /// The order of one pass over all pairs, and its groups, shuffled.
    fn pass(&self, number: usize) -> (Vec<usize>, Groups) {
        let (examples, mut random) = (
            &self.corpus.examples,
            self.seed.named("pass").at(number as u64).generator(),
        );
        let mut order = Vec::from_iter(0..examples.len());
        order.shuffle(&mut random);
        let mut groups = Groups::new(
            examples,
            &mut order,
            self.bucket,
            self.update_tokens,
            self.fewest_rows,
        );
        groups.0.shuffle(&mut random);
        (order, groups)
    }
}

impl Source<Model> for Buckets<'_> {
    fn data(&self) -> record::Data {
        self.corpus.data.clone()
    }

    fn examples(&self) -> usize {
        self.updates_per_epoch.saturating_mul(self.update_tokens)
    }

    fn batches(&self, epoch: u64, positions: Batches) -> Result<Stream<'_, Model>> {
        let mut current = None;
        Ok(stream(positions.map(move |tokens| {
            let update =
                epoch as usize * self.updates_per_epoch + tokens.start / self.update_tokens;
            let number = update / self.updates_per_pass;
            current.take_if(|(known, _)| *known != number);
            let (_, (order, groups)) = current.get_or_insert_with(|| (number, self.pass(number)));
            let (rows, length) = groups.0[update % self.updates_per_pass].clone();
            let first = tokens.start % self.update_tokens;
            let row = |token: usize| rows.start + token * rows.len() / self.update_tokens;
            let indices = &order[row(first)..row(first + tokens.len())];
            Ok(batch(
                indices.iter().map(|&index| &self.corpus.examples[index]),
                length,
            ))
        })))
    }
}
