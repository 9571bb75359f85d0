//! The text to train on and the text to score, as far as the mode needs them.

use crate::Flags;
use burnmark_bert_common::Needs;
use burnmark_core::{
    Result,
    record::{self, Warning},
};
use burnmark_data::{
    corpus::{Corpus, Files, Recipe},
    fingerprint::Fingerprint,
    tokenizer::Tokenizer,
};
use burnmark_harness::{Run, training::Training};
use std::ffi::OsStr;

/// Some 10,000 sequences of 128.
const BLOCK_BYTES: usize = 4 << 20;
const SYNTHETIC_EXAMPLES: usize = 2048;
/// How much of the training text `fit` scores, where none is held out.
const SAMPLE_EXAMPLES: usize = 1024;

pub struct Corpora {
    pub train: Option<Corpus>,
    pub held_out: Option<Corpus>,
    pub description: record::Data,
}

impl Corpora {
    pub fn load(
        Flags {
            bert: flags, input, ..
        }: &Flags,
        max_predictions: usize,
        tokenizer: &Tokenizer,
        training: &Training,
        run: &mut Run,
    ) -> Result<Self> {
        let needs = Needs::new(flags, training);
        let recipe = Recipe {
            length: flags.seq_length,
            max_predictions,
            max_examples: flags.max_examples.unwrap_or(usize::MAX),
            block_bytes: BLOCK_BYTES,
            seed: run.seed().named("corpus"),
        };
        let Some(path) = &flags.training.data else {
            let [train, held_out] =
                needs.synthetic_counts(SYNTHETIC_EXAMPLES, recipe.length, training, run)?;
            let make = |wanted: bool, name, max_examples| {
                let seed = recipe.seed.named(name);
                let recipe = Recipe {
                    max_examples,
                    seed,
                    ..recipe
                };
                wanted
                    .then(|| Corpus::synthetic(tokenizer, recipe))
                    .transpose()
            };
            let train = make(needs.training(), "train", train)?;
            let held_out = make(needs.evaluation(), "valid", held_out)?;
            return Ok(Self::new(record::Data::SYNTHETIC, train, held_out));
        };
        let mut files = Files::find(path)?;
        files.warning.into_iter().for_each(|it| run.warn(it));
        if files.held_out.is_empty() && !needs.training() {
            files.held_out = std::mem::take(&mut files.train);
        }
        if files.held_out.is_empty() && needs.evaluation() {
            run.warn(Warning::new(
                "no text is held out, so the scores are of text that was trained on",
                "give a folder that also has a file with `valid` in its name",
            ));
        }
        let mut open = |wanted: bool, name: &str, files: Vec<_>| -> Result<_> {
            if !wanted || files.is_empty() {
                return Ok(None);
            }
            let count = files.len();
            let corpus = Corpus::open_as(files, input.skip_bad, tokenizer, recipe)?;
            run.tell(&format!(
                "text to {name}: {} documents in {count} file(s)",
                corpus.documents()
            ));
            corpus.warnings().iter().for_each(|it| run.warn(it.clone()));
            if corpus.is_cut_short() {
                run.warn(Warning::new(
                    format!(
                        "only the first {} sequences of the text to {name} are used",
                        corpus.size()
                    ),
                    "leave out --max-examples to use them all",
                ));
            }
            Ok(Some(corpus))
        };
        let train = open(needs.training(), "train on", files.train)?;
        let held_out = open(needs.evaluation(), "score", files.held_out)?;
        let name = path
            .file_name()
            .map_or("text".into(), OsStr::to_string_lossy);
        let mut corpora = Self::new(&name, train, held_out);
        corpora.description.eval_examples = needs.evaluation().then(|| corpora.scored().2 as u64);
        Ok(corpora)
    }

    fn new(source: &str, train: Option<Corpus>, held_out: Option<Corpus>) -> Self {
        let mut fingerprint = Fingerprint::new();
        (train.iter().chain(&held_out)).for_each(|it| fingerprint.text(it.fingerprint()));
        let size = |corpus: &Option<Corpus>| corpus.as_ref().map(|it| it.size() as u64);
        let description = record::Data {
            source: source.into(),
            fingerprint: fingerprint.finish(),
            train_examples: size(&train),
            eval_examples: size(&held_out),
            skipped: train.iter().chain(&held_out).map(Corpus::skipped).sum(),
        };
        Self {
            train,
            held_out,
            description,
        }
    }

    /// The name of the split to score, its text, and how many of its examples.
    pub fn scored(&self) -> (&'static str, &Corpus, usize) {
        match (&self.held_out, &self.train) {
            (Some(corpus), _) => ("valid", corpus, corpus.size()),
            (None, train) => {
                let corpus = train.as_ref().expect("every mode has some text");
                ("train", corpus, corpus.size().min(SAMPLE_EXAMPLES))
            }
        }
    }
}
