//! Text files as a stream of sentences, each with the number of its document.

use crate::{
    bad_rows::BadRows,
    table::{self, plain_name},
    text::{GIB, Lines, is_blank},
};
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
    cutter: Cutter,
    skip_bad: bool,
    /// Of the open file, with the count of its objects that were read.
    bad_rows: BadRows,
    objects: usize,
    pub skipped: u64,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// A sentence on each line, and blank lines between documents.
    Bert,
    WikiText,
    /// WikiExtractor's `<doc>` tags.
    Tagged,
    /// JSON lines with a document each, such as WikiExtractor's.
    Objects,
}

/// Turns the lines of one file into sentences.
#[derive(Default)]
struct Cutter {
    /// Both are told by the first line that is not blank.
    is_json: Option<bool>,
    layout: Option<Layout>,
    after_blank: bool,
    has_blanks: bool,
    /// The `<doc>` tag, if that was the last line.
    tag: Option<String>,
    document: u64,
    ready: VecDeque<String>,
}

impl<'a> Sentences<'a> {
    pub fn new(files: &'a [PathBuf], skip_bad: bool) -> Self {
        Self {
            files: files.iter(),
            lines: None,
            cutter: Cutter::default(),
            skip_bad,
            bad_rows: BadRows::new(skip_bad),
            objects: 0,
            skipped: 0,
            warnings: Vec::new(),
        }
    }

    pub fn next_sentence(&mut self) -> Result<Option<Sentence>> {
        while self.cutter.ready.is_empty() {
            if !self.read_line()? {
                return Ok(None);
            }
        }
        let document = self.cutter.document;
        let text = self.cutter.ready.pop_front();
        Ok(text.map(|text| Sentence { document, text }))
    }

    /// Notes what there is to say of the open file, as far as it was read.
    pub fn close_file(&mut self) -> Result<()> {
        let Some(lines) = self.lines.take() else {
            return Ok(());
        };
        let bad_rows = std::mem::replace(&mut self.bad_rows, BadRows::new(self.skip_bad));
        let skipped = bad_rows.conclude(lines.path(), std::mem::take(&mut self.objects))?;
        self.warnings
            .extend(lines.warning().into_iter().chain(skipped));
        self.skipped += bad_rows.count;
        Ok(())
    }

    /// False after the last file.
    fn read_line(&mut self) -> Result<bool> {
        let Some(lines) = &mut self.lines else {
            let next = self.files.next().map(|path| Lines::open(path, FILE_LIMIT));
            self.lines = next.transpose()?;
            self.cutter = Cutter {
                document: self.cutter.document + 1,
                ..Cutter::default()
            };
            return Ok(self.lines.is_some());
        };
        let Some(line) = lines.next_line_or_blank()? else {
            self.close_file()?;
            return Ok(true);
        };
        let cutter = &mut self.cutter;
        if line.is_blank() && cutter.is_json == Some(true) {
            return Ok(true);
        }
        if !line.is_blank()
            && *cutter
                .is_json
                .get_or_insert_with(|| table::is_json(line.text))
        {
            match cutter.take_object(line.text) {
                Ok(()) => self.objects += 1,
                Err(cause) => self.bad_rows.meet(line.error(cause))?,
            }
        } else {
            cutter.take_line(line.text.trim());
        }
        Ok(true)
    }
}

impl Cutter {
    fn take_object(&mut self, line: &str) -> Result<(), String> {
        let object = table::object(line)?;
        let field = |name| object.get(name)?.as_str().map(str::trim);
        let text =
            field("text").ok_or("the object has no `text`; put each document's text there")?;
        // Hugging Face's WikiText has an object for each line, the blank ones too.
        if !text.is_empty() && self.layout.is_none() && !is_heading(text) {
            self.layout = Some(Layout::Objects);
        }
        if self.layout != Some(Layout::Objects) {
            self.take_line(text);
            return Ok(());
        }
        let mut lines = text
            .lines()
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .peekable();
        lines.next_if(|first| Some(*first) == field("title"));
        self.document += 1;
        self.ready.extend(lines.map(String::from));
        Ok(())
    }

    fn take_line(&mut self, text: &str) {
        let after_blank = std::mem::replace(&mut self.after_blank, is_blank(text));
        self.has_blanks |= self.after_blank;
        if self.after_blank {
            return;
        }
        let is_tag = text.starts_with("<doc ") && text.ends_with('>');
        let layout = *self.layout.get_or_insert(match () {
            () if is_heading(text) => Layout::WikiText,
            () if is_tag => Layout::Tagged,
            () => Layout::Bert,
        });
        let is_title = self.tag.take().is_some_and(|tag| is_title_in(&tag, text));
        match layout {
            // Without the blank line before it, this would be a piece of an equation or a legend.
            Layout::WikiText if is_heading(text) && (after_blank || !self.has_blanks) => {
                self.document += u64::from(!text.starts_with("= ="));
            }
            Layout::WikiText => self.ready.extend(cut_paragraph(text)),
            Layout::Tagged if is_tag => {
                self.document += 1;
                self.tag = Some(text.into());
            }
            Layout::Tagged if is_title || text == "</doc>" => {}
            _ => {
                self.document += u64::from(after_blank && layout == Layout::Bert);
                self.ready.push_back(text.into());
            }
        }
    }
}

fn is_heading(text: &str) -> bool {
    text.starts_with("= ") && text.ends_with(" =")
}

/// Whether `line` repeats the tag's title, which may be escaped in one and not in the other.
fn is_title_in(tag: &str, line: &str) -> bool {
    let plain = |text: &str| plain_name(&text.replace("&amp;", "").replace("&quot;", ""));
    let title = tag.split_once(" title=").map(|(_, title)| plain(title));
    title == Some(plain(line))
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
