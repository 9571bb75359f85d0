//! Sequences padded into batches, on the host.

use crate::BertFlags;
use burnmark_core::timing::Work;
use burnmark_data::tokenizer::{Sequence, Tokenizer};
use burnmark_harness::{
    Run,
    training::{Batch, Input, Mode},
};
use burnmark_models::bert::{self, Config};
use serde::Serialize;

/// Each length is a shape that a GPU compiles and tunes kernels for, so there are few.
const MOST_BUCKETS: usize = 16;
const SMALLEST_GPU_BUCKET: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Pad {
    /// --seq-length
    Fixed,
    /// The shortest of a few lengths that holds its longest sequence
    Bucket,
}

/// Turns sequences into rows of one length.
#[derive(Clone, Copy, Debug)]
pub struct Padding {
    /// Rows are a multiple of this long, or `longest`.
    step: usize,
    longest: usize,
    has_segments: bool,
}

impl Padding {
    pub fn new(flags: &BertFlags, mode: Mode, config: &Config, run: &mut Run) -> Self {
        let pad = flags.pad.unwrap_or(match mode {
            Mode::Train | Mode::Infer => Pad::Fixed,
            Mode::Fit | Mode::Eval => Pad::Bucket,
        });
        run.set_setting("pad", pad);
        let longest = flags.seq_length;
        let bucket = longest.div_ceil(MOST_BUCKETS).next_multiple_of(8);
        let smallest = if run.ops().on_cpu() {
            0
        } else {
            SMALLEST_GPU_BUCKET
        };
        Self {
            step: if pad == Pad::Fixed {
                longest
            } else {
                bucket.max(smallest)
            },
            longest,
            has_segments: config.segment_types > 1,
        }
    }

    /// RoBERTa's tokenizer puts every token in segment 0, whatever the model.
    pub(crate) fn for_tokenizer(mut self, tokenizer: &Tokenizer) -> Self {
        self.has_segments &= tokenizer.has_segments();
        self
    }

    /// The arrays `ids` and `segments`, padded on the right, and the real tokens' `lengths`.
    pub fn batch<'a>(self, sequences: impl Iterator<Item = &'a Sequence> + Clone) -> Batch {
        let needed = sequences.clone().map(|sequence| sequence.ids.len()).max();
        let length = needed
            .unwrap_or(1)
            .next_multiple_of(self.step)
            .min(self.longest);
        let (mut ids, mut segments, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        for sequence in sequences {
            let (real, end) = (sequence.ids.len(), ids.len() + length);
            let is_second = |position| self.has_segments && position >= sequence.first_segment;
            ids.extend(sequence.ids.iter().map(|&id| id as i32));
            segments.extend((0..real).map(|position| i32::from(is_second(position))));
            // Attention ignores padding, so its id is of no consequence; BERT's `[PAD]` is 0.
            ids.resize(end, 0);
            segments.resize(end, 0);
            lengths.push(real as i32);
        }
        let rows = lengths.len();
        Batch::default()
            .with("ids", ids, [rows, length])
            .with("segments", segments, [rows, length])
            .with("lengths", lengths, [rows])
    }
}

/// The model's input, from a batch of [`Padding::batch`].
pub fn tokens(input: &Input) -> bert::Input {
    bert::Input::on_device(
        input.ints("ids"),
        input.ints("segments"),
        input.ints("lengths"),
    )
}

/// Sequences, real tokens, and the operations of a forward pass over all positions.
pub(crate) fn work(batch: &Batch, config: &Config) -> Work {
    let (rows, length) = (batch.rows(), batch.shape("ids")[1]);
    let real = batch.values::<i32>("lengths").iter().map(|&it| it as u64);
    Work::new(rows as u64, [rows, length])
        .with_flops(rows as f64 * config.forward_flops(length))
        .with_count("tokens", real.sum())
}

/// What the model should answer for one sequence.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Class(u32),
    Score(f32),
    /// The positions of the answer's first and last token.
    Span([u32; 2]),
}

/// Adds targets of one kind: `labels`, which are whole numbers but for scores, or `starts` and `ends`.
pub(crate) fn with_targets(batch: Batch, targets: impl Iterator<Item = Target>) -> Batch {
    let (mut classes, mut scores, mut starts, mut ends) = (vec![], vec![], vec![], vec![]);
    for target in targets {
        match target {
            Target::Class(class) => classes.push(class as i32),
            Target::Score(score) => scores.push(score),
            Target::Span([start, end]) => {
                starts.push(start as i32);
                ends.push(end as i32);
            }
        }
    }
    match [classes.len(), scores.len(), starts.len()] {
        [0, 0, 0] => batch,
        [0, 0, rows] => (batch.with("starts", starts, [rows])).with("ends", ends, [rows]),
        [0, rows, _] => batch.with("labels", scores, [rows]),
        [rows, ..] => batch.with("labels", classes, [rows]),
    }
}
