//! The sentences of a run, as subwords.

use crate::{flags::Flags, model::Config};
use burnmark_core::{
    Error, Result,
    random::Seed,
    record::{self, Warning},
    units,
};
use burnmark_data::{
    fingerprint::Fingerprint,
    parallel::{Parallel, Places, Subwords},
};
use burnmark_harness::{
    Run,
    training::{Mode, SavedWeights, Training},
};
use rand::{RngExt, seq::SliceRandom};
use rayon::prelude::*;

/// The most subwords in any sentence, with its end.
pub const LONGEST: usize = 512;
/// The most pairs that are held out of training files which come without validation files.
const MOST_HELD_OUT: usize = 1000;

/// A source and its target, each with [`Subwords::END`].
pub type Example = [Vec<u32>; 2];

/// A split that is translated and scored.
pub struct HeldOut {
    pub name: String,
    pub examples: Vec<Example>,
    pub references: Vec<String>,
    /// Each example's line, from 1.
    pub lines: Vec<usize>,
}

pub struct Corpus {
    /// What is trained on, or else translated.
    pub examples: Vec<Example>,
    pub held_out: Vec<HeldOut>,
    pub words: usize,
    /// `None` for synthetic sentences.
    pub subwords: Option<Subwords>,
    pub data: record::Data,
}

impl Corpus {
    pub fn new(
        flags: &Flags,
        longest: usize,
        config: &Config,
        saved: Option<&SavedWeights>,
        training: &Training,
        run: &mut Run,
    ) -> Result<Self> {
        let mut corpus = match &flags.training.data {
            Some(path) => {
                let places = match &flags.translations {
                    Some(translations) => Places::of_pair([path.clone(), translations.clone()]),
                    None => Places::find(path, [&flags.source_language, &flags.target_language])?,
                };
                Self::read(places, flags, longest, saved, training.mode, run)?
            }
            None => {
                run.require_host_memory(
                    2e3 * training.global_batch_size as f64,
                    "lower --batch-size",
                )?;
                Self::synthetic(
                    config.words,
                    longest,
                    flags.bucket_width,
                    training.global_batch_size,
                    run.seed(),
                )
            }
        };
        let scored = corpus.held_out.iter().map(|it| it.examples.len() as u64);
        corpus.data.eval_examples = Some(scored.sum());
        corpus.data.train_examples = training
            .mode
            .trains()
            .then_some(corpus.examples.len() as u64);
        Ok(corpus)
    }

    fn read(
        places: Places,
        flags: &Flags,
        longest: usize,
        saved: Option<&SavedWeights>,
        mode: Mode,
        run: &mut Run,
    ) -> Result<Self> {
        let (mut fingerprint, mut skipped) = (Fingerprint::new(), 0);
        let mut read = |files| -> Result<Parallel> {
            let mut text = Parallel::read(files, flags.skip_bad)?;
            std::mem::take(&mut text.warnings)
                .into_iter()
                .for_each(|it| run.warn(it));
            if flags.lowercase {
                (text.pairs.iter_mut().flat_map(|it| &mut it.texts))
                    .for_each(|it| *it = it.to_lowercase());
            }
            text.add_to(&mut fingerprint);
            skipped += text.lines - text.pairs.len();
            Ok(text)
        };
        let mut train = places.train.as_ref().map(&mut read).transpose()?;
        let mut held_out = Vec::new();
        let validation = places.validation.iter().map(|files| ("validation", files));
        for (name, files) in validation.chain(places.tests.iter().map(|it| (&*it.0, &it.1))) {
            held_out.push((name.to_owned(), read(files)?));
        }
        match &mut train {
            None if mode.trains() => {
                return Err(Error::usage(
                    "the data has no training files; use --mode eval, or other --data",
                ));
            }
            Some(train) if mode.trains() && places.validation.is_none() => {
                held_out.insert(0, ("validation".into(), hold_out(train)?))
            }
            Some(only) if !mode.trains() && held_out.is_empty() => {
                held_out.push(("test".into(), only.clone()))
            }
            _ => {}
        }
        let subwords = match saved {
            Some(saved) => Subwords::read(saved.folder())?,
            None => {
                let pairs = &train.as_ref().unwrap_or_else(|| &held_out[0].1).pairs;
                Subwords::learn(
                    pairs.iter().flat_map(|it| &it.texts).map(String::as_str),
                    flags.vocabulary as usize,
                )?
            }
        };
        let held_out = held_out
            .into_iter()
            .map(|(name, text)| HeldOut::new(name, text, &subwords));
        let held_out = held_out.collect::<Result<Vec<_>>>()?;
        let examples = match train.filter(|_| mode.trains()) {
            Some(train) => {
                let mut examples = encoded(&train, &subwords)?;
                let long = examples
                    .extract_if(.., |it| it.iter().any(|side| side.len() > longest))
                    .count();
                if long > 0 {
                    let message = format!(
                        "{} of over {longest} subwords left out of training",
                        units::counted(long, "pair")
                    );
                    run.warn(Warning::new(message, "raise --seq-length to keep them"));
                }
                skipped += long;
                examples
            }
            None => held_out[0].examples.clone(),
        };
        let data = record::Data {
            source: places.name,
            fingerprint: fingerprint.finish(),
            skipped: skipped as u64,
            ..Default::default()
        };
        Ok(Self {
            examples,
            held_out,
            words: subwords.count(),
            subwords: Some(subwords),
            data,
        })
    }

