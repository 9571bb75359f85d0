//! SQuAD's JSON: the official nesting, and Hugging Face's rows of one question each.

use crate::{json::plain, table};
use serde::Deserialize;
use serde_json::Value;
use std::ops::Range;

/// A whole document, an article in it, or a row with one question.
#[derive(Deserialize)]
#[serde(expecting = "an object with `data`, `paragraphs` or `context`")]
pub(super) struct Part {
    #[serde(default)]
    pub version: Value,
    data: Option<Vec<Part>>,
    paragraphs: Option<Vec<Paragraph>>,
    context: Option<String>,
    #[serde(default)]
    id: Value,
    question: Option<String>,
    answers: Option<Answers>,
    is_impossible: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "a paragraph with `context` and `qas`")]
pub(super) struct Paragraph {
    pub context: String,
    pub qas: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `question`")]
pub(super) struct Entry {
    /// Annotation tools write numbers, or nothing.
    #[serde(default)]
    pub id: Value,
    pub question: String,
    pub answers: Option<Vec<Answer>>,
    pub is_impossible: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "an answer with `text` and `answer_start`")]
pub(super) struct Answer {
    pub text: String,
    /// Counted in code points, and perhaps written as text. Scoring does without it.
    #[serde(default)]
    answer_start: Value,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`answers` must hold `text` and `answer_start`")]
enum Answers {
    Rows(Vec<Answer>),
    Columns {
        text: Vec<String>,
        #[serde(default)]
        answer_start: Vec<Value>,
    },
}

impl Answers {
    fn into_rows(self) -> Vec<Answer> {
        match self {
            Self::Rows(answers) => answers,
            Self::Columns { text, answer_start } => {
                let starts = answer_start
                    .into_iter()
                    .chain(std::iter::repeat(Value::Null));
                let answers = text.into_iter().zip(starts);
                answers
                    .map(|(text, answer_start)| Answer { text, answer_start })
                    .collect()
            }
        }
    }
}

impl Answer {
    pub fn place_in(&self, context: &str) -> Option<Range<usize>> {
        let characters =
            table::number(&plain(&self.answer_start)).filter(|start| *start >= 0.0)? as usize;
        let rest = context[context.char_indices().nth(characters)?.0..].trim_start();
        let (start, text) = (context.len() - rest.len(), self.text.trim());
        (rest.starts_with(text) && !text.is_empty()).then(|| start..start + text.len())
    }
}

impl Part {
    /// An error is the field that is missing.
    pub fn add_to(self, paragraphs: &mut Vec<Paragraph>) -> Result<(), &'static str> {
        if let Some(parts) = self.data {
            return parts
                .into_iter()
                .try_for_each(|part| part.add_to(paragraphs));
        }
        if let Some(own) = self.paragraphs {
            paragraphs.extend(own);
            return Ok(());
        }
        let context = self.context.ok_or("`data`, `paragraphs` or `context`")?;
        let entry = Entry {
            id: self.id,
            question: self.question.ok_or("`question`")?,
            answers: self.answers.map(Answers::into_rows),
            is_impossible: self.is_impossible,
        };
        match paragraphs.last_mut().filter(|last| last.context == context) {
            Some(last) => last.qas.push(entry),
            None => paragraphs.push(Paragraph {
                context,
                qas: vec![entry],
            }),
        }
        Ok(())
    }
}

impl Entry {
    pub fn has_answer(&self) -> bool {
        self.answers.iter().flatten().any(|it| !it.text.is_empty())
    }
}
