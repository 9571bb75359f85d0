//! Text for BERT's pre-training, streamed from its files one block at a time.
//!
//! Where each pair is cut depends on the seed alone, so every epoch has the same length and any
//! position in it can be found again. The order within a block, the random second parts and the
//! masks are drawn afresh for each epoch.

mod cutter;
mod files;
mod masking;
mod pairs;
mod sentences;
mod synthetic;

pub use files::Files;

use crate::{
    fingerprint::Fingerprint,
    tokenizer::{Sequence, Tokenizer},
};
use burnmark_core::{Error, Result, random::Seed, record::Warning};
use masking::Masking;
use pairs::{Document, Pair};
use rand::{RngExt, seq::SliceRandom};
use rayon::prelude::*;
use sentences::{Sentence, Sentences};
use std::{cell::RefCell, ops::Range, path::PathBuf, rc::Rc};

/// `[CLS]` and two `[SEP]`.
const SPECIAL_TOKENS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// The most ids in a sequence; at least 5.
    pub length: usize,
    pub max_predictions: usize,
    /// Reading stops at this many examples.
    pub max_examples: usize,
    /// How much text is held, and shuffled, at once.
    pub block_bytes: usize,
    pub seed: Seed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Example {
    /// With its masks applied.
    pub sequence: Sequence,
    /// Each position to predict, and the id that belongs there.
    pub predictions: Vec<(usize, u32)>,
    /// Whether the second part is from another document.
    pub is_random: bool,
}

enum Text {
    Files { files: Vec<PathBuf>, skip_bad: bool },
    Synthetic(Vec<String>),
}

enum Stream<'a> {
    Files(Box<Sentences<'a>>),
    Synthetic(Box<dyn Iterator<Item = Sentence> + 'a>),
}

impl Stream<'_> {
    /// No sentences at the end of the text.
    fn next_block(&mut self, block_bytes: usize) -> Result<Vec<Sentence>> {
        let (mut block, mut bytes) = (Vec::new(), 0);
        while bytes < block_bytes {
            let next = match self {
                Self::Files(sentences) => sentences.next_sentence()?,
                Self::Synthetic(sentences) => sentences.next(),
            };
            let Some(sentence) = next else { break };
            bytes += sentence.text.len();
            block.push(sentence);
        }
        Ok(block)
    }
}

struct Block {
    number: usize,
    documents: Vec<Document>,
    pairs: Vec<Pair>,
}

/// What the first pass over the text finds.
#[derive(Default)]
struct Survey {
    /// The examples up to the end of each block.
    ends: Vec<usize>,
    /// Parts of the first two documents, for a block that has no second one to draw from.
    spares: Vec<Document>,
    documents: u64,
    fingerprint: String,
    warnings: Vec<Warning>,
    skipped: u64,
    is_cut_short: bool,
}

pub struct Corpus {
    text: Text,
    tokenizer: Tokenizer,
    recipe: Recipe,
    masking: Masking,
    survey: Survey,
    /// So that a corpus of one block is tokenised once.
    latest: RefCell<Option<Rc<Block>>>,
}

impl Corpus {
    /// Reads the files through once, to check them and count their examples.
    pub fn open(files: Vec<PathBuf>, tokenizer: &Tokenizer, recipe: Recipe) -> Result<Self> {
        Self::open_as(files, false, tokenizer, recipe)
    }

    /// With `skip_bad`, passes over JSON lines and rows that cannot be read.
    pub fn open_as(
        files: Vec<PathBuf>,
        skip_bad: bool,
        tokenizer: &Tokenizer,
        recipe: Recipe,
    ) -> Result<Self> {
        Self::new(Text::Files { files, skip_bad }, tokenizer, recipe)
    }

    /// Made-up text for `recipe.max_examples` examples.
    pub fn synthetic(tokenizer: &Tokenizer, recipe: Recipe) -> Result<Self> {
        Self::new(
            Text::Synthetic(tokenizer.whole_words(synthetic::WORDS)?),
            tokenizer,
            recipe,
        )
    }

    fn new(text: Text, tokenizer: &Tokenizer, recipe: Recipe) -> Result<Self> {
        let mut corpus = Self {
            text,
            masking: Masking::new(tokenizer, recipe.max_predictions)?,
            tokenizer: tokenizer.clone(),
            recipe,
            survey: Survey::default(),
            latest: RefCell::default(),
        };
        corpus.survey = corpus.take_survey()?;
        Ok(corpus)
    }

