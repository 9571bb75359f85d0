//! Sentences and their translations, in two files whose lines correspond.

mod files;
mod subwords;

pub use files::Places;
pub use subwords::Subwords;

use crate::{
    bad_rows::BadRows,
    fingerprint::Fingerprint,
    text::{GIB, Lines, file_name, is_blank},
};
use burnmark_core::{Error, Result, record::Warning};
use std::path::{Path, PathBuf};

/// WMT's English and German are 0.7 GiB each.
const FILE_LIMIT: u64 = 2 * GIB;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pair {
    /// From 1, counting line feeds.
    pub line: usize,
    /// The source and the target, with single blanks between their words.
    pub texts: [String; 2],
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Parallel {
    pub files: [PathBuf; 2],
    pub pairs: Vec<Pair>,
    /// With those that are blank or were left out, but not any that end both files.
    pub lines: usize,
    pub warnings: Vec<Warning>,
}

impl Parallel {
    /// With `skip_bad`, a line that is blank on one side only is left out.
    pub fn read(files: &[PathBuf; 2], skip_bad: bool) -> Result<Self> {
        let mut warnings = Vec::new();
        let mut sides = [
            sentences(&files[0], &mut warnings)?,
            sentences(&files[1], &mut warnings)?,
        ];
        let lengths = sides.each_ref().map(|it| {
            it.iter()
                .rposition(|it| !it.is_empty())
                .map_or(0, |last| last + 1)
        });
        let lines = lengths[0].max(lengths[1]);
        if let Some(empty) = lengths.iter().position(|&length| length == 0) {
            return Err(Error::input(
                &files[empty],
                "the file is empty; fetch it again",
            ));
        }
        if sides.iter().any(|side| side.len() < lines) {
            let ([own, other], name) = (lengths, file_name(&files[1]));
            let notes = warnings.iter().map(|it| format!(" ({})", it.message));
            let cause = format!(
                "it has {own} lines and {name} has {other}, so pairs would shift{}; give each sentence one line in both",
                String::from_iter(notes)
            );
            return Err(Error::input(&files[0], cause));
        }
        let (mut pairs, mut bad) = (Vec::new(), [(); 2].map(|()| BadRows::new(skip_bad)));
        for line in 1..=lines {
            let texts = sides
                .each_mut()
                .map(|side| std::mem::take(&mut side[line - 1]));
            match texts.each_ref().map(String::is_empty) {
                [false, false] => pairs.push(Pair { line, texts }),
                [true, true] => {}
                [is_source, _] => {
                    let side = usize::from(!is_source);
                    let other = file_name(&files[1 - side]);
                    let cause = format!(
                        "it is blank here and not in {other}; check that the pairs have not shifted"
                    );
                    bad[side].meet(Error::input_at(&files[side], line as u64, cause))?;
                }
            }
        }
        for (bad, file) in bad.iter().zip(files) {
            warnings.extend(bad.conclude(file, pairs.len())?);
        }
        Ok(Self {
            files: files.clone(),
            pairs,
            lines,
            warnings,
        })
    }

    pub fn add_to(&self, fingerprint: &mut Fingerprint) {
        fingerprint.number(self.pairs.len() as u64);
        (self.pairs.iter().flat_map(|pair| &pair.texts)).for_each(|text| fingerprint.text(text));
    }
}

/// Where a file has line feeds, only they end a sentence, as for `wc` and sacreBLEU.
fn sentences(path: &Path, warnings: &mut Vec<Warning>) -> Result<Vec<String>> {
    let (mut lines, mut pieces) = (Lines::open(path, FILE_LIMIT)?, Vec::new());
    while let Some(line) = lines.next_line_or_blank()? {
        let words = line.text.split_whitespace().filter(|word| !is_blank(word));
        pieces.push((Vec::from_iter(words).join(" "), lines.follows_lone_return()));
    }
    warnings.extend(lines.warning());
    if !lines.has_line_feed() {
        return Ok(pieces.into_iter().map(|(text, _)| text).collect());
    }
    let (mut sentences, mut first_stray) = (Vec::<String>::new(), None);
    for (text, goes_on) in pieces {
        let number = sentences.len();
        match sentences.last_mut().filter(|_| goes_on) {
            Some(_) if text.is_empty() => {}
            Some(sentence) => {
                *sentence = format!("{sentence} {text}").trim_start().into();
                first_stray.get_or_insert(number);
            }
            None => sentences.push(text),
        }
    }
    warnings.extend(first_stray.map(|line| {
        let message = format!(
            "{} has a carriage return inside line {line}; such are read as blanks",
            file_name(path)
        );
        Warning::new(
            message,
            "if one ends a sentence, put a line feed in its place",
        )
    }));
    Ok(sentences)
}
