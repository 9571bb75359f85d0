//! Sequences padded into batches, on the host.

use crate::BertFlags;
use burn::tensor::{Device, TensorData};
use burnmark_core::timing::Work;
use burnmark_data::tokenizer::Sequence;
use burnmark_harness::{Run, training::Mode};
use burnmark_models::bert::{Config, Input};
use burnmark_ops::parameters::Arrays;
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

    pub fn apply<'a>(self, sequences: impl Iterator<Item = &'a Sequence> + Clone) -> Tokens {
        let needed = sequences.clone().map(|sequence| sequence.ids.len()).max();
        let length = needed
            .unwrap_or(1)
            .next_multiple_of(self.step)
            .min(self.longest);
        let mut tokens = Tokens {
            length,
            ..Tokens::default()
        };
        for sequence in sequences {
            let (real, end) = (sequence.ids.len(), tokens.ids.len() + length);
            let is_second = |position| self.has_segments && position >= sequence.first_segment;
            tokens.ids.extend(sequence.ids.iter().map(|&id| id as i32));
            tokens
                .segments
                .extend((0..real).map(|position| i32::from(is_second(position))));
            // Attention ignores padding, so its id is of no consequence; BERT's `[PAD]` is 0.
            tokens.ids.resize(end, 0);
            tokens.segments.resize(end, 0);
            tokens.lengths.push(real as i32);
        }
        tokens
    }
}

/// Rows of ids, padded on the right.
#[derive(Clone, Debug, Default)]
pub struct Tokens {
    ids: Vec<i32>,
    segments: Vec<i32>,
    /// The real tokens of each row.
    lengths: Vec<i32>,
    length: usize,
}

impl Tokens {
    /// Sequences, real tokens, and the operations of a forward pass over all positions.
    pub fn work(&self, config: &Config) -> Work {
        let rows = self.lengths.len();
        Work::new(rows as u64, [rows, self.length])
            .with_flops(rows as f64 * config.forward_flops(self.length))
            .with_count("tokens", self.lengths.iter().map(|&real| real as u64).sum())
    }

    pub fn select(&self, rows: &[usize]) -> Self {
        Self {
            ids: select_rows(&self.ids, self.length, rows),
            segments: select_rows(&self.segments, self.length, rows),
            lengths: select_rows(&self.lengths, 1, rows),
            length: self.length,
        }
    }

    pub fn upload(&self, device: &Device) -> Input {
        Input::new(
            &self.ids,
            &self.segments,
            &self.lengths,
            self.length,
            device,
        )
    }

    /// As the twins read them.
    pub fn arrays(&self) -> Arrays {
        let shape = [self.lengths.len(), self.length];
        Arrays::from([
            ("ids".into(), TensorData::new(self.ids.clone(), shape)),
            (
                "segments".into(),
                TensorData::new(self.segments.clone(), shape),
            ),
            (
                "lengths".into(),
                TensorData::new(self.lengths.clone(), [shape[0]]),
            ),
        ])
    }
}

/// Some rows of a matrix that is `width` wide.
pub fn select_rows(values: &[i32], width: usize, rows: &[usize]) -> Vec<i32> {
    let row = |row: &usize| &values[row * width..][..width];
    rows.iter().flat_map(row).copied().collect()
}

/// What the model should answer for one sequence.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Class(u32),
    Score(f32),
    /// The positions of the answer's first and last token.
    Span([u32; 2]),
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub tokens: Tokens,
    /// One for each row, all of one kind; or none, in evaluation, which scores on the host.
    pub targets: Vec<Target>,
}

impl Batch {
    pub fn select(&self, rows: &[usize]) -> Self {
        Self {
            tokens: self.tokens.select(rows),
            targets: rows
                .iter()
                .filter_map(|&row| self.targets.get(row).copied())
                .collect(),
        }
    }

    /// The targets as columns: `labels`, which are whole numbers but for scores, or `starts` and `ends`.
    pub fn target_arrays(&self) -> Arrays {
        let (mut classes, mut scores, mut starts, mut ends) = (vec![], vec![], vec![], vec![]);
        for target in &self.targets {
            match *target {
                Target::Class(class) => classes.push(class as i32),
                Target::Score(score) => scores.push(score),
                Target::Span([start, end]) => {
                    starts.push(start as i32);
                    ends.push(end as i32);
                }
            }
        }
        let shape = [self.targets.len()];
        let columns = match self.targets.first() {
            None => vec![],
            Some(Target::Class(_)) => vec![("labels", TensorData::new(classes, shape))],
            Some(Target::Score(_)) => vec![("labels", TensorData::new(scores, shape))],
            Some(Target::Span(_)) => vec![
                ("starts", TensorData::new(starts, shape)),
                ("ends", TensorData::new(ends, shape)),
            ],
        };
        columns
            .into_iter()
            .map(|(name, array)| (name.into(), array))
            .collect()
    }
}
