//! Text files as a stream of sentences, each with the number of its document.

use crate::text::{GIB, Lines};
use burnmark_core::{Result, record::Warning};
use std::{collections::VecDeque, path::PathBuf};

const FILE_LIMIT: u64 = 1024 * GIB;

pub(super) struct Sentence {
    pub document: u64,
    pub text: String,
}

pub(super) struct Sentences<'a> {
    files: std::slice::Iter<'a, PathBuf>,
    lines: Option<Lines>,
    layout: Layout,
    document: u64,
    ready: VecDeque<String>,
    pub warnings: Vec<Warning>,
}

/// What is known of the open file.
#[derive(Default)]
struct Layout {
    /// Told by its first line that is not blank.
    is_wikitext: Option<bool>,
    after_blank: bool,
    has_blanks: bool,
}

impl<'a> Sentences<'a> {
    pub fn new(files: &'a [PathBuf]) -> Self {
        Self {
            files: files.iter(),
            lines: None,
            layout: Layout::default(),
            document: 0,
            ready: VecDeque::new(),
            warnings: Vec::new(),
        }
    }

    pub fn next_sentence(&mut self) -> Result<Option<Sentence>> {
        while self.ready.is_empty() {
            if !self.read_line()? {
                return Ok(None);
            }
        }
        let document = self.document;
        Ok(self
            .ready
            .pop_front()
            .map(|text| Sentence { document, text }))
    }

    /// False after the last file.
    fn read_line(&mut self) -> Result<bool> {
        let Some(lines) = &mut self.lines else {
            let next = self.files.next().map(|path| Lines::open(path, FILE_LIMIT));
            (self.lines, self.layout) = (next.transpose()?, Layout::default());
            self.document += 1;
            return Ok(self.lines.is_some());
        };
        let Some(line) = lines.next_line_or_blank()? else {
            self.warnings.extend(lines.warning());
            self.lines = None;
            return Ok(true);
        };
        let (layout, text) = (&mut self.layout, line.text.trim());
        let after_blank = std::mem::replace(&mut layout.after_blank, line.is_blank());
        layout.has_blanks |= line.is_blank();
        if line.is_blank() {
            return Ok(true);
        }
        let is_heading = text.starts_with("= ") && text.ends_with(" =");
        if !*layout.is_wikitext.get_or_insert(is_heading) {
            self.document += u64::from(after_blank);
            self.ready.push_back(text.into());
        } else if is_heading && (after_blank || !layout.has_blanks) {
            // Without the blank line before it, this would be a piece of an equation or a legend.
            self.document += u64::from(!text.starts_with("= ="));
        } else {
            self.ready.extend(cut_paragraph(text));
        }
        Ok(true)
    }
}

/// The sentences of a WikiText paragraph, in which each mark of punctuation is a word.
fn cut_paragraph(paragraph: &str) -> Vec<String> {
    let mut sentences: Vec<Vec<&str>> = Vec::new();
    let (mut ended, mut in_quotes) = (true, false);
    for word in paragraph.split_whitespace() {
        let closes = word == ")" || (word == "\"" && in_quotes);
        in_quotes ^= word == "\"";
        if sentences.is_empty() || (ended && !closes) {
            sentences.push(Vec::new());
        }
        ended = matches!(word, "." | "?" | "!") || (ended && closes);
        sentences.last_mut().expect("one was begun").push(word);
    }
    let escapes = [
        (" @-@ ", "-"),
        (" @.@ ", "."),
        (" @,@ ", ","),
        ("<unk>", "[UNK]"),
    ];
    let plain = |words: Vec<&str>| {
        (escapes.iter()).fold(words.join(" "), |text, (from, to)| text.replace(from, to))
    };
    sentences.into_iter().map(plain).collect()
}

#[cfg(test)]
mod tests {
    use super::cut_paragraph;

    #[test]
    fn a_sentence_keeps_its_closing_quote_and_its_numbers() {
        assert_eq!(
            cut_paragraph(r#"He said " Go . " It is 2 @.@ 5 <unk> ! " Why ? " H. rex"#),
            [
                r#"He said " Go . ""#,
                "It is 2.5 [UNK] !",
                r#"" Why ? ""#,
                "H. rex"
            ]
        );
    }
}