    /// The examples in an epoch.
    pub fn size(&self) -> usize {
        self.survey.ends.last().copied().unwrap_or(0)
    }

    pub fn documents(&self) -> u64 {
        self.survey.documents
    }

    pub fn fingerprint(&self) -> &str {
        &self.survey.fingerprint
    }

    pub fn warnings(&self) -> &[Warning] {
        &self.survey.warnings
    }

    /// The bad lines that were passed over.
    pub fn skipped(&self) -> u64 {
        self.survey.skipped
    }

    /// Whether `max_examples` left text out.
    pub fn is_cut_short(&self) -> bool {
        self.survey.is_cut_short
    }

    pub fn epoch(&self, epoch: u64) -> Epoch<'_> {
        Epoch {
            corpus: self,
            seed: self.recipe.seed.named("epoch").at(epoch),
            stream: self.stream(),
            blocks_read: 0,
            current: None,
        }
    }

    fn stream(&self) -> Stream<'_> {
        let Recipe {
            max_examples,
            length,
            seed,
            ..
        } = self.recipe;
        match &self.text {
            Text::Files { files, skip_bad } => {
                Stream::Files(Box::new(Sentences::new(files, *skip_bad)))
            }
            Text::Synthetic(words) => {
                let seed = seed.named("text");
                Stream::Synthetic(Box::new(synthetic::sentences(
                    words,
                    max_examples,
                    length,
                    seed,
                )))
            }
        }
    }

    fn take_survey(&self) -> Result<Survey> {
        let (mut survey, mut fingerprint) = (Survey::default(), Fingerprint::new());
        let (mut stream, mut examples) = (self.stream(), 0);
        let (mut last_document, mut has_true_pairs) = (None, false);
        loop {
            let sentences = stream.next_block(self.recipe.block_bytes)?;
            let has_enough = examples >= self.recipe.max_examples;
            if sentences.is_empty() || (has_enough && survey.documents > 1) {
                survey.is_cut_short = examples > self.recipe.max_examples || !sentences.is_empty();
                break;
            }
            let block = self.tokenise(survey.ends.len(), &sentences)?;
            for document in &block.documents {
                fingerprint.ids(&document.ids);
                document
                    .ends
                    .iter()
                    .for_each(|&end| fingerprint.number(end as u64));
                has_true_pairs |= document.ends.len() > 1;
                if last_document.replace(document.number) != Some(document.number) {
                    survey.documents += 1;
                    survey
                        .spares
                        .extend((survey.documents <= 2).then(|| document.clone()));
                }
            }
            examples += block.pairs.len();
            survey.ends.push(examples.min(self.recipe.max_examples));
            self.latest.borrow_mut().get_or_insert(Rc::new(block));
        }
        let cause = match (survey.documents, has_true_pairs) {
            (0, _) => {
                "there is no text; give one sentence a line, with blank lines between documents"
            }
            (1, _) => {
                "the text is one document, so no second part can come from another; put blank \
                 lines between documents, or give a folder with more files"
            }
            (_, false) => {
                "each document is one line, so no second part can follow its first; give one \
                 sentence a line, with blank lines only between documents"
            }
            _ => {
                survey.fingerprint = fingerprint.finish();
                if let Stream::Files(mut sentences) = stream {
                    sentences.close_file()?;
                    (survey.warnings, survey.skipped) = (sentences.warnings, sentences.skipped);
                }
                return Ok(survey);
            }
        };
        Err(self.fault(cause))
    }

    fn fault(&self, cause: &str) -> Error {
        match &self.text {
            Text::Files { files, .. } if files.len() == 1 => Error::input(&files[0], cause),
            Text::Files { files, .. } => {
                Error::usage(format!("in the {} files of --data, {cause}", files.len()))
            }
            Text::Synthetic(_) => Error::internal(cause),
        }
    }

    fn tokenise(&self, number: usize, sentences: &[Sentence]) -> Result<Block> {
        let tokenizer = &self.tokenizer;
        let encoded = sentences.par_iter().map(|it| tokenizer.encode(&it.text));
        let mut documents: Vec<Document> = Vec::new();
        for (sentence, ids) in sentences.iter().zip(encoded.collect::<Result<Vec<_>>>()?) {
            if ids.is_empty() {
                continue;
            }
            if documents
                .last()
                .is_none_or(|last| last.number != sentence.document)
            {
                documents.push(Document {
                    number: sentence.document,
                    ids: Vec::new(),
                    ends: Vec::new(),
                });
            }
            let document = documents.last_mut().expect("one was begun");
            document.ids.extend(ids);
            document.ends.push(document.ids.len());
        }
        let seed = self.recipe.seed.named("pairs").at(number as u64);
        let cut =
            |(place, it): (usize, &Document)| it.pairs(place, self.room(), seed.at(place as u64));
        Ok(Block {
            number,
            pairs: documents.iter().enumerate().flat_map(cut).collect(),
            documents,
        })
    }

    fn room(&self) -> usize {
        self.recipe.length - SPECIAL_TOKENS
    }

    fn example(&self, block: &Block, pair: &Pair, seed: Seed) -> Example {
        let (mut generator, own) = (seed.generator(), &block.documents[pair.document]);
        let second = match (&pair.second, block.documents.len()) {
            (Some(range), _) => &own.ids[range.clone()],
            (None, documents) => {
                let spare = self.survey.spares.iter().find(|it| it.number != own.number);
                let other = match documents {
                    1 => spare.expect("a corpus has two documents"),
                    _ => {
                        &block.documents
                            [(pair.document + generator.random_range(1..documents)) % documents]
                    }
                };
                other.excerpt(pair.target.saturating_sub(pair.first.len()), &mut generator)
            }
        };
        let mut parts = [&own.ids[pair.first.clone()], second];
        pairs::trim(&mut parts, self.room(), &mut generator);
        let mut sequence = self.tokenizer.sequence(parts[0], Some(parts[1]));
        Example {
            predictions: self
                .masking
                .apply(&mut sequence.ids, &self.tokenizer, &mut generator),
            sequence,
            is_random: pair.second.is_none(),
        }
    }
}

