//! Texts with classes, as lists of words: Pang and Lee's polarity files, or any table.

use crate::{
    fingerprint::Fingerprint,
    glue::{Files, Reading, Split, Task},
    local_path,
    packed::inner_name,
    text::{GIB, Lines, file_name, list_folder},
};
use burnmark_core::{Error, Result, random::Seed, record::Warning};
use rand::RngExt;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};
use tokenizers::{
    NormalizedString, Normalizer, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer,
    normalizers::BertNormalizer, pre_tokenizers::bert::BertPreTokenizer,
};

/// What a folder's file was meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Train,
    Validation,
    Test,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Text {
    /// From 1; 0 is left for padding.
    pub words: Vec<u32>,
    pub class: u32,
    pub role: Role,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LabelledTexts {
    pub name: String,
    pub texts: Vec<Text>,
    pub classes: usize,
    /// Each id's word, in lower case. The first is empty.
    pub vocabulary: Vec<String>,
    pub skipped: u64,
    pub warnings: Vec<Warning>,
}

type Raw = Vec<(String, u32, Role)>;

impl LabelledTexts {
    /// A folder with a `.pos` and a `.neg` file or with a table for each split, or one table.
    pub fn load(path: &Path, reading: &Reading) -> Result<Self> {
        let path = &local_path(path)?;
        let mut set = Self {
            name: file_name(&path.canonicalize().unwrap_or_else(|_| path.clone())),
            vocabulary: vec![String::new()],
            ..Self::default()
        };
        let raw = match polarity_files(path)? {
            Some(files) => set.read_polarity(&files)?,
            None => set.read_tables(path, reading)?,
        };
        let cut = raw.par_iter().map(|(text, ..)| words_of(text));
        let cut = cut.collect::<tokenizers::Result<Vec<_>>>();
        let mut ids = FxHashMap::default();
        for (words, (_, class, role)) in cut
            .map_err(|cause| Error::input(path, cause))?
            .into_iter()
            .zip(raw)
        {
            let id = |word| {
                *ids.entry(word).or_insert_with_key(|word: &String| {
                    set.vocabulary.push(word.clone());
                    set.vocabulary.len() as u32 - 1
                })
            };
            let words = words.into_iter().map(id).collect();
            set.texts.push(Text { words, class, role });
        }
        Ok(set)
    }

    /// Texts of up to `longest` words, of which a few give the class away.
    pub fn synthetic(count: usize, longest: usize, seed: Seed) -> Self {
        const WORDS: u32 = 20_000;
        const TELLING: u32 = 10;
        let mut random = seed.generator();
        let text = |index: usize| {
            let (class, length) = (
                index as u32 % 2,
                random.random_range(longest.div_ceil(2)..=longest),
            );
            let word = |_| match random.random_bool(0.2) {
                true => 1 + class * TELLING + random.random_range(0..TELLING),
                false => random.random_range(1 + 2 * TELLING..WORDS),
            };
            Text {
                words: (0..length).map(word).collect(),
                class,
                role: Role::Train,
            }
        };
        Self {
            name: burnmark_core::record::Data::SYNTHETIC.into(),
            texts: (0..count).map(text).collect(),
            classes: 2,
            vocabulary: (0..WORDS).map(|id| format!("w{id}")).collect(),
            ..Self::default()
        }
    }

    pub fn fingerprint(&self) -> String {
        let mut fingerprint = Fingerprint::new();
        self.vocabulary
            .iter()
            .for_each(|word| fingerprint.text(word));
        for text in &self.texts {
            fingerprint.ids(&text.words);
            fingerprint.ids(&[text.class, text.role as u32]);
        }
        fingerprint.finish()
    }

    fn read_polarity(&mut self, files: &[PathBuf; 2]) -> Result<Raw> {
        let mut raw = Raw::new();
        for (file, class) in files.iter().zip(0..) {
            let (mut lines, before) = (Lines::open(file, GIB)?, raw.len());
            while let Some(line) = lines.next_line()? {
                raw.push((line.text.into(), class, Role::Train));
            }
            if raw.len() == before {
                return Err(Error::input(file, "the file is empty; fetch it again"));
            }
            self.warnings.extend(lines.warning());
        }
        self.classes = 2;
        Ok(raw)
    }

    fn read_tables(&mut self, path: &Path, reading: &Reading) -> Result<Raw> {
        let task = Task::of_table(path, reading, &[])?;
        if task.is_regression() {
            let cause =
                "its labels are scores or missing, and this needs classes; check --label-column";
            return Err(Error::input(path, cause));
        }
        let files = match path.is_dir() {
            true => Files::in_folder(task, path)?,
            false => Files {
                train: Some(path.into()),
                ..Files::default()
            },
        };
        if files.train.is_none() {
            return Err(Error::input(
                path,
                "the folder has no train.tsv or train.csv; name one table",
            ));
        }
        let roles = [
            (Vec::from_iter(files.train), Role::Train),
            (files.dev, Role::Validation),
            (files.test, Role::Test),
        ];
        let mut raw = Raw::new();
        for (file, role) in roles
            .iter()
            .flat_map(|(files, role)| files.iter().map(|it| (it, *role)))
        {
            let (split, skipped) = Split::read_as(task, file, reading)?;
            let Some(labels) = split.labels() else {
                if role != Role::Test {
                    return Err(Error::input(
                        file,
                        "it has no labels; name their column with --label-column",
                    ));
                }
                let message = format!("{} has no labels, and is not used", file_name(file));
                self.warnings
                    .push(Warning::new(message, "add labels to score it"));
                continue;
            };
            let examples = split.examples.iter().zip(labels);
            raw.extend(examples.map(|(it, label)| (it.texts.join(" "), label as u32, role)));
            self.skipped += skipped;
            self.warnings.extend(split.warnings);
        }
        self.classes = task.outputs();
        Ok(raw)
    }
}

/// The negative file and the positive one, of a folder or beside either. The publisher's archive has
/// them one folder down.
fn polarity_files(path: &Path) -> Result<Option<[PathBuf; 2]>> {
    let ends = |path: &Path, ending| inner_name(path).ends_with(ending);
    let is_one = path.is_file() && (ends(path, ".neg") || ends(path, ".pos"));
    let folder = match path.join("rt-polaritydata") {
        _ if is_one => path.with_file_name("."),
        inner if inner.is_dir() => inner,
        _ if path.is_dir() => path.into(),
        _ => return Ok(None),
    };
    let paths = list_folder(&folder)?;
    let [negative, positive] =
        [".neg", ".pos"].map(|ending| Vec::from_iter(paths.iter().filter(|it| ends(it, ending))));
    match (&negative[..], &positive[..]) {
        ([], []) => Ok(None),
        (&[negative], &[positive]) => Ok(Some([negative.clone(), positive.clone()])),
        _ => Err(Error::input(
            path,
            "this needs one .neg file and one .pos file in a folder; add or remove some",
        )),
    }
}

/// In lower case, with punctuation and Chinese characters apart.
fn words_of(text: &str) -> tokenizers::Result<Vec<String>> {
    let mut text = NormalizedString::from(text);
    BertNormalizer::new(true, true, Some(false), true).normalize(text.nfc())?;
    let mut text = PreTokenizedString::from(text);
    BertPreTokenizer.pre_tokenize(&mut text)?;
    let words = text.get_splits(OffsetReferential::Normalized, OffsetType::None);
    Ok(words.into_iter().map(|(word, ..)| word.into()).collect())
}