    /// Sentences of one bucket, which fill whole updates. Each word has one translation, and a few
    /// words are far more common than the rest.
    fn synthetic(
        words: usize,
        longest: usize,
        bucket: usize,
        update_tokens: usize,
        seed: Seed,
    ) -> Self {
        let (mut random, plain) = (
            seed.named("sentences").generator(),
            words as u32 - Subwords::FIRST_WORD,
        );
        let mut example = || -> Example {
            let length =
                random.random_range(((longest - 1) / bucket * bucket + 1).max(2)..=longest);
            let source = Vec::from_iter(
                (1..length).map(|_| (random.random::<f64>().powi(4) * f64::from(plain)) as u32),
            );
            let target = Vec::from_iter(source.iter().map(|word| plain - 1 - word));
            [source, target].map(|side| {
                side.iter()
                    .map(|it| it + Subwords::FIRST_WORD)
                    .chain([Subwords::END])
                    .collect()
            })
        };
        let rows = (update_tokens / longest.next_multiple_of(bucket)).max(1);
        let examples =
            Vec::from_iter((0..rows * 4000usize.div_ceil(rows).max(16)).map(|_| example()));
        let scored = Vec::from_iter((0..100).map(|_| example()));
        let mut fingerprint = Fingerprint::new();
        examples
            .iter()
            .flatten()
            .for_each(|side| fingerprint.ids(side));
        let validation = HeldOut {
            name: "validation".into(),
            references: scored.iter().map(|[_, target]| spelled(target)).collect(),
            lines: (1..=scored.len()).collect(),
            examples: scored,
        };
        let data = record::Data {
            source: record::Data::SYNTHETIC.into(),
            fingerprint: fingerprint.finish(),
            ..Default::default()
        };
        Self {
            examples,
            held_out: vec![validation],
            words,
            subwords: None,
            data,
        }
    }

    pub fn text(&self, words: &[u32]) -> Result<String> {
        (self.subwords.as_ref()).map_or_else(|| Ok(spelled(words)), |it| it.decode(words))
    }
}

impl HeldOut {
    fn new(name: String, text: Parallel, subwords: &Subwords) -> Result<Self> {
        let examples = encoded(&text, subwords)?;
        for (example, pair) in examples.iter().zip(&text.pairs) {
            if let Some(side) = example.iter().position(|it| it.len() > LONGEST) {
                let cause =
                    format!("it has over {LONGEST} subwords; put one sentence on each line");
                return Err(Error::input_at(&text.files[side], pair.line as u64, cause));
            }
        }
        let (lines, references) = text
            .pairs
            .into_iter()
            .map(|it| (it.line, it.texts[1].clone()))
            .unzip();
        Ok(Self {
            name,
            examples,
            references,
            lines,
        })
    }
}

fn spelled(words: &[u32]) -> String {
    let plain = words.iter().filter(|&&word| word >= Subwords::FIRST_WORD);
    Vec::from_iter(plain.map(|word| format!("w{word}"))).join(" ")
}

fn encoded(text: &Parallel, subwords: &Subwords) -> Result<Vec<Example>> {
    let side = |text: &str| Ok([subwords.encode(text)?, vec![Subwords::END]].concat());
    let pairs = text.pairs.par_iter();
    pairs
        .map(|it| Ok([side(&it.texts[0])?, side(&it.texts[1])?]))
        .collect()
}

/// Takes a tenth of the pairs out, and the same ones whatever `--seed` is.
fn hold_out(train: &mut Parallel) -> Result<Parallel> {
    if train.pairs.len() < 2 {
        return Err(Error::input(
            &train.files[0],
            "one pair cannot both train and validate; give more",
        ));
    }
    train
        .pairs
        .shuffle(&mut Seed::new(0).named("held out").generator());
    let mut pairs = std::mem::take(&mut train.pairs);
    let mut validation = train.clone();
    validation.pairs = pairs.split_off(pairs.len() - pairs.len().div_ceil(10).min(MOST_HELD_OUT));
    validation.pairs.sort_by_key(|pair| pair.line);
    train.pairs = pairs;
    Ok(validation)
}