/// One pass over a corpus.
pub struct Epoch<'a> {
    corpus: &'a Corpus,
    seed: Seed,
    stream: Stream<'a>,
    blocks_read: usize,
    /// A block, and the order of its pairs.
    current: Option<(Rc<Block>, Vec<usize>)>,
}

impl Epoch<'_> {
    /// The examples at `positions`, which must not lie before any that were taken earlier.
    pub fn take(&mut self, positions: Range<usize>) -> Result<Vec<Example>> {
        positions.map(|position| self.example(position)).collect()
    }

    fn example(&mut self, position: usize) -> Result<Example> {
        let (corpus, ends) = (self.corpus, &self.corpus.survey.ends);
        let number = ends.partition_point(|&end| end <= position);
        let start = number.checked_sub(1).map_or(0, |before| ends[before]);
        if self
            .current
            .as_ref()
            .is_none_or(|(block, _)| block.number != number)
        {
            self.current = None;
            let block = self.read_block(number)?;
            let mut order = Vec::from_iter(0..ends[number] - start);
            if block.pairs.len() < order.len() {
                return Err(
                    corpus.fault("the text has changed since the run began; start it again")
                );
            }
            order.shuffle(&mut self.seed.named("order").at(number as u64).generator());
            self.current = Some((block, order));
        }
        let (block, order) = self.current.as_ref().expect("it was just read");
        let pair = &block.pairs[order[position - start]];
        Ok(corpus.example(block, pair, self.seed.at(position as u64)))
    }

    fn read_block(&mut self, number: usize) -> Result<Rc<Block>> {
        let latest = &self.corpus.latest;
        if let Some(block) = latest.take().filter(|block| block.number == number) {
            return Ok(latest.borrow_mut().insert(block).clone());
        }
        // Blocks end by their bytes, so those before this one need no tokenising.
        let mut sentences = Vec::new();
        while self.blocks_read <= number {
            sentences = self.stream.next_block(self.corpus.recipe.block_bytes)?;
            self.blocks_read += 1;
        }
        let block = Rc::new(self.corpus.tokenise(number, &sentences)?);
        Ok(latest.borrow_mut().insert(block).clone())
    }
}
