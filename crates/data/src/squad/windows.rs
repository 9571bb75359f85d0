//! Cutting paragraphs into overlapping windows, as BERT's `run_squad.py` does.

use super::{Question, Set};
use crate::{
    text::quoted,
    tokenizer::{Sequence, Tokenizer},
};
use burnmark_core::{Error, Result, record::Warning};
use rayon::prelude::*;
use std::ops::Range;

/// A window, and where its answer starts and ends.
type Answered = (Sequence, [u32; 2]);

/// Lengths in word pieces.
#[derive(Clone, Copy, Debug)]
pub struct WindowSettings {
    /// Of a whole sequence.
    pub length: usize,
    /// From the start of one window to the start of the next, unless the window is shorter.
    pub stride: usize,
    /// Of a question, beyond which it is cut.
    pub question_length: usize,
}

/// Every window of a set's questions, in the order of the questions.
pub struct Windows {
    /// `[CLS] question [SEP] window [SEP]`.
    pub sequences: Vec<Sequence>,
    /// The positions of the answer's first and last piece. Both are 0 where the window does not
    /// hold all of it, and there are none where the answer or its place is not known.
    pub targets: Vec<Option<[u32; 2]>>,
    /// The paragraph's pieces in each window.
    pub(super) pieces: Vec<Range<usize>>,
    /// Each question's windows.
    pub(super) of_question: Vec<Range<usize>>,
    /// The bytes of each piece of each paragraph.
    pub(super) places: Vec<Vec<Range<usize>>>,
    cut_questions: usize,
}

impl Windows {
    pub fn new(set: &Set, tokenizer: &Tokenizer, settings: WindowSettings) -> Result<Self> {
        let WindowSettings {
            length,
            stride,
            question_length,
        } = settings;
        let special_tokens = tokenizer.special_tokens(2);
        if stride == 0 || length <= question_length.saturating_add(special_tokens) {
            return Err(Error::usage(format!(
                "windows of {length} with questions of {question_length} and a stride of {stride} \
                 cannot cover a paragraph; raise --seq-length or lower --max-query-length"
            )));
        }
        let paragraphs = set.paragraphs.par_iter();
        let (paragraphs, places): (Vec<_>, Vec<_>) =
            (paragraphs.map(|text| tokenizer.encode_with_places(text))).collect::<Result<_>>()?;
        let asked = set
            .questions
            .par_iter()
            .map(|q| tokenizer.encode(q.text.trim_start()));
        let asked: Vec<Vec<u32>> = asked.collect::<Result<_>>()?;

        let mut windows = Self {
            sequences: Vec::new(),
            targets: Vec::new(),
            pieces: Vec::new(),
            of_question: Vec::new(),
            places: Vec::new(),
            cut_questions: asked
                .iter()
                .filter(|ids| ids.len() > question_length)
                .count(),
        };
        for (question, mut asked) in set.questions.iter().zip(asked) {
            asked.truncate(question_length);
            let paragraph = &paragraphs[question.paragraph];
            let answer = answer_pieces(question, &places[question.paragraph]);
            let room = length - asked.len() - special_tokens;
            let first_window = windows.sequences.len();
            for start in (0..).step_by(stride.min(room)) {
                let pieces = start..paragraph.len().min(start + room);
                let sequence = tokenizer.sequence(&asked, Some(&paragraph[pieces.clone()]));
                windows.targets.push(answer.as_ref().map(|answer| {
                    let inside =
                        !answer.is_empty() && start <= answer.start && answer.end <= pieces.end;
                    let position = |piece| (piece - start + sequence.first_segment) as u32;
                    if inside {
                        [position(answer.start), position(answer.end - 1)]
                    } else {
                        [0, 0]
                    }
                }));
                windows.sequences.push(sequence);
                windows.pieces.push(pieces);
                if start + room >= paragraph.len() {
                    break;
                }
            }
            windows
                .of_question
                .push(first_window..windows.sequences.len());
        }
        windows.places = places;
        Ok(windows)
    }

    /// The windows that can be trained on, how many questions have none, and a warning of those.
    pub fn into_training(self, set: &Set) -> (Vec<Answered>, u64, Option<Warning>) {
        let questions = set.questions.iter().zip(&self.of_question);
        let left_out: Vec<&Question> = questions
            .filter(|(_, windows)| self.targets[windows.start].is_none())
            .map(|(question, _)| question)
            .collect();
        let warning = left_out.first().map(|first| {
            Warning::new(
                format!(
                    "left {} of {} questions out of training, first {}: they give no answer, \
                     or it is not at its answer_start",
                    left_out.len(),
                    set.questions.len(),
                    quoted(&first.id)
                ),
                "answer_start counts code points, not bytes or UTF-16 units; correct it",
            )
        });
        let windows = self.sequences.into_iter().zip(self.targets);
        let known = windows.filter_map(|(sequence, target)| Some((sequence, target?)));
        (known.collect(), left_out.len() as u64, warning)
    }

    /// How many questions were longer than the limit.
    pub fn cut_questions(&self) -> usize {
        self.cut_questions
    }

    /// Whether no other of its question's `windows` shows `piece` with more text on both sides.
    pub(super) fn shows_best(&self, windows: Range<usize>, window: usize, piece: usize) -> bool {
        let score = |window: usize| {
            let pieces = &self.pieces[window];
            let context = || (piece - pieces.start).min(pieces.end - 1 - piece);
            pieces
                .contains(&piece)
                .then(|| 100 * context() + pieces.len())
        };
        // Of equals the last is the greatest, and the first should win.
        windows.rev().max_by_key(|&window| score(window)) == Some(window)
    }
}

/// The pieces that the answer touches: an empty range if the paragraph has no answer.
fn answer_pieces(question: &Question, places: &[Range<usize>]) -> Option<Range<usize>> {
    if question.answers.as_ref()?.is_empty() {
        return Some(0..0);
    }
    let answer = question.place.as_ref()?;
    let first = places.partition_point(|place| place.end <= answer.start);
    let end = places.partition_point(|place| place.start < answer.end);
    (first < end).then_some(first..end)
}
