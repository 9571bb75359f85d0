//! RoBERTa's byte-level BPE, from the two files that came before `tokenizer.json`.

use super::FILE_LIMIT;
use crate::{
    json,
    text::{self, Lines},
};
use burnmark_core::{Error, Result};
use std::path::Path;
use tokenizers::{
    AddedToken, Model, Tokenizer,
    models::bpe::{BPE, Vocab},
    pre_tokenizers::byte_level::ByteLevel,
    processors::roberta::RobertaProcessing,
};

pub(super) fn read(vocabulary: &Path, merges: &Path) -> Result<Tokenizer> {
    let tokens: Vocab = json::parse(
        vocabulary,
        &text::read(vocabulary, FILE_LIMIT)?.0,
        "a vocabulary",
    )?;
    let (mut lines, mut pairs) = (Lines::open(merges, FILE_LIMIT)?, Vec::new());
    while let Some(line) = lines.next_line()? {
        if line.text.starts_with("#version") {
            continue;
        }
        let pair = line.text.trim_end().split_once(' ');
        let (first, second) =
            pair.ok_or_else(|| line.error("a merge has two tokens; fetch the file again"))?;
        pairs.push((first.into(), second.into()));
    }
    let build = || -> tokenizers::Result<Tokenizer> {
        let model = BPE::builder().vocab_and_merges(tokens, pairs).build()?;
        let has = |token: &&str| model.token_to_id(token).is_some();
        let special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
            .into_iter()
            .filter(has);
        // The mask stands for a word with the space before it.
        let added = |token| AddedToken::from(token, true).lstrip(token == "<mask>");
        let special = Vec::from_iter(special.map(added));
        let [end, start] =
            ["</s>", "<s>"].map(|it| (it.to_owned(), model.token_to_id(it).unwrap_or_default()));
        let mut tokenizer = Tokenizer::new(model);
        tokenizer.with_pre_tokenizer(Some(ByteLevel::default().add_prefix_space(false)));
        tokenizer.with_post_processor(Some(
            RobertaProcessing::new(end, start).add_prefix_space(false),
        ));
        tokenizer.with_decoder(Some(ByteLevel::default()));
        tokenizer.add_special_tokens(special)?;
        Ok(tokenizer)
    };
    build().map_err(|cause| {
        Error::input(
            merges,
            format!("{cause}; use the vocab.json that came with it"),
        )
    })
}
