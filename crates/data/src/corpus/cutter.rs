//! One file's lines or documents, cut into sentences.

use crate::{
    table::{self, plain_name},
    text::is_blank,
};
use std::collections::VecDeque;

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// A sentence on each line, and blank lines between documents.
    Bert,
    WikiText,
    /// WikiExtractor's `<doc>` tags.
    Tagged,
    /// JSON lines or rows with a document each, such as WikiExtractor's.
    Objects,
}

/// Turns the lines of one file into sentences.
#[derive(Default)]
pub(super) struct Cutter {
    /// Both are told by the first line that is not blank.
    pub is_json: Option<bool>,
    layout: Option<Layout>,
    after_blank: bool,
    has_blanks: bool,
    /// The `<doc>` tag, if that was the last line.
    tag: Option<String>,
    pub document: u64,
    pub ready: VecDeque<String>,
}

impl Cutter {
    pub fn for_next_file(&self) -> Self {
        Self {
            document: self.document + 1,
            ..Self::default()
        }
    }

    pub fn take_object(&mut self, line: &str) -> Result<(), String> {
        let object = table::object(line)?;
        let field = |name| object.get(name)?.as_str().map(str::trim);
        let text =
            field("text").ok_or("the object has no `text`; put each document's text there")?;
        self.take_document(text, field("title"));
        Ok(())
    }

    pub fn take_document(&mut self, text: &str, title: Option<&str>) {
        // Hugging Face's WikiText has an object for each line, the blank ones too.
        if !text.is_empty() && self.layout.is_none() && !is_heading(text) {
            self.layout = Some(Layout::Objects);
        }
        if self.layout != Some(Layout::Objects) {
            return self.take_line(text);
        }
        let mut lines = text
            .lines()
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .peekable();
        lines.next_if(|first| Some(*first) == title);
        self.document += 1;
        self.ready.extend(lines.map(String::from));
    }

    pub fn take_line(&mut self, text: &str) {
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
