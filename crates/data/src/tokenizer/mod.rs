//! BERT's and RoBERTa's tokenizers, on the `tokenizers` crate, and the sequences that they make.

mod byte_pairs;
mod settings;

use crate::{
    hub::Source,
    json,
    text::{self, Lines, MIB},
};
use burnmark_core::{Error, Result, files};
use settings::{Kind, Settings};
use std::{ops::Range, path::Path};
use tokenizers::{
    AddedToken, ModelWrapper, PreTokenizerWrapper, models::wordpiece::WordPiece,
    normalizers::BertNormalizer, pre_tokenizers::bert::BertPreTokenizer,
    processors::bert::BertProcessing,
};

const FILE_LIMIT: u64 = 256 * MIB;
/// The library takes about a hundred times a text's size, so it gets a longer one in parts.
const PART_BYTES: usize = 64 << 10;
const SPECIAL_TOKENS: [&str; 5] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"];

/// One input of the encoder, without padding: `[CLS] first [SEP]`, and perhaps `second [SEP]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub ids: Vec<u32>,
    /// How many ids belong to segment 0, which ends with the first `[SEP]`, or RoBERTa's two.
    pub first_segment: usize,
}

#[derive(Clone)]
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    start: u32,
    separator: u32,
    /// It has no segments, and two separators between the texts of a pair.
    is_roberta: bool,
}

impl Tokenizer {
    /// Reads `tokenizer.json`, or else the vocabulary, with the settings and added tokens beside it.
    pub fn load(source: &Source) -> Result<Self> {
        if let Some(path) = source.optional_file("tokenizer.json")? {
            let (text, _) = text::read(&path, FILE_LIMIT)?;
            let inner = json::parse(&path, &text, "a tokenizer")?;
            let kind = if has_byte_pairs(&inner) {
                Kind::BytePairs
            } else {
                Kind::Described
            };
            let settings = Settings::read(source, kind)?;
            let tokenizer = settings.apply(inner).and_then(Self::new);
            return tokenizer.map_err(|cause| Error::input(&path, cause));
        }
        let Some(path) = source.optional_file("vocab.txt")? else {
            if let Some(path) = source.optional_file("vocab.json")? {
                let inner = byte_pairs::read(&path, &source.file("merges.txt")?)?;
                let tokenizer = Settings::read(source, Kind::BytePairs)?.apply(inner);
                return tokenizer
                    .and_then(Self::new)
                    .map_err(|cause| Error::input(&path, cause));
            }
            let mut error = source.lacks("tokenizer.json or vocab.txt");
            error.message += ", or name another with --tokenizer";
            return Err(error);
        };
        let settings = Settings::read(source, Kind::Vocabulary)?;
        // A token's id is its line, so blank lines count, except at the end.
        let mut lines = Lines::open(&path, FILE_LIMIT)?;
        let mut tokens = Vec::new();
        while let Some(line) = lines.next_line_or_blank()? {
            tokens.push(line.text.trim_end().to_owned());
        }
        while tokens.pop_if(|last| last.is_empty()).is_some() {}
        Self::from_tokens(tokens, &settings).map_err(|cause| Error::input(&path, cause))
    }

    /// Made-up words of four letters, for synthetic data.
    pub fn synthetic(size: usize) -> Self {
        let word = |number: usize| -> String {
            let letter = |place| char::from(b'a' + (number / 26usize.pow(place) % 26) as u8);
            (0..4).map(letter).collect()
        };
        let words = (0..size.saturating_sub(SPECIAL_TOKENS.len())).map(word);
        let tokens = SPECIAL_TOKENS.map(String::from).into_iter().chain(words);
        Self::from_tokens(tokens.collect(), &Settings::default()).expect("it has BERT's tokens")
    }

    fn from_tokens(tokens: Vec<String>, settings: &Settings) -> tokenizers::Result<Self> {
        // Google's checkpoints come without settings, but only a cased vocabulary has such words.
        let is_capitalised = |token: &String| token.starts_with(char::is_uppercase);
        let cased = tokens.iter().filter(|t| is_capitalised(t)).count() > tokens.len() / 100;
        let normalizer = BertNormalizer::new(true, true, None, !cased);
        let vocabulary: tokenizers::models::bpe::Vocab = tokens.into_iter().zip(0..).collect();
        let known = SPECIAL_TOKENS
            .into_iter()
            .filter(|token| vocabulary.contains_key(*token));
        let special: Vec<_> = known.map(|token| AddedToken::from(token, true)).collect();
        let mut inner = tokenizers::Tokenizer::new(WordPiece::builder().vocab(vocabulary).build()?);
        inner.with_normalizer(Some(normalizer))?;
        inner.with_pre_tokenizer(Some(BertPreTokenizer));
        inner.add_special_tokens(special)?;

        let mut tokenizer = Self::new(settings.apply(inner)?)?;
        // Unused here; other programs that load the saved file need it.
        tokenizer
            .inner
            .with_post_processor(Some(BertProcessing::new(
                ("[SEP]".into(), tokenizer.separator),
                ("[CLS]".into(), tokenizer.start),
            )));
        Ok(tokenizer)
    }

