//! The GLUE benchmark: reading its files, tokenising them, scoring, and writing a submission.

mod columns;
mod files;
mod labels;
mod own_task;
mod read;
mod synthetic;
mod task;

pub use files::Files;
pub use read::Reading;
pub use task::Task;

use crate::{
    fingerprint::Fingerprint,
    tokenizer::{Sequence, Tokenizer},
};
use burnmark_core::{Result, files::write_atomically_with, record::Warning};
use rayon::prelude::*;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq)]
pub struct Example {
    /// What a submission calls this example.
    pub index: String,
    /// One sentence or two.
    pub texts: Vec<String>,
    /// The number of a class, or STS-B's score. Test files have none.
    pub label: Option<f32>,
}

/// The examples of one file. There is at least one, and all or none have a label.
#[derive(Clone, Debug)]
pub struct Split {
    /// The file's name without its ending, such as `dev_matched`.
    pub name: String,
    pub examples: Vec<Example>,
    pub warnings: Vec<Warning>,
}

impl Split {
    pub fn read(task: Task, path: &Path) -> Result<Self> {
        Ok(Self::read_as(task, path, &Reading::default())?.0)
    }

    /// Also gives how many rows were left out.
    pub fn read_as(task: Task, path: &Path, reading: &Reading) -> Result<(Self, u64)> {
        read::read(task, path, reading)
    }

    pub fn labels(&self) -> Option<Vec<f32>> {
        self.examples.iter().map(|example| example.label).collect()
    }

    pub fn add_to(&self, fingerprint: &mut Fingerprint) {
        fingerprint.number(self.examples.len() as u64);
        for example in &self.examples {
            example.texts.iter().for_each(|text| fingerprint.text(text));
            fingerprint.ids(example.label.map(f32::to_bits).as_slice());
        }
    }

    /// Each example in at most `length` ids, which must be 3 or more, and how many had to be cut.
    pub fn encode(&self, tokenizer: &Tokenizer, length: usize) -> Result<(Vec<Sequence>, usize)> {
        let encode = |example: &Example| {
            let mut first = tokenizer.encode(&example.texts[0])?;
            let second = example.texts.get(1).map(|text| tokenizer.encode(text));
            let mut second = second.transpose()?;
            let room = length.saturating_sub(tokenizer.special_tokens(example.texts.len()));
            let cut = match &mut second {
                Some(second) => shorten_pair(&mut first, second, room),
                None => first.drain(room.min(first.len())..).count() > 0,
            };
            Ok((
                tokenizer.sequence(&first, second.as_deref()),
                usize::from(cut),
            ))
        };
        let (sequences, cuts): (Vec<_>, Vec<_>) = self
            .examples
            .par_iter()
            .map(encode)
            .collect::<Result<_>>()?;
        Ok((sequences, cuts.into_iter().sum()))
    }

    /// Writes the predictions into `folder`, named and laid out as GLUE's server wants them.
    pub fn write_submission(&self, task: Task, logits: &[f32], folder: &Path) -> Result<PathBuf> {
        let part = match () {
            () if self.name.ends_with("_mismatched") => "-mm",
            () if self.name.ends_with("_matched") => "-m",
            () => "",
        };
        let path = folder.join(format!("{task}{part}.tsv"));
        write_atomically_with(&path, |file| {
            writeln!(file, "index\tprediction")?;
            let mut rows = self.examples.iter().zip(logits.chunks(task.outputs()));
            rows.try_for_each(|(example, logits)| {
                writeln!(file, "{}\t{}", example.index, task.prediction(logits))
            })
        })?;
        Ok(path)
    }
}

/// Cuts the longer text first, as `transformers` does. True if anything was cut.
fn shorten_pair(first: &mut Vec<u32>, second: &mut Vec<u32>, room: usize) -> bool {
    let too_long = first.len() + second.len() > room;
    let (shorter, longer) = if first.len() > second.len() {
        (second, first)
    } else {
        (first, second)
    };
    if too_long {
        shorter.truncate(room / 2);
        longer.truncate(room - shorter.len());
    }
    too_long
}
