//! Finding and reading SQuAD's JSON files.

use super::{Question, Set, Version};
use crate::{
    json,
    text::{self, GIB, file_name, list_folder, quoted},
};
use burnmark_core::{Error, Result};
use serde::Deserialize;
use serde_json::Value;
use std::{
    collections::HashSet,
    ops::Range,
    path::{Path, PathBuf},
};

/// Twenty-five times the training file of version 2.0.
const FILE_LIMIT: u64 = GIB;

#[derive(Deserialize)]
#[serde(expecting = "an object with `data`")]
struct Document {
    #[serde(default)]
    version: Value,
    data: Vec<Article>,
}

#[derive(Deserialize)]
#[serde(expecting = "an article with `paragraphs`")]
struct Article {
    paragraphs: Vec<Paragraph>,
}

#[derive(Deserialize)]
#[serde(expecting = "a paragraph with `context` and `qas`")]
struct Paragraph {
    context: String,
    qas: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(expecting = "a question with `id` and `question`")]
struct Entry {
    /// Annotation tools write numbers.
    id: Value,
    question: String,
    answers: Option<Vec<Answer>>,
    is_impossible: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "an answer with `text` and `answer_start`")]
struct Answer {
    text: String,
    /// Counted in code points. Scoring needs only the text.
    answer_start: Option<f64>,
}

impl Answer {
    fn place_in(&self, context: &str) -> Option<Range<usize>> {
        let characters = self.answer_start.filter(|start| *start >= 0.0)? as usize;
        let rest = context[context.char_indices().nth(characters)?.0..].trim_start();
        let (start, text) = (context.len() - rest.len(), self.text.trim());
        (rest.starts_with(text) && !text.is_empty()).then(|| start..start + text.len())
    }
}

impl Document {
    fn version(&self) -> Version {
        let paragraphs = self.data.iter().flat_map(|article| &article.paragraphs);
        let entries = || paragraphs.clone().flat_map(|paragraph| &paragraph.qas);
        let any_with = |empty: bool| {
            entries().any(|entry| {
                entry
                    .answers
                    .as_ref()
                    .is_some_and(|a| a.is_empty() == empty)
            })
        };
        if entries().any(|entry| entry.is_impossible == Some(true)) {
            return Version::V2;
        }
        let undeclared = if any_with(true) && any_with(false) {
            Version::V2
        } else {
            Version::V1
        };
        plain(&self.version).parse().unwrap_or(undeclared)
    }
}

fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

impl Set {
    /// Reads a file of either version.
    pub fn read(path: &Path) -> Result<Self> {
        let (text, warning) = text::read(path, FILE_LIMIT)?;
        let document: Document = json::parse(path, &text, "SQuAD")?;
        let mut set = Self {
            version: document.version(),
            paragraphs: Vec::new(),
            questions: Vec::new(),
            warnings: warning.into_iter().collect(),
        };
        for Paragraph { context, qas } in document.data.into_iter().flat_map(|a| a.paragraphs) {
            for entry in qas {
                let answers = match entry.answers {
                    _ if entry.is_impossible == Some(true) => Some(Vec::new()),
                    answers => answers.filter(|all| set.version == Version::V2 || !all.is_empty()),
                };
                set.questions.push(Question {
                    id: plain(&entry.id),
                    text: entry.question,
                    paragraph: set.paragraphs.len(),
                    place: (answers.iter().flatten()).find_map(|answer| answer.place_in(&context)),
                    answers: answers.map(|all| all.into_iter().map(|answer| answer.text).collect()),
                });
            }
            set.paragraphs.push(context);
        }

        let mut seen = HashSet::new();
        if let Some(repeat) = set.questions.iter().find(|q| !seen.insert(&q.id)) {
            let cause = format!(
                "the id {} is used again in paragraph {}; give each question its own",
                quoted(&repeat.id),
                repeat.paragraph + 1
            );
            return Err(Error::input(path, cause));
        }
        if set.questions.is_empty() {
            return Err(Error::input(path, "it holds no questions; check the file"));
        }
        Ok(set)
    }
}

/// The files of one version in a folder.
#[derive(Debug, PartialEq)]
pub struct Files {
    pub train: Option<PathBuf>,
    pub dev: Option<PathBuf>,
}

impl Files {
    /// Takes the `wanted` version, or else the first there is of 1.1, 2.0 and files without one.
    pub fn in_folder(folder: &Path, wanted: Option<Version>) -> Result<Self> {
        let paths = list_folder(folder)?;
        let endings = match wanted {
            Some(version) => vec![format!("-v{version}.json"), ".json".into()],
            None => ["-v1.1.json", "-v2.0.json", ".json"]
                .map(String::from)
                .into(),
        };
        let find = |name: String| {
            let mut paths = paths.iter();
            paths
                .find(|path| file_name(path).eq_ignore_ascii_case(&name))
                .cloned()
        };
        let mut sets = endings.iter().map(|ending| Self {
            train: find(format!("train{ending}")),
            dev: find(format!("dev{ending}")),
        });
        sets.find(|files| files.train.is_some() || files.dev.is_some())
            .ok_or_else(|| {
                let ending = &endings[0];
                let cause = format!(
                    "the folder holds no train{ending} or dev{ending}; name a JSON file in it"
                );
                Error::input(folder, cause)
            })
    }
}