    fn new(mut inner: tokenizers::Tokenizer) -> tokenizers::Result<Self> {
        let remedy = "use the tokenizer of a BERT, DistilBERT or RoBERTa model";
        let id = |token: &str| {
            (inner.token_to_id(token)).ok_or_else(|| format!("it has no {token} token; {remedy}"))
        };
        let is_roberta = has_byte_pairs(&inner);
        let (start, separator) = match inner.get_model() {
            ModelWrapper::WordPiece(model) => {
                (id(&model.unk_token).and(id("[CLS]"))?, id("[SEP]")?)
            }
            _ if is_roberta => (id("<s>")?, id("</s>")?),
            _ => {
                return Err(
                    format!("this is neither WordPiece nor byte-level BPE; {remedy}").into(),
                );
            }
        };
        // A file may carry the lengths that its last user set.
        inner.with_padding(None).with_truncation(None)?;
        Ok(Self {
            inner,
            start,
            separator,
            is_roberta,
        })
    }

    /// Writes the files from which `transformers` builds the same tokenizer.
    pub fn save(&self, folder: &Path) -> Result<()> {
        Settings::write(&self.inner, folder)?;
        let text = self.inner.to_string(false).map_err(failed)?;
        files::write_atomically(&folder.join("tokenizer.json"), text.as_bytes())
    }

    /// One more than the largest id: how many embeddings a model needs.
    pub fn size(&self) -> usize {
        let ids = self.inner.get_vocab(true).into_values();
        ids.max().map_or(0, |largest| largest as usize + 1)
    }

    /// Whether both turn any text into the same ids.
    pub fn agrees_with(&self, other: &Self) -> bool {
        // Files spell the same casing and accent rules in different ways, so they are tried out.
        let probe = |it: &Self| it.encode("The Café in 北京 isn't OPEN.").ok();
        self.inner.get_vocab(true) == other.inner.get_vocab(true) && probe(self) == probe(other)
    }

    pub(crate) fn mask_id(&self) -> Result<u32> {
        let remedy =
            "the tokenizer has no [MASK] token to pre-train with; give another --tokenizer";
        self.inner
            .token_to_id("[MASK]")
            .ok_or_else(|| Error::usage(remedy))
    }

    /// Whether the second text of a pair has a segment of its own.
    pub fn has_segments(&self) -> bool {
        !self.is_roberta
    }

    /// How many ids [`Self::sequence`] adds to one text or two.
    pub(crate) fn special_tokens(&self, texts: usize) -> usize {
        1 + texts + usize::from(self.is_roberta && texts > 1)
    }

    /// Whether `id` is `[CLS]` or `[SEP]`.
    pub(crate) fn is_boundary(&self, id: u32) -> bool {
        id == self.start || id == self.separator
    }

    /// The word pieces of `text`, without special tokens.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        for part in parts(text) {
            let encoding = self.inner.encode_fast(&text[part], false).map_err(failed)?;
            ids.extend(encoding.get_ids());
        }
        Ok(ids)
    }

    /// The word pieces of `text`, and the bytes of `text` that each stands for.
    pub(crate) fn encode_with_places(&self, text: &str) -> Result<(Vec<u32>, Vec<Range<usize>>)> {
        let (mut ids, mut places) = (Vec::new(), Vec::new());
        for part in parts(text) {
            let shift = |&(start, end): &(usize, usize)| part.start + start..part.start + end;
            let encoding = (self.inner.encode(&text[part.clone()], false)).map_err(failed)?;
            ids.extend(encoding.get_ids());
            places.extend(encoding.get_offsets().iter().map(shift));
        }
        Ok((ids, places))
    }

    /// Puts the special tokens around one or two lists of pieces.
    pub fn sequence(&self, first: &[u32], second: Option<&[u32]>) -> Sequence {
        let separator: &[u32] = &[self.separator];
        let mut ids = [&[self.start], first, separator].concat();
        ids.extend(second.filter(|_| self.is_roberta).map(|_| self.separator));
        let first_segment = ids.len();
        if let Some(second) = second {
            ids.extend(second.iter().chain(separator));
        }
        Sequence { ids, first_segment }
    }

    /// The first `count` plain words that are one piece each, for synthetic data.
    pub(crate) fn whole_words(&self, count: usize) -> Result<Vec<String>> {
        const FEWEST: usize = 64;
        let tokens = (0..self.size() as u32).filter_map(|id| self.inner.id_to_token(id));
        // Byte-level BPE writes the space before a word as this letter.
        let mark = if self.is_roberta { "Ġ" } else { "" };
        let tokens = tokens.filter_map(|token| token.strip_prefix(mark).map(String::from));
        let is_plain =
            |word: &String| word.len() > 3 && word.bytes().all(|b| b.is_ascii_lowercase());
        let words: Vec<String> = tokens.filter(is_plain).take(count).collect();
        if words.len() < FEWEST {
            let message = "the vocabulary has too few words to make synthetic text; give --data";
            return Err(Error::usage(message));
        }
        Ok(words)
    }
}

/// Cuts `text` before white space, which starts a new token anyway, unless a whole part has none.
fn parts(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let (start, rest) = (end, &text[end..]);
        let most = &rest[..rest.floor_char_boundary(PART_BYTES)];
        let space = most.rfind([' ', '\t', '\n']);
        end += (space.filter(|&space| space > 0 && most.len() < rest.len())).unwrap_or(most.len());
        (start < end).then_some(start..end)
    })
}

fn has_byte_pairs(tokenizer: &tokenizers::Tokenizer) -> bool {
    matches!(
        (tokenizer.get_model(), tokenizer.get_pre_tokenizer()),
        (
            ModelWrapper::BPE(_),
            Some(PreTokenizerWrapper::ByteLevel(_))
        )
    )
}

fn failed(cause: tokenizers::Error) -> Error {
    Error::internal(format!("the tokenizer failed: {cause}"))
}
