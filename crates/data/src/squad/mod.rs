//! SQuAD 1.1 and 2.0 (Rajpurkar et al. 2016, 2018): reading, windows, decoding and scoring.

mod decoding;
mod file;
mod files;
mod layout;
mod salvage;
mod scoring;
mod synthetic;
mod windows;

pub use decoding::{Decoding, Predictions, SpanLogits};
pub use files::Files;
pub use windows::{WindowSettings, Windows};

use crate::fingerprint::Fingerprint;
use burnmark_core::record::Warning;
use std::{fmt, ops::Range, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    /// Some questions have no answer in their paragraph.
    V2,
}

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().trim_start_matches(['v', 'V']) {
            "1" | "1.0" | "1.1" => Ok(Self::V1),
            "2" | "2.0" => Ok(Self::V2),
            _ => Err("the versions are 1.1 and 2.0"),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if *self == Self::V1 { "1.1" } else { "2.0" })
    }
}

/// The questions of one file, of which there is at least one.
#[derive(Clone, Debug)]
pub struct Set {
    pub version: Version,
    pub paragraphs: Vec<String>,
    pub questions: Vec<Question>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub id: String,
    pub text: String,
    /// An index into the set's paragraphs.
    pub paragraph: usize,
    /// The accepted answers. Empty if there is none in the paragraph; `None` if the file does not say.
    pub answers: Option<Vec<String>>,
    /// The paragraph's bytes that hold the first answer found where the file says that it is.
    pub place: Option<Range<usize>>,
}

impl Set {
    pub fn add_to(&self, fingerprint: &mut Fingerprint) {
        for paragraph in &self.paragraphs {
            fingerprint.text(paragraph);
        }
        for question in &self.questions {
            fingerprint.text(&question.text);
            fingerprint.number(question.paragraph as u64);
            fingerprint.number(question.place.as_ref().map_or(0, |place| place.end as u64));
            for answer in question.answers.iter().flatten() {
                fingerprint.text(answer);
            }
        }
    }
}
