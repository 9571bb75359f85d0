//! One vocabulary of byte-pair merges for both languages.

use crate::text::{self, MIB};
use burnmark_core::{Error, Result, files};
use std::path::Path;
use tokenizers::{
    AddedToken, SplitDelimiterBehavior, Tokenizer,
    models::{
        TrainerWrapper,
        bpe::{BPE, BpeTrainer},
    },
    normalizers::NFC,
    pre_tokenizers::{metaspace::Metaspace, punctuation::Punctuation, sequence::Sequence},
};

const SPECIAL: [&str; 4] = ["<pad>", "<s>", "</s>", "<unk>"];

pub struct Subwords(Tokenizer);

fn failed(cause: tokenizers::Error) -> Error {
    Error::internal(format!("the subwords failed: {cause}"))
}

impl Subwords {
    /// Its name among a model's files. It is in the layout of `tokenizer.json`.
    pub const FILE: &str = "subwords.json";
    pub const START: u32 = 1;
    pub const END: u32 = 2;
    pub const FIRST_WORD: u32 = SPECIAL.len() as u32;

    /// At most `size` subwords, unless the texts have more characters. The same texts give the same ones.
    pub fn learn<'a>(texts: impl Iterator<Item = &'a str> + Send, size: usize) -> Result<Self> {
        let mut tokenizer = Tokenizer::new(
            BPE::builder()
                .unk_token(SPECIAL[3].into())
                .build()
                .map_err(failed)?,
        );
        let cuts = vec![
            Metaspace::default().into(),
            Punctuation::new(SplitDelimiterBehavior::Isolated).into(),
        ];
        tokenizer.with_normalizer(Some(NFC)).map_err(failed)?;
        tokenizer.with_pre_tokenizer(Some(Sequence::new(cuts)));
        tokenizer.with_decoder(Some(Metaspace::default()));
        let special = SPECIAL.map(|token| AddedToken::from(token, true));
        let trainer = BpeTrainer::builder()
            .vocab_size(size)
            .min_frequency(2)
            .show_progress(false);
        let mut trainer = TrainerWrapper::from(trainer.special_tokens(special.into()).build());
        tokenizer.train(&mut trainer, texts).map_err(failed)?;
        Ok(Self::of(tokenizer))
    }

    /// A `</s>` in a sentence stays text.
    fn of(mut tokenizer: Tokenizer) -> Self {
        tokenizer.set_encode_special_tokens(true);
        Self(tokenizer)
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(Self::FILE);
        let parsed = text::read(&path, 256 * MIB)?.0.parse();
        let damaged = |cause| {
            Error::input(
                &path,
                format!("{cause}; copy it again from where the model was trained"),
            )
        };
        parsed.map(Self::of).map_err(damaged)
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let text = self.0.to_string(false).map_err(failed)?;
        files::write_atomically(&folder.join(Self::FILE), text.as_bytes())
    }

    pub fn count(&self) -> usize {
        self.0.get_vocab_size(false)
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self
            .0
            .encode_fast(text, false)
            .map_err(failed)?
            .get_ids()
            .into())
    }

    /// Without the special ids.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.0.decode(ids, true).map_err(failed)
    }
}
