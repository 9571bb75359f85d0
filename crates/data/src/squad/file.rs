//! Reading one file of questions.

use super::{
    Question, Set, Version,
    layout::{Entry, Paragraph, Part},
    salvage,
};
use crate::{
    bad_rows::BadRows,
    json::{self, plain},
    packed,
    split_files::{self, split_and_ending},
    text::{self, GIB, quoted},
};
use burnmark_core::{Error, Result};
use serde_json::Value;
use std::{collections::HashSet, path::Path};

/// Twenty-five times the training file of version 2.0.
const FILE_LIMIT: u64 = GIB;

fn version(declared: Option<Version>, entries: &[&Entry]) -> Version {
    let lacks_answer = |entry: &&Entry| entry.answers.as_ref().is_some_and(Vec::is_empty);
    let is_mixed = entries.iter().any(lacks_answer) && entries.iter().any(|it| it.has_answer());
    match declared {
        _ if entries
            .iter()
            .any(|entry| entry.is_impossible == Some(true)) =>
        {
            Version::V2
        }
        Some(version) => version,
        None if is_mixed => Version::V2,
        None => Version::V1,
    }
}

impl Set {
    /// Reads a file of either version.
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::read_as(path, false)?.0)
    }

    /// With `skip_bad`, leaves out malformed questions and repeated ids, and gives their count.
    pub fn read_as(path: &Path, skip_bad: bool) -> Result<(Self, u64)> {
        let path = &packed::single_file(path)?;
        let (mut parts, mut warnings) = (Vec::<Part>::new(), Vec::new());
        let mut bad_rows = BadRows::new(skip_bad);
        for path in &split_files::shards(path)? {
            let (text, warning) = text::read(path, FILE_LIMIT)?;
            if ["csv", "tsv"].contains(&split_and_ending(path).1.as_str()) && !text.starts_with('{')
            {
                let cause = "CSV has no room for lists of answers; export JSON lines or parquet";
                return Err(Error::input(path, cause));
            }
            warnings.extend(warning);
            parts.extend(match skip_bad {
                true => salvage::parts(path, &text, &mut bad_rows)?,
                false => json::parse_all(path, &text, "SQuAD")?,
            });
        }
        let declared = parts
            .first()
            .and_then(|part| plain(&part.version).parse().ok());
        let mut paragraphs = Vec::new();
        for part in parts {
            part.add_to(&mut paragraphs).map_err(|missing| {
                let read: usize = paragraphs.iter().map(|it| it.qas.len()).sum();
                let cause = format!(
                    "after {read} questions, an object has no {missing}: this is not the layout \
                     of SQuAD; check the file"
                );
                Error::input(path, cause)
            })?;
        }
        let entries = Vec::from_iter(paragraphs.iter().flat_map(|paragraph| &paragraph.qas));
        // A test file, whose questions are not all unanswerable.
        let is_withheld =
            !(entries.iter()).any(|it| it.has_answer() || it.is_impossible == Some(true));
        let mut set = Self {
            version: version(declared, &entries),
            paragraphs: Vec::new(),
            questions: Vec::new(),
            warnings,
        };
        for Paragraph { context, qas } in paragraphs {
            for entry in qas {
                let answers = match entry.answers {
                    _ if is_withheld => None,
                    _ if entry.is_impossible == Some(true) => Some(Vec::new()),
                    answers => answers.filter(|all| set.version == Version::V2 || !all.is_empty()),
                };
                set.questions.push(Question {
                    id: match entry.id {
                        Value::Null => format!("question-{}", set.questions.len() + 1),
                        id => plain(&id),
                    },
                    text: entry.question,
                    paragraph: set.paragraphs.len(),
                    place: (answers.iter().flatten()).find_map(|answer| answer.place_in(&context)),
                    answers: answers.map(|all| all.into_iter().map(|answer| answer.text).collect()),
                });
            }
            set.paragraphs.push(context);
        }

        let mut seen = HashSet::new();
        for question in std::mem::take(&mut set.questions) {
            if seen.insert(question.id.clone()) {
                set.questions.push(question);
                continue;
            }
            let cause = format!(
                "the id {} is used again in paragraph {}; give each question its own",
                quoted(&question.id),
                question.paragraph + 1
            );
            bad_rows.meet(Error::input(path, cause))?;
        }
        set.warnings
            .extend(bad_rows.conclude(path, set.questions.len())?);
        if set.questions.is_empty() {
            return Err(Error::input(path, "it holds no questions; check the file"));
        }
        Ok((set, bad_rows.count))
    }
}
