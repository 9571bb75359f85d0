//! Word vectors, in GloVe's text layout and in word2vec's text and binary ones.

use crate::{
    packed,
    text::{GIB, Lines, quoted},
};
use burnmark_core::{Error, Result};
use rustc_hash::FxHashMap;
use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

/// GloVe's largest is 5.3 GiB.
const FILE_LIMIT: u64 = 16 * GIB;
const WIDEST: usize = 4096;
const LONGEST_WORD: u64 = 1 << 12;

/// The vectors of some words. The file is streamed, and the rest of it is not kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vectors {
    pub width: usize,
    /// For each word that was asked for.
    pub rows: Vec<Option<Vec<f32>>>,
}

impl Vectors {
    /// `words` are in lower case. One that the file has only in other cases takes the first of those.
    pub fn read(path: &Path, words: &[String]) -> Result<Self> {
        let path = &packed::single_file(path)?;
        let mut search = Search {
            places: words.iter().map(String::as_str).zip(0..).collect(),
            rows: vec![None; words.len()],
        };
        let width = match binary(path) {
            Some((sizes, reader)) => search
                .in_binary(sizes, reader)
                .map_err(|cause| Error::input(path, cause))?,
            None => search.in_text(path)?,
        };
        let rows = search.rows.into_iter().map(|found| Some(found?.0));
        Ok(Self {
            width,
            rows: rows.collect(),
        })
    }
}

/// word2vec's first line: the number of words, and their width.
fn sizes(line: &str) -> Option<[usize; 2]> {
    let (count, width) = line.trim().split_once(' ')?;
    Some([count.parse().ok()?, width.parse().ok()?])
}

/// The file after its first line, if what follows is no text.
fn binary(path: &Path) -> Option<([usize; 2], impl BufRead)> {
    let mut reader = BufReader::new(
        packed::content(File::open(path).ok()?)
            .ok()?
            .take(FILE_LIMIT),
    );
    let (mut line, mut start) = (String::new(), Vec::new());
    (&mut reader).take(64).read_line(&mut line).ok()?;
    let sizes = sizes(&line)?;
    (&mut reader)
        .take(LONGEST_WORD)
        .read_to_end(&mut start)
        .ok()?;
    let is_binary = start
        .iter()
        .any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    is_binary.then(|| (sizes, io::Cursor::new(start).chain(reader)))
}

struct Search<'a> {
    places: FxHashMap<&'a str, usize>,
    /// With whether the word was spelled exactly so.
    rows: Vec<Option<(Vec<f32>, bool)>>,
}

impl Search<'_> {
    /// `values` is called only for a word that is wanted, and gives `None` unless all are numbers.
    fn meet(
        &mut self,
        word: &str,
        values: impl FnOnce() -> Option<Vec<f32>>,
    ) -> Result<(), String> {
        let lower = word.to_lowercase();
        let Some(&place) = self.places.get(&*lower) else {
            return Ok(());
        };
        let (row, is_exact) = (&mut self.rows[place], lower == word);
        if row
            .as_ref()
            .is_none_or(|(_, was_exact)| is_exact && !was_exact)
        {
            let values = values().filter(|it| it.iter().all(|value| value.is_finite()));
            let fault = || {
                format!(
                    "the vector of {} holds something other than finite numbers; fetch the file again",
                    quoted(word)
                )
            };
            *row = Some((values.ok_or_else(fault)?, is_exact));
        }
        Ok(())
    }

    fn in_text(&mut self, path: &Path) -> Result<usize> {
        let mut lines = Lines::open(path, FILE_LIMIT)?;
        let (mut promised, mut width, mut count) = (None, 0, 0);
        while let Some(line) = lines.next_line()? {
            if let Some([words, stated]) = sizes(line.text).filter(|_| width == 0) {
                (promised, width) = (Some(words), usable(stated).map_err(|it| line.error(it))?);
                continue;
            }
            let fields = Vec::from_iter(line.text.split([' ', '\t']).filter(|it| !it.is_empty()));
            if width == 0 {
                let numbers = fields[1..]
                    .iter()
                    .rev()
                    .take_while(|it| it.parse::<f32>().is_ok());
                width = usable(numbers.count()).map_err(|it| line.error(it))?;
            }
            // Some of GloVe's words hold blanks, but none ends in a number after one.
            let (word, values) = fields.split_at(fields.len().saturating_sub(width));
            if word.is_empty()
                || (word.len() > 1
                    && word[1..]
                        .iter()
                        .all(|it| it.contains('.') && it.parse::<f32>().is_ok()))
            {
                let found = fields.len() - 1;
                return Err(line.error(format!(
                    "{found} values where {width} are expected; fetch the file again"
                )));
            }
            let parsed = || values.iter().map(|it| it.parse().ok()).collect();
            self.meet(&word.join(" "), parsed)
                .map_err(|it| line.error(it))?;
            count += 1;
        }
        match promised.filter(|&promised| promised != count) {
            _ if count == 0 => Err(Error::input(
                path,
                "the file holds no vectors; fetch it again",
            )),
            Some(promised) => Err(Error::input(
                path,
                format!(
                    "it has {count} vectors, and its first line says {promised}; fetch it again, or correct that line"
                ),
            )),
            None => Ok(width),
        }
    }

    fn in_binary(
        &mut self,
        [count, width]: [usize; 2],
        mut reader: impl BufRead,
    ) -> Result<usize, String> {
        let (mut word, mut bytes) = (Vec::new(), vec![0; 4 * usable(width)?]);
        for number in 1..=count {
            word.clear();
            let read = (&mut reader).take(LONGEST_WORD).read_until(b' ', &mut word);
            if read.and_then(|_| reader.read_exact(&mut bytes)).is_err() || word.pop() != Some(b' ')
            {
                return Err(format!(
                    "it is cut short or damaged at vector {number} of {count}; fetch it again"
                ));
            }
            let values = || {
                Some(
                    bytes
                        .as_chunks()
                        .0
                        .iter()
                        .map(|&it| f32::from_le_bytes(it))
                        .collect(),
                )
            };
            self.meet(
                String::from_utf8_lossy(&word).trim_start_matches('\n'),
                values,
            )?;
        }
        Ok(width)
    }
}

fn usable(width: usize) -> Result<usize, String> {
    match width {
        1..=WIDEST => Ok(width),
        _ => Err(format!(
            "expected a word and then 1 to {WIDEST} numbers; give a GloVe or word2vec file"
        )),
    }
}
